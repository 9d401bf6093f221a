"""Running one problem on every implementation that this host can."""

import numpy as np

import pooldnn as dnn
from pooldnn.core.layouts import format_tag
from tools.fuzz.pooling import with_data
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.problem import Dice
from tools.fuzz.running import ISAS, engine_for, exercise, run_once, tuned_acceptors

LAYOUTS = {"planar": {}, "channels_last": {"channels_last": True}, "blocked": {"block": 8}}
BEST_ISA = next(iter(ISAS))


def tensor(dims, dtype="f32", layout="planar"):
    return dnn.MemoryDesc(dims, dtype, format_tag(len(dims) - 2, **LAYOUTS[layout]))


def acceptors(desc, isas=ISAS):
    """Those of these ISAs that accept, of which an ordinary problem must have some, and ref."""
    found = [tuned_acceptors(desc, engine_for(isa)) for isa in isas]
    assert all(found) or (desc.alg == "lp" and desc.p not in (1, 2)), dnn.PrimitiveDesc(
        desc
    ).explain()
    return [*(pd for pds in found for pd in pds), dnn.PrimitiveDesc(desc, impl="ref")]


def assert_gives(expected, x, *, dst=None, operands=(), **fields):
    """One row of `x`, in several channels and each layout, pools to `expected` bit for bit."""
    inputs = {"src": x} | {f"operands[{index}]": value for index, value in enumerate(operands)}
    for layout in LAYOUTS:
        out = tensor((1, 9, len(expected)), dst or x.dtype, layout)
        desc = dnn.PoolingDesc(src=tensor((1, 9, len(x)), x.dtype, layout), dst=out, **fields)
        for pd in acceptors(desc, [BEST_ISA]):
            got = run_once(pd, inputs)["dst"]
            wanted = np.broadcast_to(np.array(expected, got.dtype), got.shape)
            assert np.array_equal(got, wanted, equal_nan=True), (pd.impl_name, layout, got[0, 0])


def check_on_random_data(desc, isa, family, strategy=None):
    """Against the reference and PyTorch, between guard pages, whole and in shares."""
    pd = dnn.PrimitiveDesc(desc, engine_for(isa, threads=2), strategy=strategy)
    assert pd.impl_name == f"{family}:{ISAS[isa].name}"
    dice = Dice(repr(desc))
    problem = with_data(dice.getrandbits(32), dice, desc)
    exercise(pd, problem, Oracle(problem))

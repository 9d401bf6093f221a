"""Every strategy on every ISA, between guard pages, against the fuzzer's oracle."""

import itertools

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn import post_op
from pooldnn.core.dtypes import DType
from tools.fuzz import eltwise, running
from tools.fuzz.comparing import require_equal
from tools.fuzz.running import ISAS, engine_for, forced_strategies


def md(dims, layout, dtype="f32"):
    if isinstance(layout, str):
        return dnn.MemoryDesc(dims, dtype, layout)
    return dnn.MemoryDesc(dims, dtype, strides=layout)


def normalizing(dims, src, dst, dtype="f32"):
    channels = md((1, dims[1], 1, 1), "nchw")
    attr = dnn.Attributes(post_ops=[post_op.mul(channels), post_op.add(channels), post_op.relu()])
    return dnn.EltwiseDesc(md(dims, src, dtype), md(dims, dst), attr)


RGB, WIDE = (2, 3, 47, 45), (2, 37, 11, 13)
CASES = {
    "planar": ("along_rows", normalizing(WIDE, "nchw", "nchw")),
    "slice_of_channels": ("along_rows", normalizing(WIDE, (9152, 1, 832, 64), "nhwc")),
    "mirrored_and_repeated": ("along_rows", normalizing(WIDE, (0, 143, 13, -1), "nchw")),
    "between_blocks": ("along_rows", normalizing(WIDE, "nChw8c", "nChw16c")),
    "to_channels_last": ("squares", normalizing(WIDE, "nchw", "nhwc")),
    "to_planar": ("squares", normalizing(WIDE, "nhwc", "nchw", "u8")),
    "to_blocks": ("squares", normalizing(WIDE, "nchw", "nChw16c")),
    "rgb": ("pixels", normalizing(RGB, "nhwc", "nhwc", "u8")),
    "rgb_from_planes": ("pixels", normalizing(RGB, "nchw", "nhwc")),
    "bgra_to_planes": ("pixels", normalizing(RGB, (8460, -1, 180, 4), "nchw", "u8")),
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", CASES)
def test_each_layout_on_the_strategy_made_for_it(name, isa):
    strategy, desc = CASES[name]
    problem = eltwise.filled(name, desc)
    pd = dnn.PrimitiveDesc(desc, engine_for(isa, threads=2), strategy=strategy)
    running.exercise(pd, problem, eltwise.Oracle(problem))


@pytest.mark.parametrize("name", ["planar", "to_channels_last", "rgb", "rgb_from_planes"])
def test_the_cheapest_strategy_is_the_one_made_for_it(name):
    strategy, desc = CASES[name]
    assert dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2"))._program.plan.name == strategy


@pytest.mark.parametrize("isa", ISAS)
def test_random_problems_on_every_strategy(isa):
    first = 100 * list(ISAS).index(isa)
    for problem in map(eltwise.generate, range(first, first + 15)):
        oracle = eltwise.Oracle(problem)
        oracle.check(running.run_reference(problem.desc, problem.inputs), "ref")
        for pd in running.tuned_acceptors(problem.desc, engine_for(isa)):
            for forced in forced_strategies(pd).values():
                running.exercise(forced, problem, oracle)


def test_every_pair_of_dtypes_gives_the_references_values():
    for src, dst in itertools.product(DType, DType):
        desc = dnn.EltwiseDesc(md((1, 16), "nc", src), md((1, 16), "nc", dst))
        values = [0.5, -1.5, 2.5, 255.5, 7e4, -3e9, 1e19, 1e39, np.nan, -np.inf, 1 + 2**-8 + 2**-40]
        if not src.is_float:
            values = [*src.bounds, -1, 200, 2**24 + 1, 2**31 + 2**23 + 1, 2**53 + 1]
            values = [min(max(value, src.bounds[0]), src.bounds[1]) for value in values]
        with np.errstate(all="ignore"):
            inputs = {"src": np.resize(np.array(values, src.numpy), 16)}
        got = running.run_once(dnn.PrimitiveDesc(desc, impl="jit"), inputs)["dst"]
        require_equal(f"{src} to {dst}", got, running.run_reference(desc, inputs)["dst"])


def test_sizes_share_kernels():
    def kernels(descs):
        return len({dnn.PrimitiveDesc(desc)._program.code for desc in descs})

    dense_net = [
        normalizing((1, channels, side, side), (side * side * 1024, 1, side * 1024, 1024), "nhwc")
        for side in (56, 28, 14, 7)
        for channels in range(64, 1024, 32)
    ]
    pictures = [normalizing((1, 3, 100 + i, 300 - i), "nhwc", "nchw", "u8") for i in range(50)]
    assert (kernels(dense_net), kernels(pictures)) == (1, 1)


@pytest.mark.parametrize("impl", ["jit", "ref"])
@pytest.mark.parametrize("dims", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_an_empty_tensor(dims, impl):
    pd = dnn.PrimitiveDesc(dnn.EltwiseDesc(md(dims, "ncw"), md(dims, "nCw8c")), impl=impl)
    assert dnn.Primitive(pd)(np.zeros(dims, np.float32)).size == 0


BAD = {
    "gives dims": lambda: dnn.EltwiseDesc(md((2, 3), "nc"), md((3, 2), "nc")),
    "must not overlap": lambda: dnn.EltwiseDesc(md((2, 3), "nc"), md((2, 3), (0, 1))),
    "does not broadcast": lambda: dnn.EltwiseDesc(
        md((2, 3), "nc"), attr=dnn.Attributes(post_ops=[post_op.add(md((2, 2), "nc"))])
    ),
    "no weights": lambda: dnn.EltwiseDesc(
        md((2, 3), "nc"), attr=dnn.Attributes(weights_quant=dnn.Quantization(1))
    ),
    "takes nc or any": lambda: md((2, 3), "nchw"),
    "spatial axes": lambda: dnn.PoolingDesc(alg="max", src=md((2, 3), "nc"), kernel=1),
}


@pytest.mark.parametrize("complaint", BAD)
def test_bad_descriptors_are_named(complaint):
    with pytest.raises(dnn.InvalidArguments, match=complaint):
        BAD[complaint]()

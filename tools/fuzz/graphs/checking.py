"""One model on ONNX Runtime, and as a network with its passes and with none."""

import contextlib
from unittest import mock

import numpy as np
import onnxruntime as ort

import pooldnn as dnn
from pooldnn.graph import passes
from pooldnn.integrations import onnx as backend
from tools.fuzz.comparing import Mismatch
from tools.fuzz.graphs.models import COMPARISONS, QUANTUM, Builder
from tools.fuzz.guard import SIDES, guarded_bytes
from tools.fuzz.problem import Dice
from tools.fuzz.running import BYTE_ISAS, engine_for


def _expected(builder, x, rng):
    """Each output, and how far a network may stray: as far as rounding errors in x carry."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(builder.model().SerializeToString(), options)
    unit = QUANTUM if builder.is_quantized else 2e-5
    inputs = [x, *(x + rng.uniform(-unit, unit, x.shape).astype(x.dtype) for _ in range(3))]
    runs = (session.run(None, {"x": each}) for each in inputs)
    for output, wanted, *near in zip(builder.outputs, *runs, strict=True):
        noise = np.abs(np.array(near) - wanted).max()
        yield (
            wanted,
            0 if output.is_exact else 2 * noise + 1.01 * unit + 1e-4 * np.abs(wanted).max(),
        )


def _poisoned(nbytes, side):
    memory = guarded_bytes(nbytes, side)
    memory[:] = 0xFF  # NaN
    return memory


def _run(net, x, shapes, side):
    """With the inputs, the outputs and the network's own memory each beside a guard page."""
    net._idle_arenas[:] = [_poisoned(net._idle_arenas[0].size, side)]
    arrays = [_poisoned(4 * np.prod(s), side).view(x.dtype).reshape(s) for s in (x.shape, *shapes)]
    arrays[0][...] = x
    net.bind(**dict(zip(net.input_names + net.output_names, arrays, strict=True)))()
    if not np.array_equal(arrays[0], x):
        raise Mismatch("the input was written to")
    return arrays[1:]


def check(recipe, isa=None):
    builder, dice = Builder(recipe), Dice(f"run {recipe.seed}")
    isa, threads = isa or dice.choice(list(BYTE_ISAS)), dice.choice([1, 1, 3])
    engine = engine_for(isa, threads)
    x = dice.arrays.standard_normal(builder.input.shape, np.float32)
    expected = list(_expected(builder, x, dice.arrays))
    model, shapes = builder.model(), [wanted.shape for wanted, _ in expected]
    choices = {"with its passes": passes.PASSES, "with no passes": ()}
    for (label, chosen), side in zip(choices.items(), dice.sample(SIDES, 2), strict=True):
        with mock.patch.object(passes, "PASSES", chosen):
            if any(node.op_type in COMPARISONS for node in model.graph.node):
                results = backend.prepare(model, engine=engine).run([x])
            else:
                results = _run(backend.load(model, engine), x, shapes, side)
        for (name, *_), got, (wanted, allowed) in zip(
            builder.outputs, results, expected, strict=True
        ):
            if not (error := np.abs(got - wanted).max()) <= allowed:
                raise Mismatch(f"{label}, on {isa}, {name} is off by {error:.3g} > {allowed:.3g}")


def check_mutated(recipe, folder):
    """A damaged file gives a result or one of pooldnn's errors."""
    builder, dice = Builder(recipe), Dice(f"damage {recipe.seed}")
    model = builder.model()
    content, structure = (
        bytearray(model.SerializeToString()),
        sum(n.ByteSize() for n in model.graph.node),
    )
    for _ in range(dice.choice([1, 1, 2, 5])):
        at = dice.choice(
            [dice.randrange(structure), -dice.randint(1, 60), dice.randrange(len(content))]
        )
        content[at] = dice.choice([0, 1, 2, 127, 255, content[at] ^ 1, dice.randrange(256)])
    path = folder / "mutated.onnx"
    path.write_bytes(content[: dice.randrange(len(content))] if dice.random() < 0.1 else content)
    with contextlib.suppress(dnn.Error):
        net = backend.load(path, memory_limit=1 << 28)
        net(np.ones(builder.input.shape, np.float32))

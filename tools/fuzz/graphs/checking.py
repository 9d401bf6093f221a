"""One model at several sizes, on ONNX Runtime and as a network."""

import contextlib
import copy
import math
import re
from unittest import mock

import numpy as np
import onnx
import onnxruntime as ort

import pooldnn as dnn
from pooldnn.graph import passes
from pooldnn.graph.lowering.classes import Planner
from pooldnn.graph.network import instance_of
from pooldnn.graph.variants import Variants
from pooldnn.integrations import onnx as backend
from pooldnn.integrations.onnx.backend import Prepared
from pooldnn.integrations.onnx.importer import IMPORTERS
from pooldnn.integrations.onnx.model import Node, needed
from pooldnn.integrations.onnx.protos import all_nodes, subgraphs
from tools.fuzz.comparing import Mismatch
from tools.fuzz.graphs.models import QUANTUM, Builder
from tools.fuzz.guard import SIDES, guarded_bytes
from tools.fuzz.problem import Dice
from tools.fuzz.running import BYTE_ISAS, engine_for

_MOST_ELEMENTS, _LONGEST_AXIS = 30_000, 150
# ONNX Runtime gives something for a window that is larger than its input, and joins an empty tensor
# to any other.
_STRICTER = r"window|kernel|must be from 1|no element to repeat|(?=.*\b0[,)]).*not join"
# ONNX leaves their results for no elements undefined.
_OF_NOTHING = {"ReduceMean", "AveragePool", "MaxPool"}
_CRASHES_ON_NOTHING = {"InstanceNormalization"}  # in ONNX Runtime


class _Oracle:
    def __init__(self, builder, rng):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_reuse = False  # it trusts that sizes of one name are equal
        _drop_dead_nodes((proto := builder.model()).graph)
        model = proto.SerializeToString()
        self._session = ort.InferenceSession(model, options)
        self._builder, self._rng, self.refusal = builder, rng, ""
        self._model, self._options = model, options

    def meets_nothing(self, operators, x):
        """Whether a node of these operators gets an empty tensor. No such node is run on one."""
        nodes = onnx.ModelProto.FromString(self._model).graph.node
        return any(self._is_empty(n.input[0], x) for n in nodes if n.op_type in operators)

    def _is_empty(self, name, x):
        model = onnx.ModelProto.FromString(self._model)
        model.graph.ClearField("output")
        model.graph.output.add(name=name)
        _drop_dead_nodes(model.graph)
        session = ort.InferenceSession(model.SerializeToString(), self._options)
        with contextlib.suppress(Exception):  # `expected` meets that refusal too
            return not session.run(None, {"x": x})[0].size
        return False

    def expected(self, x):
        """Each output, and how far a network may stray: as far as rounding errors in x carry."""
        unit = QUANTUM if self._builder.is_quantized else 2e-5
        near = (x + self._rng.uniform(-unit, unit, x.shape).astype(x.dtype) for _ in range(3))
        try:
            runs = [self._session.run(None, {"x": each}) for each in (x, *near)]
        except Exception as error:  # it has a class for each status, with no common base
            self.refusal = str(error)
            return None
        results = []
        for output, wanted, *others in zip(self._builder.outputs, *runs, strict=True):
            noise = _largest(np.array(others) - wanted)
            allowed = 2 * noise + 1.01 * unit + 1e-4 * _largest(wanted)
            results.append((wanted, 0 if output.is_exact else allowed))
        return results


def _drop_dead_nodes(graph):
    """ONNX Runtime would run them, and refuse sizes that only they cannot take."""
    live = needed(map(Node, graph.node), [each.name for each in graph.output])
    nodes = [copy.copy(node.proto) for node in live]
    graph.ClearField("node")
    graph.node.extend(nodes)
    # Last, since a network keeps all that a branch or a loop names, even in a dead node.
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        _drop_dead_nodes(inner)


def _largest(array):
    return np.abs(array).max(initial=0)


def _poisoned(nbytes, side):
    memory = guarded_bytes(nbytes, side)
    memory[:] = 0xFF  # NaN
    return memory


def _sized(net, x):
    return net if isinstance(net, dnn.Network) else net._network([x])


def _run(net, x, side):
    """With the inputs, the outputs and the network's own memory each beside a guard page."""
    if isinstance(net, Prepared):
        return list(net.run([x]))
    if not isinstance(net := _sized(net, x), dnn.Network):
        return list(y) if isinstance(y := net(x), tuple) else [y]
    instance = instance_of(net)
    instance.arenas.idle[:] = [_poisoned(instance.timetable.arena_bytes, side)]
    shapes = [each.shape for each in net.inputs + net.outputs]
    arrays = [_poisoned(4 * math.prod(s), side).view(x.dtype).reshape(s) for s in shapes]
    arrays[0][...] = x
    net.bind(**dict(zip(net.input_names + net.output_names, arrays, strict=True)))()
    if not np.array_equal(arrays[0], x):
        raise Mismatch("the input was written to")
    return arrays[1:]


def _with(shape, axis, size):
    return *shape[:axis], size, *shape[axis + 1 :]


def _edge(net, shape, axis):
    """The sizes on both sides of the next edge of a class, above this shape."""

    class Crossed(Exception):
        pass

    longest = min(_LONGEST_AXIS, _MOST_ELEMENTS * shape[axis] // math.prod(shape))
    for size in range(shape[axis] + 1, longest):
        try:
            with mock.patch.object(Planner, "planned", side_effect=Crossed):
                with mock.patch.object(Variants, "_add", side_effect=Crossed):
                    _sized(net, np.empty(_with(shape, axis, size), np.float32))
        except Crossed:
            return [_with(shape, axis, n) for n in (size - 1, size)]
    return [_with(shape, axis, max(longest, 1))]


def _shapes(net, builder, dice):
    """The one that the model was built at, and then others. Each must run before the next."""
    yield (shape := builder.input.shape)
    if axes := builder.open_axes:
        if not isinstance(net, Prepared):
            yield from _edge(net, shape, dice.choice(axes))
        yield from (_with(shape, dice.choice(axes), size) for size in (0, 1))
        yield tuple(dice.randint(2, 2 * n + 3) if i in axes else n for i, n in enumerate(shape))


def _compare(builder, results, expected, label, values):
    for (name, *_), got, (wanted, allowed) in zip(builder.outputs, results, expected, strict=True):
        if got.shape != wanted.shape:
            raise Mismatch(f"{label}, {name} has the shape {got.shape}, not {wanted.shape}")
        if (
            values
            and np.isfinite(wanted).all()
            and not (error := _largest(got - wanted)) <= allowed
        ):
            raise Mismatch(f"{label}, {name} is off by {error:.3g} > {allowed:.3g}")


@np.errstate(all="ignore")
def check(recipe, isa=None):
    builder, dice = Builder(recipe), Dice(f"run {recipe.seed}")
    isa, threads = isa or dice.choice(list(BYTE_ISAS)), dice.choice([1, 1, 3])
    engine, oracle = engine_for(isa, threads), _Oracle(builder, dice.arrays)
    how, chosen = dice.choice([("with its passes", passes.PASSES)] * 4 + [("with no passes", ())])
    operators = {node.op_type for node in all_nodes(builder.model().graph)}
    make = backend.prepare if "Atan" in operators else backend.load
    with mock.patch.object(passes, "PASSES", chosen), mock.patch.dict(IMPORTERS):
        del IMPORTERS["Atan"]
        net = make(builder.model(), engine=engine)
        for shape in _shapes(net, builder, dice):
            x, label = (
                dice.arrays.standard_normal(shape, np.float32),
                f"{how}, on {isa}, at {shape}",
            )
            if _CRASHES_ON_NOTHING & operators and (
                not x.size or oracle.meets_nothing(_CRASHES_ON_NOTHING, x)
            ):
                continue
            try:
                latest = x, _run(net, x, dice.choice(SIDES))
            except dnn.Error as error:
                is_fair = re.search(_STRICTER, str(error)) or oracle.expected(x) is None
                if shape == builder.input.shape or not (
                    is_fair or oracle.meets_nothing(_OF_NOTHING, x)
                ):
                    raise Mismatch(f"{label}, it is refused: {error}") from None
                continue
            if (expected := oracle.expected(x)) is not None:
                has_nan = any(np.isnan(each).any() for each in latest[1])
                is_undefined = not x.size and operators & _OF_NOTHING
                is_undefined = is_undefined or (has_nan and oracle.meets_nothing(_OF_NOTHING, x))
                _compare(builder, latest[1], expected, label, values=not is_undefined)
            elif isinstance(net, Prepared):
                continue  # the evaluator broadcasts where ONNX forbids it
            elif x.size and "reflect" not in oracle.refusal:  # it refuses many empty tensors too
                raise Mismatch(f"{label}, it runs, and ONNX Runtime refuses: {oracle.refusal}")
        anew = _run(make(builder.model(), engine=engine), latest[0], SIDES[0])
    if [y.tobytes() for y in anew] != [y.tobytes() for y in latest[1]]:
        raise Mismatch(f"{how}, on {isa}, the result at {latest[0].shape} depends on earlier sizes")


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

"""A bad model or argument gets a `dnn.Error` that names the node, the input or the file."""

from functools import partial

import numpy as np
import pytest
from onnx import helper
from onnx_models import declaration, ints, normal, parsed

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

X = normal(1, 4, 6, 6)
CONSTANTS = {"w": normal(4, 4, 3, 3), "b": normal(4), "c5": normal(5), "seven": ints(7)}
CONSTANTS |= {
    "ones": ints(1, 1),
    "twos": ints(2, 2, 2),
    "fours": ints(4, 4),
    "zeros": ints(*[0] * 5),
}
CONSTANTS |= {"pads": ints(1, 1, 1, 1), "q": normal(1, 6, 6)}
CONSTANTS["vast"] = ints(2**20, 2**20, 1, 1, 1, 1)


def model_of(body="y = Conv(x, w, b)"):
    return parsed(body, {"x": X}, CONSTANTS)


def loaded(model, feed=None):
    return backend.load(model)(**feed or {"x": X})


def prepared(model, feed=None):
    return backend.prepare(model).run(feed or {"x": X})


@pytest.mark.parametrize("run", [loaded, prepared])
@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("a = Relu(y) y = Add(a, x)", dnn.InvalidArguments, "cycle: Relu node 'a'"),
        ("y = Frobnicate(x)", dnn.InvalidArguments, "Frobnicate"),
        ("y = local.Frobnicate(x)", dnn.Unimplemented, "local.Frobnicate node 'y'"),
        ("y = Add(x, c5)", dnn.InvalidArguments, "Add node 'y'.*broadcast"),
        ("y = Reshape(x, seven)", dnn.InvalidArguments, "Reshape node 'y'"),
        ("y = Conv(x, w, c5)", dnn.InvalidArguments, "Conv node 'y'.*bias"),
        ("y = Softmax<axis=9>(x)", dnn.InvalidArguments, "Softmax node 'y'"),
        ("z = ConstantOfShape(vast) y = Add(x, z)", MemoryError, "ConstantOfShape node 'z'"),
        ("y = Expand(x, vast)", MemoryError, "limit"),
    ],
)
def test_bad_models(run, body, kind, message):
    with pytest.raises(kind, match=f"(?s){message}"):
        run(model_of(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y, z = Split<axis=2>(x, twos)", "2 outputs for 3 parts"),
        ("y, z = Split<axis=2, num_outputs=3>(x)", "2 outputs for 3 parts"),
        ("y = Slice(x, ones, fours, ones)", "must be distinct"),
        ("y = Slice(x, ones, twos)", "differ in length"),
        ("y = Pad(x, pads, , ones)", "must be distinct"),
        ("y = Reshape(x, zeros)", "a 0 copies an axis"),
        ("y = Cast<to=99>(x)", "no element type 99"),
        ('y = Resize<mode="area">(x, , , pads)', "mode='area'.*nearest, linear, cubic"),
        ("y = com.microsoft.MultiHeadAttention(q, q, x)", "'num_heads' is missing"),
    ],
)
def test_load_says_what_is_wrong_with_a_node(body, message):
    with pytest.raises(dnn.InvalidArguments, match=f"node 'y': .*{message}"):
        backend.load(model_of(body))


def test_sizes_may_be_reduced_along_an_axis_that_is_named_twice():
    model = parsed("s = Shape(x) y = ReduceMax(s, axes)", {"x": X}, {"axes": ints(0, -1)})
    model.graph.input[0].CopyFrom(declaration("x", X, ["N", 4, 6, 6]))
    assert loaded(model).tolist() == [6]


@pytest.mark.parametrize("run", [loaded, prepared])
@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"image": X}, "'image'"),
        ({"x": X[:, :3]}, r"'x' has shape \(1, 3, 6, 6\)"),
        ({"x": X.astype(np.float64)}, "'x' .*float64"),
        ({"x": "text"}, "x"),
    ],
)
def test_bad_inputs(run, is_symbolic, feed, message):
    model = model_of()
    if is_symbolic:
        model.graph.input[0].CopyFrom(declaration("x", X, ["N", 4, 6, 6]))
    with pytest.raises(dnn.InvalidArguments, match=message):
        run(model, feed)


@pytest.mark.parametrize("batch", [1, "N"])
@pytest.mark.usefixtures("without_curves")
def test_load_names_every_node_that_it_cannot_take(batch):
    model = model_of("a = Atan(x) r = Relu(a) y = Cosh(r)")
    model.graph.input[0].CopyFrom(declaration("x", X, [batch, 4, 6, 6]))
    with pytest.raises(dnn.Unimplemented, match=r"Atan node 'a'.*\n.*Cosh node 'y'"):
        backend.load(model)


@pytest.mark.usefixtures("without_curves")
def test_load_sees_past_a_node_that_it_cannot_take():
    model = model_of(
        "a = Atan(x) t = Constant<value=bool {1}>() r = Dropout(a, , t) y = Cast<to=8>(r)"
    )
    with pytest.raises(dnn.Unimplemented, match=r"'a'.*\n.*'r'.*training.*\n.*'y'.*object"):
        backend.load(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1,)}}, "no input 'z'"),
        ({"shapes": {"x": (1, 4, 6)}}, "'x' has shape"),
        ({"shapes": (1, 4, 6, 6)}, "shapes="),
        ({"alg": "fast"}, "alg='fast'"),
        ({"engine": "cpu"}, "engine='cpu'"),
        ({"memory_limit": 100}, "tensor 'w'.*memory_limit=100"),
        ({"memory_limit": 600}, "600"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(dnn.Error, match=message):
        backend.load(model_of(), **options)


def test_damaged_files(tmp_path):
    whole, path = model_of().SerializeToString(), tmp_path / "model.onnx"
    with pytest.raises(dnn.InvalidArguments, match=r"model\.onnx"):
        backend.load(path)
    for data in b"", b"version https://git-lfs", whole[:9], whole[: len(whole) // 2], whole[:-1]:
        path.write_bytes(data)
        with pytest.raises(dnn.InvalidArguments, match="damaged"):
            backend.load(path)


@pytest.mark.parametrize("name", [b"result", b"local"])
def test_a_name_that_is_not_text(name):
    data = parsed("result = Relu(x)", {"x": X}, {}, outputs="result").SerializeToString()
    with pytest.raises(dnn.InvalidArguments, match="not UTF-8"):
        backend.load(data.replace(name, b"\xff" + name[1:]))


@pytest.mark.parametrize("index", [0, 1])
def test_a_tensor_that_is_cut_short(index):
    model = model_of()
    tensor = model.graph.initializer[index]
    tensor.raw_data = tensor.raw_data[:-4]
    with pytest.raises(dnn.InvalidArguments, match=rf"\b{tensor.name}\b"):
        backend.load(model)


@pytest.mark.parametrize("field", ["input", "name", "op_type", "domain", "attribute"])
@pytest.mark.parametrize("take", [backend.load, backend.prepare])
def test_a_models_names_stay_text_in_errors(take, field):
    model, name = model_of("y = Frobnicate(x)" if field == "name" else "y = Relu(x)"), "q\x1b[2J"
    (node,) = model.graph.node
    if field == "input":
        node.input[0] = name
    elif field == "attribute":
        node.attribute.append(helper.make_attribute(name, 1))
    else:
        setattr(node, field, name)
    with pytest.raises(dnn.Error, match=r"q\\x1b\[2J") as raised:
        take(model)
    assert "\x1b" not in str(raised.value)


@pytest.mark.parametrize(
    "call",
    [
        partial(backend.prepare, model_of()),
        partial(backend.is_compatible, model_of()),
        partial(backend.run_model, model_of(), [X]),
        partial(backend.run_node, helper.make_node("Relu", "x", "y"), [X]),
        lambda **options: backend.prepare(model_of()).run([X], **options),
    ],
)
def test_a_misspelt_option_is_refused(call):
    with pytest.raises(dnn.InvalidArguments, match="thread=1.*no such option"):
        call(thread=1)

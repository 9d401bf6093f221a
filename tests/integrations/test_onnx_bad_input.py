"""A bad model or argument gets a `dnn.Error` that names the node, the input or the file."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, declaration, ints, normal, parsed, with_results

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

X = normal(1, 4, 6, 6)
CONSTANTS = {"w": normal(4, 4, 3, 3), "b": normal(4), "c5": normal(5), "seven": ints(7)}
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
        ("a = Relu(y) y = Add(a, x)", dnn.InvalidArguments, "topologically sorted.*'y'"),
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
def test_load_names_every_node_that_it_cannot_take(batch):
    model = model_of("a = Sin(x) r = Relu(a) y = Cos(r)")
    model.graph.input[0].CopyFrom(declaration("x", X, [batch, 4, 6, 6]))
    with pytest.raises(dnn.Unimplemented, match=r"Sin node 'a'.*\n.*Cos node 'y'"):
        backend.load(model)


def test_load_sees_past_a_node_that_it_cannot_take():
    model = model_of("a = Sin(x) r = MatMul(a, a) s = Relu(r) y = Cast<to=7>(s)")
    with pytest.raises(dnn.Unimplemented, match=r"'a'.*\n.*'r'.*constant\n.*'y'.*int64"):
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


@pytest.mark.parametrize("index", [0, 1])
def test_a_tensor_that_is_cut_short(index):
    model = model_of()
    tensor = model.graph.initializer[index]
    tensor.raw_data = tensor.raw_data[:-4]
    with pytest.raises(dnn.InvalidArguments, match=rf"\b{tensor.name}\b"):
        backend.load(model)


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    (path := tmp_path / "folder" / "model.onnx").parent.mkdir()
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(model_of(), path, save_as_external_data=True, **options)
    return path


def test_external_weights(external):
    assert_close(backend.load(external)(X), with_results(model_of(), {"x": X}))
    with pytest.raises(dnn.InvalidArguments, match=r"'weights\.bin' is not loaded"):
        backend.load(onnx.load(external, load_external_data=False))


def test_external_weights_that_are_short_or_missing(external):
    weights = external.with_name("weights.bin")
    for damage in lambda: weights.write_bytes(bytes(20)), weights.unlink:
        damage()
        with pytest.raises(dnn.InvalidArguments, match=r"tensor '[wb]' in the file 'weights\.bin'"):
            backend.load(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "linked file", "linked folder"])
def test_external_weights_stay_in_the_models_folder(external, tmp_path, way):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    location = {"parent": "../weights.bin", "absolute": str(outside)}.get(way, "link")
    if way.startswith("linked"):
        location += "/weights.bin" * (way == "linked folder")
        try:
            external.with_name("link").symlink_to(tmp_path if "/" in location else outside)
        except OSError:
            pytest.skip("this user cannot make links")
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        next(each for each in tensor.external_data if each.key == "location").value = location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(dnn.InvalidArguments, match="cannot read the tensor"):
        backend.load(external)

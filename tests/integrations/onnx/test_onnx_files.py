"""Whatever ONNX Runtime opens is opened, and external weights stay in the model's folder."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_close, floats, ints, normal, onnx_runtime, parsed

import pooldnn as dnn
from pooldnn.integrations import onnx as backend

FEED = {"x": normal(1, 4, 6, 6)}
CONSTANTS = {"w": normal(4, 4, 3, 3), "b": normal(4), "row": normal(4)}
BRANCHES = """c = Conv(x, w, b) m = ReduceMax<keepdims=0>(x) go = Cast<to=9>(m) y = If<
    then_branch = t () => (float[1, 4, 4, 4] p) { n = Neg(c) r = Relu(n) p = Add(r, row) },
    else_branch = e () => (float[1, 4, 4, 4] q) { q = Abs(c) }>(go)"""


def model_of(body="c = Conv(x, w, b) n = Neg(c) y = Add(n, row)", opset=13):
    model = parsed(body, FEED, CONSTANTS, opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def graphs_of(model):
    inner = [each.g for node in model.graph.node for each in node.attribute if each.HasField("g")]
    return [model.graph, *inner]


def unsorted(model):
    for graph in graphs_of(model):
        graph.node.reverse()


def without_the_outputs_type(model):
    model.graph.output[0].ClearField("type")


def without_the_inputs_shape(model):
    model.graph.input[0].type.tensor_type.ClearField("shape")


def with_stale_shapes(model):
    for graph in graphs_of(model):
        graph.value_info.append(helper.make_tensor_value_info("n", TensorProto.FLOAT, [7]))
        graph.output[0].CopyFrom(helper.make_tensor_value_info(graph.output[0].name, 1, [3, 9]))


def of_ir_3(model):
    model.ir_version = 3


def of_ir_3_with_weights_as_inputs(model):
    model.ir_version = 3
    for each in model.graph.initializer:
        model.graph.input.insert(0, helper.make_tensor_value_info(each.name, 1, each.dims))


def without_names(model):
    for graph in graphs_of(model):
        graph.name = ""


def with_a_metadata_key_twice(model):
    model.metadata_props.extend([onnx.StringStringEntryProto(key="twice")] * 2)


def with_the_domain_spelt_out(model):
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"


def with_an_initializer_twice(model):
    model.graph.initializer.append(numpy_helper.from_array(CONSTANTS["w"], "w"))


def _sparse(name):
    values, indices = numpy_helper.from_array(floats(2, 3), name), ints(1, 3)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4])


def with_a_sparse_initializer(model):
    del model.graph.initializer[1]
    graphs_of(model)[:2][-1].sparse_initializer.append(_sparse("row"))


def with_a_sparse_constant(model):
    del model.graph.initializer[1]
    model.graph.node.append(helper.make_node("Constant", [], ["row"], sparse_value=_sparse("")))


def with_a_function_of_another_opset(model):
    text = '<domain: "local", opset_import: ["": 14]> f (a) => (z) { t = Neg(a) z = Relu(t) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.graph.node.append(helper.make_node("f", ["y"], ["z"], domain="local"))
    model.graph.output[0].name = "z"


@pytest.mark.parametrize(
    "change",
    [
        unsorted,
        without_the_outputs_type,
        without_the_inputs_shape,
        with_stale_shapes,
        of_ir_3,
        of_ir_3_with_weights_as_inputs,
        without_names,
        with_a_metadata_key_twice,
        with_the_domain_spelt_out,
        with_an_initializer_twice,
        with_a_sparse_initializer,
        with_a_sparse_constant,
        with_a_function_of_another_opset,
    ],
)
def test_untidy_models(change):
    change(model := model_of())
    before = model.SerializeToString()
    assert_close(backend.load(model)(**FEED), onnx_runtime(model, FEED))
    assert model.SerializeToString() == before


@pytest.mark.parametrize("change", [unsorted, with_stale_shapes, of_ir_3, without_names])
def test_untidy_branches(change):
    expected = onnx_runtime(model := model_of(BRANCHES), FEED)
    change(model)
    assert_close(backend.run_model(model, FEED), expected)


def test_a_sparse_initializer_in_a_branch():
    with_a_sparse_initializer(model := model_of(BRANCHES))
    assert_close(backend.run_model(model, FEED), onnx_runtime(model, FEED))
    graphs_of(model)[1].sparse_initializer[0].dims[0] = 2**40
    with pytest.raises(MemoryError, match="'row'"):
        backend.prepare(model)


def test_an_initializer_with_two_values_is_refused():
    (model := model_of()).graph.initializer.append(numpy_helper.from_array(-CONSTANTS["w"], "w"))
    with pytest.raises(dnn.InvalidArguments, match="'w' has two"):
        backend.load(model)


def test_layer_normalization_from_before_it_was_standard():
    model = model_of("c = Conv(x, w) y = LayerNormalization(c, b, row)", opset=12)
    assert_close(backend.load(model)(**FEED), onnx_runtime(model, FEED))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_files_bytes(kind):
    data, expected = kind(model_of().SerializeToString()), onnx_runtime(model_of(), FEED)
    assert_close(backend.load(data)(**FEED), expected)
    assert_close(backend.prepare(data).run(FEED), expected)


@pytest.fixture
def path(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    (path := tmp_path / "folder" / "model.onnx").parent.mkdir()
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(model_of(), path, save_as_external_data=True, **options)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(target, (path.parent / target).is_dir())
    except OSError:
        pytest.skip("this user cannot make links")
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(each for each in tensor.external_data if each.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def in_hugging_faces_cache(path):
    for blob, file in enumerate(sorted(path.parent.iterdir())):
        link(path.parents[1] / "snapshots/abc/onnx" / file.name, f"../../../folder/{blob}")
        file.rename(file.with_name(str(blob)))
    return path.parents[1] / "snapshots/abc/onnx/model.onnx"


def behind_a_link_within_the_folder(path):
    path.with_name("weights.bin").rename(path.with_name("v2.bin"))
    link(path.with_name("weights.bin"), "v2.bin")


def in_a_linked_subfolder(path):
    path.with_name("v2").mkdir()
    path.with_name("weights.bin").rename(path.with_name("v2") / "weights.bin")
    link(path.with_name("latest"), "v2")
    relocate(path, "latest/weights.bin")


@pytest.mark.parametrize(
    "arrange",
    [
        lambda path: path,
        lambda path: path.with_name("backup").hardlink_to(path.with_name("weights.bin")),
        lambda path: link(path.parents[1] / "linked", "folder") / path.name,
        lambda path: link(path.parents[1] / "other" / "latest.onnx", path),
        in_hugging_faces_cache,
        behind_a_link_within_the_folder,
        in_a_linked_subfolder,
    ],
)
def test_external_weights(path, arrange):
    path, expected = arrange(path) or path, onnx_runtime(model_of(), FEED)
    assert_close(backend.load(path)(**FEED), expected)
    assert_close(backend.prepare(str(path)).run(FEED), expected)


@pytest.mark.parametrize("element_type", [TensorProto.INT4, TensorProto.BFLOAT16, TensorProto.BOOL])
def test_external_tensors_of_other_types_and_no_stated_length(tmp_path, element_type):
    values = np.arange(-2, 3).astype(helper.tensor_dtype_to_np_dtype(element_type))
    model = parsed("y = Cast<to=1>(v)", {}, {"v": values}, opset=21)
    (tensor,) = model.graph.initializer
    (tmp_path / "v").write_bytes(b"ab" + tensor.raw_data + b"more")
    onnx.external_data_helper.set_external_data(tensor, "v", offset=2)
    tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_close(backend.run_model(tmp_path / "model.onnx", []), [values.astype(np.float32)])


def test_a_model_in_memory_has_no_folder(path):
    for source in onnx.load(path, load_external_data=False), path.read_bytes():
        with pytest.raises(dnn.InvalidArguments, match=r"'weights\.bin': it is not loaded"):
            backend.load(source)


def test_external_weights_that_are_short_or_missing(path):
    weights = path.with_name("weights.bin")
    for damage in lambda: weights.write_bytes(bytes(20)), weights.unlink, weights.mkdir:
        damage()
        with pytest.raises(dnn.InvalidArguments, match=r"tensor '\w+' in the file 'weights\.bin'"):
            backend.load(path)


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("way", ["parent", "absolute", "linked file", "linked folder"])
def test_external_weights_stay_in_the_models_folder(path, way, is_linked):
    (sibling := path.parents[1] / "folder2").mkdir()
    outside = path.with_name("weights.bin").rename(sibling / "weights.bin")
    locations = {"parent": "../folder2/weights.bin", "absolute": str(outside)}
    locations |= {"linked file": "link", "linked folder": "link/weights.bin"}
    if way.startswith("linked"):
        link(path.with_name("link"), outside if way == "linked file" else sibling)
    relocate(path, locations[way])
    with pytest.raises(dnn.InvalidArguments, match=r"cannot read the tensor.*model's folder"):
        backend.load(link(path.parents[1] / "other" / "model.onnx", path) if is_linked else path)

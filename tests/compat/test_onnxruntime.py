"""The stand-in for ONNX Runtime, beside the real one."""

import queue
import subprocess
import sys

import numpy as np
import onnx.parser
import onnxruntime as real
import pytest

import pooldnn as dnn
from pooldnn.compat import onnxruntime as ort

TEXT = """<ir_version: 8, opset_import: ["": 18], producer_name: "maker", model_version: 7,
        doc_string: "about", domain: "d", metadata_props: ["characters": "abc"]>
    g (float[N, 3] x, int64[?] ids, float[3] bias) => (float[N, 3] y, float[?, 3] picked)
    <float[3] bias = {1, 2, 3}> { a = Atan(x) y = Add(a, bias) picked = Gather(y, ids) }"""
FEED = {"x": np.arange(6, dtype="f").reshape(2, 3), "ids": np.int64([1])}


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(TEXT), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_it_describes_a_model_as_the_real_one_does(path):
    ours, theirs = ort.InferenceSession(path.read_bytes()), real.InferenceSession(str(path))
    for getter in "get_inputs", "get_outputs", "get_overridable_initializers":
        first, second = (
            [(x.name, x.type, x.shape) for x in getattr(s, getter)()] for s in (ours, theirs)
        )
        assert first == second
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("names", [None, [], ["picked"], ["picked", "y"]])
@pytest.mark.parametrize("changes", [{}, {"ids": [0, 0, 1]}, {"bias": np.ones(3, "f")}])
def test_it_runs_as_the_real_one_does(path, names, changes):
    ours, theirs = (
        each.InferenceSession(str(path)).run(names, FEED | changes) for each in (ort, real)
    )
    assert type(ours) is list
    for y, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(y, expected, 1e-6, strict=True)


def test_each_name_and_member_is_the_real_ones():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    for name in set(ort.__all__) - {"install"}:
        ours, theirs = getattr(ort, name), getattr(real, name)
        if isinstance(ours, type) and not issubclass(ours, int):
            assert public(ours) <= public(theirs), name
        elif isinstance(ours, type):
            assert all(each == int(getattr(theirs, each.name)) for each in ours)


def test_bound_tensors(path):
    session, y = ort.InferenceSession(path), np.zeros((2, 3), "f")
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_ortvalue_input("ids", ort.OrtValue.ortvalue_from_numpy(FEED["ids"]))
    binding.bind_output("picked")
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, session.run(["y"], FEED)[0])
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], y[1:])


def test_bound_addresses(path):
    session, y = ort.InferenceSession(path), ort.OrtValue.ortvalue_from_shape_and_type((2, 3), 1)
    binding = session.io_binding()
    for name, x in FEED.items():
        binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape(), y.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y.numpy(), session.run(["y"], FEED)[0])
    assert y.data_type() == "tensor(float)"


def test_an_output_that_is_asked_for_twice_is_two_arrays(path):
    assert not np.shares_memory(*ort.InferenceSession(path).run(["y", "y"], FEED))


def test_a_run_in_the_background_calls_back(path):
    session, answers = ort.InferenceSession(path), queue.Queue()
    for feed in FEED, {}:
        session.run_async(["picked"], feed, lambda *all_: answers.put(all_), "mine")
    ((picked,), data, failure), (nothing, _, cause) = (answers.get(timeout=60) for _ in range(2))
    assert (picked.shape, data, failure, nothing) == ((1, 3), "mine", "", []) and "missing" in cause


def test_a_run_in_the_background_reports_any_exception(path):
    answers = queue.Queue()
    ort.InferenceSession(path).run_async(None, FEED, lambda *all_: answers.put(all_), 0, "options")
    assert "terminate" in answers.get(timeout=60)[2]


def test_a_binding_needs_an_output_and_forgets_the_results_of_those_it_clears(path):
    session = ort.InferenceSession(path)
    binding = ort.IOBinding(session)
    for name, x in FEED.items():
        binding.bind_cpu_input(name, x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    assert binding.copy_outputs_to_cpu() == []
    with pytest.raises(dnn.InvalidArguments, match="no output is bound"):
        session.run_with_iobinding(binding)


def test_a_value_is_updated_from_as_many_elements():
    value = ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 2), "f"))
    value.update_inplace(np.arange(4, dtype="f"))
    assert value.numpy().tolist() == [[0, 1], [2, 3]]
    for wrong in np.ones(2, "f"), np.ones(4):
        with pytest.raises(dnn.InvalidArguments, match="4 elements of float32"):
            value.update_inplace(wrong)


def test_a_seed_repeats_a_model_that_has_none_and_a_scalar_may_have_an_axis(monkeypatch):
    text = """<ir_version: 8, opset_import: ["": 18]> g (float x) => (float[9] y)
        { r = RandomNormal<shape=[9]>() y = Add(r, x) }"""
    model = onnx.parser.parse_model(text).SerializeToString()
    monkeypatch.setattr(ort.session, "seed", None)

    def drawn(seed):
        ort.set_seed(seed)
        return ort.InferenceSession(model).run(None, {"x": np.ones(1, "f")})[0].tolist()

    assert drawn(1) == drawn(1) != drawn(-2)


def test_threads_are_honoured_and_tuning_is_accepted(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert ort.InferenceSession(path, options)._making.engine.threads == 3
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda o: setattr(o, "enable_profiling", True), "enable_profiling"),
        (lambda o: setattr(o, "optimized_model_filepath", "out"), "optimized_model_filepath"),
        (lambda o: o.add_session_config_entry("ep.context_enable", "1"), "ep.context_enable"),
        (lambda o: o.register_custom_ops_library("ops.so"), "register_custom_ops_library"),
    ],
)
def test_other_options_are_refused_by_name(path, change, name):
    with pytest.raises(dnn.Unimplemented, match=name):
        change(options := ort.SessionOptions())
        ort.InferenceSession(path, options)


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (["z"], FEED, "no output 'z'"),
        ("picked", FEED, "a list of names"),
        (None, [*FEED.values()], "input_feed="),
        (None, {"x": FEED["x"]}, "'ids' is missing"),
        (None, FEED | {"z": 1}, "no input 'z'"),
        (None, FEED | {"ids": ["a"]}, "'ids'"),
        (None, FEED | {"x": np.ones((2, 3))}, "'x'"),
    ],
)
def test_bad_runs(path, names, feed, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        ort.InferenceSession(path).run(names, feed)


def test_another_provider_warns(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(
            path, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )


@pytest.mark.usefixtures("without_curves")
def test_a_refused_model_runs_with_one_warning(path, recwarn):
    session = ort.InferenceSession(path)
    for _ in range(2):
        np.testing.assert_allclose(
            session.run(None, FEED)[0], np.add(np.arctan(FEED["x"]), [1, 2, 3]), 1e-6
        )
    (warning,) = (str(each.message) for each in recwarn)
    assert "Atan node 'a'" in warning


@pytest.mark.parametrize("first", ["", "import onnxruntime.capi"])
def test_a_program_gets_it_after_install(path, first):
    script = f"""if True:
        {first}
        from pooldnn.compat import onnxruntime as ours
        ours.install("fast")
        import importlib.util, onnxruntime
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
        assert onnxruntime is ours and importlib.util.find_spec("onnxruntime.capi")
        try:
            InferenceSession("missing.onnx")
        except NoSuchFile:
            print(InferenceSession({str(path)!r})._making.precision)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["fast"]

"""`interp.onnxruntime`. Most tests put ONNX Runtime itself through the same calls."""

import subprocess
import sys
import threading
from queue import Queue
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import interp.onnxruntime
from interp.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from interp.onnxruntime.transformers.io_binding_helper import TypeHelper

_TEXT = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3], producer_name: "tests",
    model_version: 7, domain: "example", doc_string: "Scales",
    metadata_props: ["rate": "8", "k": ""]>
scale (float[batch, 2] x, double[?, "?"] d, string[1] s, float[2] w)
    => (float[?, 2] y, double[?, ?] e, string[1] t, seq(float) both, seq(map(int64, float)) named)
    <float[2] w = {2, 3}> {
    y = Mul(x, w) e = Neg(d) t = Identity(s) both = SequenceConstruct(x, y)
    named = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(y)
}"""
MODEL = onnx.parser.parse_model(_TEXT).SerializeToString()
X = np.float32([[1, 2], [3, 4]])
FEED = {"x": X, "d": np.ones((1, 1)), "s": np.array(["é"])}
CPU = "CPUExecutionProvider"


@pytest.fixture(params=[interp.onnxruntime, onnxruntime], ids=["interp", "onnxruntime"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL, providers=[CPU])


def _errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def test_values_are_spelled_alike():
    def spelled(ort):
        session = ort.InferenceSession(MODEL)
        lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        return [[(each.name, each.type, each.shape) for each in values] for values in lists]

    assert spelled(interp.onnxruntime) == spelled(onnxruntime)


def test_metadata(session):
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain) == ("tests", "scale", "example")
    assert (meta.description, meta.version) == ("Scales", 7)
    assert meta.custom_metadata_map == {"rate": "8", "k": ""}


@pytest.mark.parametrize("names", [None, []])
def test_all_outputs_come_as_a_list(session, names):
    y, e, t, both, named = session.run(names, FEED)
    assert (y.tolist(), e.tolist(), t.tolist()) == ([[2, 6], [6, 12]], [[-1]], ["é"])
    assert [each.tolist() for each in both] == [X.tolist(), y.tolist()]
    assert named == [{4: 2, 5: 6}, {4: 6, 5: 12}]


def test_named_outputs_lists_values_and_overridden_weights(ort, session):
    feed = FEED | {"x": [[1, 1]], "w": ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6]))}
    assert [each.tolist() for each in session.run(["e", "y"], feed)] == [[[-1]], [[5, 6]]]


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (["q"], {}),
        (["*"], {}),
        (None, {"q": X}),
        (None, {"x": X.astype(float)}),
        (None, {"x": X[0]}),
        (None, {"x": np.zeros((2, 3), np.float32)}),
    ],
)
def test_what_does_not_fit_is_an_invalid_argument(ort, session, names, changes):
    with pytest.raises(_errors(ort).InvalidArgument):
        session.run(names, FEED | changes)


def test_a_missing_input_is_a_value_error(session):
    with pytest.raises(ValueError, match=r"\['d', 's'\]"):
        session.run(None, {"x": X})


def test_models_that_do_not_load(ort, tmp_path):
    with pytest.raises(_errors(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(_errors(ort).InvalidProtobuf):
        ort.InferenceSession(b"junk")
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    with pytest.raises(TypeError):
        ort.InferenceSession(MODEL, [CPU])


@pytest.mark.parametrize(
    "arguments", [(None,), ([(CPU, {"arena_extend_strategy": "kSameAsRequested"})],), ([CPU], [{}])]
)
def test_ways_to_name_providers(ort, arguments):
    session = ort.InferenceSession(MODEL, None, *arguments)
    session.set_providers(*arguments)
    assert session.get_providers() == list(session.get_provider_options()) == [CPU]
    assert session.run(["e"], FEED)[0] == -1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("arguments", [(CPU,), ([CPU], [{}, {}]), ([[CPU, {}]],), ([3],)])
def test_slips_in_the_providers_leave_a_session_that_runs(ort, arguments):
    assert ort.InferenceSession(MODEL, None, *arguments).get_providers() == [CPU]


def test_the_private_attributes_that_libraries_read(ort, session, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    other = ort.InferenceSession(path, options)
    assert (other._model_path, other._model_bytes) == (str(path), None)
    assert (session._model_path, session._model_bytes) == (None, MODEL)
    assert (session._providers, session._provider_options) == ([CPU], {CPU: {}})
    assert other._sess_options.intra_op_num_threads == 1


def test_an_input_of_no_dims_takes_any_shape(ort):
    text = '<ir_version: 10, opset_import: ["" : 21]> g (float x) => (float y) { y = Neg(x) }'
    session = ort.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    for x in (X[0, 0, ...], X[0, :1], X, X[0, 0, ...]):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x, strict=True)
    assert session.get_inputs()[0].shape == []


def test_values_share_memory_with_other_libraries(ort):
    assert np.shares_memory(np.asarray(ort.OrtValue.ortvalue_from_numpy(X)), X)
    assert np.shares_memory(np.from_dlpack(ort.OrtValue.from_dlpack(X)), X)


def test_types_for_optimum(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(float64="theirs"))
    assert TypeHelper.ort_type_to_torch_type("tensor(double)") == "theirs"
    assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is np.float32
    with pytest.raises(ValueError, match="seq"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")


def test_a_provider_that_is_missing_gives_a_warning(ort):
    with pytest.warns(UserWarning, match="OpenVINOExecutionProvider"):
        session = ort.InferenceSession(MODEL, providers=["OpenVINOExecutionProvider", CPU])
    assert session.get_providers() == [CPU]
    assert CPU in ort.get_available_providers()


def test_options_that_take_effect(tmp_path):
    ort, options = interp.onnxruntime, interp.onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, str(tmp_path / "m.onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([0, 1])))
    session = ort.InferenceSession(MODEL, options)
    assert session.model.settings[:3] == ("cpu", 3, False)
    assert session.run(["y"], FEED)[0].tolist() == [[0, 2], [0, 4]]
    y, e = ort.InferenceSession(tmp_path / "m.onnx").run(["y", "e"], FEED)
    assert (y.tolist(), e) == ([[0, 2], [0, 4]], -1)


def test_every_plain_option_exists_with_its_default():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = (getattr(ort, kind)() for ort in (interp.onnxruntime, onnxruntime))
        for name in (n for n in dir(theirs) if n[0] != "_" and not callable(getattr(theirs, n))):
            default = getattr(theirs, name)
            assert getattr(ours, name) == getattr(default, "value", default), name
        with pytest.raises(AttributeError):
            ours.misspelt = 1


def test_binding(ort):
    text = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[n, 2] a, float[n, 2] b) => (float[n, 2] c, float[n, 2] d, float[n, 2] e)
        { c = Add(a, b) d = Neg(a) e = Neg(b) }"""
    session = ort.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    a, b, c = ort.OrtValue.ortvalue_from_numpy(X.copy()), X * 10, np.empty_like(X)
    d = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("c", "cpu", 0, np.float32, c.shape, c.ctypes.data)
    binding.bind_ortvalue_output("d", d)
    binding.bind_output("e")
    for given in (X, X + 1):
        a.update_inplace(given)
        session.run_with_iobinding(binding)
        expected = [given + b, -given, -b]
        np.testing.assert_array_equal([c, d.numpy(), binding.get_outputs()[2].numpy()], expected)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), expected)
    described = d.shape(), d.data_type(), d.element_type(), d.device_name(), d.is_tensor()
    assert described == ([2, 2], "tensor(float)", 1, "cpu", True)
    assert session.run_with_ort_values(["d"], {"a": a, "b": d})[0].data_ptr()
    binding.bind_output("c", "cpu", 0, np.float32, [1, 2], c.ctypes.data)
    with pytest.raises((RuntimeError, _errors(ort).InvalidArgument)):
        session.run_with_iobinding(binding)


def test_a_run_in_the_background_calls_back():
    session, answers = interp.onnxruntime.InferenceSession(MODEL), Queue()
    session.run_async(["e"], FEED, lambda *answer: answers.put(answer), "mine")
    assert answers.get(timeout=100) == ([-1], "mine", "")


def test_another_thread_can_terminate_a_run():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (int64 n, float x) => (float y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float a) => (bool c, float a) {}> }"""
    session = interp.onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    options = interp.onnxruntime.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match="terminate"):
        session.run(None, {"n": np.array(2**62), "x": np.array(1, np.float32)}, options)


def test_install_takes_over_the_name_and_its_inner_modules():
    script = """
import importlib.metadata, importlib.util, sys, interp.onnxruntime as ours
ours.install(); ours.install()
import onnxruntime, onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
assert onnxruntime is ours and InferenceSession is ours.InferenceSession
assert Fail is state.Fail is ours.capi.onnxruntime_pybind11_state.Fail
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert importlib.util.find_spec("onnxruntime")
assert not importlib.util.find_spec("onnxruntime.training")
assert importlib.metadata.version("onnxruntime")
sys.path.clear()  # Now ONNX Runtime is not installed.
assert importlib.metadata.version("onnxruntime") == ours.__version__
onnxruntime.disable_telemetry_events(); onnxruntime.set_default_logger_severity(3)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)

"""A stored model starts without being read or planned, and does all that a fresh one does."""

import os
import pickle
import tempfile

import numpy as np
import onnx
import pytest

import interp
from interp.converters import onnx as onnx_converter
from interp.ir.dims import unknown_dim
from interp.onnxruntime import InferenceSession
from interp.support import folding
from tests.cache.models import IDS, expected, lookup_model, weights
from tests.cpu.processes import words_of
from tests.cpu.sketch import quarters, text_model
from tests.helpers import f32, normal
from tests.paddle.archives import archive_path, read_archive
from tests.program.test_program import MODELS

_LOOP = """
y = Loop(n, , x) <body = g (int64 i, bool c, float v) => (bool d, float u) {
    d = Identity(c); p = MatMul(v, w); u = Relu(p)
}>"""
_IF = """
y = If(flag) <
    then_branch = t () => (float a) { a = MatMul(x, w) },
    else_branch = e () => (float b) { k = NonZero(x); b = Cast<to=1>(k) }
>"""
_TWO_BREAKS = """
k = NonZero(x); f = Cast<to=1>(k); t = Transpose(w); u = Unique(f); c = Concat<axis=0>(u, u)
s = Shape(c); z = Expand(one, s); m = MatMul(x, t); r = ReduceSum<keepdims=0>(m); y = Mul(z, r)"""
W, X = quarters(160, 160), {"x": quarters(2, 160)}
WITH_BREAKS = {
    "loop": (text_model("float[m, 160] x, int64 n", _LOOP, w=W), X | {"n": np.array(2)}),
    "then": (text_model("float[m, 160] x, bool flag", _IF, w=W), X | {"flag": np.array(True)}),
    "else": (text_model("float[m, 160] x, bool flag", _IF, w=W), X | {"flag": np.array(False)}),
    "two breaks": (text_model("float[?, 160] x", _TWO_BREAKS, w=W, one=1.0), X),
    "no rank": (text_model("float[] x", "y = MatMul(x, w)", w=W), X),
    "constant result": (text_model("float[m, 160] x", "y = Transpose(w)", w=W), X),
    "seeded": (text_model("float[m, 160] x", "y = RandomNormalLike<seed=3.0>(x)"), X),
}
ALL = MODELS | WITH_BREAKS


def _bits(results):
    return {
        name: (
            y.dtype,
            y.shape,
            y.flags.writeable,
            y.tolist() if y.dtype == object else y.tobytes(),
        )
        for name, y in results.items()
    }


@pytest.mark.parametrize(("proto", "feeds"), ALL.values(), ids=ALL)
def test_cold_and_warm_starts_give_the_bits_of_a_model_in_memory(bench, proto, feeds):
    fresh = _bits(interp.load(proto).run(feeds))
    bench.save(proto)
    assert (_bits(bench.start(feeds)), bench.planned > 0) == (fresh, True)
    unknown_dim()  # Another process numbers its symbols differently.
    assert (_bits(bench.start(feeds)), bench.planned) == (fresh, 0)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_warm_start_does_not_convert_the_file(bench, monkeypatch, external, is_mapped):
    interp.load(bench.path).save(bench.path, external_data=external)
    if is_mapped:
        monkeypatch.setattr("interp.support.mapping.COPIED_BYTES", 0)
    bench.check(is_warm=False)
    assert len(bench.files("weights/*")) == (1 if external and is_mapped else 3)
    monkeypatch.setattr(onnx_converter, "read_model", lambda *_: pytest.fail("converted again"))
    bench.check(is_warm=True)


def test_a_warm_process_imports_no_converter_pass_or_compiler(bench):
    script = "interp.load(path).run({'ids': [1, 2]}); print(*sys.modules)"
    words_of(bench.spawn(script))
    modules = words_of(bench.spawn(script))
    heavy = "google", "numba", "interp.converters.", "interp.passes.pipeline"
    assert "interp.cache.programs" in modules
    assert [name for name in modules if name.startswith(heavy)] == []


def test_a_copy_of_the_file_under_another_name_is_warm(bench):
    bench.check(is_warm=False)
    bench.path = bench.path.rename(bench.path.with_name("other.onnx"))
    bench.check(is_warm=True)


def test_a_program_serves_other_sizes(bench):
    bench.check(is_warm=False)
    ids = np.arange(40)
    np.testing.assert_array_equal(bench.start({"ids": ids})["y"], expected(ids))
    assert bench.planned == 0


def test_each_specialisation_and_request_is_stored_on_the_same_weights(bench):
    calls = [(IDS, None), ({"ids": np.zeros(0, np.int64)}, None), (IDS, ["h"]), (IDS, ["e", "y"])]
    calls += [({"e": quarters(2, 128)}, None), (IDS | {"b": quarters(200, seed=5)}, None)]
    fresh = [_bits(interp.load(lookup_model()).run(*call)) for call in calls]
    for is_warm in (False, True):
        for call, results in zip(calls, fresh, strict=True):
            assert (_bits(bench.start(*call)), bench.planned == 0) == (results, is_warm)
    assert len(bench.files("weights/*")) == 3


def test_sizes_that_call_for_other_kernels_get_a_program_of_their_own(bench):
    bench.save(text_model("float[n] x", "y = Neg(x)"))
    small, large = ({"x": np.ones(size, np.float32)} for size in (10, 1 << 25))
    planned = [bench.start(feeds) and bench.planned for feeds in (small, large, small, large)]
    assert planned == [1, 1, 0, 0]


def test_planning_goes_on_from_a_stored_segment(bench):
    proto, feeds = WITH_BREAKS["two breaks"]
    zeros = {"x": np.zeros_like(feeds["x"])}
    fresh = _bits(interp.load(proto).run(zeros))
    bench.save(proto)
    bench.start(feeds)
    first = bench.planned
    assert _bits(bench.start(zeros)) == fresh
    assert 0 < bench.planned < first
    assert (_bits(bench.start(zeros)), bench.planned) == (fresh, 0)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_each_branch_has_its_own_programs_in_whatever_order_the_file_lists_them(bench, is_reversed):
    branches = (
        "then_branch = t () => (a) { a = Neg(x) }",
        "else_branch = e () => (b) { b = Exp(x) }",
    )
    listed = ", ".join(branches[:: -1 if is_reversed else 1])
    body = f"s = ReduceSum(x); c = Greater(s, zero); y = If(c) <{listed}>"
    bench.save(text_model("float[n] x", body, zero=0.0))
    for x, y, planned in (1, -1, 2), (0, 1, 1), (1, -1, 0), (0, 1, 0):
        assert (bench.start({"x": f32([x])})["y"].tolist(), bench.planned) == ([y], planned)


def test_weights_that_are_folded_before_a_break_lie_in_files_too(bench):
    body = (
        "c = Cast<to=1>(w); k = NonZero(x); f = Cast<to=1>(k); t = Transpose(f); y = MatMul(t, c)"
    )
    bench.save(text_model("float[n, m] x", body, w=quarters(2, 50_000, dtype=np.float16)))
    cold = _bits(bench.start(X))
    assert (_bits(bench.start(X)), bench.planned) == (cold, 0)
    assert sum(path.stat().st_size for path in bench.files("programs/*")) < 50_000


def test_a_program_is_stored_on_weights_that_a_gradient_packed_first(bench):
    model = interp.load(bench.path)
    model.run_and_backward(IDS, {"y": expected()}, ["table"])
    model.run(IDS)
    bench.check(is_warm=True)


def test_one_graph_with_two_sets_of_external_weights(bench, monkeypatch):
    for is_warm in (False, True):
        for seed in (0, 1):
            changes = weights(seed) | {"b": weights()["b"]}
            interp.load(lookup_model(**changes)).save(bench.path, external_data=True)
            with monkeypatch.context() as patch:
                if is_warm:
                    patch.delattr(onnx_converter, "read_model")
                bench.check(is_warm=is_warm, **changes)


def test_a_long_chain_of_breaks_is_stored_as_far_as_it_pays(bench, monkeypatch):
    monkeypatch.setattr("interp.cache.programs._MAX_DEPTH", 3)
    steps = (f"u{i} = Unique(x{i}); x{i + 1} = Add(u{i}, one)" for i in range(6))
    bench.save(text_model("float[n] x0", ";".join(steps), "x6", one=1.0))
    for planned in (7, 4):
        assert bench.start({"x0": f32([2, 1, 2])})["x6"].tolist() == [7, 8]
        assert bench.planned == planned


def test_a_paddle_model_has_its_programs_stored(bench, tmp_path):
    recording = read_archive(archive_path("control", "2.6.2"))["if-then-while"]
    bench.path = recording.write_model(tmp_path)
    feeds = {x.name: x.array for x in recording.runs[0][0]}
    cold = _bits(bench.start(feeds))
    assert (_bits(bench.start(feeds)), bench.planned) == (cold, 0)


@pytest.mark.parametrize(
    "change", [os.unlink, lambda path: onnx.save(lookup_model(**weights(1)), path)]
)
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_model_outlives_its_file_and_the_cache(bench, tmp_path, change, is_warm):
    if is_warm:
        bench.start()
    model, fresh = interp.load(bench.path), interp.load(lookup_model())
    model.run(IDS)
    change(bench.path)
    for file in bench.files():
        file.unlink()
    seeds = {"y": normal(3, 200)}
    assert _bits(model.backward(IDS, seeds, ["w"])) == _bits(fresh.backward(IDS, seeds, ["w"]))
    assert _bits(model.run(IDS, ["h"])) == _bits(fresh.run(IDS, ["h"]))
    assert _bits(pickle.loads(pickle.dumps(model)).run(IDS)) == _bits(fresh.run(IDS))
    saved = [each.save(tmp_path / "saved.onnx").file.read_bytes() for each in (model, fresh)]
    assert saved[0] == saved[1]


def test_the_types_of_a_stored_models_outputs_are_inferred_once(bench, monkeypatch):
    bench.check(is_warm=False)
    inferred = interp.load(bench.path).outputs
    monkeypatch.setattr("interp.model.interface.infer_graph", lambda *_: pytest.fail("inferred"))
    assert interp.load(bench.path).outputs == inferred
    assert str(inferred[0]) == "y: float32[n, 200]"


def test_a_stored_graph_describes_itself_as_its_file_does(bench):
    proto = WITH_BREAKS["loop"][0]
    onnx.helper.set_model_props(proto, {"rate": "16000"})
    bench.save(proto)

    def described():
        session = InferenceSession(bench.path)
        session.run(None, WITH_BREAKS["loop"][1])
        arguments = (*session.get_inputs(), *session.get_outputs())
        text = interp.inspect(session.model).text("loaded")
        return [*map(repr, arguments), session.get_modelmeta().custom_metadata_map, text]

    assert described() == described()


@pytest.mark.parametrize("form", [lambda proto: proto, lambda proto: proto.SerializeToString()])
def test_a_model_that_came_in_memory_leaves_no_weights_on_disk(bench, monkeypatch, form):
    monkeypatch.setattr(folding, "_LEAST_PRIVATE", 0)
    monkeypatch.setattr(folding, "_LEAST_SPILLED", 0)
    monkeypatch.setattr(folding, "_PRIVATE_PER_STORED", 0)
    monkeypatch.setattr(folding, "map_file", lambda file: pytest.fail("weights were spilled"))
    model = interp.load(form(lookup_model()))
    np.testing.assert_array_equal(model.run(IDS)["y"], expected())
    model.backward(IDS, {"y": expected()}, ["table"])
    assert bench.files() == []


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it is Linux's")
def test_nor_does_one_from_a_file_without_a_name(bench):
    with os.fdopen(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(lookup_model().SerializeToString())
        bench.path = f"/proc/self/fd/{file.fileno()}"
        bench.check(is_warm=False)
    assert bench.files() == []


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="it is Linux's")
def test_nor_does_one_from_a_file_system_in_memory(bench):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(lookup_model().SerializeToString())
        bench.path = file.name
        bench.check(is_warm=False)
    assert bench.files() == []


def test_a_model_that_is_only_looked_at_is_not_stored(bench):
    str(interp.inspect(bench.path))
    assert [path.name for path in bench.files()] == ["seed"]

"""GroupQueryAttention with `sliding_window_cache`, held to ONNX Runtime."""

import numpy as np
import pytest

import interp
import interp.onnxruntime
from tests.cpu.native import check
from tests.cpu.sketch import text_model
from tests.helpers import assert_close, normal, ort_model

WINDOW, SIZE = 5, 16
ANGLES = normal(64, SIZE // 2)
SPLITS = [[1] * 20, [3, 1, 1, 4, 1, 2, 1, 1, 1], [19, 1, 1, 12, 2, 1]]
"""The tokens of each run."""


def _model(extra_inputs="", extra="", dtype="float", attributes=""):
    """A layer whose `total` is a size, as in the files of ONNX Runtime's model builder."""
    cache = f"{dtype}[b, 2, c, {SIZE}]"
    inputs = f"""{dtype}[b, s, {8 * SIZE}] x, {cache} k, {cache} v,
        int32[b] last, int32[t] tokens {extra_inputs}"""
    body = f"""size = Size(tokens); total = Cast<to=6>(size);
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1,
            local_window_size={WINDOW}, sliding_window_cache=1 {attributes}>(
            x, , , k, v, last, total, cos, sin {extra})"""
    kind = np.float32 if dtype == "float" else np.float16
    tables = {"cos": np.cos(ANGLES).astype(kind), "sin": np.sin(ANGLES).astype(kind)}
    return text_model(inputs, body, "y k2 v2", **tables)


def _tokens(length, totals, dtype=np.float32):
    x = normal(len(totals), length, 8 * SIZE, seed=max(totals), dtype=dtype)
    return {"x": x, "last": np.int32(totals) - 1, "tokens": np.zeros(max(totals), np.int32)}


def _caches(batch, capacity, dtype=np.float32):
    return {x: normal(batch, 2, capacity, SIZE, seed=ord(x), dtype=dtype) for x in "kv"}


def _resident(total, capacity):
    """Count the tokens in a cache, by adding them one at a time."""
    count = 0
    for _ in range(total):
        count = count + 1 if count < capacity else WINDOW
    return count


def _assert_specified_parts_close(actual, expected, totals, lengths, **tolerances):
    for row, (total, length) in enumerate(zip(totals, lengths, strict=True)):
        count = _resident(total, expected[1].shape[2])
        parts = (
            [y[row, :length], k[row, :, :count], v[row, :, :count]]
            for y, k, v in (actual, expected)
        )
        assert_close(*parts, **{"atol": 1e-5} | tolerances)


@pytest.mark.parametrize("lengths", SPLITS)
@pytest.mark.parametrize("capacity", [WINDOW, WINDOW + 3])
def test_any_steps_of_a_stream(capacity, lengths):
    proto, caches = _model(), _caches(1, capacity)
    stream, definition = (
        interp.load(proto).stream({"k": "k2", "v": "v2"}),
        interp.load(proto, optimize=False),
    )
    for length, total in zip(lengths, np.cumsum(lengths), strict=True):
        feeds = _tokens(length, [total])
        expected = ort_model(proto, feeds | caches)
        streamed = stream.run(feeds if stream.state else feeds | caches)
        defined = definition.run(feeds | caches)
        for actual in ([streamed["y"], *stream.state.values()], list(defined.values())):
            _assert_specified_parts_close(actual, expected, [total], [length])
        caches = dict(zip("kv", expected[1:], strict=True))


def test_a_bound_buffer_is_updated_in_place():
    proto, caches, buffers = _model(), _caches(1, 8), _caches(1, 8)
    session = interp.onnxruntime.InferenceSession(proto.SerializeToString())
    binding = session.io_binding()
    for name, buffer in buffers.items():
        value = interp.onnxruntime.OrtValue.ortvalue_from_numpy(buffer)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(f"{name}2", value)
    binding.bind_output("y")
    for length, total in zip(SPLITS[1], np.cumsum(SPLITS[1]), strict=True):
        feeds = _tokens(length, [total])
        for name, x in feeds.items():
            binding.bind_cpu_input(name, x)
        session.run_with_iobinding(binding)
        expected = ort_model(proto, feeds | caches)
        actual = [binding.copy_outputs_to_cpu()[-1], *buffers.values()]
        _assert_specified_parts_close(actual, expected, [total], [length])
        caches = dict(zip("kv", expected[1:], strict=True))


@pytest.mark.parametrize(("length", "counts"), [(1, [1, 0, 1]), (7, [7, 2, 0])])
def test_ragged_rows_with_a_bias_and_sinks(length, counts):
    inputs = ", float[b, 1, s, t] bias, float[4] sinks, int32[b] counts"
    proto, totals = _model(inputs, ", , bias, sinks, , , , , counts"), [21, 9, 4]
    feeds = _tokens(length, totals) | _caches(3, 8)
    feeds |= {"bias": normal(3, 1, length, 21), "sinks": normal(4), "counts": np.int32(counts)}
    actual, _ = check(proto, feeds, atol=1e-5)
    _assert_specified_parts_close(actual, ort_model(proto, feeds), totals, counts)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_one_plan_of_kernels_serves_any_step(name, dtype):
    steps = [(9, [9, 3]), (1, [13, 12]), (1, [2, 8]), (20, [41]), (2, [9])]
    runs = [_tokens(n, totals, dtype) | _caches(len(totals), 8, dtype) for n, totals in steps]
    tolerance = max(4 * np.finfo(dtype).eps, 1e-5)
    _, kernels = check(_model(dtype=name), *runs, rtol=tolerance, atol=tolerance)
    assert kernels.count("slide_cache") == 2


def test_errors():
    feeds = _tokens(2, [9]) | _caches(1, 8)
    counted = _model(", int32[b] counts", ", , , , , , , , counts")
    for proto, changes, message in [
        (_model(), _caches(1, WINDOW - 1), "windowed cache .*at least 5"),
        (_model(), {"last": np.int32([9])}, "10 tokens"),
        (_model(attributes=", qk_output=1"), {}, "no qk_output"),
        (counted, {"counts": np.int32([3])}, "query_seqlens has 3, but the query has 2"),
        (counted, {"counts": np.int32([-1])}, "query_seqlens has -1"),
    ]:
        with pytest.raises(interp.Error, match=message):
            interp.load(proto).run(feeds | changes)

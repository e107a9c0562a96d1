"""`IOBinding` with an input and an output in one buffer."""

import numpy as np
import onnxruntime
import pytest

import interp.onnxruntime as ort
from interp.runtime.state_memory import CallersArray
from tests.helpers import assert_close, f32, parse_model
from tests.streams.decoders import STATE, decoder, empty_past, steps


def decode(engine, *, by_address, slots=64):
    """The outputs of a few steps, and the buffers after them."""
    session = engine.InferenceSession(decoder("grouped").SerializeToString())
    buffers, binding, results = empty_past(slots=slots), session.io_binding(), []
    for x in buffers.values():
        x[...] = 7
    for feed in steps([5, 1, 1, 1]):
        for old, new in STATE.items():
            x = buffers[old]
            if by_address:
                binding.bind_input(old, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
                binding.bind_output(new, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
            elif not results:
                binding.bind_ortvalue_input(old, value := engine.OrtValue.ortvalue_from_numpy(x))
                binding.bind_ortvalue_output(new, value)
        for name, x in feed.items():
            binding.bind_cpu_input(name, x)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        results.append(binding.get_outputs()[-1].numpy().copy())
        buffers["past_v"][:, :, 0] += 1  # The buffers stay the caller's.
    return [*results, *buffers.values()]


@pytest.mark.parametrize("by_address", [False, True])
def test_a_cache_in_one_buffer_is_updated_in_place(by_address, monkeypatch):
    monkeypatch.setattr(CallersArray, "keep", lambda *_: pytest.fail("the cache was copied"))
    found, expected = (decode(engine, by_address=by_address) for engine in (ort, onnxruntime))
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, rtol=1e-4, atol=1e-5)


def test_a_buffer_that_is_full_is_refused():
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument, match="does not fit"):
        decode(ort, by_address=False, slots=6)


def bound(text, **arrays):
    session = ort.InferenceSession(parse_model(text).SerializeToString())
    binding = session.io_binding()
    for name, x in arrays.items():
        is_input = name in {each.name for each in session.get_inputs()}
        bind = binding.bind_ortvalue_input if is_input else binding.bind_ortvalue_output
        bind(name, ort.OrtValue.ortvalue_from_numpy(x))
    return session, binding


def test_any_output_may_share_an_inputs_buffer():
    x = f32([[1, 2], [3, 4]])
    session, binding = bound("g (float[2, 2] x) => (y) { y = MatMul(x, x) }", x=x, y=x)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert x.tolist() == np.linalg.matrix_power([[1, 2], [3, 4]], 8).tolist()
    other = f32([[2, 0], [0, 2]])
    binding.bind_ortvalue_input("x", value := ort.OrtValue.ortvalue_from_numpy(other))
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert other.tolist() == [[4, 0], [0, 4]]


def test_outputs_that_swap_two_buffers_read_the_old_values():
    a, b = f32([1]), f32([2])
    text = "g (float[1] a, float[1] b) => (c, d) { c = Identity(b) d = Identity(a) }"
    session, binding = bound(text, a=a, b=b, c=a, d=b)
    for expected in ([2, 1], [1, 2], [2, 1]):
        session.run_with_iobinding(binding)
        assert [*a, *b] == expected

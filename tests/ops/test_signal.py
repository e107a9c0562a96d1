import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from tests.helpers import assert_close, f32, i64, normal, ort_node, run_node

REAL, COMPLEX = normal(2, 8, 1), normal(2, 8, 2)
HALF = {"onesided": 1}


def parts(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)


def fourier_matrix(size):
    return np.exp(-2j * np.pi * np.outer(range(size), range(size)) / size)


@given(st.integers(1, 12), st.sampled_from([1, 2]), st.booleans())
def test_dft_is_its_defining_sum(length, width, inverse):
    x = COMPLEX[..., :width]
    signal = np.pad(x @ [1, 1j][:width], [(0, 0), (0, 4)])[:, :length]
    matrix = fourier_matrix(length).conj() / length if inverse else fourier_matrix(length)
    assert_close(run_node("DFT", x, i64(length), inverse=inverse), parts(signal @ matrix))


@pytest.mark.parametrize("length", [7, 8])
def test_half_a_spectrum_restores_a_real_signal(length):
    spectrum = run_node("DFT", REAL, i64(length), **HALF)
    assert spectrum.shape == (2, length // 2 + 1, 2)
    assert_close(run_node("DFT", spectrum, i64(length), inverse=1, **HALF), REAL[:, :length])


def test_the_default_axis_of_dft_changed_in_opset_20():
    x = normal(1, 3, 4, 1)
    assert_close(run_node("DFT", x, opset=17), run_node("DFT", x, None, i64(1)))
    assert_close(run_node("DFT", x), run_node("DFT", x, opset=17, axis=2))


@given(st.integers(1, 9), st.integers(1, 8), st.booleans(), st.booleans())
def test_stft_agrees_with_onnx_runtime(step, length, windowed, onesided):
    inputs = REAL, i64(step), *([normal(length)] if windowed else [None, i64(length)])
    expected = ort_node("STFT", *inputs, onesided=onesided)
    assert_close(run_node("STFT", *inputs, onesided=onesided), expected)


def test_stft_takes_the_whole_signal_as_its_default_frame():
    assert_close(run_node("STFT", COMPLEX, i64(1), onesided=0), run_node("DFT", COMPLEX)[:, None])


def test_stft_takes_a_signal_without_its_last_axis():
    rest = i64(2), normal(4), i64(4)
    assert_close(run_node("STFT", REAL[..., 0], *rest), run_node("STFT", REAL, *rest))


@pytest.mark.parametrize(
    ("op", "size", "options", "expected"),
    [
        ("HannWindow", 0, {}, f32([])),
        ("HannWindow", 1, {"periodic": 0}, f32([1])),
        ("HannWindow", 4, {"output_datatype": 10}, np.float16([0, 0.5, 1, 0.5])),
        ("BlackmanWindow", 7, {"periodic": 0, "output_datatype": 11}, np.blackman(7)),
        ("BlackmanWindow", 2, {"output_datatype": 7}, i64([0, 1])),
        ("HammingWindow", 2, {"opset": 17}, f32([4 / 46, 1])),
        ("HammingWindow", 2, {"opset": 29}, f32([0.08, 1])),
    ],
)
def test_windows(op, size, options, expected):
    assert_close(run_node(op, i64(size), **options), expected)


@given(
    st.integers(1, 80), st.sampled_from([16, 255, 512]), st.integers(0, 300), st.floats(2e3, 7e3)
)
def test_mel_weights_agree_with_onnx_runtime(bands, length, low, high):
    inputs = i64(bands), i64(length), i64(16000), f32(low), f32(high)
    assert_close(run_node("MelWeightMatrix", *inputs), ort_node("MelWeightMatrix", *inputs))


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("DFT", [normal(2, 8, 3)], {}, "last axis"),
        ("DFT", [COMPLEX], HALF, "with onesided"),
        ("DFT", [REAL, i64(0)], {}, "dft_length"),
        ("DFT", [REAL, None, i64(-1)], {}, "not a signal"),
        ("STFT", [REAL, i64(0)], {}, "frame_step"),
        ("STFT", [REAL, i64(1), normal(9)], {}, "to hold a frame"),
        ("STFT", [REAL, i64(1), normal(3), i64(4)], {}, "3 ≠ 4"),
        ("HannWindow", [i64(-1)], {}, "at least 0"),
        ("MelWeightMatrix", [i64(4), i64(16), i64(8000), f32(0), f32(9000)], {}, "4000.0 Hz"),
    ],
)
def test_errors(op, inputs, options, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **options)

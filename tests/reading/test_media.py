import io
import sys
import wave
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import soundfile
from PIL import Image

import interp
from tests.helpers import assert_close, f32, parse_model

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
PLANES = f32(PIXELS.transpose(2, 0, 1)[None]) / 255
GREY = f32(np.asarray(Image.fromarray(PIXELS).convert("L"))) / 255
STEREO = np.array([[0, 16384], [-32768, 0], [8192, 8192]], np.int16)


def encoded(image, format_="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format_, **options
    )
    return file.getvalue()


def wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((samples.shape[1], 2, 16000, 0, "NONE", ""))
        sound.writeframes(samples.tobytes())
    return file.getvalue()


@pytest.mark.parametrize(
    ("type_", "expected"),
    [
        ("float[n,3,h,w]", PLANES),
        ("float[a,b,h,w]", PLANES),
        ("float[]", PLANES),
        ("float[3,5,6]", PLANES[0]),
        ("float[1,1,3,h,w]", PLANES[None]),
        ("float[n,h,w,3]", PLANES.transpose(0, 2, 3, 1)),
        ("float[n,h,w,channels]", PLANES.transpose(0, 2, 3, 1)),
        ("uint8[h,w,3]", PIXELS),
        ("float[n,1,h,w]", GREY[None, None]),
        ("float[n,5,6]", GREY[None]),
        ("float[5,6]", GREY),
    ],
)
def test_the_layout_is_the_inputs(read, type_, expected):
    assert_close(read(type_, "a.png", encoded(PIXELS)), expected)


def test_a_flat_input_takes_a_square_of_grey(read):
    square = np.arange(16, dtype=np.uint8).reshape(4, 4)
    assert_close(read("uint8[n,16]", "a.png", encoded(square)), square.reshape(1, 16))


@pytest.mark.parametrize(("mean", "std"), [([0.2, 0.4, 0.6], 0.5), ([51, 102, 153], 127.5)])
def test_statistics_are_for_either_range(read, mean, std):
    expected = (PLANES - f32([0.2, 0.4, 0.6])[:, None, None]) / 0.5
    assert_close(read("float[n,3,h,w]", "a.png", encoded(PIXELS), mean=mean, std=std), expected)


def test_channels_can_be_reversed(read):
    assert_close(read("uint8[h,w,3]", "a.png", encoded(PIXELS), bgr=True), PIXELS[..., ::-1])


@pytest.mark.parametrize(
    ("type_", "resize", "size", "box"),
    [
        ("uint8[8,7,3]", None, (7, 8), (0, 0, 7, 8)),
        ("uint8[10,w,3]", None, (12, 10), (0, 0, 12, 10)),
        ("uint8[h,w,3]", (9, 7), (9, 7), (0, 0, 9, 7)),
        ("uint8[h,w,3]", 10, (12, 10), (1, 0, 11, 10)),
        ("uint8[8,8,3]", 10, (12, 10), (2, 1, 10, 9)),
        ("uint8[7,9,3]", 10, (12, 10), (2, 2, 11, 9)),  # torchvision rounds 1.5 up,
        ("uint8[5,7,3]", 10, (12, 10), (2, 2, 9, 7)),  # and 2.5 down.
        ("uint8[h,w,3]", 18, (21, 18), (2, 0, 20, 18)),
    ],
)
def test_resizing(read, type_, resize, size, box):
    expected = Image.fromarray(PIXELS).resize(size, Image.Resampling.BILINEAR).crop(box)
    assert_close(read(type_, "a.png", encoded(PIXELS), resize=resize), np.asarray(expected))


def test_a_palette_gives_its_colours_and_transparency_is_white(read):
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    image.putpalette([10, 20, 30, 40, 50, 60])
    content = encoded(image, transparency=1)
    assert read("uint8[h,w,3]", "a.png", content).tolist() == [[[10, 20, 30], [255, 255, 255]]]
    assert read("uint8[h,w,4]", "a.png", content)[0, :, 3].tolist() == [255, 0]
    veil = encoded(np.array([[[0, 0, 0, 51]]], np.uint8))
    assert read("uint8[h,w,1]", "a.png", veil).item() == 204


@pytest.mark.parametrize("format_", ["PNG", "TIFF", "PPM"])
def test_grey_of_16_bits_keeps_its_depth(read, format_):
    deep = np.array([[0, 257, 30000, 65535]], np.uint16)
    content = encoded(deep, format_)
    assert_close(read("float[3,h,w]", "a.png", content), f32([deep / 65535] * 3))
    assert_close(read("uint16[h,w]", "a.png", content), deep)
    assert read("uint8[h,w,4]", "a.png", content)[0, 1].tolist() == [1, 1, 1, 255]


def test_a_photograph_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_close(read("uint8[h,w,3]", "a.png", encoded(PIXELS, exif=exif)), np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("type_", "options", "message"),
    [
        ("float[n,10]", {}, "is an image, which does not fit"),
        ("float[n,7,8,8]", {}, "no axis of 1, 3 or 4 channels"),
        ("uint8[h,w,3]", {"mean": 0.5}, "mean and std are for float inputs"),
        ("float[n,1,h,w]", {"std": [1, 2, 3]}, "std has 3 values"),
        ("float[n,3,h,w]", {"std": 0}, "std must be above 0"),
        ("float[n,3,8,8]", {"resize": 4}, "the input needs 8x8"),
    ],
)
def test_an_image_that_does_not_fit(read, type_, options, message):
    with pytest.raises(interp.InputError, match=message):
        read(type_, "a.png", encoded(PIXELS), **options)


@pytest.mark.parametrize(
    ("type_", "expected"),
    [
        ("float[t]", f32([0.25, -0.5, 0.25])),
        ("float[n,t]", f32([[0.25, -0.5, 0.25]])),
        ("float[n,1,t]", f32([[[0.25, -0.5, 0.25]]])),
        ("float[n,t,1]", f32([[[0.25], [-0.5], [0.25]]])),
        ("float[n,2,t]", f32([STEREO.T]) / 32768),
        ("float[n,channels,t]", f32([STEREO.T]) / 32768),
        ("int16[t,2]", STEREO),
    ],
)
def test_sound_in_the_inputs_layout(read, type_, expected):
    assert_close(read(type_, "a.wav", wav(STEREO)), expected)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_every_sample_format_has_the_same_range(read, subtype):
    file = io.BytesIO()
    soundfile.write(file, [0.5, -1, 0], 8000, subtype, format="WAVEX")
    assert_close(read("float[t]", "a.wav", file.getvalue()), f32([0.5, -1, 0]))


@pytest.mark.parametrize(
    ("type_", "peak"), [("float[t]", 30000), ("int16[t]", 1.5), ("float[t]", np.nan)]
)
def test_float_sound_beyond_full_scale_is_refused(read, type_, peak):
    file = io.BytesIO()
    soundfile.write(file, [0.5, -peak], 8000, "FLOAT", format="WAV")
    with pytest.raises(interp.InputError, match="full scale is 1"):
        read(type_, "a.wav", file.getvalue())


def test_sound_must_have_the_models_rate(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(STEREO))
    told = interp.load(parse_model("g (float[t] x, int64 sr) => (float[t] y) { y = Neg(x) }"))
    assert interp.read_inputs(told, {"x": path, "sr": 16000})["x"].shape == (3,)
    with pytest.raises(interp.InputError, match=r'a\.wav: has 16,000 .* "sr" says 8,000'):
        interp.read_inputs(told, [f"x={path}", "sr=8000"])
    proto = parse_model("g (float[t] x) => (float[t] y) { y = Neg(x) }")
    proto.metadata_props.add(key="sample_rate", value="44100")
    with pytest.raises(interp.InputError, match="metadata says 44,100"):
        interp.read_inputs(interp.load(proto), path)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16])
def test_safetensors(read, dtype):
    content = safetensors.numpy.save({"x": np.array([[1.5, -2]], dtype)})
    assert_close(read("float[n,2]", "a.safetensors", content), f32([[1.5, -2]]))


FILES = {
    "a.png": encoded(PIXELS),
    "a.jpg": encoded(PIXELS, "JPEG"),
    "a.wav": wav(np.tile(STEREO, (9, 1))),
    "a.safetensors": safetensors.numpy.save({"x": PLANES}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named(read, name):
    with pytest.raises(interp.InputError, match=f"{name}: .*(cut short|damaged)"):
        read("float[]", name, FILES[name][: len(FILES[name]) // 2])


@pytest.mark.parametrize("name", [*FILES, "a.csv"])
def test_damage_gives_an_array_or_one_of_our_errors(read, name):
    random = np.random.default_rng(0)
    for _ in range(40):
        content = np.frombuffer(FILES.get(name, b'a;b\n1,5;"2"\n3;4\n'), np.uint8).copy()
        content[random.integers(min(len(content), 80), size=2)] = random.integers(256, size=2)
        with suppress(interp.InputError):
            assert np.size(read("float[]", name, content.tobytes()))


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(interp.UnsupportedError, match=r"pip install '\.\[audio\]'"):
        read("float[t]", "a.wav", FILES["a.wav"])

import csv
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
import soundfile
from PIL import Image

import interp
from tests.helpers import assert_close, f32, normal

X = normal(2, 3)
PAIR = """g (float[n,3] x) => (float[n,3] y, int64[n] best) {
    y = Neg(x) best = ArgMax<axis = 1, keepdims = 0>(x) }"""
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


def write(shell, type_, x, out, *options, status=0):
    """Send `x` through a model that changes nothing."""
    np.save("x.npy", x)
    shell.model(f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}")
    arguments = "run", "m.onnx", "-i", "x.npy", "--no-optimize", "-o", out, *options
    return shell(*arguments, status=status).stderr


def rows(name, **options):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **options))


READERS = {
    "y.npz": lambda name: np.load(name)["y"],
    "y": lambda name: np.load(name)["y"],
    "y.npy": np.load,
    "y.safetensors": lambda name: safetensors.numpy.load_file(name)["y"],
    "y.json": lambda name: f32(json.loads(Path(name).read_text())["y"]),
    "y.CSV": lambda name: np.loadtxt(name, np.float32, delimiter=",", skiprows=1),
    "y.tsv": lambda name: np.loadtxt(name, np.float32, delimiter="\t", skiprows=1),
}


@pytest.mark.parametrize("name", READERS)
def test_the_suffix_gives_the_format_and_every_bit_comes_back(shell, name):
    write(shell, "float[n,3]", np.asfortranarray(X), name)
    assert READERS[name](name).tolist() == X.tolist()
    model = interp.load(shell.model("g (float[n,3] y) => (float[n,3] z) { z = Neg(y) }"))
    assert interp.read_inputs(model, Path(name))["y"].tolist() == X.tolist()


def test_gradients_take_the_same_formats(shell):
    shell("grad", shell.model(PAIR), "-i", "1,2,3", "-o", "g.csv")
    assert rows("g.csv") == [["x[0]", "x[1]", "x[2]"], ["-1.0"] * 3]


def test_safetensors_keeps_bfloat16(shell):
    write(shell, "bfloat16[n]", f32([1.5]), "y.safetensors")
    assert_close(READERS["y.safetensors"]("y.safetensors"), np.array([1.5], ml_dtypes.bfloat16))


def test_a_table_has_the_outputs_side_by_side(shell):
    shell("run", shell.model(PAIR), "-i", "[[1, 2, 0.1], [6, 5, 4]]", "-o", "out.csv")
    assert rows("out.csv") == [
        ["y[0]", "y[1]", "y[2]", "best"],
        ["-1.0", "-2.0", "-0.1", "1"],
        ["-6.0", "-5.0", "-4.0", "0"],
    ]


def test_a_classifiers_maps_are_columns(shell):
    text = """g (float[n,2] x) => (seq(map(string, float)) p) {
        p = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(x) }"""
    shell("run", shell.model(text), "-i", "0.25,0.75", "-o", "out.tsv")
    assert rows("out.tsv", delimiter="\t") == [["p[cat]", "p[dog]"], ["0.25", "0.75"]]


def test_text_in_a_table_stays_text(shell):
    formulas, plain = ["=1+1", "+1", "-A1", "@SUM(A1)", " =1"], ['a,"b"\nc', "Größe", ""]
    write(shell, "string[n]", formulas + plain, "y.csv")
    assert [text for [text] in rows("y.csv")] == ["y", *(f"'{f}" for f in formulas), *plain]
    assert Path("y.csv").read_bytes().startswith("\ufeff".encode())


@pytest.mark.parametrize(
    ("type_", "x", "expected"),
    [
        ("float[n,3,h,w]", f32(PIXELS.transpose(2, 0, 1)[None]) / 255, PIXELS),
        ("uint8[h,w,3]", PIXELS, PIXELS),
        ("int64[1,h,w]", PIXELS[None, ..., 0], PIXELS[..., 0]),
        ("uint8[h,w]", PIXELS[0], PIXELS[0]),
        ("bool[h,w]", PIXELS[..., 0] > 99, 255 * (PIXELS[..., 0] > 99)),
        ("uint16[h,w,1]", PIXELS[..., :1] * np.uint16(200), PIXELS[..., 0] * np.uint16(200)),
    ],
)
def test_an_image(shell, type_, x, expected):
    write(shell, type_, x, "y.png")
    with Image.open("y.png", formats=["PNG"]) as image:
        assert np.asarray(image).tolist() == expected.tolist()


@pytest.mark.parametrize(("type_", "x"), [("float[1,1,t]", X[None, :1]), ("float[2,t]", 9 * X)])
def test_sound(shell, type_, x):
    write(shell, type_, x, "y.wav", "--out-rate", 8000)
    samples, rate = soundfile.read("y.wav", dtype="float32", always_2d=True)
    assert (samples.T.tolist(), rate) == (x.reshape(-1, 3).tolist(), 8000)


def test_the_rate_of_sound_is_the_models(shell):
    for more, given, rate in ((", int64 sr", ["-i", "sr=8000"], 8000), ("", [], 22050)):
        proto = onnx.load(shell.model(f"g (float[t] x{more}) => (float[t] y) {{ y = Neg(x) }}"))
        onnx.helper.set_model_props(proto, {"sample_rate": "22050"})
        onnx.save(proto, "m.onnx")
        shell("run", "m.onnx", "-i", "x=0,1", *given, "-o", "y.wav")
        assert soundfile.info("y.wav").samplerate == rate


@pytest.mark.parametrize(
    ("type_", "x", "out", "message"),
    [
        ("float[n,3]", X[:1], "y.png", "is not one image"),
        ("float[n,3,h,w]", np.zeros((2, 3, 4, 4)), "y.png", "is not one image"),
        ("float[h,w]", [[0, 1], [2, -1]], "y.png", "runs from -1 to 2"),
        ("float[h,w]", [[0, 1], [0, np.nan]], "y.png", "must lie in 0 to 1"),
        ("float[t]", X[0], "y.wav", "--out-rate"),
        ("int64[t]", [1, 2], "y.wav", "mono or stereo"),
        ("string[n]", ["a"], "y.safetensors", 'cannot hold "y"'),
    ],
)
def test_results_that_do_not_fit_leave_the_old_file(shell, type_, x, out, message):
    Path(out).write_text("old")
    problem = write(shell, type_, x, out, status=1)
    assert message in problem
    assert "The formats are .npz, .npy" in problem
    assert (shell.files(), Path(out).read_text()) == (["m.onnx", "x.npy", out], "old")


@pytest.mark.parametrize("out", ["y.npy", "y.png", "y.wav"])
def test_what_the_types_rule_out_is_refused_before_the_run(shell, monkeypatch, out):
    monkeypatch.delattr(interp.Model, "run")
    assert 'choose one of "y", "best"' in shell.error("run", shell.model(PAIR), "-o", out)


def test_an_inner_value_is_refused_before_the_run_too(shell, monkeypatch):
    model = shell.model("g (float[n] x) => (float[n] y) { t = Neg(x) y = Neg(t) }")
    monkeypatch.delattr(interp.Model, "run")
    assert "is not one image" in shell.error("run", model, "--output", "t", "-o", "t.png")


def test_a_table_needs_rows_that_match(shell):
    text = "g (float[n] x) => (float[n] y, float s) { y = Neg(x) s = ReduceSum<keepdims = 0>(x) }"
    problem = shell.error("run", shell.model(text), "-i", "1,2", "-o", "y.csv")
    assert '"y" has 2, "s" has 1' in problem
    assert shell.files() == ["m.onnx"]


@pytest.mark.parametrize(
    ("arguments", "formats"),
    [
        ("run absent.onnx -o y.xlsx", ".npz, .npy, .safetensors, .json, .csv, .tsv, .png, .wav"),
        ("run absent.onnx -o y.jpg", ".png"),
        ("run absent.onnx -o y.csv.gz", ".csv"),
        ("inspect absent.onnx --report r.pdf", ".html"),
        ("compare absent.onnx --report r.json", ".html"),
        ("profile absent.onnx --trace t.csv", ".json"),
        ("conformance --junit r.html", ".xml"),
    ],
)
def test_another_format_is_refused_before_the_model_is_read(shell, arguments, formats):
    assert formats in shell.error(*arguments.split(), status=2)
    assert not shell.files()


def test_a_case_is_no_file(shell):
    assert "a case is a folder" in shell.error("compare", "absent.onnx", "--case", "case.zip")


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_a_batchs_results_are_no_file(shell, name):
    np.save("x.npy", X)
    assert "a folder of Parquet" in shell.error("batch", shell.model(PAIR), "x.npy", "-o", name)
    assert shell.files() == ["m.onnx", "x.npy"]


def test_python_refuses_other_formats_too(shell):
    model = interp.load(shell.model(PAIR), optimize=False)
    profile = interp.profile(model, {"x": X}, runs=1)
    comparison = interp.compare(model, "unoptimized", {"x": X})
    pages = profile.report, comparison.report, interp.inspect(model).report
    for save in (model.save, profile.trace, *pages):
        with pytest.raises(interp.InputError, match=r"cannot be written as \.tflite"):
            save("out.tflite")
    assert shell.files() == ["m.onnx"]

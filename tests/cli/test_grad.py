import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from interp.tools.gradients.saliency import grad_cam, image_saliency
from tests.helpers import f32, normal

W = f32([[1, 2, 3], [4, 5, 6]])
LINEAR = (
    "g (float[n, 2] x) => (float[n, 3] y, int64[n, 1] k) {y = MatMul(x, w) k = ArgMax<axis=1>(y)}"
)
CONV = """g (float[1, 3, 8, 16] x) => (float[1, 2, 1, 1] y) {
    c = Conv<strides=[2, 2]>(x, w) features = Relu(c) y = GlobalAveragePool(features)}"""


@pytest.mark.parametrize(
    ("x", "of", "value", "expected"),
    [
        ("[[1, 1]]", "y", 21, [[6, 15]]),
        ("[[1, 1]]", "y[1]", 7, [[2, 5]]),
        ("[[1, 1]]", "y[0, -1]", 9, [[3, 6]]),
        ("[[1, 1], [1, 0]]", "y[1]", 6, [[0, 0], [6, 15]]),
        ("[[1, 1], [1, 0]]", "y[:,::2]", 18, [[4, 10], [4, 10]]),
        ("[[1, 1], [1, 0]]", "y[..., 0]", 6, [[1, 4], [1, 4]]),
    ],
)
def test_an_index_selects_what_is_summed(shell, x, of, value, expected):
    found = shell.json("grad", shell.model(LINEAR, w=W), "-i", f"x={x}", "--of", of)
    assert (found["value"], found["gradients"]["x"]["values"]) == (value, expected)


def test_gradients_are_written_by_name(shell):
    model = shell.model(LINEAR, w=W)
    result = shell("grad", model, "-i", "x=1,2", "--wrt", "w", "--wrt", "x", "-o", "g.npz")
    assert result.stdout == "y sums to 36\n"
    assert {k: v.tolist() for k, v in np.load("g.npz").items()} == {
        "w": [[1, 1, 1], [2, 2, 2]],
        "x": [[6, 15]],
    }
    assert "gradient for x: float32[1, 2]" in shell("grad", model).stdout


def test_a_name_may_end_in_brackets(shell):
    model = shell.model('g (float[2] x) => (float[2] "y[0]") {"y[0]" = Neg(x)}')
    for of, expected in (("y[0]", [-1, -1]), ("y[0][1]", [0, -1])):
        assert shell.json("grad", model, "--of", of)["gradients"]["x"]["values"] == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--of", "y[3]"], 1, "y[3] selects nothing from the shape [1, 3]"),
        (["--of", "y[0,0,0]"], 1, "selects nothing"),
        (["--of", "y[a]"], 1, "'a' is not an integer"),
        (["--of", "yy[0]"], 1, 'no value "yy"'),
        (["--of", "k"], 1, "not a tensor of floats"),
        (["--wrt", "k"], 1, "only floats have gradients"),
        (["-o", "g.mat"], 2, "the formats are .npz, .npy"),
        (["--saliency", "s.jpg"], 2, "the format is .png"),
        (["--saliency", "absent/s.png"], 1, "its folder does not exist"),
        (["--saliency", "s.png", "--wrt", "w"], 2, "is a weight"),
        (["--saliency", "s.png", "--wrt", "x", "--wrt", "y"], 2, "draws one gradient"),
        (["--saliency", "s.png", "--wrt", "y"], 1, "Grad-CAM needs"),
    ],
)
def test_mistakes(shell, arguments, status, message):
    assert message in shell.error("grad", shell.model(LINEAR, w=W), *arguments, status=status)
    assert shell.files() == ["m.onnx"]


def test_several_outputs_need_a_choice(shell):
    model = shell.model("g (float x) => (float a, float b) {a = Neg(x) b = Abs(x)}")
    assert "--of, as the model has the outputs a, b" in shell.error("grad", model)


def test_the_check_passes(shell):
    model = shell.model(LINEAR, w=W)
    assert '"w" passes' in shell("grad", model, "--wrt", "w", "--check").stdout
    assert shell.json("grad", model, "--check")["check"]["passed"]


def test_grad_cam_shows_where_the_features_are(shell):
    x = np.zeros((1, 3, 8, 16), np.float32)
    x[..., 2:4, 12:14] = 1
    np.save("x.npy", x)
    model = shell.model(CONV, w=abs(normal(2, 3, 2, 2)))
    for wrt in ("features", "x"):
        shell("grad", model, "-i", "x.npy", "--of", "y[0,1]", "--wrt", wrt, "--saliency", "s.png")
        pixels = np.asarray(Image.open("s.png"), int)
        assert pixels.shape == (128, 256, 3)
        rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 2] > 40)
        assert (rows.mean() // 32, columns.mean() // 32) == (1, 6)


def test_the_two_kinds_of_map():
    features, grad = f32([[[[1, 4]], [[2, 1]]]]), f32([[[[1, 3]], [[-3, -3]]]])
    assert grad_cam(features, grad, "f").tolist() == [[0, 5]]
    x = normal(2, 3, 5, 6)
    for layout in (x, x.transpose(0, 2, 3, 1), x[0].transpose(1, 2, 0)):
        assert np.array_equal(image_saliency(layout, "x"), abs(x[0]).max(0))
    assert np.array_equal(image_saliency(x[:, 0], "x"), abs(x[0, 0]))


def test_a_picture_needs_pillow(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert ".[images]" in shell.error("grad", "absent.onnx", "--saliency", Path("s.png"))

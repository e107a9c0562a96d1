from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import interp
from tests.helpers import assert_close, f32

IMAGE = "g (float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Neg(x) }"


@pytest.fixture
def picture(shell):
    Image.new("RGB", (9, 7), (255, 0, 51)).save("cat.png")
    return shell.model(IMAGE)


def test_image_options_prepare_an_image_as_python_does(shell, picture):
    options = "--mean", "0.5,0.5,0.2", "--std", 0.5, "--resize", "4x2"
    found = f32(shell.json("run", picture, "-i", "cat.png", *options)["outputs"]["y"]["values"])
    assert_close(found, np.broadcast_to(f32([-1, 1, 0])[:, None, None], (1, 3, 2, 4)))
    options = {"mean": (0.5, 0.5, 0.2), "std": 0.5, "resize": (4, 2)}
    assert_close(interp.read_inputs(interp.load(picture), {"x": "cat.png"}, **options)["x"], -found)


def test_every_command_that_takes_inputs_has_the_image_options(shell, picture):
    found = shell.json("bench", picture, "-i", "cat.png", "--resize", 4, "--runs", 1)
    assert found["inputs"] == {"x": "float32[1, 3, 4, 4]"}


@pytest.mark.parametrize("option", ["--mean=a", "--std=0", "--resize=0", "--resize=1x2x3"])
def test_a_bad_image_option_is_wrong_usage(shell, picture, option):
    assert option.partition("=")[0] in shell.error("run", picture, option, status=2)


def test_precision_reaches_the_engine(shell, picture):
    assert "'tf32'" in shell.error("run", picture, "--precision", "tf32")


CHAIN = """g (float[n,2] a, float[n,2] b) => (float[n,2] y) { p = Mul(a, a) y = Add(p, b) }"""


def test_any_value_can_be_given_and_only_what_is_still_needed_is_generated(shell):
    np.save("p.npy", [[1.0, 2], [3, 4]])
    found = shell.json("run", shell.model(CHAIN), "-i", "p=p.npy", "--generate")
    assert (found["generated"], found["outputs"]["y"]["shape"]) == (["b"], [2, 2])
    found = shell.json("run", "m.onnx", "-i", "p=1,2", "-i", "b=10,20")
    assert (found["generated"], found["outputs"]["y"]["values"]) == ([], [[11, 22]])
    found = shell.json("run", "m.onnx", "-i", "p=p.npy", "--output", "a", "--generate")
    assert found["generated"] == ["a"]


@pytest.mark.parametrize("command", ["run", "grad", "compare", "profile", "bench"])
@pytest.mark.parametrize("given", ["a=1,2", "p=1,2", "a.npz", "a.csv", '{"a": [[1, 2]]}'])
def test_a_forgotten_input_is_named_and_never_generated(shell, command, given):
    np.savez("a.npz", a=[[1, 2]])
    Path("a.csv").write_text('a,other\n"[1, 2]",3\n')
    message = shell.error(command, shell.model(CHAIN), "-i", given)
    assert 'no data was given for the input "b"' in message
    assert "-i b=FILE_OR_VALUE, or add --generate" in message


def test_an_input_that_is_not_needed_may_be_left_out(shell):
    found = shell.json("run", shell.model(CHAIN), "-i", "a=2,3", "--output", "p")
    assert (found["generated"], found["outputs"]["p"]["values"]) == ([], [[4, 9]])
    found = shell.json("grad", "m.onnx", "-i", "a=2,3", "--of", "p", "--wrt", "a")
    assert found["gradients"]["a"]["values"] == [[4, 6]]


def test_inputs_with_a_default_and_optional_ones_may_be_left_out(shell):
    text = """g (float[1] a, float[1] w, optional(float[1]) o) => (float[1] y, bool has) {
        y = Mul(a, w) has = OptionalHasElement(o) }"""
    found = shell.json("run", shell.model(text, w=f32([3])), "-i", "a=2")["outputs"]
    assert (found["y"]["values"], found["has"]["values"]) == ([6], False)


@pytest.mark.parametrize("given", [[], ["-i", "1,2"]])
def test_options_for_images_need_an_image(shell, given):
    model = shell.model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    assert "-i names none" in shell.error("run", model, *given, "--mean", "0.5")

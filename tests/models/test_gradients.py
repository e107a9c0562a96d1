"""The backward pass of real models."""

from functools import partial

import pytest

import interp
from benchmarks.engines import load_interp_backward, load_pytorch_backward
from benchmarks.workloads import backward
from interp.tools.gradients.gradcheck import check_gradients
from models.agreement import gradient_disagreements
from models.catalogue import CATALOGUE
from models.inputs import images, sentences, text_lines

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("name", "inputs", "output_shape", "gradients"),
    [
        ("resnet18-trainable", partial(images, 2), (2, 1000), 63),
        ("minilm-trainable", partial(sentences, 3, 20), (3, 20, 384), 101),
    ],
)
def test_input_and_weight_gradients_match_pytorch(name, inputs, output_shape, gradients):
    workload = backward(name, inputs, output_shape)
    path, feeds = workload.model(), workload.first()
    expected = load_pytorch_backward(path, threads=1)(feeds)
    assert len(expected) == gradients
    assert gradient_disagreements(load_interp_backward(path, threads=2)(feeds), expected) == {}


def test_text_recognition_passes_the_finite_difference_check():
    model = interp.load(CATALOGUE["ocr-rec"].path())
    (finding,) = check_gradients(model, text_lines(("shape",), width=96)).findings
    assert finding.passed, finding
    assert finding.measured != 0

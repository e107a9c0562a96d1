"""The backward pass of real models."""

from functools import partial

import pytest

from benchmarks.engines import load_interp_backward, load_pytorch_backward
from benchmarks.workloads import backward
from models.agreement import gradient_disagreements
from models.inputs import images, sentences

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

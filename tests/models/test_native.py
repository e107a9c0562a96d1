"""The models that speed is measured on run wholly on native kernels."""

import pytest

import interp
from models.catalogue import CATALOGUE
from models.inputs import images, sentences
from tests.cpu.native import Native

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("name", "inputs", "sizes"),
    [("resnet50", images, (1,)), ("minilm", sentences, (8, 128)), ("minilm", sentences, (1, 16))],
)
def test_no_step_is_left_on_a_definition(name, inputs, sizes):
    native = Native(interp.load(CATALOGUE[name].path()))
    native(inputs(*sizes))
    assert native.kernels
    assert "numpy" not in native.kernels

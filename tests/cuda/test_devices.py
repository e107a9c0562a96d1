"""Asking for a GPU where there is none. These tests need neither CuPy nor a compiler."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import interp
import interp.backend
from interp.backends import native_operators
from interp.backends.cuda import device as cuda
from tests.helpers import node_model, normal

RELU, _ = node_model("Relu", [normal(2)])


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"error {status}")
        self.status = status


def _cupy(status):
    def count():
        raise CudaError(status)

    runtime = SimpleNamespace(getDeviceCount=count, CUDARuntimeError=CudaError)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"needs CuPy.*in interp's folder, run pip install '\.\[cuda12\]'"),
        (_cupy(35), "needs NVIDIA's driver"),
        (_cupy(100), "the driver finds no GPU"),
        (_cupy(999), "CUDA cannot start: error 999"),
    ],
)
def test_the_missing_part_is_named_and_only_auto_takes_the_cpu(monkeypatch, cupy, message):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda, "_open", cuda._open.__wrapped__)
    with pytest.raises(interp.DeviceError, match=message):
        interp.load(RELU, "cuda")
    assert not interp.backend.supports_device("CUDA")
    settings = interp.load(RELU, "auto", precision="tf32").settings
    assert (settings.device, settings.precision) == ("cpu", "float32")
    with pytest.raises(interp.DeviceError, match="precision must be"):
        interp.load(RELU, "auto", precision="float8")


@pytest.mark.parametrize("device", ["cuda:", "cuda:-1", "cuda:x", "cpu:0", "gpu", "", None, 0])
def test_other_names_are_refused(device):
    with pytest.raises(interp.DeviceError, match="there is no device"):
        interp.load(RELU, device)


@pytest.mark.parametrize("size", [0, 1, 2])
def test_an_array_is_no_setting(size):
    with pytest.raises(interp.DeviceError, match="precision must be"):
        interp.load(RELU, precision=np.array(["float32"] * size))
    for take in partial(interp.load, RELU), native_operators:
        with pytest.raises(interp.DeviceError, match="there is no device"):
            take(np.array(["cpu"] * size))


def test_the_native_operators_are_known_without_a_gpu():
    assert {"Conv", "MatMul", "Softmax", "Transpose"} < native_operators("cuda")

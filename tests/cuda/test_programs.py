"""A program for a GPU is plain data."""

from functools import partial

import numpy as np
import pytest

import interp
from interp.backends import cuda_device
from interp.program.program import Program
from interp.runtime.executor import BoundProgram
from interp.runtime.linking import Executable
from tests.cuda.test_models import Network, classifier, detector, encoder
from tests.helpers import i64, node_model, normal
from tests.program.lowered import lowered

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cupy")]


def _through_bytes(proto, feeds):
    """Lower a model, and return a function that runs a copy of its program on another backend."""
    program, sizes = lowered(proto, feeds, interp.load(proto, "cuda").backend)
    copy = Program.from_bytes(program.to_bytes())
    assert copy == program
    backend = interp.load(proto, "cuda").backend
    with cuda_device("cuda").acquired():
        return partial(backend.run, BoundProgram(Executable(copy, backend), sizes).run)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layers", [classifier, encoder, detector])
def test_a_program_gives_the_same_bits_after_a_round_trip(convolver, layers, dtype):
    net = Network(dtype)
    proto = net.model(y := layers(net))
    (actual,) = _through_bytes(proto, net.feeds)(net.feeds.values())
    assert actual.tobytes() == interp.load(proto, "cuda").run(net.feeds)[y].tobytes()


def test_its_checks_keep_their_messages():
    proto, feeds = node_model("Gather", [normal(3, 4), i64([0, 3])], symbolic=True)
    with pytest.raises(interp.InputError, match=r"the index 3 is outside \[-3, 2\]"):
        _through_bytes(proto, feeds)(feeds.values())


@pytest.mark.parametrize("convolver", ["cudnn"], indirect=True)
def test_a_program_for_cudnn_is_refused_without_it(convolver, monkeypatch):
    proto, feeds = node_model("Conv", [normal(1, 2, 5, 5), normal(3, 2, 2, 2)])
    backend = interp.load(proto, "cuda").backend
    program, _ = lowered(proto, feeds, backend)
    monkeypatch.setattr(cuda_device("cuda"), "cudnn", None)
    with pytest.raises(interp.DeviceError, match="lowered for cuDNN"):
        Executable(program, backend)

"""Each kernel gives the same bits on any number of threads, for numbers whose sums round."""

import numpy as np
import pytest

from interp.backends.cpu.builder import Builder
from interp.program.calls import Evaluator
from tests.cpu.native import Native
from tests.cpu.threaded import run_threaded, watching_the_pool
from tests.helpers import f32, i64, node_model


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


_IMAGE, _MATRIX = _normal(1, 32, 40, 40), _normal(300, 1100)
CASES = [
    ("matmul", "MatMul", [_MATRIX, _normal(1100, 90)], {}),
    ("matmul", "MatMul", [_normal(1, 1100), _normal(1100, 300)], {}),
    ("matmul", "MatMul", [_normal(20, 30_000), _normal(30_000, 40)], {}),
    ("conv", "Conv", [_IMAGE, _normal(24, 32, 1, 1)], {}),
    ("conv", "Conv", [_IMAGE, _normal(2, 32, 3, 3)], {}),
    ("conv", "ConvTranspose", [_IMAGE, _normal(32, 16, 2, 2)], {"strides": [2, 2]}),
    ("winograd", "Conv", [_IMAGE, _normal(48, 32, 3, 3)], {}),
    ("winograd", "Conv", [_IMAGE * (_IMAGE > 3), _normal(48, 32, 3, 3)], {}),
    ("depthwise", "Conv", [_IMAGE, _normal(32, 1, 3, 3)], {"group": 32}),
    ("pool", "AveragePool", [_IMAGE], {"kernel_shape": [3, 3]}),
    ("resample", "Resize", [_IMAGE, f32([]), f32([1, 1, 1.7, 1.7])], {"mode": "cubic"}),
    ("reducealong", "ReduceSum", [_MATRIX, i64([1])], {}),
    ("reducealong", "ReduceMean", [_MATRIX, i64([0, 1])], {}),
    ("reduceacross", "ReduceSum", [_MATRIX, i64([0])], {}),
    ("runningsum", "CumSum", [_MATRIX, i64(0)], {}),
    ("softmax", "Softmax", [_MATRIX], {}),
    ("logsoftmax", "LogSoftmax", [_MATRIX], {}),
    ("normalize", "LayerNormalization", [_MATRIX, _normal(1100)], {}),
]


def _most_tasks(launches, kernel):
    counts = [step.tasks for step in launches if step.info.kernel == kernel]
    return max(map(Evaluator({}), counts))


@pytest.fixture
def launches(monkeypatch):
    """The steps that plans make from now on."""
    steps, launch = [], Builder.launch

    def recorded(build, *arguments, **keywords):
        launch(build, *arguments, **keywords)
        steps.append(build.steps[-1])

    monkeypatch.setattr(Builder, "launch", recorded)
    return steps


@pytest.mark.parametrize(("kernel", "op", "inputs", "attributes"), CASES)
def test_the_same_bits(launches, kernel, op, inputs, attributes):
    proto, feeds = node_model(op, inputs, constants=range(1, len(inputs)), **attributes)
    [alone], is_threaded = watching_the_pool(Native(proto), feeds)
    assert not is_threaded
    for threads in (2, 7):
        launches.clear()
        [shared] = run_threaded(Native(proto, threads=threads), feeds)
        assert _most_tasks(launches, kernel) > 1
        assert shared.tobytes() == alone.tobytes()

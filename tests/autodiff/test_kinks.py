"""What finite differences cannot say: gradients at ties, kinks and zeros, and at huge inputs."""

import numpy as np
import pytest

import interp
from interp.tools.gradients.gradcheck import check_gradients
from tests.helpers import assert_close, f32, i64, node_model, normal

INF, BIG = np.inf, 1e30
EXTREMES = [-INF, -BIG, -200, 0, 200, BIG, INF]


def gradients(op, *inputs, optimize=True, **options):
    """Those of the sum of the first result, for each input of floats."""
    proto, feeds = node_model(op, inputs, **options)
    model = interp.load(proto, optimize=optimize)
    return list(model.backward(feeds, {"y0": np.ones_like(model.run(feeds)["y0"])}).values())


def row(op, inputs, expected, **options):
    inputs = [x if isinstance(x, np.ndarray) else f32(x) for x in inputs]
    return pytest.param(op, inputs, [f32(grad) for grad in expected], options, id=op)


CASES = [
    row("Relu", [EXTREMES], [[0, 0, 0, 0, 1, 1, 1]]),
    row("Abs", [EXTREMES], [[-1, -1, -1, 0, 1, 1, 1]]),
    row("LeakyRelu", [EXTREMES], [[0.25] * 4 + [1] * 3], alpha=0.25),
    row("PRelu", [[-2, 0, 3], [0.25]], [[0.25, 0.25, 1], [-2]]),
    row("Elu", [EXTREMES], [[0, 0, 0, 2, 1, 1, 1]], alpha=2.0),
    row("Selu", [EXTREMES], [[0, 0, 0, 6, 3, 3, 3]], alpha=2.0, gamma=3.0),
    row("Celu", [EXTREMES], [[0, 0, 0, 1, 1, 1, 1]], alpha=2.0),
    *(
        row(op, [EXTREMES], [[0, 0, 0, 0.5, 1, 1, 1]], opset=24)
        for op in ("Softplus", "Gelu", "Swish", "HardSwish")
    ),
    row("Gelu", [EXTREMES], [[0, 0, 0, 0.5, 1, 1, 1]], approximate="tanh"),
    row("com.microsoft::QuickGelu", [EXTREMES], [[0, 0, 0, 0.5, 1, 1, 1]]),
    row("Mish", [EXTREMES], [[0, 0, 0, 0.6, 1, 1, 1]]),
    row("Sigmoid", [EXTREMES], [[0, 0, 0, 0.25, 0, 0, 0]]),
    row("Tanh", [EXTREMES], [[0, 0, 0, 1, 0, 0, 0]]),
    row("Softsign", [[-INF, -BIG, 0, 9999, INF]], [[0, 0, 1, 1e-8, 0]]),
    row("Asinh", [[-BIG, 0, BIG]], [[1 / BIG, 1, 1 / BIG]]),
    row("HardSigmoid", [[-2, -1, 2]], [[0, 0.25, 0]], alpha=0.25),
    row("HardSwish", [[-3, 3]], [[0, 1]]),
    row("ThresholdedRelu", [[1, 2]], [[0, 1]]),
    row("Shrink", [[-1, -0.5, 0.5, 1]], [[1, 0, 0, 1]]),
    row("Sqrt", [[0, 4]], [[INF, 0.25]]),
    row("Floor", [[0, 0.5]], [[0, 0]]),
    row("Clip", [[-2, -1, 0, 1, 2, 3], -1, 1], [[0, 1, 1, 1, 0, 0], 1, 2]),
    row("Clip", [[-2, 0, 2], 1, 0], [[0, 0, 0], 0, 3]),
    row(
        "Max", [[1, 2, 3], [1, 2, 0], [1, 0, 0]], [[1 / 3, 0.5, 1], [1 / 3, 0.5, 0], [1 / 3, 0, 0]]
    ),
    row("Min", [[1, 2], [1]], [[0.5, 0], [1.5]]),
    row("ReduceMax", [[[3, 1, 3], [-INF] * 3], i64([1])], [[[0.5, 0, 0.5], [1 / 3] * 3]]),
    row("ReduceMin", [[1, 1, 2]], [[0.5, 0.5, 0]]),
    row(
        "ScatterElements",
        [[1, 5], i64([0, 0, 1]), [1, 1, 2]],
        [[1 / 3, 1], [1 / 3, 1 / 3, 0]],
        reduction="max",
    ),
    row("ScatterND", [[1, 5], i64([[0], [0]]), [2, 3]], [[0, 1], [0, 1]]),
    row("TopK", [[2, 7, 7, 7], i64([2])], [[0, 1, 1, 0]], outputs=2),
    row("Unique", [[2, 7, 2]], [[0.5, 1, 0.5]]),
    row("Pow", [[0, 0, 0, 2], [0, 1, 2, 0]], [[0, 1, 0, 0], [0, 0, 0, np.log(2)]]),
    row("ReduceProd", [[[2, 0, 3], [0, 0, 3]], i64([1])], [[[0, 6, 0], [0, 0, 0]]]),
    row("ReduceProd", [[1e-30, 1e-30]], [[1e-30, 1e-30]]),
    row("CumProd", [[2, 0, 3, 0], i64(0)], [[1, 8, 0, 0]], opset=26),
    row("Det", [[[1, 2], [2, 4]]], [[[4, -2], [-2, 1]]]),
    row("ReduceL2", [[[0, 0], [3, 4]], i64([1])], [[[0, 0], [0.6, 0.8]]]),
    row("ReduceLogSumExp", [[BIG, BIG, -INF]], [[0.5, 0.5, 0]]),
    row("LogCumSumExp", [[-INF, 500, 500, -500]], [[0, 2, 1, 0]], opset=29),
    row("Where", [np.array([True, False]), [1, np.nan], [INF, 1]], [[1, 0], [0, 1]]),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("op", "inputs", "expected", "options"), CASES)
def test_the_gradient_is_the_documented_one(op, inputs, expected, options, optimize):
    assert_close(
        gradients(op, *inputs, optimize=optimize, **options), expected, rtol=1e-4, atol=1e-35
    )


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("ReduceProd", [f32([[0, 2, 0], [3, 0, 4]]), i64([1])], {}),
        ("CumProd", [f32([2, 0, 3, 0, 5]), i64(0)], {"opset": 26}),
        ("Det", [f32([[1, 2, 3], [2, 4, 6], [3, 6, 9]])], {}),
        (
            "ScatterElements",
            [f32([2, 3]), i64([0, 0, 1, 1]), f32([0, 0, 0, 4])],
            {"reduction": "mul"},
        ),
        ("Pow", [f32([2, 3]), f32([0, 1])], {}),
    ],
)
def test_second_derivatives_are_right_at_zeros(op, inputs, options):
    proto, feeds = node_model(op, inputs, **options)
    model = interp.load(proto)
    feeds["y0@grad"] = normal(*model.run(feeds)["y0"].shape)
    report = check_gradients(model.gradient(["y0"]), feeds)
    assert report.passed, str(report)
    assert not any(finding.nudged for finding in report.findings)


@pytest.mark.parametrize("optimize", [False, True])
def test_dropout_passes_back_through_the_mask_that_it_drew(optimize):
    proto, feeds = node_model("Dropout", [np.ones(200, np.float32), f32(0.75), np.array(True)])
    model = interp.load(proto, optimize=optimize)
    values, grads = model.run_and_backward(feeds, {"y0": feeds["x0"]}, ["x0"])
    assert set(values["y0"].tolist()) == {0, 4}
    assert_close(grads["x0"], values["y0"])

"""Functions of one element at a time, and activations."""

import math

import paddle
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, given, integers, legacy, normal, uniform, weight

ANY, POSITIVE, UNIT = uniform(-4, 4, -3, 5), uniform(1.1, 9, -3, 5), uniform(-0.9, 0.9, -3, 5)
HALVES = given([-2.5, -1.5, -0.5, -0.3, 0.0, 0.49999997, 0.5, 1.5, 2.5, 2.7, 8388609.0])
SPECIAL = given([0.0, -1.0, math.inf, -math.inf, math.nan])
IMAGE = normal(-1, 3, 2, 3)


def each(module, names, x):
    return case(lambda x: [getattr(module, name)(x) for name in names.split()], x)


CASES = {
    "of_any": each(paddle, "exp expm1 square abs sin cos tan atan sinh cosh tanh asinh erf", ANY),
    "of_positive": each(paddle, "log log2 log10 log1p sqrt rsqrt reciprocal acosh", POSITIVE),
    "of_unit": each(paddle, "asin acos atanh", UNIT),
    "of_integers": each(paddle, "abs sign square", integers(-5, 5, -6)),
    "rounding": each(paddle, "floor ceil round trunc sign", HALVES),
    "round_decimals": case(lambda x: [paddle.round(x, 1), paddle.round(x * 9, -1)], ANY, only=NEW),
    "tests": each(paddle, "isnan isinf isfinite", SPECIAL),
    "tests_of_integers": each(paddle, "isnan isinf isfinite", integers(-5, 5, -3)),
    "pow": case(lambda x: [paddle.pow(x, power) for power in (2, 0.5, -1.5)], POSITIVE),
    "pow_integers": case(lambda x: paddle.pow(x, 3), integers(-5, 5, -6)),
    "pow_tensor": legacy("pow", {"X": POSITIVE, "FactorTensor": given([1.5])}),
    "clip": case(
        lambda x: [paddle.clip(x, -1, 2), paddle.clip(x, min=0), paddle.clip(x, max=0.5)], ANY
    ),
    "clip_integers": case(
        lambda x: [paddle.clip(x, -1, 2), paddle.clip(x, min=0)], integers(-5, 5, -6)
    ),
    "clip_tensors": case(paddle.clip, ANY, given([-1.0]), given([0.5])),
    "activations": each(
        F,
        "gelu silu leaky_relu mish elu selu celu softplus softsign log_sigmoid tanhshrink hardtanh"
        " hardshrink softshrink thresholded_relu log_softmax",
        ANY,
    ),
    "activations_with_attributes": case(
        lambda x: [
            F.gelu(x, approximate=True),
            F.leaky_relu(x, 0.3),
            F.elu(x, 0.5),
            F.selu(x, 1.5, 0.7),
            F.celu(x, 2.0),
            F.softplus(x, 2, 3),
            F.hardtanh(x, -2, 0.5),
            F.hardshrink(x, 1.5),
            F.softshrink(x, 1.5),
            F.thresholded_relu(x, 0.3),
            F.log_softmax(x, 0),
            paddle.stanh(x, 0.5, 2.0),
        ],
        ANY,
    ),
    "thresholded_value": case(lambda x: F.thresholded_relu(x, 0.3, -2.0), ANY, only=NEW),
    "mish_threshold": legacy("mish", {"X": ANY}, threshold=1.0),
    "prelu": case(
        lambda x: [F.prelu(x, weight(1)), F.prelu(x, weight(3)), F.prelu(x, weight(3), "NHWC")],
        IMAGE,
    ),
    "prelu_by_element": legacy(
        "prelu", {"X": IMAGE, "Alpha": normal(1, 3, 2, 3, seed=1)}, mode="element"
    ),
}

"""Normalisations other than batch and layer norm, and vector norms."""

import math

import paddle
from paddle.incubate.nn.functional import fused_rms_norm
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import NEW, case, legacy, normal, weight

IMAGE, CUBE = normal(-2, 4, -3, -2), normal(-2, 3, -4)
ORDERS = [2, 1, 3, 0.5, 0, math.inf, -math.inf]


def group_norm(x, layout, **options):
    norm = paddle.nn.GroupNorm(2, 4, 1e-3, data_format=layout, **options)
    return norm(x)


def drawn(seed):
    return paddle.nn.initializer.Assign(normal(4, seed=seed).array)


def fused_rms(x, scale, bias):
    return fused_rms_norm(x, scale, bias, 1e-3, 2)[0]


def plain_rms(x, scale, bias):
    """Paddle has no kernel of the fused one for CPUs."""
    return x * paddle.rsqrt((x * x).mean(2, keepdim=True) + 1e-3) * scale + bias


CASES = {
    "instance": case(
        lambda x: [F.instance_norm(x, weight=weight(4), bias=weight(4, seed=2), eps=1e-3)], IMAGE
    ),
    "instance_bare": case(F.instance_norm, CUBE),
    "group": case(lambda x: group_norm(x, "NCHW", weight_attr=drawn(1), bias_attr=drawn(2)), IMAGE),
    "group_bare": case(lambda x: group_norm(x, "NCHW", weight_attr=False, bias_attr=False), IMAGE),
    "group_channels_last": case(
        lambda x: group_norm(x, "NHWC", weight_attr=drawn(1)), normal(-2, -3, -2, 4)
    ),
    "p_norm": case(lambda x: [paddle.linalg.norm(x, p, axis=1) for p in ORDERS], CUBE),
    "p_norm_kept": case(lambda x: paddle.linalg.norm(x, 2, axis=-1, keepdim=True), CUBE),
    "p_norm_of_all": case(
        lambda x: [paddle.linalg.norm(x, 3, keepdim=keep) for keep in (False, True)], CUBE
    ),
    "frobenius": case(
        lambda x: [paddle.linalg.norm(x, "fro", [1, 2], keep) for keep in (False, True)], CUBE
    ),
    "frobenius_of_all": case(lambda x: paddle.linalg.norm(x, "fro"), CUBE),
    "normalize": case(lambda x: F.normalize(x, axis=1), CUBE),
    "norm_in_pir": case(lambda x: paddle._C_ops.norm(x, 1, 0.01, True)[0], CUBE, only=NEW),
    "rms": case(fused_rms, CUBE, normal(4), normal(4, seed=1), only=NEW)._replace(twin=plain_rms),
    "norm": legacy("norm", {"X": CUBE}, "Out _Norm", axis=1, epsilon=0.01),
}

"""Programs that hold their own backward pass."""

import paddle
from paddle.nn import functional

from tests.paddle.tables import NEW, OLD, append_op, case, given, integers, normal, uniform, weight


def backward(forward, *inputs, wrt=None, **options):
    """A case of the gradients of `wrt` among the inputs. By default, these are all the floats."""

    def build(*variables):
        floats = [i for i, x in enumerate(inputs) if x.array.dtype.kind == "f"]
        targets = [variables[index] for index in wrt or floats]
        for variable in targets:
            variable.stop_gradient = False
        results = forward(*variables)
        results = results if isinstance(results, list) else [results]
        loss = paddle.add_n([paddle.sin(y).sum().astype("float32") for y in results])
        return [loss, *paddle.static.gradients([loss], targets)]

    return case(build, *inputs, **options)


def trained(x, label):
    """The gradients of a small network's weights."""
    weights = [weight(4, 2, 3, 3), weight(16, 5, seed=2), weight(5, seed=3)]
    features = functional.max_pool2d(functional.relu(functional.conv2d(x, weights[0])), 2)
    scores = paddle.matmul(features.reshape([2, 16]), weights[1]) + weights[2]
    loss = paddle.mean((functional.softmax(scores) - label) ** 2)
    return [loss, *paddle.static.gradients([loss], weights)]


def seeded(forward, *inputs, **options):
    """The last input is the result's gradient. Export then drops what only computes the result."""

    def build(*variables):
        for variable in variables[:-1]:
            variable.stop_gradient = False
        return paddle.static.gradients([forward(*variables[:-1])], variables[:-1], [variables[-1]])

    return case(build, *inputs, **options)


def old(op, **attributes):
    return lambda x, y: append_op(op, {"X": x, "Y": y}, **attributes)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


TIES = given([[1.0, 3, 3], [2, 2, 2]])
UNARY = "exp tanh sqrt log abs square rsqrt reciprocal erf cos"
ACTIVATIONS = "relu relu6 sigmoid gelu silu hardswish hardsigmoid leaky_relu elu softplus softmax"
ON_IMAGES = {
    "conv2d_transpose": lambda x: functional.conv2d_transpose(x, weight(2, 3, 2, 2), stride=2),
    "depthwise": lambda x: functional.conv2d(x, weight(2, 1, 3, 3), groups=2),
    "avg_pool": lambda x: [functional.avg_pool2d(x, 2), functional.adaptive_avg_pool2d(x, 1)],
    "interpolate": lambda x: [
        functional.interpolate(x, [5, 6], mode=mode) for mode in ("nearest", "bilinear")
    ],
    "group_norm": lambda x: paddle.nn.GroupNorm(2, x.shape[1])(x),
    "prelu": lambda x: functional.prelu(x, weight(2)),
    "where": lambda x: paddle.where(x > 0, x * x, x),
    "rearranging": lambda x: [x.flip([2]) * x, x.roll(1, 3) * x, paddle.tril(x)],
    "expand": lambda x: x[:, :1].expand([2, 3, 4, 4]),
    "cumsum": lambda x: x.cumsum(2),
    "topk": lambda x: paddle.topk(x, 2)[0],
    "cast": lambda x: x.astype("float64") ** 3,
    "index_select": lambda x: paddle.index_select(x, paddle.assign([1, 1, 0]).astype("int64"), 2),
}

CASES = {
    **{name: backward(forward, normal(2, 2, 4, 4)) for name, forward in ON_IMAGES.items()},
    "arithmetic": backward(
        each(paddle.add, paddle.subtract, paddle.multiply, paddle.divide, paddle.pow),
        uniform(1, 2, -2, 3, 4),
        uniform(1, 2, 3, 1),
    ),
    "one_of_two": backward(each(paddle.add, paddle.divide), normal(2, 3), normal(3), wrt=[1]),
    "one_value_twice": backward(lambda x: x * x + x, normal(2, 3)),
    "axis": backward(
        each(*(old(f"elementwise_{name}", axis=1) for name in ("add", "sub", "mul", "div"))),
        normal(2, 3, 4, 2),
        uniform(1, 2, 3, 4),
        only=OLD,
    ),
    "mul": backward(old("mul"), normal(2, 3, 2), normal(6, 4), only=OLD),
    "elementwise_ties": backward(
        lambda x, y: [paddle.maximum(x, y), 2 * paddle.minimum(x, y)], TIES, given([1.0, 2, 3])
    ),
    "reduction_ties": backward(lambda x: [x.max(1), x.min(1, keepdim=True), x.max()], TIES),
    "reductions": backward(
        lambda x: [x.sum(1), x.sum([0, -1], keepdim=True), x.mean(-1), x.mean(), x.prod(1)],
        uniform(0.5, 1.5, -2, 3, 4),
    ),
    "out_dtype": backward(lambda x: x.sum(1, dtype="float64"), normal(2, 3)),
    "unstack": backward(lambda x: paddle.unstack(x, -2)[::2], normal(-2, 3, 4)),
    "lod": backward(lambda x: x.sum(1) * 2, normal(-5, 3, lod=[[0, 2, 5]]), only=OLD),
    "functions": backward(
        each(*(getattr(paddle, name) for name in UNARY.split())), uniform(0.5, 2, 2, 3)
    ),
    "activations": backward(
        each(*(getattr(functional, name) for name in ACTIVATIONS.split()), functional.log_softmax),
        normal(-2, 5),
    ),
    "layout": backward(
        lambda x, y: [
            x.reshape([4, 6]).transpose([1, 0]),
            paddle.concat([x, y], 1)[:, 1:5],
            paddle.stack([x, y], 1),
            paddle.split(x, 3, 1)[1],
            paddle.tile(y, [2, 1, 1]),
            paddle.clip(x, -0.5, 0.5),
        ],
        normal(2, 3, 4),
        normal(2, 3, 4, seed=1),
    ),
    "squeezing": backward(
        lambda x: x.unsqueeze(0).squeeze(2).flatten(1), normal(-2, 1, 3), only=NEW
    ),
    "instance_norm": backward(functional.instance_norm, normal(2, 2, 4, 4), only=NEW),
    "pad": backward(
        lambda x: functional.pad(x, [1, 0, 2, 1], "reflect"), normal(2, 2, 4, 4), only=NEW
    ),
    "matmul": backward(
        lambda x, y: paddle.matmul(x, y, transpose_y=True), normal(-2, 3, 4), normal(5, 4)
    ),
    "indexing": backward(
        lambda x, ids: [functional.embedding(ids, x), paddle.gather(x, ids)],
        normal(5, 3),
        integers(0, 5, -7),
    ),
    "layer_norm": backward(
        lambda x, scale, bias: functional.layer_norm(x, [4], scale, bias),
        normal(-2, 3, 4),
        normal(4),
        normal(4, seed=1),
    ),
    "batch_norm": backward(
        lambda x, scale, bias: functional.batch_norm(x, weight(3), weight(3, low=0.5), scale, bias),
        normal(-2, 3, 2, 2),
        normal(3),
        normal(3, seed=1),
    ),
    "dropout": backward(
        lambda x: functional.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
        normal(2, 4),
    ),
    "swapped": backward(
        lambda x, y: [x * y, 2 * (y * x), x.transpose([1, 0]), y.transpose([1, 0]) * 3],
        normal(-2, 3),
        normal(-1, 3),
    ),
    "seeded_product": seeded(paddle.multiply, normal(-2, 3), normal(3), normal(-2, 3, seed=1)),
    "seeded_sum": seeded(lambda x: paddle.sin(x).sum(1), normal(-2, 3), normal(-2)),
    "seeded_twins": seeded(
        lambda x, y: (x - y) * (y - x).tanh() - y, normal(3), normal(3, seed=1), normal(3, seed=2)
    ),
    "seeded_mirror": seeded(
        lambda x, y: (x - y) + (y - x).tanh(), uniform(1, 2, 3), uniform(1, 2, 3, seed=1), normal(3)
    ),
    "network": case(trained, normal(2, 2, 6, 6), uniform(0, 1, 2, 5)),
}

"""The steps of random graphs. Each adds a few nodes, and returns a float32 result."""

import math
from contextlib import suppress

import numpy as np

import interp
from interp.ir.types import Undetermined
from tests.passes.random_graphs import Builder, UnfitError

_STEPS = []
_FAR = 2**63 - 1


def step(weight):
    return lambda function: _STEPS.extend([function] * weight)


def random_graph(seed):
    """Return a builder after some steps, and its model."""
    g = Builder(seed)
    g.results += [g.input(g.random_shape(g.choice([1, 2, 3, 3, 4, 4]))) for _ in range(2)]
    length = g.randint(5, 16)
    while len(g.results) < length:
        with suppress(UnfitError, Undetermined, interp.ShapeError):
            y = g.choice(_STEPS)(g)
            if y.rank <= 5 and math.prod(d if isinstance(d, int) else 6 for d in y.shape) < 50_000:
                g.results.append(y)
    return g, g.model([g.results[-1], *g.sample(g.results, g.randint(1, 3))])


def _cast(g, x, dtype=np.float32):
    return g.node("Cast", x, to=np.dtype(dtype))


def _is_fixed(*dims):
    return all(isinstance(dim, int) and dim > 0 for dim in dims)


@step(4)
def unary(g):
    names = ["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "Gelu", "HardSwish", "LeakyRelu"]
    return g.node(g.choice([*names, "Softplus", "Softsign", "Elu", "Identity"]), g.pick())


@step(6)
def binary(g):
    x = g.pick()
    operands = g.sample([x, g.partner(x)], 2)
    return g.node(g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *operands)


@step(1)
def positive_functions(g):
    x = g.pick()
    positive = g.node("Add", g.node("Abs", x), 1.0)
    y = g.node(g.choice(["Sqrt", "Log", "Reciprocal"]), positive)
    return g.node("Div", y, positive) if g.random() < 0.5 else g.node("Clip", y, 0.25, 1.5)


@step(2)
def choose(g):
    x = g.pick(exact=True)
    condition = g.node(g.choice(["Less", "Greater", "Equal"]), x, g.partner(x, exact=True))
    if g.random() < 0.3:
        return _cast(g, g.node("Not", condition))
    return g.node("Where", condition, g.partner(x), g.partner(x))


@step(2)
def other_dtype(g):
    dtype = g.choice([np.int32, np.int64, np.int8, np.float64, np.float16])
    x = _cast(g, g.node("Clip", g.pick(exact=True), -8.0, 8.0), dtype)
    y = g.node(g.choice(["Add", "Mul", "Max", "Div"]), x, np.array(g.choice([2, -4]), dtype))
    return _cast(g, g.node("Transpose", y) if g.random() < 0.3 else y)


@step(3)
def transpose(g):
    x = g.pick(rank=2)
    return g.node("Transpose", x, perm=g.sample(range(x.rank), x.rank))


@step(3)
def reshape(g):
    x = g.pick(rank=1)
    axis = g.randrange(x.rank)
    size = x.shape[axis]
    if size == 1:
        return g.node("Squeeze", x, [axis])
    if _is_fixed(size) and size % 2 == 0 and _is_fixed(*x.shape[axis + 1 :]):
        return g.node("Reshape", x, [0] * axis + [2, size // 2, *x.shape[axis + 1 :]])
    return g.node("Flatten", x, axis=axis) if g.random() < 0.5 else g.node("Unsqueeze", x, [axis])


@step(2)
def shape_arithmetic(g):
    x = g.pick(rank=2)
    axis = g.randrange(x.rank - 1)
    shape = g.node("Shape", x)
    first, second = (g.node("Gather", shape, [i]) for i in (axis, axis + 1))
    kind = g.random()
    if kind < 0.25:
        return g.node("Slice", x, [0], g.node("Div", g.node("Add", first, [1]), [2]), [axis])
    if kind < 0.5:
        positions = g.node("Range", 0, g.node("Gather", shape, -1), 1)
        return g.node("Add", x, _cast(g, positions))
    middle = [g.node("Mul", first, second)] if kind < 0.75 else [second, first]
    ends = g.node("Shape", x, end=axis), g.node("Shape", x, start=axis + 2)
    return g.node("Reshape", x, g.node("Concat", ends[0], *middle, ends[1], axis=0), allowzero=1)


@step(1)
def repeat(g):
    x = g.pick(rank=1)
    if g.random() < 0.5:
        return g.node("Tile", x, [g.choice([1, 1, 2]) for _ in x.shape])
    return g.node("Expand", x, [2, *(3 if dim == 1 else 1 for dim in x.shape)])


@step(3)
def slicing(g):
    x = g.pick(rank=1)
    start, end, stride = g.choice(
        [
            (1, _FAR, 1),
            (0, -1, 1),
            (0, _FAR, 2),
            (-1, -_FAR, -1),
            (-2, 0, -2),
            (-3, 9, 1),
            (1, 7, 3),
        ]
    )
    return g.node("Slice", x, [start], [end], [g.axis(x)], [stride])


@step(1)
def split(g):
    x = g.pick(lambda x: _is_fixed(x.shape[-1]) and x.shape[-1] > 1, rank=1)
    first = g.randint(1, x.shape[-1] - 1)
    return g.node("Split", x, [first, x.shape[-1] - first], axis=-1, outputs=2)


@step(2)
def concat(g):
    x = g.pick(rank=1)
    axis = g.randrange(x.rank)
    rest = x.type.without_axis(axis)
    others = [
        g.pick(lambda y: y.rank == x.rank and y.type.without_axis(axis) == rest)
        for _ in range(g.randint(1, 2))
    ]
    return g.node("Concat", x, *others, axis=axis)


@step(2)
def pad(g):
    x = g.pick(rank=1)
    pads = [g.choice([0, 0, 0, 0, 1, 1, 2, -1]) for _ in range(2 * x.rank)]
    mode = g.choice(["constant", "constant", "constant", "edge", "reflect", "wrap"])
    return g.node("Pad", x, pads, g.choice([None, 0.0, 1.5]), mode=mode)


@step(2)
def gather(g):
    x = g.pick(rank=1)
    axis = g.axis(x)
    size = x.shape[axis] if _is_fixed(x.shape[axis]) else 1
    shape = g.choice([(), (3,), (2, 2)])
    indices = np.reshape([g.randrange(-size, size) for _ in range(math.prod(shape))], shape)
    return g.node("Gather", x, indices, axis=axis)


@step(1)
def lookup(g):
    indices = _cast(g, g.node("Clip", g.pick(exact=True), -3.0, 2.0), np.int64)
    return g.node("Gather", g.weights(3, g.choice([1, 4, 17])), indices)


@step(3)
def reduce(g):
    x = g.pick(rank=1)
    name = g.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    axes = g.sample(range(x.rank), g.randint(1, min(x.rank, 2)))
    return g.node(name, x, axes, keepdims=g.randint(0, 1))


@step(1)
def scan(g):
    x = g.pick(rank=1, exact=True)
    if g.random() < 0.5:
        return g.node("CumSum", x, g.axis(x))
    return _cast(g, g.node("ArgMax", x, axis=g.axis(x)))


@step(4)
def matmul(g):
    x = g.pick(rank=1)
    if x.rank > 1 and (g.random() < 0.4 or not _is_fixed(x.shape[-1])):
        other = g.pick(
            lambda y: y.shape[:-2] in ((), x.shape[:-2]) and y.shape[-1] == x.shape[-1], rank=2
        )
        return g.node("MatMul", x, _swap_last_axes(g, g.node("Tanh", other)))
    if not _is_fixed(x.shape[-1]):
        raise UnfitError
    return g.node(
        "MatMul", x, g.weights(x.shape[-1], *g.choice([(), (1,), (5,), (16,), (70,)])) / 4
    )


def _swap_last_axes(g, x):
    return g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _image(g):
    return g.pick(lambda x: x.rank < 5 and _is_fixed(x.shape[1]), rank=3)


def _window(g, x):
    """Return a kernel shape, and attributes for it whose pads are smaller than it."""
    kernel = [g.choice([1, 2, 3, 3]) for _ in x.shape[2:]]
    strides = [g.choice([1, 1, 2]) for _ in kernel]
    return kernel, {"strides": strides, "pads": [g.randrange(size) for size in kernel * 2]}


@step(4)
def convolution(g):
    x = _image(g)
    channels = x.shape[1]
    group = g.choice([1, 1, channels, math.gcd(channels, 2)])
    each = g.choice([1, 2, 5, 19] if group < 3 else [1, 1, 2])
    kernel, window = _window(g, x)
    window |= {"group": group, "dilations": [g.choice([1, 1, 1, 2]) for _ in kernel]}
    bias = g.choice([None, g.weights(each * group)])
    if g.random() < 0.25:
        y = g.node("ConvTranspose", x, g.weights(channels, each, *kernel) / 4, bias, **window)
    else:
        w = g.weights(each * group, channels // group, *kernel) / 4
        y = g.node("Conv", x, w, bias, **window)
    if g.random() < 0.6:
        return y
    scale, shift, mean, spread = (g.weights(each * group) for _ in range(4))
    return g.node("BatchNormalization", y, scale, shift, mean, abs(spread) + 1)


@step(2)
def pool(g):
    x = _image(g)
    kernel, window = _window(g, x)
    window |= {"kernel_shape": kernel, "ceil_mode": g.randint(0, 1)}
    kind = g.random()
    if kind < 0.4:
        return g.node("MaxPool", x, **window)
    if kind < 0.8:
        return g.node("AveragePool", x, count_include_pad=g.randint(0, 1), **window)
    return g.node(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)


@step(2)
def softmax(g):
    x = g.pick(rank=1)
    return g.node(g.choice(["Softmax", "LogSoftmax"]), x, axis=g.axis(x))


@step(2)
def normalization(g):
    # A large epsilon keeps a line of nearly equal elements from magnifying rounding errors.
    x = g.pick(rank=1)
    axis, kind = g.axis(x), g.random()
    scale, bias = g.weights(*x.shape[axis:]), g.weights(*x.shape[axis:])
    if kind < 0.35:
        return g.node(
            "LayerNormalization", x, scale, g.choice([None, bias]), axis=axis, epsilon=0.5
        )
    if kind < 0.6:
        return g.node("RMSNormalization", x, scale, axis=axis, epsilon=0.5)
    centered = g.node("Sub", x, g.node("ReduceMean", x, [axis]))
    variance = g.node("ReduceMean", g.node("Pow", centered, 2.0), [axis])
    return g.node("Div", centered, g.node("Sqrt", g.node("Add", variance, 0.5)))


@step(2)
def attention(g):
    q = g.pick(rank=2)
    k = g.pick(lambda y: y.shape[:-2] == q.shape[:-2] and y.shape[-1] == q.shape[-1], rank=2)
    v = g.pick(lambda y: y.shape[:-1] == k.shape[:-1], rank=2)
    product = g.node("MatMul", g.node("Tanh", q), _swap_last_axes(g, g.node("Tanh", k)))
    scores = g.node("Mul", product, 0.25)
    if g.random() < 0.5:
        scores = g.node("Add", scores, g.partner(scores))
    return g.node("MatMul", g.node("Softmax", scores), v)


@step(2)
def sizes_from_data(g):
    x = g.pick(rank=1, exact=True)
    if g.random() < 0.3:
        return _cast(g, g.node("NonZero", g.node("Relu", x)))
    axis = g.randrange(x.rank)
    others = [i for i in range(x.rank) if i != axis]
    totals = g.node("ReduceSum", x, others, keepdims=0) if others else x
    return g.node("Compress", x, g.node("Less", totals, 0.5), axis=axis)

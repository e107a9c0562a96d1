"""Random graphs whose operators pay no heed to the batch axis, so that many of them mix rows."""

import random
from contextlib import suppress

import numpy as np

import interp
from interp.formats.source import Source
from interp.ir.dims import symbol
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.registry import find_operator
from interp.ops.semantics import check_arity, check_inputs, evaluate
from interp.tools.batch.independence.facts import BATCH, Fact, Mixed, Rows
from interp.tools.batch.independence.propagation import Propagator, inputs_of
from tests.helpers import f32, i64

ROWS = 3
"""The batch size that a graph is built for. Most other sizes equal it, to invite confusion."""
_MOST_ELEMENTS = 600


class Maker:
    """Keeps each value's data for one batch, and drops the nodes that fail on it.

    It builds on only those values that the proof follows, as it gives up on all after the others.
    """

    def __init__(self, seed, *, is_fixed):
        self.random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.data, self.nodes, self.inputs = {}, [], []
        shape = [self.random.choice([1, 2, 3, 3, 3, 4]) for _ in range(self.random.randint(0, 3))]
        dims = [symbol(f"d{i}") if self.coin() else size for i, size in enumerate(shape)]
        self.count_dim = ROWS if is_fixed else BATCH
        self.sizes = {f"d{i}": size for i, size in enumerate(shape)} | {str(BATCH): 4}
        self.input_fact = Fact(TensorType(np.dtype("f"), [self.count_dim, *dims]), Rows(0))
        for name in "ab":
            self.inputs.append(Value(name, self.input_fact.type))
            self.data[self.inputs[-1]] = self.floats(ROWS, *shape)
        self._pool, self._facts = [*self.inputs], dict.fromkeys(self.inputs, self.input_fact)
        self._propagator = Propagator(self.count_dim, self.sizes)

    def model(self, steps):
        for recipe in self.random.choices(RECIPES, k=steps):
            with suppress(interp.Error, ValueError, IndexError):
                y = recipe(self, self.pick())
                if not isinstance(self._facts[y].role, Mixed):
                    self._pool.append(y if self.data[y].dtype == "f" else self.cast(y, "f"))
        outputs = [value for node in self.nodes for value in node.outputs]
        source = Source(Graph(self.inputs, self.nodes, outputs), "onnx")
        return interp.Model(source, "cpu", 1, optimize=False)

    def add(self, name, *inputs, results=1, **attributes):
        values = [Value.of(x) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [Value(f"{name}_{len(self.nodes)}_{i}") for i in range(results)]
        node = Node(find_operator(name)(**attributes), values, outputs)
        data = [value and self.data.get(value, value.constant) for value in values]
        check_arity(node.op, [value is not None for value in values])
        check_inputs(node, data)
        found = evaluate(node.op, data)[:results]
        if any(np.size(y) > _MOST_ELEMENTS for y in found if not isinstance(y, list)):
            raise ValueError(name)
        self.nodes.append(node)
        facts = self._propagator.node(node, inputs_of(node, self._facts), name)
        self._facts.update(zip(outputs, facts, strict=True))
        self.data.update(zip(outputs, found, strict=True))
        return outputs[0] if results == 1 else outputs

    def pick(self):
        return self.random.choice(self._pool if self.coin() else self._pool[-2:])

    def coin(self):
        return self.random.random() < 0.5

    def one_of(self, names):
        return self.random.choice(names.split())

    def shape(self, x):
        return self.data[x].shape

    def axis(self, x, added=0):
        return self.random.randrange(-(rank := self.data[x].ndim + added), rank)

    def floats(self, *shape):
        return f32(self._numbers.standard_normal(shape))

    def ints(self, low, high, *shape):
        return i64(self._numbers.integers(low, high, shape))

    def cast(self, x, dtype):
        return self.add("Cast", x, to=np.dtype(dtype))

    def size(self, x, axis=None):
        axis = self.axis(x) if axis is None else axis
        return self.add("Gather", self.add("Shape", x), i64([axis]))

    def count(self, x, axis=None):
        """0, 1, ... along an axis of `x`."""
        return self.add("Range", i64(0), self.add("Squeeze", self.size(x, axis)), i64(1))

    def some_size(self):
        return self.size(self.pick()) if self.coin() else i64([self.random.choice([1, 2, 3, 6])])

    def operand(self, x):
        """Another value, or a constant that broadcasts against `x`."""
        shape = [size if self.coin() else 1 for size in self.shape(x)]
        fill = self.floats(*shape) if self.coin() else np.ones(shape, "f")
        return self.pick() if self.coin() else fill

    def positions(self, x, axis):
        return self.add("ArgMax", x, axis=axis, keepdims=True)


def _reshape(m, x):
    sizes = [m.some_size() for _ in range(m.random.randint(0, 2))]
    sizes.insert(m.random.randint(0, len(sizes)), i64([-1]))
    return m.add("Reshape", x, m.add("Concat", *sizes, axis=0))


def _slice(m, x):
    ends = [m.some_size() if m.coin() else i64([m.random.choice([-1, 99, -99])]) for _ in "se"]
    start = ends[0] if m.coin() else i64([0])
    return m.add(
        "Slice", x, start, ends[1], i64([m.axis(x)]), i64([m.random.choice([1, 1, -1, 2])])
    )


def _resize(m, x):
    mode = {"mode": m.one_of("nearest linear cubic")}
    if m.coin():
        return m.add(
            "Resize", x, None, f32([m.random.choice([1, 1, 2]) for _ in m.shape(x)]), **mode
        )
    sizes = [m.size(x, i) if m.coin() else m.some_size() for i in range(len(m.shape(x)))]
    return m.add("Resize", x, None, None, m.add("Concat", *sizes, axis=0), **mode)


def _recurrence(m, x):
    name, layout = m.one_of("RNN GRU LSTM"), m.random.randint(0, 1)
    gates = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    weights = m.floats(1, gates, m.shape(x)[2]), m.floats(1, gates, 2)
    return m.random.choice(m.add(name, x, *weights, results=2, hidden_size=2, layout=layout))


def _flat_gather(m, x):
    """As `x[arange(n), i]` is exported, with a stride and an offset that may be wrong."""
    flat = m.add("Flatten", x, axis=2)
    stride = m.size(x, 1) if m.coin() else m.some_size()
    column = m.add("ArgMax", m.pick(), axis=1, keepdims=False) if m.coin() else m.ints(-1, 3)
    return m.add("Gather", flat, m.add("Add", m.add("Mul", m.count(x, 0), stride), column))


def _by_coordinates(m, x):
    rows = m.add("Add", m.add("Unsqueeze", m.count(x, 0), i64([1])), m.ints(-1, 1))
    parts = [rows, m.positions(m.add("Flatten", m.pick()), 1)]
    tuples = m.add("Concat", *m.random.sample(parts, 2), axis=1) if m.coin() else rows
    found = m.add("GatherND", x, tuples)
    return m.add("ScatterND", m.pick(), tuples, found) if m.coin() else found


def _quantized(m, x):
    codes, scale, zero = m.add("DynamicQuantizeLinear", x, results=3)
    match m.one_of("left right conv back scale"):
        case "left":
            sums = m.add("MatMulInteger", codes, m.ints(-9, 9, m.shape(x)[-1], 3).astype("b"), zero)
        case "right":
            left = m.ints(0, 9, 3, m.shape(x)[-2]).astype("B")
            sums = m.add("MatMulInteger", left, codes, None, zero)
        case "conv":
            w = m.ints(0, 9, 2, m.shape(x)[1], *[2] * (len(m.shape(x)) - 2)).astype("B")
            sums = m.add("ConvInteger", codes, w, zero, auto_pad="SAME_UPPER")
        case "back":
            return m.add("DequantizeLinear", codes, scale, zero)
        case _:
            return m.add("Mul", m.pick(), scale)
    sums = m.add("Transpose", sums) if m.random.random() < 0.2 else sums
    return m.add("Mul", m.cast(sums, "f"), m.add("Mul", scale, m.floats()))


def _sequence(m, x):
    items = m.add("SplitToSequence", x, axis=m.axis(x), keepdims=m.coin())
    items = m.add("SequenceInsert", items, m.pick()) if m.coin() else items
    if m.coin():
        return m.add("SequenceAt", items, i64(-1))
    return m.add("ConcatFromSequence", items, axis=m.axis(x), new_axis=m.coin())


def _window(m, x):
    kernel = (2,) * (len(m.shape(x)) - 2)
    if m.coin():
        w = m.floats(m.shape(x)[1], m.shape(x)[1], *kernel)
        return m.add(m.one_of("Conv ConvTranspose"), x, m.pick() if m.coin() else w)
    return m.random.choice(m.add("MaxPool", x, results=2, kernel_shape=kernel))


def _batch_normalization(m, x):
    ones = [np.ones(m.shape(x)[1], "f")] * 4
    return m.add("BatchNormalization", x, *ones, training_mode=m.coin())


def _transpose(m, x):
    return m.add("Transpose", x, perm=tuple(m.random.sample(range(n := len(m.shape(x))), n)))


_REDUCTIONS = "ReduceSum ReduceMax ReduceMean ReduceL2 ReduceLogSumExp"
RECIPES = [
    *[_reshape, _slice, _transpose] * 3,
    *[_quantized, _resize, _recurrence, _flat_gather, _by_coordinates, _sequence, _window],
    _batch_normalization,
    lambda m, x: m.add(m.one_of("Add Mul Max Sub Less PRelu"), x, m.operand(x)),
    lambda m, x: m.add(m.one_of("Add Mul"), x, m.cast(m.size(m.pick()), "f")),
    lambda m, x: m.add("Add", x, m.cast(m.add("Size", m.pick()), "f")),
    lambda m, x: m.count(x),
    lambda m, x: m.add("Expand", x, m.add("Shape", m.add("Max", m.count(x), m.count(m.pick())))),
    lambda m, x: m.add(m.one_of(_REDUCTIONS), x, i64([m.axis(x)]), keepdims=m.coin()),
    lambda m, x: m.add(m.one_of("Softmax Hardmax LpNormalization Flatten"), x, axis=m.axis(x)),
    lambda m, x: m.add("LayerNormalization", x, m.operand(x), axis=m.axis(x)),
    lambda m, x: m.add("MeanVarianceNormalization", x, axes=(m.axis(x),)),
    lambda m, x: m.add("CumSum", x, i64(m.axis(x))),
    lambda m, x: m.random.choice(m.add("TopK", x, m.some_size(), results=2, axis=m.axis(x))),
    lambda m, x: m.add("MatMul", *m.random.sample([x, m.operand(x)], 2)),
    lambda m, x: m.add("Gemm", x, m.operand(x), transA=m.coin(), transB=m.coin()),
    lambda m, x: m.add("Einsum", x, m.pick(), equation=m.one_of("ij,ij->i ij,ji->i ij,kj->ik")),
    lambda m, x: m.add("Attention", *(m.add("Unsqueeze", x, i64([m.axis(x, 1)])) for _ in "qkv")),
    lambda m, x: m.add("Concat", x, m.operand(x), axis=m.axis(x)),
    lambda m, x: m.add("Concat", x, m.add("Neg", x), axis=m.axis(x)),
    lambda m, x: m.add("Split", x, results=2, outputs=2, num_outputs=2, axis=m.axis(x))[1],
    lambda m, x: m.add("Unsqueeze", x, i64([m.axis(x, 1)])),
    lambda m, x: m.add("Squeeze", x),
    lambda m, x: m.add("Expand", m.operand(x), m.add("Shape", x)),
    lambda m, x: m.add("Expand", x, m.add("Concat", m.some_size(), m.some_size(), axis=0)),
    lambda m, x: m.add("Tile", x, m.add("Concat", *(m.some_size() for _ in m.shape(x)), axis=0)),
    lambda m, x: m.add("Pad", x, m.ints(-1, 2, 2), None, i64([m.axis(x)]), mode="edge"),
    lambda m, x: m.add("Gather", x, m.ints(-1, 2, *[3] * m.coin()), axis=m.axis(x)),
    lambda m, x: m.add("Gather", m.operand(x), m.positions(x, m.axis(x)), axis=m.axis(x)),
    lambda m, x: m.add("GatherElements", m.operand(x), m.positions(x, m.axis(x)), axis=m.axis(x)),
    lambda m, x: m.add("GatherND", x, m.positions(x, -1), batch_dims=m.random.randint(0, 1)),
    lambda m, x: m.add("ScatterElements", x, m.ints(0, 1, *m.shape(x)), m.pick(), axis=m.axis(x)),
    lambda m, x: m.add("ai.onnx.ml::ArrayFeatureExtractor", m.operand(x), m.positions(x, -1)),
    lambda m, x: m.add("ai.onnx.ml::Normalizer", x, norm="L1"),
    lambda m, x: m.add("OneHot", m.positions(x, m.axis(x)), m.some_size(), f32([0, 1])),
    lambda m, x: m.add(m.one_of("Trilu EyeLike NonZero Det GlobalMaxPool RandomUniformLike"), x),
    lambda m, x: m.add("com.microsoft::DynamicQuantizeMatMul", x, np.ones((3, 2), "b"), f32(1)),
]

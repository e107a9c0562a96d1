"""Small random models, whose operands reach the kernels through every kind of view."""

import random

import numpy as np
import onnx.printer
import pytest
from hypothesis import settings
from onnx import helper, numpy_helper

from tests.cpu.native import check
from tests.helpers import OPSET, i64, parse_model

AWKWARD = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65)
"""Around the widths of all vectors and tiles."""
LAYOUTS = ("dense", "transposed", "reversed", "strided", "broadcast", "computed")
_FAR = 2**63 - 1


def seeded(share=1.0):
    """Run a test on as many seeds as hypothesis's profile has examples, times `share`."""
    return pytest.mark.parametrize("seed", range(int(share * settings().max_examples)))


def quarters(*shape, seed=0, dtype=np.float32):
    """Their sums and products are exact, in whatever order they are taken."""
    whole = np.asarray(np.random.default_rng([seed, *shape]).integers(-8, 9, shape))
    kind = np.dtype(dtype).kind
    return np.asarray(whole > 0 if kind == "b" else whole / 4 if kind == "f" else whole).astype(
        dtype
    )


def text_model(inputs, body, outputs="y", **constants):
    """A model from ONNX's text syntax, with `;` between nodes. Lists become int64 constants."""
    returned = ", ".join(f"float {name}" for name in outputs.split())
    text = f"g ({inputs}) => ({returned}) {{ {body.replace(';', chr(10))} }}"
    arrays = {k: np.float32(v) if isinstance(v, float) else v for k, v in constants.items()}
    proto = parse_model(text, **{name: np.asarray(x) for name, x in arrays.items()})
    for output in proto.graph.output:
        output.ClearField("type")
    return proto


class Sketch(random.Random):
    """Values go by their names."""

    def __init__(self, seed):
        super().__init__(seed)
        self._nodes, self._inputs, self._constants, self.feeds = [], [], [], {}

    def sizes(self, count, most=5000):
        sizes = [self.choice(AWKWARD) for _ in range(count)]
        return sizes if np.prod(sizes) <= most else self.sizes(count, most)

    def stretchable(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice([size, size, 1]) for size in shape[self.randint(0, len(shape)) :]]

    def data(self, shape, dtype=np.float32):
        return quarters(*shape, seed=self.getrandbits(32), dtype=dtype)

    def constant(self, array):
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def input(self, array, fixed=False):
        """Each open size has a symbol of its own, so only conditions make two of them equal."""
        name = f"x{len(self._inputs)}"
        dims = [
            size if fixed or self.random() < 0.5 else f"{name}_{axis}"
            for axis, size in enumerate(array.shape)
        ]
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, dtype, dims))
        self.feeds[name] = array
        return name

    def operand(self, shape, dtype=np.float32, fixed=False):
        """A value of this shape that is known only in the run, in one of the `LAYOUTS`."""
        layout, rank = self.choice(LAYOUTS) if shape else "dense", len(shape)
        axes = self.sample(range(rank), self.randint(1, rank)) if shape else []

        def stored(shape):
            return self.input(self.data(shape, dtype), fixed)

        def sliced(x, *bounds):
            start, end, step = (i64([bound] * len(axes)) for bound in bounds)
            return self.node("Slice", x, start, end, i64(axes), step)

        if layout == "transposed":
            order = self.sample(range(rank), rank)
            x = stored([shape[axis] for axis in order])
            return self.node("Transpose", x, perm=np.argsort(order).tolist())
        if layout == "reversed":
            return sliced(stored(shape), -1, -_FAR, -1)
        if layout == "strided":
            return sliced(stored([n * (1 + (i in axes)) for i, n in enumerate(shape)]), 1, _FAR, 2)
        if layout == "broadcast":
            x = stored([1 if axis == axes[0] else size for axis, size in enumerate(shape)])
            return self.node("Expand", x, i64(shape))
        if layout == "computed":  # It lies in the arena, where a result may take its place.
            halves = (stored([n, *shape[1:]]) for n in (shape[0] // 2, shape[0] - shape[0] // 2))
            return self.node("Concat", *halves, axis=0)
        return stored(shape)

    def weights(self, shape, fixed=False):
        """A constant or an operand."""
        if self.random() < 0.5:
            return self.constant(self.data(shape))
        return self.operand(shape, fixed=fixed)

    def node(self, op, *operands, **attributes):
        """Arrays among the operands become constants, and None is an input that is left out."""
        names = [self.constant(x) if isinstance(x, np.ndarray) else x or "" for x in operands]
        self._nodes.append(helper.make_node(op, names, [f"v{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def epilogue(self, y, shape):
        """`y` after up to three elementwise operators."""
        for _ in range(self.randint(0, 3)):
            if (op := self.choice(["Add", "Add", "Mul", "Relu"])) == "Relu":
                y = self.node(op, y)
            else:
                y = self.node(op, y, self.weights(self.choice([shape, self.stretchable(shape)])))
        return y

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "sketch", self._inputs, results, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def check(self, *outputs, **options):
        """The names of the kernels, which are shown to agree with the definitions."""
        proto = self.model(*outputs)
        print(*map(onnx.printer.to_text, proto.graph.node), sep="\n")
        print({name: x.shape for name, x in self.feeds.items()})
        return check(proto, self.feeds, **options)[1]

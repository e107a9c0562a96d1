"""A builder of random ONNX graphs. `random_steps.py` holds the steps that it takes."""

import random

import numpy as np
from onnx import helper, numpy_helper

from interp.ir.dims import symbol
from interp.ir.graph import Value
from interp.ir.types import TensorType
from interp.ops.attributes import make_operator
from interp.ops.registry import find_operator
from interp.ops.tensor import Tensor, apply, as_tensor
from tests.helpers import OPSET

SYMBOLS = ("n", "m")
_SIZES = (1, 2, 3, 4, 5, 8, 17, 33)
_MAX_ELEMENTS = 2000
_KEEP_EXACT = {
    *("Abs", "Add", "Cast", "Compress", "Concat", "Expand", "Flatten", "Gather", "Less", "Max"),
    *("MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice"),
    *("Split", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
}
"""The operators that never round multiples of 1/4. Only their results may reach a decision."""


class UnfitError(Exception):
    """The graph has nothing that a step could be applied to."""


def quarters(rng, shape, dtype=np.float32):
    return (np.asarray(rng.integers(-8, 9, shape)) / 4).astype(dtype)


class Builder(random.Random):
    """A writer of ONNX nodes, which follows their symbolic shapes with `Tensor`s."""

    def __init__(self, seed):
        super().__init__(seed)
        self._numbers = np.random.default_rng(seed)
        self._names, self._nodes, self._constants, self._inexact = {}, [], [], set()
        self.inputs, self.results = {}, []
        """The shape of each input by name, and the values that further steps may read."""

    def random_shape(self, rank):
        shape = [self.choice([*map(symbol, SYMBOLS), *self.sample(_SIZES, 4)]) for _ in range(rank)]
        fixed = np.prod([dim if isinstance(dim, int) else 4 for dim in shape])
        return shape if fixed <= _MAX_ELEMENTS else self.random_shape(rank)

    def input(self, shape):
        x = Tensor(Value(type=TensorType(np.dtype(np.float32), shape)))
        self.inputs[self._name(x)] = [dim if isinstance(dim, int) else str(dim) for dim in shape]
        return x

    def weights(self, *shape):
        """Return a constant, which is broadcast along the symbolic axes of `shape`."""
        return quarters(self._numbers, [dim if isinstance(dim, int) else 1 for dim in shape])

    def pick(self, fits=lambda x: True, *, rank=0, exact=False):
        """Pick an earlier result of at least this rank, mostly the last, so that chains form."""
        usable = (x for x in self.results if not (exact and x.value in self._inexact))
        if not (found := [x for x in usable if x.rank >= rank and fits(x)]):
            raise UnfitError
        return found[-1] if self.random() < 0.6 else self.choice(found)

    def partner(self, x, *, exact=False):
        """Return a result, an input or a constant that broadcasts to the shape of `x`."""
        shape = [self.choice([dim, dim, 1]) for dim in x.shape[self.randint(0, x.rank) :]]
        kind = self.random()
        if kind < 0.4:
            return self.pick(lambda y: _broadcasts(y.shape, x.shape), exact=exact)
        if kind < 0.6 and all(isinstance(dim, int) or str(dim) in SYMBOLS for dim in shape):
            return self.input(shape)
        return self.weights(*shape)

    def axis(self, x):
        return self.randrange(-x.rank, x.rank)

    def node(self, name, *operands, outputs=1, **attributes):
        """Add a node, and return one of its results."""
        inputs = [None if operand is None else self._operand(operand) for operand in operands]
        known = attributes | ({"outputs": outputs} if name == "Split" else {})
        results = apply(make_operator(find_operator(name), known), *inputs, outputs=outputs)
        if name not in _KEEP_EXACT or any(
            x is not None and x.value in self._inexact for x in inputs
        ):
            self._inexact.update(result.value for result in results)
        if "to" in attributes:
            attributes["to"] = helper.np_dtype_to_tensor_dtype(attributes["to"])
        names = ["" if x is None else self._name(x) for x in inputs]
        self._nodes.append(helper.make_node(name, names, map(self._name, results), **attributes))
        return self.choice(results)

    def model(self, outputs):
        graph = helper.make_graph(
            self._nodes,
            "random",
            [helper.make_tensor_value_info(k, 1, shape) for k, shape in self.inputs.items()],
            [
                helper.make_empty_tensor_value_info(k)
                for k in dict.fromkeys(map(self._name, outputs))
            ],
            self._constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])

    def feeds(self, sizes):
        shapes = {k: [sizes.get(dim, dim) for dim in shape] for k, shape in self.inputs.items()}
        return {name: quarters(self._numbers, shape) for name, shape in shapes.items()}

    def _operand(self, operand):
        x = as_tensor(operand)
        if x is not operand:
            self._constants.append(numpy_helper.from_array(x.constant, self._name(x)))
        return x

    def _name(self, x):
        return self._names.setdefault(x.value, f"v{len(self._names)}")


def _broadcasts(shape, target):
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(dim in (1, size) for dim, size in pairs)

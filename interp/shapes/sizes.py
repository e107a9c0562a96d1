"""Nodes that compute symbolic sizes at run time, from the values that have them."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add, mul

import numpy as np

from interp.ir.dims import Dim, Expr, at_least, product, symbol, symbol_name, unknown_dim
from interp.ir.dtypes import INT64
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import TensorType, Undetermined, bound_symbols, known_dims
from interp.ops.elementwise.arithmetic import Max, Min, Mod
from interp.ops.layout.sizes import Dims, Shape
from interp.ops.tensor import Tensor, as_tensor, concat


class SizeEmitter:
    """Emits the sizes of one expansion or trace, each an int64 tensor of one element."""

    def __init__(self, *, may_be_empty: bool) -> None:
        # A symbol is at least 1, so a size that may be 0 becomes a new symbol minus 1.
        self._may_be_empty = may_be_empty
        self._local: dict[Dim, Dim] = {}
        self._readers: dict[str, Callable[[], Tensor]] = {}
        self._less_one: set[str] = set()
        """The symbols that are one more than the size that their reader gives."""
        self._computed: dict[Dim, Tensor] = {}

    def placeholder(self, value: Value) -> Value:
        """Return a value like `value` with a symbol for each size, so all can be read off it."""
        type_, placeholder = value.type, Value(type=value.type)
        if not isinstance(type_, TensorType) or type_.dims is None or type_.value is not None:
            return placeholder
        x, entries = Tensor(placeholder), None
        dims = [self._rename(d, partial(_size, x, axis)) for axis, d in enumerate(type_.dims)]
        if type_.symbolic is not None:
            flat = enumerate(type_.symbolic.flat)
            renamed = [self._rename_entry(d, partial(_entry, x, index)) for index, d in flat]
            entries = np.array(renamed, object).reshape(type_.symbolic.shape)
        placeholder.type = TensorType(type_.dtype, dims, symbolic=entries)
        return placeholder

    def _rename(self, dim: Dim, read: Callable[[], Tensor]) -> Dim:
        if isinstance(dim, Expr) and dim not in self._local:
            new = unknown_dim() if self._may_be_empty else symbol(str(dim))
            self._local[dim], self._readers[str(new)] = new - int(self._may_be_empty), read
            if self._may_be_empty:
                self._less_one.add(str(new))
        return self._local.get(dim, dim)

    def _rename_entry(self, dim: Dim | None, read: Callable[[], Tensor]) -> Dim | None:
        if isinstance(dim, Expr):
            return self._rename(dim, read) if at_least(dim, 0) else None
        return dim

    def replace_constants(self, results: Sequence[Value]) -> None:
        """Give each symbolic constant behind `results` a producer that ONNX has."""
        nodes = nodes_behind(results)
        for node in nodes:
            self._note_new_symbols(node)
        for node in nodes:
            if isinstance(node.op, Dims):
                last = self._tensor(node.outputs[0].tensor)
                Node(last.op, last.inputs, node.outputs)

    def _note_new_symbols(self, node: Node) -> None:
        """Read each data-dependent size off the result in which it first appears."""
        known = frozenset().union(*(bound_symbols(value.type) for value in node.operands))
        for value in node.outputs:
            for axis, name in enumerate(map(symbol_name, known_dims(value.type))):
                if name and name not in known:
                    self._readers.setdefault(name, partial(_size, Tensor(value), axis))

    def _tensor(self, type_: TensorType) -> Node:
        parts = [self._compute(dim) for dim in type_.as_shape()]
        joined = parts[0] if len(parts) == 1 else concat(parts, 0)
        if type_.rank != 1 or len(parts) == 1:
            joined = joined.reshape(*type_.shape)
        assert joined.value.producer
        return joined.astype(type_.dtype).value.producer or joined.value.producer

    def _compute(self, dim: Dim) -> Tensor:
        if not isinstance(plain := self._over_sizes(dim), Expr):
            return as_tensor([plain])
        if dim not in self._computed:
            terms = []
            for monomial, count in plain.terms.items():
                factors = [self._factor(atom.kind, atom.text, atom.args) for atom in monomial]
                scale = [] if count == 1 and factors else [as_tensor([count])]
                terms.append(reduce(mul, factors + scale))
            self._computed[dim] = reduce(add, terms)
        return self._computed[dim]

    def _over_sizes(self, dim: Dim) -> Dim:
        """Rewrite `dim` over the sizes themselves. The arguments of its atoms stay."""
        if not isinstance(dim, Expr):
            return dim
        return sum(
            count * product(Expr({(a,): 1}) + int(a.text in self._less_one) for a in monomial)
            for monomial, count in dim.terms.items()
        )

    def _factor(self, kind: str, name: str, args: tuple[Dim, ...]) -> Tensor:
        if kind == "//":
            return self._quotient(*args)
        if args:
            return (Min if kind == "min" else Max)()(*map(self._compute, args))
        if name not in self._readers:
            raise Undetermined
        return self._readers[name]()

    def _quotient(self, a: Dim, b: Dim) -> Tensor:
        """Emit `a // b`. Div rounds towards zero, and fails if `b` is an empty axis's size."""
        dividend, divisor = self._compute(a), self._compute(b)
        if at_least(b, 0) and not at_least(b, 1):
            divisor = Max()(divisor, [1])
        if not (at_least(a, 0) and at_least(b, 0)):
            dividend = dividend - Mod()(dividend, divisor)
        return dividend / divisor


def _size(x: Tensor, axis: int) -> Tensor:
    return _without_contents(Shape(start=axis, end=axis + 1)(x))


def _entry(x: Tensor, index: int) -> Tensor:
    return _without_contents(x.reshape(-1).narrow(0, index, index + 1).astype(INT64))


def _without_contents(size: Tensor) -> Tensor:
    # Otherwise arithmetic on the size would be folded.
    size.value.type = size.type.without_contents()
    return size

"""A stream's state: which outputs replace which inputs, and the values that those start with."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import TypeAlias, cast

import numpy as np

from interp.ir.dims import Dim, Expr, Shape, symbols_of, unknown_dim
from interp.ir.dtypes import STRING
from interp.ir.graph import Graph, Value
from interp.ir.types import (
    Data,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    is_array,
    known_dims,
    type_of,
)
from interp.model.names import Names, suggestion
from interp.shapes.infer import infer_outputs
from interp.support.errors import Error, InputError

_Sizes: TypeAlias = tuple[int, ...]


def paired(state: Mapping[str, str], inputs: Sequence[str], names: Names) -> dict[str, str]:
    """Return the output for each input of the state, once names and patterns are checked."""
    is_text = isinstance(state, Mapping) and all(
        isinstance(name, str) for pair in state.items() for name in pair
    )
    if not is_text:
        raise InputError("state is a dict from the name of an input to that of an output")
    pairs = {old: new for pattern in state.items() for old, new in _matching(*pattern, inputs)}
    for new in pairs.values():
        names.find(new)
    return pairs


def _matching(old: str, new: str, inputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs that two names stand for. A `*` is the same text in both."""
    if old in inputs:
        yield old, new
        return
    if "*" not in old:
        raise InputError(f'there is no input "{old}"{suggestion(old, inputs)}')
    if old.count("*") != new.count("*"):
        raise InputError(f'the patterns "{old}" and "{new}" must have the same number of stars')
    pattern, parts = re.compile("(.*)".join(map(re.escape, old.split("*")))), new.split("*")
    if not (matches := [*filter(None, map(pattern.fullmatch, inputs))]):
        raise InputError(f'no input of the model matches "{old}"')
    for match in matches:
        yield match[0], "".join(map(str.__add__, parts, (*match.groups(), "")))


def initial_shapes(
    graph: Graph, given: Mapping[Value, Data], pairs: Mapping[str, str]
) -> dict[str, _Sizes]:
    """Return the shapes that the tensors of the state start with, unless they are `given`.

    An open size is 0 if the state grows along it. Otherwise it is that of the output which will
    replace the state. One that stays whatever it is has the size of its name among the given
    inputs, or else 1, which broadcasts.
    """
    wanted = (v for v in graph.inputs if v not in given and isinstance(v.type, TensorType))
    own = {v: tuple(map(_own_symbol, _declared(v))) for v in wanted if v.name in pairs}
    if not (open_dims := {dim for dims in own.values() for dim in dims if isinstance(dim, Expr)}):
        return {value.name: cast(_Sizes, dims) for value, dims in own.items()}

    def following(shapes: Mapping[Value, Shape]) -> dict[Value, Shape]:
        known = {v: type_of(x) for v, x in given.items()}
        known |= {v: v.tensor.with_shape(shape) for v, shape in shapes.items()}
        inferred = infer_outputs(graph, [known.get(v, v.type) for v in graph.inputs])
        outputs = {v.name: type_ for v, type_ in zip(graph.outputs, inferred, strict=True)}
        return {v: _dims_like(outputs[pairs[v.name]], shape) for v, shape in shapes.items()}

    arrays = {value: x.shape for value, x in given.items() if is_array(x)}
    named = {d: n for v, x in arrays.items() for d, n in zip(known_dims(v.type), x, strict=False)}
    shapes = {v: _resolved(v, dims, open_dims, named) for v, dims in following(own).items()}
    has_empty_input = any(0 in shape for shape in arrays.values())
    for axis, values in _open_axes(shapes):
        # A window that the first run fills hides that it grows. It is told by that it can be empty.
        trial = shapes | {v: (*shapes[v][:axis], 0, *shapes[v][axis + 1 :]) for v in values}
        with suppress(Error):
            after = following(trial)
            if all(_has_grown(after[value][axis], has_empty_input) for value in values):
                shapes = trial
    return {value.name: shape for value, shape in shapes.items()}


def _open_axes(shapes: Mapping[Value, _Sizes]) -> list[tuple[int, list[Value]]]:
    """Return each open size that is not 0, as an axis and the values that share its name there."""
    groups: defaultdict[tuple[int, Dim], list[Value]] = defaultdict(list)
    for value, shape in shapes.items():
        for axis, (declared, size) in enumerate(zip(value.tensor.shape, shape, strict=True)):
            if size and isinstance(declared, Expr):
                groups[axis, declared].append(value)
    return [(axis, values) for (axis, _), values in groups.items()]


def _has_grown(size: Dim, has_empty_input: bool) -> bool:
    return isinstance(size, int) and (size > 0 or has_empty_input)


def _declared(value: Value) -> Shape:
    if value.tensor.dims is None:
        raise _undetermined(value, "its rank")
    return value.tensor.shape


def _own_symbol(dim: Dim) -> Dim:
    return dim if isinstance(dim, int) else unknown_dim() - 1  # It may be 0.


def _dims_like(output: Type, own: Shape) -> Shape:
    """Return the dims of an output, or unknown ones if inference has not told them."""
    dims = known_dims(output)
    return dims if len(dims) == len(own) else tuple(unknown_dim() for _ in own)


def _resolved(
    value: Value, following: Shape, open_dims: Set[Dim], named: Mapping[Dim, int]
) -> _Sizes:
    """Return a state's first shape, given its next one in terms of all the state's `open_dims`."""
    shape = []
    for axis, (declared, new) in enumerate(zip(value.tensor.shape, following, strict=True)):
        if isinstance(declared, int):
            shape.append(declared)
        elif isinstance(new, int):
            shape.append(new)
        elif new not in open_dims and not new.symbols.isdisjoint(symbols_of(open_dims)):
            shape.append(0)
        elif declared in named:
            shape.append(named[declared])
        elif new in open_dims:
            shape.append(1)
        else:
            raise _undetermined(value, f"the size of its axis {axis}")
    return tuple(shape)


def _undetermined(value: Value, what: str) -> InputError:
    problem = f'the state "{value.name}" is {value.type}, and nothing tells {what}'
    return InputError(f"{problem}: give its first value with the first run's inputs")


def initial_value(value: Value, shapes: Mapping[str, _Sizes]) -> Data:
    """Return what a state starts with: zeros, an empty sequence, or nothing if it is optional."""
    if isinstance(type_ := value.type, TensorType):
        zero = "" if type_.dtype == STRING else 0
        return np.full(shapes[value.name], zero, type_.dtype)
    if isinstance(type_, SequenceType | OptionalType):
        return [] if isinstance(type_, SequenceType) else None
    raise _undetermined(value, "its contents")

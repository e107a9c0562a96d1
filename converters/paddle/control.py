"""`if` and `while`, as the IR's If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from interp.ir.dtypes import BOOL, FLOAT32, INT64
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, SequenceType, TensorType, Type, join, without_contents
from interp.ops.containers.sequences import SequenceEmpty
from interp.ops.control.base import OuterScope
from interp.ops.control.branch import If
from interp.ops.control.iteration import fixed_point
from interp.ops.control.loop import Loop
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError

from .program import Block, Operation
from .scope import Scope

if TYPE_CHECKING:
    from .translator import Translator

_UNDEFINED = np.float32(1.77113e27)


def _conditional(translator: Translator, operation: Operation, scope: Scope) -> list[Value]:
    count = len(operation.writes)
    if len(operation.reads) != 1 or [len(b.results) for b in operation.blocks] != [count] * 2:
        raise ModelError(f"needs a condition, and two branches with {count} results each")
    if not count:
        return []
    captured: dict[Value, Value] = {}
    scopes = [Scope(scope, captured=captured) for _ in operation.blocks]
    given = []
    for block, inner in zip(operation.blocks, scopes, strict=True):
        translator.add_block(block, inner)
        given.append([inner.find(name) if inner.has(name) else None for name in block.results])
    yes, no = _completed(*given), _completed(*reversed(given))
    results = [Value(type=join(a.type, b.type)) for a, b in zip(yes, no, strict=True)]
    for result, a, b in zip(results, yes, no, strict=True):
        result.type = without_contents(result.type)
        if scopes[0].lods.get(a) == scopes[1].lods.get(b):
            scope.lods[result] = scopes[0].lods.get(a)
    then_branch, else_branch = (
        _body(translator, operation, inner, [], outputs)
        for inner, outputs in zip(scopes, (yes, no), strict=True)
    )
    op = If(then_branch=then_branch, else_branch=else_branch, captured=len(captured))
    Node(op, [_truth(scope.find(operation.reads[0])), *captured], results)
    return results


def _completed(own: Sequence[Value | None], other: Sequence[Value | None]) -> list[Value]:
    """A variable that only the other branch assigns is empty after this one."""
    if any(a is None and b is None for a, b in zip(own, other, strict=True)):
        raise ModelError("has a result that neither branch defines")
    return [a or _empty(b.type if b else UNKNOWN) for a, b in zip(own, other, strict=True)]


def _loop(translator: Translator, operation: Operation, scope: Scope) -> list[Value]:
    count = len(operation.writes)
    if [(len(b.arguments), len(b.results)) for b in operation.blocks] != [(count, count + 1)]:
        raise ModelError(f"needs a body that takes {count} values, and yields a condition too")
    if len(operation.reads) != count + 1 or not count:
        raise ModelError("needs a condition, and a first value for each variable that it changes")
    condition, *names = operation.reads
    initial = [
        scope.find(name) if scope.has(name) else _empty(translator.declared_type(name))
        for name in names
    ]
    body = _LoopBody(translator, operation.blocks[0], scope, initial)
    if any(map(_is_undefined, initial)):
        pairs = zip(initial, body.translate([value.type for value in initial]), strict=True)
        initial = [_empty(type_) if _is_undefined(value) else value for value, type_ in pairs]
    types = [value.type for value in initial]
    carried, _ = fixed_point(body.translate, types, OuterScope(types))
    steering = [Value(type=TensorType(dtype, ())) for dtype in (INT64, BOOL)]
    inputs, outputs = [*steering, *body.arguments], [_truth(body.goes_on), *body.results]
    captured = body.scope.captured
    op = Loop(
        body=_body(translator, operation, body.scope, inputs, outputs), captured=len(captured)
    )
    results = [Value(type=OuterScope(types).view(type_)) for type_ in carried]
    for result, first, last in zip(results, initial, body.results, strict=True):
        if scope.lods.get(first) == body.scope.lods.get(last):
            scope.lods[result] = scope.lods.get(first)
    Node(op, [None, _truth(scope.find(condition)), *initial, *captured], results)
    return results


def _is_undefined(value: Value) -> bool:
    """Python's export starts a variable that the body assigns first with a marker, of any type."""
    marker = value.constant
    return marker is not None and marker.shape == (1,) and bool(marker[0] == _UNDEFINED)


class _LoopBody:
    """A body is translated again until its types hold for every iteration.

    Otherwise a size that only the first iteration has would be folded into it.
    """

    def __init__(
        self, translator: Translator, block: Block, outer: Scope, initial: list[Value]
    ) -> None:
        self._translator, self._block, self._outer = translator, block, outer
        self._lods = [outer.lods.get(value) for value in initial]

    def translate(self, types: list[Type]) -> list[Type]:
        names = self._block.arguments
        settled = map(self._translator.working_type, types, names)
        self.arguments = list(map(Value, names, settled))
        self.scope = Scope(
            self._outer,
            values=dict(zip(names, self.arguments, strict=True)),
            lods=dict(zip(self.arguments, self._lods, strict=True)),
        )
        self._translator.add_block(self._block, self.scope)
        self.goes_on, *self.results = map(self.scope.find, self._block.results)
        return [value.type for value in self.results]


def _body(
    translator: Translator,
    operation: Operation,
    scope: Scope,
    inputs: list[Value],
    outputs: list[Value],
) -> Graph:
    for value in outputs:
        translator.place(operation, value, scope)
    graph = Graph([*inputs, *scope.captured.values()], scope.nodes, outputs)
    translator.forget_types(graph.inputs)
    return graph.cut(graph.inputs, outputs)


def _truth(condition: Value) -> Value:
    """Paddle's conditions have the shape [] or [1], and a mask is an integer."""
    truth = Tensor(condition).astype(BOOL)
    return (truth if truth.type.dims == () else truth.reshape()).value


def _empty(like: Type) -> Value:
    if isinstance(like, SequenceType) and isinstance(like.element, TensorType):
        return SequenceEmpty(dtype=like.element.dtype)().value
    if not isinstance(like, TensorType):
        return Value.of(np.zeros(0, FLOAT32))
    return Value.of(np.zeros([0] * len(like.dims or ()), like.dtype))


CONTROL: dict[str, Callable[[Translator, Operation, Scope], list[Value]]] = {
    "if": _conditional,
    "while": _loop,
}

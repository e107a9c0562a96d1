"""`if` and `while`, as the IR's If and Loop."""

from collections.abc import Sequence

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

from .builder import AddBlock, GraphBuilder
from .program import Operation
from .scope import Scope

_UNDEFINED = np.float32(1.77113e27)


def _if(builder: GraphBuilder, add: AddBlock, operation: Operation, scope: Scope) -> list[Value]:
    count = len(operation.writes)
    if len(operation.reads) != 1 or [len(b.results) for b in operation.blocks] != [count] * 2:
        raise ModelError(f"needs a condition, and two branches with {count} results each")
    if not count:
        return []
    captured: dict[Value, Value] = {}
    scopes = [Scope(scope, captured=captured) for _ in operation.blocks]
    given = []
    for block, inner in zip(operation.blocks, scopes, strict=True):
        add(builder, block, inner)
        given.append([inner.find(name) if inner.has(name) else None for name in block.results])
    yes, no = _with_missing_empty(*given), _with_missing_empty(*reversed(given))
    results = [Value(type=join(a.type, b.type)) for a, b in zip(yes, no, strict=True)]
    for result, a, b in zip(results, yes, no, strict=True):
        result.type = without_contents(result.type)
        if scopes[0].lods.get(a) == scopes[1].lods.get(b):
            scope.lods[result] = scopes[0].lods.get(a)
    then_branch, else_branch = (
        _body(builder, operation, inner, [], outputs)
        for inner, outputs in zip(scopes, (yes, no), strict=True)
    )
    op = If(then_branch=then_branch, else_branch=else_branch, captured=len(captured))
    Node(op, [_scalar_condition(scope.find(operation.reads[0])), *captured], results)
    return results


def _with_missing_empty(own: Sequence[Value | None], other: Sequence[Value | None]) -> list[Value]:
    """Return a branch's results, with an empty value where only the other branch has one."""
    if any(a is None and b is None for a, b in zip(own, other, strict=True)):
        raise ModelError("has a result that neither branch defines")
    return [a or _empty(b.type if b else UNKNOWN) for a, b in zip(own, other, strict=True)]


def _while(builder: GraphBuilder, add: AddBlock, operation: Operation, scope: Scope) -> list[Value]:
    count = len(operation.writes)
    if [(len(b.arguments), len(b.results)) for b in operation.blocks] != [(count, count + 1)]:
        raise ModelError(f"needs a body that takes {count} values, and yields a condition too")
    if len(operation.reads) != count + 1 or not count:
        raise ModelError("needs a condition, and a first value for each variable that it changes")
    condition, *names = operation.reads
    initial = [
        scope.find(name) if scope.has(name) else _empty(builder.declared_type(name))
        for name in names
    ]
    block, lods = operation.blocks[0], [scope.lods.get(value) for value in initial]
    translations: list[tuple[Scope, list[Value], list[Value]]] = []

    def translate(types: list[Type]) -> list[Type]:
        working = map(builder.working_type, types, block.arguments)
        arguments = list(map(Value, block.arguments, working))
        inner = Scope(scope, dict(zip(block.arguments, arguments, strict=True)))
        inner.lods.update(zip(arguments, lods, strict=True))
        add(builder, block, inner)
        yielded = [*map(inner.find, block.results)]
        translations.append((inner, arguments, yielded))
        return [value.type for value in yielded[1:]]

    if any(map(_is_undefined, initial)):
        pairs = zip(initial, translate([value.type for value in initial]), strict=True)
        initial = [_empty(type_) if _is_undefined(value) else value for value, type_ in pairs]
    types = [value.type for value in initial]
    # The body is translated again until its types hold for every iteration. Otherwise a size that
    # only the first iteration has would be folded into it.
    carried, _ = fixed_point(translate, types, OuterScope(types))
    inner, arguments, (goes_on, *finals) = translations[-1]
    inputs = [*(Value(type=TensorType(dtype, ())) for dtype in (INT64, BOOL)), *arguments]
    body = _body(builder, operation, inner, inputs, [_scalar_condition(goes_on), *finals])
    op = Loop(body=body, captured=len(inner.captured))
    results = [Value(type=OuterScope(types).view(type_)) for type_ in carried]
    for result, first, last in zip(results, initial, finals, strict=True):
        if scope.lods.get(first) == inner.lods.get(last):
            scope.lods[result] = scope.lods.get(first)
    Node(op, [None, _scalar_condition(scope.find(condition)), *initial, *inner.captured], results)
    return results


def _is_undefined(value: Value) -> bool:
    """Return whether `value` is Paddle's marker for a variable that the body assigns first."""
    marker = value.constant
    return marker is not None and marker.shape == (1,) and bool(marker[0] == _UNDEFINED)


def _body(
    builder: GraphBuilder, op: Operation, scope: Scope, inputs: list[Value], outputs: list[Value]
) -> Graph:
    for value in outputs:
        builder.place(op, value, scope)
    graph = Graph([*inputs, *scope.captured.values()], scope.nodes, outputs)
    builder.typed.update(graph.inputs)
    return graph.cut(graph.inputs, outputs)


def _scalar_condition(condition: Value) -> Value:
    """Return a condition as a bool scalar. Paddle's may have the shape [1], or be an integer."""
    truth = Tensor(condition).astype(BOOL)
    return (truth if truth.type.dims == () else truth.reshape()).value


def _empty(like: Type) -> Value:
    if isinstance(like, SequenceType) and isinstance(like.element, TensorType):
        return SequenceEmpty(dtype=like.element.dtype)().value
    if not isinstance(like, TensorType):
        return Value.of(np.zeros(0, FLOAT32))
    return Value.of(np.zeros([0] * len(like.dims or ()), like.dtype))


CONTROL = {"if": _if, "while": _while}

"""The SequenceMap operator and its gradient."""

from collections.abc import Iterable, Sized
from functools import reduce

from interp.ir.graph import Graph
from interp.ir.types import (
    UNKNOWN,
    Data,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    is_sequence,
    sequence_of,
    type_of,
)
from interp.ops.containers.sequences import ConcatFromSequence, SequenceInsert
from interp.ops.control.base import BODY_ERRORS, Control, OuterScope
from interp.ops.control.iteration import ScanOutputs, with_persistent_lists, with_plain_lists
from interp.ops.gradients import Differentiate, Outputs
from interp.ops.operator import InferBody, Operator, RunBody
from interp.ops.random.base import in_iteration
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, apply, full
from interp.ops.training.accumulation import Accumulate, Narrow, Widen, ZerosLike
from interp.support.errors import ShapeError


@operator
class SequenceMap(Control):
    """A map whose `body` gets one item of each sequence, and the whole of each tensor."""

    body: Graph

    def infer(self, first: Type, *rest: Type, infer: InferBody) -> list[Type]:
        inputs, scope = (first, *rest), OuterScope([first, *rest])
        own, captured = self.split_captured(inputs)
        self.require_body_inputs(self.body, len(own))
        if isinstance(first, TensorType):
            raise ShapeError(f"the first input must be a sequence, but is {first}")
        known = [t.items for t in own if isinstance(t, SequenceType) and t.items is not None]
        if length := _shared_length(known):
            rows = [tuple(_item(t, index, scope) for t in own) for index in range(length)]
            results = {row: infer(self.body, [*row, *captured]) for row in dict.fromkeys(rows)}
            columns = zip(*(results[row] for row in rows), strict=True)
            return [scope.view(sequence_of(map(scope.view, column))) for column in columns]
        try:
            types = infer(self.body, [*(_item(t, None, scope) for t in own), *captured])
        except BODY_ERRORS:  # The sequences may be empty.
            types = [UNKNOWN] * len(self.body.outputs)
        return [SequenceType(scope.view(t), () if known else None) for t in types]

    def eval(self, first: Data, *rest: Data, run: RunBody) -> tuple[list[Data], ...]:
        own, captured = self.split_captured((first, *rest))
        self.require_body_inputs(self.body, len(own))
        if not is_sequence(first):
            raise ShapeError(f"the first input must be a sequence, but is {type_of(first)}")
        rows, captured = ScanOutputs(), with_persistent_lists(captured)
        for index in range(_shared_length(filter(is_sequence, own))):
            items = (x[index] if is_sequence(x) else x for x in own)
            rows.add(in_iteration(index, run, self.body, [*items, *captured]))
        return tuple([row[column] for row in rows] for column in range(len(self.body.outputs)))

    def grad(
        self, out: Outputs, *inputs: Tensor, differentiate: Differentiate
    ) -> list[Tensor | None]:
        pullback = differentiate(self.body, list(out.seeds), out.wanted)
        order = [*pullback.inputs[len(inputs) :], *pullback.inputs[: len(inputs)]]
        backward = self.replace(body=Graph(order, pullback.nodes, pullback.outputs))
        parts = apply(backward, *out.seeds.values(), *inputs, outputs=len(out.wanted))
        grads = {
            index: Collect(is_captured=index >= len(inputs) - self.captured)(part, inputs[index])
            for index, part in zip(out.wanted, parts, strict=True)
        }
        return list(map(grads.get, range(len(inputs))))


class Collect(Operator):
    """The gradient of an input of SequenceMap, from one part for each run of the body.

    They are summed if each run had the whole of `x`.
    """

    domain = "interp"

    is_captured: bool

    def infer(self, parts: Type, x: Type) -> Type:
        return x

    def eval(self, parts: list[Data], x: Data) -> Data:
        if is_sequence(x) and not self.is_captured:
            return parts
        zeros = Widen().eval(ZerosLike().eval(*with_persistent_lists([x])))
        total = Narrow().eval(reduce(Accumulate().eval, parts, zeros), x)
        return with_plain_lists([total], [x])[0]

    def expand(self, parts: Tensor, x: Tensor) -> Tensor:
        if isinstance(x.value.type, SequenceType) and not self.is_captured:
            return parts
        never_empty = SequenceInsert()(parts, full(x.shape, 0, x.dtype))
        return ConcatFromSequence(axis=0, new_axis=True)(never_empty).sum(0)


def _shared_length(sequences: Iterable[Sized]) -> int:
    lengths = sorted(set(map(len, sequences)))
    if len(lengths) > 1:
        raise ShapeError(f"the sequences must be equally long, but have the lengths {lengths}")
    return lengths[0] if lengths else 0


def _item(type_: Type, index: int | None, scope: OuterScope) -> Type:
    if not isinstance(type_, SequenceType):
        return UNKNOWN if isinstance(type_, OptionalType) else type_
    return type_.items[index] if type_.items and index is not None else scope.view(type_.element)

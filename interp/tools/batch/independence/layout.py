"""Rules for operators that merge, split or create the batch axis, and for sequences."""

from interp.ir.dims import Dim, product
from interp.ir.guards import assume_equal
from interp.ir.types import SequenceType, TensorType
from interp.tools.batch.independence.axes import Signature, apply_signature, labels
from interp.tools.batch.independence.facts import (
    SHARED,
    SIZES,
    Fact,
    Role,
    Rows,
    Rule,
    Step,
    Unproved,
    are_whole,
    depends_on_batch,
    fits,
    require,
    rows_of,
)


def _reshape(step: Step) -> list[Role]:
    """The rows keep their place in memory: as many blocks of them lie before the new axis."""
    x, *steering = step.operands
    blocks, shape = _blocks(x), step.result.shape
    require(
        are_whole(steering) and 0 not in shape and assume_equal(step.result.size, x.tensor.size)
    )
    for axis in range(len(shape)):
        before = product(shape[:axis])
        found = Rows(axis, blocks // before)
        if blocks % before == 0 and fits(found, step.result, step.count):
            return [found]
    raise Unproved


def _extract_features(step: Step) -> list[Role | None]:
    """The rule of ArrayFeatureExtractor, which flattens its indices into the last axis."""
    x, indices = step.operands
    if indices.role is SHARED:
        return apply_signature(step, Signature([names := labels(x.tensor, [-1])], [names]))
    require(x.role is SHARED)
    return [Rows(step.result.rank - 1, _blocks(indices))]


def _blocks(x: Fact) -> Dim:
    """Return how often the rows start over, in the order of memory."""
    return product(x.tensor.shape[: rows_of(x).axis]) * rows_of(x).outer


def _inner(x: Fact, count: Dim) -> Dim:
    """Return how many consecutive indices of the rows' axis belong to one row."""
    return x.tensor.shape[rows_of(x).axis] // (rows_of(x).outer * count)


def _concat(step: Step) -> list[Role | None]:
    """The rule of Concat. Along the batch axis, the rows start over with each operand."""
    axis, operands = step.op.axis % step.result.rank, step.operands
    if not all(isinstance(x.role, Rows) and x.role.axis == axis for x in operands):
        names = labels(step.result, [axis])
        return apply_signature(step, Signature([names] * len(operands), [names]))
    require(len({_inner(x, step.count) for x in operands}) == 1)
    return [Rows(axis, sum(rows_of(x).outer for x in operands))]


def _slice(step: Step) -> list[Role]:
    """The rule of Slice. Of the batch axis, it may take only blocks that hold all the rows."""
    x, *steering = step.operands
    rows, spans = rows_of(x), step.op.spans(*step.types)
    require(are_whole(steering))
    if any(fact.role is SIZES for fact in steering):
        others = [span for axis, span in spans.items() if axis != rows.axis]
        require(all(span and not depends_on_batch(*span) for span in others))
    if rows.axis not in spans:
        return [rows]
    require(spans[rows.axis])
    (start, length, stride), block = spans[rows.axis], _inner(x, step.count) * step.count
    require(stride == 1 and start % block == 0 and length % block == 0)
    require(not depends_on_batch(start // block, length // block))
    return [Rows(rows.axis, length // block)]


def _expand(step: Step) -> list[Role | None]:
    """A shared value that is broadcast to the batch size gives each row a copy."""
    (x, shape), result = step.operands, step.result
    if x.role is not SHARED:
        signature = Signature([labels(x.tensor)], [labels(result)], takes_sizes=True)
        return apply_signature(step, signature)
    require(are_whole([shape]))
    grown = [
        axis for axis in stretched_axes(x.tensor, result) if depends_on_batch(result.shape[axis])
    ]
    require(grown)
    return [Rows(grown[0])]


def stretched_axes(x: TensorType, result: TensorType) -> frozenset[int]:
    """Return the axes of `result` along which `x` is repeated when it is broadcast."""
    dims = (1,) * (result.rank - x.rank) + x.shape
    return frozenset(axis for axis, dim in enumerate(dims) if dim == 1)


def _dropout(step: Step) -> list[Role]:
    x, _, training = [*step.inputs, None, None][:3]
    require(training is None or (training.tensor.value is not None and not training.tensor.value))
    return [SHARED if x and x.role is SHARED else rows_of(x)] * 2


def _item_rows(sequence: Fact) -> Rows:
    require(
        isinstance(sequence.type, SequenceType) and isinstance(sequence.type.element, TensorType)
    )
    return rows_of(sequence)


def _construct(step: Step) -> list[Role]:
    require(len(roles := {*map(rows_of, step.operands)}) == 1)
    return [*roles]


def _insert(step: Step) -> list[Role]:
    sequence, x, *position = step.operands
    require(is_empty_sequence(sequence) or sequence.role == x.role)
    require(all(fact.role is SHARED for fact in position))
    return [rows_of(x)]


def is_empty_sequence(fact: Fact) -> bool:
    return isinstance(fact.type, SequenceType) and fact.type.items == ()


def _item(step: Step) -> list[Role]:
    sequence, position = step.operands
    require(position.role is SHARED)
    return [_item_rows(sequence)]


def _split(step: Step) -> list[Role]:
    x, *split = step.operands
    rows, axis = rows_of(x), step.op.axis % x.tensor.rank
    require(axis != rows.axis and all(fact.role is SHARED for fact in split))
    is_dropped = not split and not step.op.keepdims
    return [Rows(rows.axis - (is_dropped and axis < rows.axis), rows.outer)]


def _join(step: Step) -> list[Role]:
    rows, axis = _item_rows(step.operands[0]), step.op.axis % step.result.rank
    require(step.op.new_axis or axis != rows.axis)
    return [with_new_axis(rows, axis) if step.op.new_axis else rows]


def with_new_axis(rows: Rows, axis: int) -> Rows:
    return Rows(rows.axis + (axis <= rows.axis), rows.outer)


LAYOUT: dict[str, Rule] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Expand": _expand,
    "Concat": _concat,
    "Slice": _slice,
    "ai.onnx.ml::ArrayFeatureExtractor": _extract_features,
    "Identity": lambda step: [step.operands[0].role],
    "Dropout": _dropout,
    "SequenceConstruct": _construct,
    "SequenceInsert": _insert,
    "SequenceAt": _item,
    "SplitToSequence": _split,
    "ConcatFromSequence": _join,
}

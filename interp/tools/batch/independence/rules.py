"""The table of rules, and those that a signature cannot express."""

from collections.abc import Sequence
from dataclasses import replace

from interp.ir.dims import Dim, at_least, product
from interp.ir.dtypes import INT32, INT64
from interp.ir.guards import assume_equal
from interp.ir.types import SequenceType, TensorType, Type
from interp.ops.elementwise.base import Elementwise
from interp.ops.operator import Operator
from interp.ops.registry import qualified_name

from .facts import (
    SHARED,
    SIZES,
    Context,
    Fact,
    IndexTuples,
    OffsetIndices,
    Padded,
    Role,
    Rows,
    Rule,
    Unproved,
    are_unbatched,
    depends_on_batch,
    fits,
    require,
    with_batch,
)
from .signatures import (
    SIGNATURES,
    Signature,
    apply_signature,
    by_signature,
    elementwise,
    labels,
    mixing,
)

_MOVES = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def _reshape(ctx: Context) -> list[Role]:
    """Find the axis that keeps the rows' place in memory, with as many blocks of them before it."""
    x, *sizes = ctx.operands
    blocks, shape = _blocks(x), ctx.result.shape
    require(
        are_unbatched(sizes) and 0 not in shape and assume_equal(ctx.result.size, x.tensor.size)
    )
    for axis in range(len(shape)):
        before = product(shape[:axis])
        found = Rows(axis, blocks // before)
        if blocks % before == 0 and fits(found, ctx.result, ctx.batch_size):
            return [found]
    raise Unproved


def _extract_features(ctx: Context) -> list[Role | None]:
    # ArrayFeatureExtractor flattens its indices into the last axis.
    x, indices = ctx.operands
    if indices.role is SHARED:
        return apply_signature(ctx, mixing(x.tensor, [-1]))
    require(x.role is SHARED)
    return [Rows(ctx.result.rank - 1, _blocks(indices))]


def _blocks(x: Fact) -> Dim:
    """Return how often the rows start over, in the order of memory."""
    return product(x.tensor.shape[: x.rows.axis]) * x.rows.outer


def _inner(x: Fact, batch_size: Dim) -> Dim:
    """Return how many consecutive indices of the rows' axis belong to one row."""
    return x.tensor.shape[x.rows.axis] // (x.rows.outer * batch_size)


def _concat(ctx: Context) -> list[Role | None]:
    # Along the batch axis, the rows start over with each operand.
    axis, operands = ctx.op.axis % ctx.result.rank, ctx.operands
    if not all(isinstance(x.role, Rows) and x.role.axis == axis for x in operands):
        names = labels(ctx.result, [axis])
        return apply_signature(ctx, Signature([names] * len(operands), [names]))
    require(len({_inner(x, ctx.batch_size) for x in operands}) == 1)
    return [Rows(axis, sum(x.rows.outer for x in operands))]


def _slice(ctx: Context) -> list[Role]:
    # Of the batch axis, a slice may take only blocks that hold all the rows.
    x, *limits = ctx.operands
    rows, spans = x.rows, ctx.op.spans(*ctx.types)
    require(are_unbatched(limits))
    if any(fact.role is SIZES for fact in limits):
        others = [span for axis, span in spans.items() if axis != rows.axis]
        require(all(span and not depends_on_batch(*span) for span in others))
    if rows.axis not in spans:
        return [rows]
    require(spans[rows.axis])
    (start, length, stride), block = spans[rows.axis], _inner(x, ctx.batch_size) * ctx.batch_size
    require(stride == 1 and start % block == 0 and length % block == 0)
    require(not depends_on_batch(start // block, length // block))
    return [Rows(rows.axis, length // block)]


def _expand(ctx: Context) -> list[Role | None]:
    # A shared value that is broadcast to the batch size gives each row a copy.
    (x, shape), result = ctx.operands, ctx.result
    if x.role is not SHARED:
        signature = Signature([labels(x.tensor)], [labels(result)], takes_sizes=True)
        return apply_signature(ctx, signature)
    require(are_unbatched([shape]))
    axes = broadcast_axes(x.tensor, result)
    grown = [axis for axis in axes if depends_on_batch(result.shape[axis])]
    require(grown)
    return [Rows(grown[0])]


def broadcast_axes(x: TensorType, result: TensorType) -> frozenset[int]:
    """Return the axes of `result` along which broadcasting repeats `x`."""
    dims = (1,) * (result.rank - x.rank) + x.shape
    return frozenset(axis for axis, dim in enumerate(dims) if dim == 1)


def _dropout(ctx: Context) -> list[Role]:
    x, training = ctx.operands[0], [*ctx.inputs, None, None][2]
    require(training is None or (training.tensor.value is not None and not training.tensor.value))
    return [SHARED if x.role is SHARED else x.rows] * 2


def _item_rows(sequence: Fact) -> Rows:
    type_ = sequence.type
    require(isinstance(type_, SequenceType) and isinstance(type_.element, TensorType))
    return sequence.rows


def _construct(ctx: Context) -> list[Role]:
    require(len(roles := {x.rows for x in ctx.operands}) == 1)
    return [*roles]


def _insert(ctx: Context) -> list[Role]:
    sequence, x, *position = ctx.operands
    require(is_empty_sequence(sequence) or sequence.role == x.role)
    require(all(fact.role is SHARED for fact in position))
    return [x.rows]


def is_empty_sequence(fact: Fact) -> bool:
    return isinstance(fact.type, SequenceType) and fact.type.items == ()


def _item(ctx: Context) -> list[Role]:
    sequence, position = ctx.operands
    require(position.role is SHARED)
    return [_item_rows(sequence)]


def _split(ctx: Context) -> list[Role]:
    x, *split = ctx.operands
    rows, axis = x.rows, ctx.op.axis % x.tensor.rank
    require(axis != rows.axis and all(fact.role is SHARED for fact in split))
    is_dropped = not split and not ctx.op.keepdims
    return [Rows(rows.axis - (is_dropped and axis < rows.axis), rows.outer)]


def _join(ctx: Context) -> list[Role]:
    rows, axis = _item_rows(ctx.operands[0]), ctx.op.axis % ctx.result.rank
    require(ctx.op.new_axis or axis != rows.axis)
    return [with_new_axis(rows, axis) if ctx.op.new_axis else rows]


def with_new_axis(rows: Rows, axis: int) -> Rows:
    return Rows(rows.axis + (axis <= rows.axis), rows.outer)


def _tokenizer(ctx: Context) -> list[Role]:
    # Marks are refused, since they are added only if some row has a token.
    [texts] = ctx.operands
    require(texts.role == Rows(0) and not ctx.op.mark)
    require(texts.tensor.shape[0] == texts.tensor.size == ctx.batch_size)
    return [Padded(ctx.op.pad_value)]


def padded_roles(ctx: Context) -> list[Role]:
    """Return the role of what reads padded tokens. An n-gram that is not listed is not counted."""
    op, tokens = ctx.op, ctx.operands[0]
    require(not op.domain)
    if op.name == "TfIdfVectorizer" and isinstance(tokens.role, Padded):
        require(tokens.tensor.rank == 2 and tokens.role.pad not in op.pool_strings.tolist())
        return [Rows(0)]
    require(op.name == "Identity" or (op.name == "Flatten" and op.axis == 1))
    return [tokens.role]


def bounds_of(ctx: Context) -> tuple[Dim, Dim] | None:
    """Return `Fact.bounds` for a node's result."""
    if ctx.op.domain or not _holds_indices(ctx.results[0]):
        return None
    match ctx.op.name, [*map(_bounds, ctx.operands)]:
        case "ArgMax" | "ArgMin", _:
            return 0, with_batch(ctx.types[0].shape[ctx.op.axis], 1) - 1
        case name, [bounds, *_] if name in _MOVES:
            return bounds
        case "Range", [(low, high), _, (least, most)] if at_least(least, 1):
            return low, high + (with_batch(ctx.result.size, 1) - 1) * most
        case "Add", [(a, b), (c, d)]:
            return a + c, b + d
        case "Mul", [(a, b), (c, d)] if at_least(a, 0) and at_least(c, 0):
            return a * c, b * d
    return None


def _holds_indices(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.dtype in (INT32, INT64)


def _bounds(fact: Fact) -> tuple[Dim, Dim] | None:
    if fact.bounds or not _holds_indices(fact.type):
        return fact.bounds
    if (value := fact.tensor.value) is not None and value.size:
        return int(value.min()), int(value.max())
    if fact.tensor.symbolic is not None and len(dims := fact.tensor.as_dims()) == 1:
        return None if dims[0] is None else (with_batch(dims[0], 1),) * 2
    return None


def _only_value(fact: Fact) -> Dim:
    """Return the number that fills a shared tensor."""
    bounds = _bounds(fact)
    if fact.role is not SHARED or not bounds or bounds[0] != bounds[1]:
        raise Unproved
    return bounds[0]


def _range(ctx: Context) -> list[Role]:
    # Each row gets an equal piece, from where the last one ended.
    start, stop, stride = ctx.operands
    require(start.role is SHARED and are_unbatched([stop]))
    return [OffsetIndices(Rows(0), ctx.result.size // ctx.batch_size * _only_value(stride))]


def offset_index_roles(ctx: Context, rule: Rule) -> Sequence[Role | None]:
    """Return the roles of a node that reads offset indices. `rule` is its own.

    `x[arange(batch), i]` is exported with such indices. Its Gather keeps rows apart only if no
    index can reach into the next row, which is why facts have bounds.
    """
    require(not ctx.op.domain)
    name, operands = ctx.op.name, ctx.operands
    if reader := {"Gather": _gather, "GatherND": _gather_nd, "ScatterND": _scatter_nd}.get(name):
        return reader(ctx)
    require(_holds_indices(ctx.results[0]))
    [rows] = rule(replace(ctx, inputs=[*map(_as_rows, operands)]))
    if not isinstance(rows, Rows) or any(isinstance(f.role, IndexTuples) for f in operands):
        raise Unproved
    strides = [fact.role.stride if isinstance(fact.role, OffsetIndices) else 0 for fact in operands]
    if name == "Add" or (name in _MOVES and not any(strides[1:])):
        return [OffsetIndices(rows, sum(strides))]
    if name == "Mul":
        counting = 0 if strides[0] else 1
        return [OffsetIndices(rows, strides[counting] * _only_value(operands[1 - counting]))]
    if name != "Concat":
        return [None]
    require(ctx.op.axis in (-1, ctx.result.rank - 1))
    require(strides[0] == 1 and not any(strides[1:]) and operands[0].tensor.shape[-1] == 1)
    require(operands[0].bounds == (0, 0))
    return [IndexTuples(rows)]


def _as_rows(fact: Fact) -> Fact:
    role = fact.role
    return fact._replace(role=role.rows) if isinstance(role, OffsetIndices | IndexTuples) else fact


def _gather(ctx: Context) -> list[Role]:
    x, indices = ctx.operands
    axis, role, bounds = ctx.op.axis % x.tensor.rank, indices.role, indices.bounds
    if not (isinstance(role, OffsetIndices) and bounds):
        raise Unproved
    require(x.role == Rows(axis) and x.tensor.shape[axis] == role.stride * ctx.batch_size)
    require(at_least(bounds[0], 0) and at_least(role.stride - 1, bounds[1]))
    return [Rows(axis + role.rows.axis, role.rows.outer)]


def _addressed_rows(ctx: Context) -> Rows:
    """Return where the rows lie in tuples of indices that each stay within their own row."""
    x, indices = ctx.operands[:2]
    require(x.rows == Rows(0) and x.tensor.shape[0] == ctx.batch_size)
    if isinstance(role := indices.role, OffsetIndices):
        require(role.stride == 1 and indices.bounds == (0, 0) and indices.tensor.shape[-1] == 1)
    require(isinstance(role, OffsetIndices | IndexTuples))
    return _as_rows(indices).rows


def _gather_nd(ctx: Context) -> list[Role]:
    require(ctx.op.batch_dims == 0)
    return [_addressed_rows(ctx)]


def _scatter_nd(ctx: Context) -> list[Role]:
    _addressed_rows(ctx)
    _, indices, updates = ctx.operands
    tuples = labels(indices.tensor)[:-1]
    pair = replace(ctx, inputs=[_as_rows(indices), updates])
    apply_signature(pair, Signature([tuples, tuples], []))
    return [Rows(0)]


_RULES: dict[str, Rule] = {
    **{name: by_signature(signature) for name, signature in SIGNATURES.items()},
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Expand": _expand,
    "Concat": _concat,
    "com.microsoft::Tokenizer": _tokenizer,
    "Slice": _slice,
    "ai.onnx.ml::ArrayFeatureExtractor": _extract_features,
    "Identity": lambda ctx: [ctx.operands[0].role],
    "Dropout": _dropout,
    "SequenceConstruct": _construct,
    "SequenceInsert": _insert,
    "SequenceAt": _item,
    "SplitToSequence": _split,
    "ConcatFromSequence": _join,
    "Range": _range,
}
"""The rules by name, and not by class, since a subclass may mix what its base keeps apart."""


def rule_of(op: Operator) -> Rule | None:
    if isinstance(op, Elementwise):
        return by_signature(elementwise)
    return _RULES.get(qualified_name(op.domain, op.name))

"""Rules written as in an einsum, for operators that treat each index of a labelled axis alike.

A signature gives a label to each axis of a node's inputs and results. Index `i` of a result's axis
then depends only on index `i` of the inputs' axes with that label. An axis labelled None is summed,
sorted or otherwise mixed, and so are all axes of an input that the signature leaves out.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from interp.ir.dims import Dim
from interp.ir.types import TensorType as Type

from .facts import SHARED, SIZES, Context, Fact, Role, Rows, Rule, Unproved, require

Labels: TypeAlias = Sequence[Hashable]
_ROW = "row"


class Signature(NamedTuple):
    inputs: Sequence[Labels]
    results: Sequence[Labels]
    broadcasts: bool = False
    """Whether an input's axis of size 1 serves all indices."""
    takes_sizes: bool = False
    """Whether the inputs that are left out only give the result's shape."""


def labels(x: Type | None, mixed: Collection[int] = ()) -> list[Hashable]:
    """Return labels that count from the last axis, as broadcasting does, with None at `mixed`."""
    rank = x.rank if x else 0
    return [None if i in mixed or i - rank in mixed else i - rank for i in range(rank)]


def by_signature(signature_of: Callable[..., Signature]) -> Rule:
    """Make a rule from a function of an operator and its inputs' types."""
    return lambda ctx: apply_signature(ctx, signature_of(ctx.op, *ctx.types))


def apply_signature(ctx: Context, signature: Signature) -> list[Role | None]:
    """Return the results' roles, if all inputs have their rows alike along one label."""
    for fact in filter(None, ctx.inputs[len(signature.inputs) :]):
        require(fact.role is SHARED or (signature.takes_sizes and fact.role is SIZES))
    pairs = zip(ctx.inputs, signature.inputs, strict=False)
    given = [(fact, names) for fact, names in pairs if fact]
    places = set()
    for fact, names in given:
        if isinstance(rows := fact.role, Rows):
            require(rows.axis < len(names) and names[rows.axis] is not None)
            places.add((names[rows.axis], rows.outer, fact.tensor.shape[rows.axis]))
        else:
            require(fact.role is SHARED)
    require(len(places) == 1)
    [(label, outer, size)] = places
    for fact, names in given:
        if fact.role is SHARED and label in names:
            require(_serves_all_rows(fact, names.index(label), size, signature.broadcasts))

    roles: list[Role | None] = []
    for type_, names in zip(ctx.results, signature.results, strict=False):
        role = Rows(names.index(label), outer) if label in names else None
        if role and isinstance(type_, Type):
            require(type_.shape[role.axis] == size)
        roles.append(role)
    return roles


def _serves_all_rows(shared: Fact, axis: int, size: Dim, broadcasts: bool) -> bool:
    """Return whether every row meets the same part. A fixed batch size shows in constants too."""
    own, value = shared.tensor.shape[axis], shared.tensor.value
    if own != size:
        return broadcasts and own == 1
    return axis in shared.broadcast_axes or (
        value is not None and bool((value == value.take([0], axis)).all())
    )


def elementwise(_: Any, *inputs: Type | None) -> Signature:
    every = [*map(labels, inputs)]
    return Signature(every, [max(every, key=len)], broadcasts=True)


def _first_axis(*positions: int, rank: int = 2, results: int = 1) -> Callable[..., Signature]:
    """Make a signature in which these inputs share a batch axis 0, at `rank` or more axes."""

    def signature(_: Any, *inputs: Type) -> Signature:
        require(inputs[0].rank >= rank)
        given = [[_ROW] * (i in positions) for i in range(len(inputs))]
        return Signature(given, [[_ROW]] * results)

    return signature


def _along_axis(op: Any, x: Type, *_: Type) -> Signature:
    return Signature([names := labels(x, [op.axis])], [names, names])


def _all_along_axis(op: Any, *inputs: Type) -> Signature:
    return Signature([names := labels(inputs[0], [op.axis])] * len(inputs), [names])


def _known(x: Type) -> list[int]:
    require(x.value is not None)
    return x.as_ints() or []


def mixing(x: Type, axes: Collection[int] = ()) -> Signature:
    return Signature([names := labels(x, axes)], [names])


def _fourier(_: Any, x: Type, length: Type | None = None, axis: Type | None = None) -> Signature:
    return mixing(x, [-1, *(_known(axis) if axis else [-2])])


def _reduced(x: Type, axes: tuple[int, ...], keepdims: bool) -> Signature:
    names = labels(x, axes)
    return Signature([names], [[name for name in names if keepdims or name is not None]])


def _reduction(op: Any, x: Type, axes: Type | None = None) -> Signature:
    return _reduced(x, op.axes(x.rank, axes), op.keepdims)


def _normalization(op: Any, x: Type, *parameters: Type | None) -> Signature:
    names = labels(x, range(op.axis % x.rank, x.rank))
    trailing = [names[x.rank - each.rank :] if each else [] for each in parameters]
    return Signature([names, *trailing], [names] * 3, broadcasts=True)


def _matmul(_: Any, a: Type, b: Type) -> Signature:
    left, right = labels(a, [-1]), labels(b, [-min(b.rank, 2)])
    batch = max(left[:-2], right[:-2], key=len)
    result = [*batch, *left[-2:-1], *(right[-1:] if b.rank > 1 else ())]
    return Signature([left, right], [result], broadcasts=True)


def _pad(
    op: Any, x: Type, pads: Type, _: Type | None = None, axes: Type | None = None
) -> Signature:
    padded = [axis for axis, pair in enumerate(op.widths(x, pads, axes)) if pair != (0, 0)]
    return mixing(x, padded)


def _resize(
    op: Any, x: Type, roi: Type | None = None, scales: Type | None = None, sizes: Type | None = None
) -> Signature:
    # An axis that keeps its size under a scale of 1 is not resampled.
    axes = op.axes or range(x.rank)
    if scales and scales.size != 0:
        if scales.value is None:
            raise Unproved
        kept = [scale == 1 for scale in scales.value]
    else:
        if not sizes or op.keep_aspect_ratio_policy != "stretch":
            raise Unproved
        kept = [size == x.shape[axis] for axis, size in zip(axes, sizes.as_dims(), strict=True)]
    resized = [axis for axis, is_kept in zip(axes, kept, strict=True) if op.crops or not is_kept]
    return Signature([names := labels(x, resized)], [names], takes_sizes=True)


def _picked(indices: Type) -> list[Hashable]:
    return [("index", axis) for axis in range(indices.rank)]


def _gather(op: Any, x: Type, indices: Type) -> Signature:
    axis, names, picked = op.axis % x.rank, labels(x, [op.axis]), _picked(indices)
    return Signature([names, picked], [[*names[:axis], *picked, *names[axis + 1 :]]])


def _gather_nd(op: Any, x: Type, indices: Type) -> Signature:
    batch, picked = op.batch_dims, _picked(indices)[:-1]
    end = batch + _depth(indices)
    names = [*picked[:batch], *labels(x, range(end))[batch:]]
    return Signature([names, picked], [[*picked, *names[end:]]])


def _scatter_nd(_: Any, x: Type, indices: Type, updates: Type) -> Signature:
    names = labels(x, range(_depth(indices)))
    return Signature([names, [], labels(updates, range(indices.rank - 1))], [names])


def _depth(indices: Type) -> Any:
    require(isinstance(indices.shape[-1], int))
    return indices.shape[-1]


def _recurrence(op: Any, *_: Type | None) -> Signature:
    # The inputs are X, W, R, B, the lengths and the first states. Time is never independent.
    x = [_ROW] if op.layout else [None, _ROW]
    y = [_ROW] if op.layout else [None, None, _ROW]
    return Signature([x, [], [], [], [_ROW], x, x], [y, x, x])


def _reverse_sequence(op: Any, *_: Type) -> Signature:
    x = [None] * op.batch_axis + [_ROW]
    return Signature([x, [_ROW]], [x])


def _loss(op: Any, *_: Type | None) -> Signature:
    return Signature([[_ROW], [_ROW]], [[_ROW] * (op.reduction == "none")])


def _string_normalizer(op: Any, x: Type) -> Signature:
    require(not op.stopwords)
    return mixing(x)


def _feature_vectorizer(_: Any, *inputs: Type) -> Signature:
    return Signature([[_ROW] * (x.rank > 1) for x in inputs], [[_ROW]])


_TABLE: dict[str, Callable[..., Signature]] = {
    "ArgMax ArgMin": lambda op, x: _reduced(x, (op.axis,), op.keepdims),
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum": _reduction,
    "Hardmax LogSoftmax Softmax TopK LogCumSumExp Pack Unpack": _along_axis,
    "GatherElements ScatterElements": _all_along_axis,
    "CumProd CumSum": lambda _, x, axis: mixing(x, _known(axis)),
    "DFT": _fourier,
    "Det": lambda _, x: _reduced(x, (-2, -1), keepdims=False),
    "LayerNormalization RMSNormalization": _normalization,
    "MatMul": _matmul,
    "Transpose": lambda op, x: Signature([range(x.rank)], [op.order(x.rank)]),
    "Pad": _pad,
    "Resize": _resize,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    "GRU LSTM RNN interp::PerRowRoundingLSTM": _recurrence,
    "ReverseSequence": _reverse_sequence,
    "NegativeLogLikelihoodLoss": _loss,
    # The indices that MaxPool gives second count through the whole batch.
    "AveragePool Col2Im Conv ConvTranspose LpPool MaxPool STFT": _first_axis(0),
    "GridSample": _first_axis(0, 1),
    "AffineGrid": lambda *_: Signature([[_ROW]], [[_ROW]], takes_sizes=True),
    "DeformConv": _first_axis(0, 2, 4),
    "TensorScatter": _first_axis(0, 1, 2),
    "LinearAttention": _first_axis(*range(6), results=3),
    "RegexFullMatch StringConcat ai.onnx.ml::CategoryMapper ai.onnx.ml::LabelEncoder": elementwise,
    "StringNormalizer": _string_normalizer,
    "TfIdfVectorizer ai.onnx.ml::ZipMap": _first_axis(0),
    "ai.onnx.ml::LinearClassifier ai.onnx.ml::LinearRegressor": _first_axis(0, results=2),
    "ai.onnx.ml::SVMClassifier ai.onnx.ml::SVMRegressor": _first_axis(0, results=2),
    "ai.onnx.ml::TreeEnsemble ai.onnx.ml::TreeEnsembleRegressor": _first_axis(0),
    "ai.onnx.ml::TreeEnsembleClassifier": _first_axis(0, results=2),
    "ai.onnx.ml::OneHotEncoder": lambda _, x: mixing(x),
    "ai.onnx.ml::Imputer": lambda op, x: mixing(x, [-1] * (op.imputed.size > 1)),
    "ai.onnx.ml::FeatureVectorizer": _feature_vectorizer,
}
SIGNATURES = {name: signature for names, signature in _TABLE.items() for name in names.split()}

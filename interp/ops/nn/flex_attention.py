"""Attention whose scores and weights pass through subgraphs."""

from collections.abc import Sequence

from interp.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from interp.ir.graph import Graph
from interp.ir.types import UNKNOWN, Data, TensorType, Type, type_of
from interp.ops.control.subgraphs import inlined
from interp.ops.control.tracing import Deferred, deferred
from interp.ops.nn.dot_product import DotProductAttention
from interp.ops.nn.heads import (
    checked_scores_shape,
    default_scale,
    grouped_attention,
    grouped_matmul,
    resolve_scale,
)
from interp.ops.nn.normalization import require_precision
from interp.ops.nn.softmax import Softmax
from interp.ops.operator import InferBody, Operator, RunBody
from interp.ops.registry import operator
from interp.ops.rules import require_dtype, require_shape, same_dtype
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError, ShapeError


@operator
class FlexAttention(Operator):
    """`prob_mod(softmax(score_mod(q @ kᵀ * scale))) @ v`, on [batch, heads, length, size]."""

    domain = "ai.onnx.preview"

    scale: float | None = None
    softmax_precision: DType | None = None
    score_mod: Graph | None = None
    prob_mod: Graph | None = None
    captured: int = 0

    def _precision(self, dtype: DType) -> DType:
        """Return the dtype that the subgraphs see."""
        if self.softmax_precision is not None:
            return self.softmax_precision
        return FLOAT64 if dtype == FLOAT64 else FLOAT32

    def infer(
        self,
        q: TensorType,
        k: TensorType,
        v: TensorType,
        *captured: Type,
        infer: InferBody | None = None,
    ) -> TensorType:
        if len(captured) != self.captured:
            raise ModelError(f"takes 3 inputs, but has {3 + len(captured) - self.captured}")
        scores = TensorType(self._precision(same_dtype(q, k, v)), checked_scores_shape(q, k, v))
        require_precision(scores.dtype, "softmax_precision")
        for name, body in (("score_mod", self.score_mod), ("prob_mod", self.prob_mod)):
            if body is None:
                continue
            if (len(body.inputs) - self.captured, len(body.outputs)) != (1, 1):
                raise ModelError(f"needs {name} to have one input and one output")
            if infer is not None:
                _require_unchanged(infer(body, [scores, *captured])[0], scores, name)
        return q.with_dim(3, v.shape[3])

    def eval(
        self, q: Array, k: Array, v: Array, *captured: Data, run: RunBody | None = None
    ) -> Array:
        # An eager run leaves the checks of an operator with subgraphs to the operator.
        self.infer(TensorType.of(q), TensorType.of(k), TensorType.of(v), *map(type_of, captured))
        if self._can_fuse(q.dtype):
            return Deferred(function=self._fused).eval(q, k, v)[0]
        precision = self._precision(q.dtype)
        wide = FLOAT64 if FLOAT64 in (q.dtype, precision) else FLOAT32
        scale = default_scale(q.shape[3]) if self.scale is None else self.scale
        scores = grouped_matmul(q.astype(wide), k.astype(wide).swapaxes(2, 3)) * scale
        scores = _run_mod(scores.astype(precision), self.score_mod, "score_mod", captured, run)
        weights = Softmax().eval(scores.astype(wide)).astype(precision)
        weights = _run_mod(weights, self.prob_mod, "prob_mod", captured, run)
        return grouped_matmul(weights.astype(wide), v.astype(wide)).astype(q.dtype)

    def simplify(self, q: Tensor, k: Tensor, v: Tensor, *captured: Tensor) -> Tensor | None:
        return self._fused(q, k, v) if self._can_fuse(q.dtype) else None

    def _can_fuse(self, dtype: DType) -> bool:
        """Return whether no subgraph reads the scores, and nothing rounds them."""
        wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
        return not self.bodies and self._precision(dtype) in (wide, FLOAT64)

    def _fused(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        dtype = self._precision(q.dtype)
        wide, scale = resolve_scale(q.astype(dtype), self.scale)
        core = DotProductAttention(scale=scale)
        return grouped_attention(core, wide, k.astype(dtype), v.astype(dtype)).astype(q.dtype)

    def decompose(self, q: Tensor, k: Tensor, v: Tensor, *captured: Tensor) -> list[Tensor]:
        if not self.bodies and self.softmax_precision in (None, FLOAT64):
            return deferred(self._fused, q, k, v)
        (scores,) = deferred(self._scores, q, k)
        (scores,) = inlined(self.score_mod, scores, *captured) if self.score_mod else [scores]
        weights = Softmax()(scores)
        (weights,) = inlined(self.prob_mod, weights, *captured) if self.prob_mod else [weights]
        return deferred(self._weighted_values, weights, v)

    def _scores(self, q: Tensor, k: Tensor) -> Tensor:
        wide, scale = resolve_scale(q.widened(), self.scale)
        scores = grouped_matmul(wide, k.widened().swapaxes(2, 3)) * scale
        return scores.astype(self._precision(q.dtype))

    def _weighted_values(self, weights: Tensor, v: Tensor) -> Tensor:
        wide = v.widened()
        return grouped_matmul(weights.astype(wide.dtype), wide).astype(v.dtype)


def _require_unchanged(result: Type, given: TensorType, name: str) -> None:
    what = f"the result of {name}"
    if isinstance(result, TensorType):
        require_dtype(result, given.dtype, what)
        if result.dims is not None:
            require_shape(result, given.shape, what)
    elif result != UNKNOWN:
        raise ShapeError(f"{what} must be a tensor, but is a {result}")


def _run_mod(
    x: Array, body: Graph | None, name: str, captured: Sequence[Data], run: RunBody | None
) -> Array:
    if body is None or run is None:
        return x
    result: Array = run(body, [x, *captured])[0]
    _require_unchanged(type_of(result), TensorType.of(x), name)  # Its shape may depend on data.
    return result

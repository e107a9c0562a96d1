"""Attention as a recurrence over a matrix of state."""

from typing import Literal

import numpy as np

from interp.ir.conditions import require_at_least, require_divisible, require_equal
from interp.ir.dims import Dim, Shape, differ
from interp.ir.dtypes import Array
from interp.ir.errors import ModelError, ShapeError
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, widen
from interp.ops.nn.heads import default_scale, head_size
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape, same_dtype


@operator
class LinearAttention(Operator):
    """Each token decays the state, adds its key times its value, and reads it with its query.

    The outputs are what was read, the last state, and the state after each token.
    """

    q_num_heads: int
    kv_num_heads: int
    v_num_heads: int = 0
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta"
    scale: float = 0.0
    chunk_size: int = 64
    """A hint for parallel forms, which does not change the result."""
    outputs: int = 2

    @property
    def state_heads(self) -> int:
        return self.v_num_heads or self.kv_num_heads

    def infer(
        self,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        past: TensorType | None = None,
        decay: TensorType | None = None,
        beta: TensorType | None = None,
    ) -> list[TensorType]:
        require_float(query, "the query")
        same_dtype(query, key, value, decay, beta)
        heads = self.state_heads
        key_size = head_size(query, self.q_num_heads, "the query")
        value_size = head_size(value, heads, "the value")
        require_equal(head_size(key, self.kv_num_heads, "the key"), key_size, "the head sizes")
        self._check_heads()
        batch, length = tokens = query.shape[:2]
        require_shape(key, (*tokens, key.shape[2]), "the key")
        require_shape(value, (*tokens, value.shape[2]), "the value")
        require_at_least(key_size, 1, "the size of a key head")
        self._check_gate(decay, "decay", "gated", tokens, (heads, heads * key_size))
        self._check_gate(beta, "beta", "delta", tokens, (heads, 1))
        state = TensorType((past or query).dtype, (batch, heads, key_size, value_size))
        if past is not None:
            require_float(past, "the past state")
            require_shape(past, state.shape, "the past state")
        output = query.with_dim(2, max(self.q_num_heads, heads) * value_size)
        return [output, state, state.with_shape((batch, length, *state.shape[1:]))][: self.outputs]

    def _check_heads(self) -> None:
        if self.v_num_heads:
            what = "given v_num_heads, q_num_heads and kv_num_heads"
            require_equal(self.q_num_heads, self.kv_num_heads, what)
        require_divisible(self.q_num_heads, self.kv_num_heads, "q_num_heads")
        require_divisible(self.v_num_heads, self.kv_num_heads, "v_num_heads")

    def _check_gate(
        self, gate: TensorType | None, name: str, rule: str, tokens: Shape, widths: tuple[Dim, Dim]
    ) -> None:
        if (gate is None) == (rule in self.update_rule):
            verb = "needs" if gate is None else "takes no"
            raise ModelError(f'{verb} input {name} with the update rule "{self.update_rule}"')
        if gate is None:
            return
        require_rank(gate, 3, name)
        width, (one, other) = gate.shape[2], widths
        require_shape(gate, (*tokens, width), name)
        what = f"the last size of {name} must be {one} or {other}, but is {width}"
        if differ(width, one) and differ(width, other):
            raise ShapeError(what, width)
        require_equal((width - one) * (width - other), 0, what)

    def eval(
        self,
        query: Array,
        key: Array,
        value: Array,
        past: Array | None = None,
        decay: Array | None = None,
        beta: Array | None = None,
    ) -> tuple[Array, ...]:
        xp, heads = array_module(query), self.state_heads
        q, k = _by_head(query, self.q_num_heads), _by_head(key, self.kv_num_heads)
        v = _by_head(value, heads)
        if self.v_num_heads:
            q, k = (np.repeat(x, heads // self.kv_num_heads, 2) for x in (q, k))
        batch, length, query_heads, size = q.shape
        q = q.reshape(batch, length, heads, query_heads // heads, size)
        state = xp.zeros((batch, heads, size, v.shape[3]), q.dtype) if past is None else widen(past)
        state_dtype = (query if past is None else past).dtype
        kept = None if decay is None else np.exp(_by_head(decay, heads))[..., None]
        read = xp.empty((*q.shape[:4], v.shape[3]), q.dtype)
        states = xp.empty((batch, length if self.outputs > 2 else 0, *state.shape[1:]), state_dtype)
        for t in range(length):
            key_row, update = k[:, t, :, None, :], v[:, t, :, None, :]
            if kept is not None:
                state = state * kept[:, t]
            if beta is not None:
                update = widen(beta[:, t, :, None, None]) * (update - key_row @ state)
            state = state + key_row.swapaxes(2, 3) * update
            read[:, t] = q[:, t] @ state
            if self.outputs > 2:
                states[:, t] = state
        read *= self.scale or default_scale(size)
        output = read.reshape(batch, length, query_heads * v.shape[3]).astype(query.dtype)
        return (output, state.astype(state_dtype), states)[: self.outputs]


def _by_head(x: Array, heads: int) -> Array:
    return widen(x).reshape(*x.shape[:2], heads, x.shape[2] // heads)

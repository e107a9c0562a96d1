"""Attention as a recurrence over a matrix of state."""

from typing import Any, Literal

import numpy as np

from interp.ir.dims import Dim, Shape, differ, product
from interp.ir.dtypes import Array
from interp.ir.guards import require_at_least, require_divisible, require_equal
from interp.ir.types import TensorType
from interp.ops.arrays import array_module, widen
from interp.ops.blas import matmul
from interp.ops.control.tracing import Numbers, deferred, scanned
from interp.ops.elementwise.functions import Exp
from interp.ops.nn.heads import default_scale, head_size, resolve_scale
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.rules import require_float, require_rank, require_shape, same_dtype
from interp.ops.tensor import Tensor, full
from interp.support.errors import ModelError, ShapeError


@operator
class LinearAttention(Operator):
    """Attention in which each token decays a state, adds key times value, and queries it.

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
        decays = None if decay is None else np.exp(_by_head(decay, heads))[..., None]
        rates = None if beta is None else widen(beta)[..., None, None]
        read = xp.empty((*q.shape[:4], v.shape[3]), q.dtype)
        states = xp.empty((batch, length if self.outputs > 2 else 0, *state.shape[1:]), state_dtype)
        for t in range(length):
            gates = (None if gate is None else gate[:, t] for gate in (decays, rates))
            state = _next_state(state, k[:, t, :, None, :], v[:, t, :, None, :], *gates)
            read[:, t] = matmul(q[:, t], state)
            if self.outputs > 2:
                states[:, t] = state
        read *= self.scale or default_scale(size)
        output = read.reshape(batch, length, query_heads * v.shape[3]).astype(query.dtype)
        return (output, state.astype(state_dtype), states)[: self.outputs]

    def decompose(self, *inputs: Tensor | None) -> list[Tensor]:
        query, key, value, past, decay, beta = (*inputs, None, None, None)[:6]
        state, *tokens = deferred(self._time_major, query, key, value, past, outputs=4)
        decays = None if decay is None else deferred(self._decays, decay)[0]
        rates = None if beta is None else deferred(_rates, beta)[0]
        sources = [*tokens, decays, rates]
        results = scanned(_scan_body, [state], sources, outputs=1 if self.outputs < 3 else 2)
        return deferred(_batch_major, query, past, *results, outputs=len(results))

    def _time_major(
        self, query: Tensor, key: Tensor, value: Tensor, past: Tensor | None
    ) -> list[Tensor]:
        """Return the first state, then the scaled queries, keys and values in `_rows`' layout."""
        heads = self.state_heads
        q, k = _rows(query, self.q_num_heads), _rows(key, self.kv_num_heads)
        v = _rows(value, heads)
        if self.v_num_heads:
            q, k = (x.take(np.arange(heads) // (heads // self.kv_num_heads), 2) for x in (q, k))
        length, batch, query_heads, _, size = q.shape
        q = q.reshape(length, batch, heads, query_heads // heads, size)
        q, scale = resolve_scale(q, self.scale or None)
        shape = (batch, heads, size, v.shape[4])
        state = full(shape, 0, q.dtype) if past is None else past.astype(q.dtype)
        return [state, q * scale, k, v]

    def _decays(self, decay: Tensor) -> Tensor:
        return Exp()(_rows(decay, self.state_heads)).swapaxes(3, 4)


def _next_state(
    state: Numbers, key: Numbers, value: Numbers, decays: Numbers | None, rate: Numbers | None
) -> Numbers:
    """Return the state after a token, whose key and value are rows."""
    if decays is not None:
        state = state * decays
    update = value if rate is None else rate * (value - matmul(key, state))
    return state + key.swapaxes(2, 3) * update


def _rows(x: Tensor, heads: Dim) -> Tensor:
    """Turn [batch, length, hidden] into [length, batch, heads, 1, size]."""
    return x.widened().reshape(*x.shape[:2], heads, 1, x.shape[2] // heads).swapaxes(0, 1)


def _rates(beta: Tensor) -> Tensor:
    return _rows(beta, beta.shape[2])


def _scan_body(state: Tensor, query: Tensor, *token: Any) -> list[Tensor]:
    state = _next_state(state, *token)
    return [state, query @ state, state]


def _batch_major(
    query: Tensor, past: Tensor | None, state: Tensor, read: Tensor, *states: Tensor
) -> list[Tensor]:
    output = read.swapaxes(0, 1).reshape(*query.shape[:2], product(read.shape[2:]))
    dtype = (query if past is None else past).dtype
    stored = [state, *(each.swapaxes(0, 1) for each in states)]
    return [output.astype(query.dtype), *(each.astype(dtype) for each in stored)]


def _by_head(x: Array, heads: int) -> Array:
    return widen(x).reshape(*x.shape[:2], heads, x.shape[2] // heads)

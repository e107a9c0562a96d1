"""Attention as one kernel. What it declines is expanded, or left to its definition if large."""

from interp.backends.cuda.builder import Builder, on_floats, rule
from interp.backends.cuda.codegen import structs
from interp.backends.cuda.codegen.structs import NOTHING, Struct, accessor, index_space
from interp.ir.dims import ceil_div, product
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Node
from interp.ir.guards import assume_at_least
from interp.ops.nn.dot_product import DotProductAttention
from interp.program.view import View, merged

_MAX_HEAD_BYTES = 512
_MAX_KEYS = 1 << 30
_SHARED_BYTES = 47 << 10
"""The shared memory that the tiles may take without asking the driver for more."""
_BLOCKS = ((128, 64), (128, 32), (64, 32), (64, 16))
"""The choices of a block's threads, two for each query, and of its keys per tile."""


def _is_supported(node: Node) -> bool:
    q, k, v = (value.tensor for value in node.operands[:3])
    most = _MAX_HEAD_BYTES // q.dtype.itemsize
    heads_fit = all(isinstance(x.shape[-1], int) and x.shape[-1] <= most for x in (q, v))
    is_float32 = on_floats(node) and structs.wide(q.dtype) == FLOAT32
    return is_float32 and heads_fit and assume_at_least(_MAX_KEYS, k.shape[-2])


def _block(key_size: int, value_size: int, itemsize: int) -> tuple[int, int, int]:
    """Return the threads, keys and shared bytes of the largest block whose tiles fit."""
    key, value = (-(-size // 16) * 16 * itemsize + 16 for size in (key_size, value_size))
    blocks = ((t, k, (t // 2 + k) * key + k * value) for t, k in _BLOCKS)
    return next(block for block in blocks if block[2] <= _SHARED_BYTES)


def _batched(views: list[View]) -> list[View]:
    """Merge the batch axes of some matrices, as far as all allow."""
    batches = merged([view.restrided(view.shape[:-2], view.strides[:-2]) for view in views])
    return [
        view.restrided(batch.shape + view.shape[-2:], batch.strides + view.strides[-2:])
        for view, batch in zip(views, batches, strict=True)
    ]


@rule("interp::DotProductAttention", accepts=_is_supported)
def _attention(build: Builder, node: Node) -> View:
    """Lay the result out like the queries, so that merging the heads again needs no copy."""
    op, shape = node.op_as(DotProductAttention), node.outputs[0].tensor.shape
    *outer, queries, _ = shape
    q, k, v = (
        view.broadcast((*outer, *view.shape[-2:])) for view in map(build.view, node.operands[:3])
    )
    last, keys = len(shape) - 1, k.shape[-2]
    result = build.empty(q.dtype, shape, [*(axis for axis in build.order(q) if axis != last), last])
    optional = node.padded_inputs(8)[3:]
    given = [build.view(value).broadcast((*outer, queries, keys)) for value in optional if value]
    y, q, k, v, *given = _batched([result, q, k, v, *given])
    masks = [accessor(given.pop(0)) if value else NOTHING for value in optional]

    key_size, value_size = build.estimate(q.shape[-1]), build.estimate(v.shape[-1])
    vector = structs.VECTOR_BYTES // q.dtype.itemsize
    vector = vector if key_size % vector == value_size % vector == 0 else 1
    threads, tile_keys, shared_bytes = _block(key_size, value_size, q.dtype.itemsize)
    operands = [accessor(y, min(vector, 2)), *(accessor(x, vector) for x in (q, k, v)), *masks]
    blocks = (*y.shape[:-2], ceil_div(queries, threads // 2))
    zeroed = "NAN_ROWS" if op.zero_nan_rows else "MASKED_ROWS" if op.zero_masked_rows else "NO_ROWS"
    types = [threads, tile_keys, key_size, value_size, vector, zeroed, bool(op.softcap), y.rank]
    types += [FLOAT32 if op.score_dtype is None else op.score_dtype, *operands]
    factors = float(op.scale), float(op.softcap)
    kernel = Struct("Attention", types, index_space(blocks), queries, keys, factors, operands)
    kernel.launch(build, "attention", product(blocks), threads, scratch=shared_bytes, writes=[y])
    return result

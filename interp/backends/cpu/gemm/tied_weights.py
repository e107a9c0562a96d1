"""Find the MatMul whose weights are an embedding's transpose, so that they are resident once."""

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.gemm.packing import PackedMatrix
from interp.backends.cpu.gemm.rules import pack_operand
from interp.ir.dtypes import FLOAT32, INT32, Array
from interp.ir.graph import Value
from interp.ops.linalg.matmul import MatMul

_COMPARED_ROWS = 64


def packed_transpose(build: Builder, table: Value) -> PackedMatrix | None:
    """Return the panels of a constant matrix's transpose, if a MatMul packs those anyway."""
    rows = table.constant
    if rows is None or (rows.ndim, rows.dtype) != (2, FLOAT32):
        return None
    if build.target.precision != "float32":  # The MatMul then packs rounded weights.
        return None
    for node in build.graph.nodes:
        weights = node.operands[1].constant if isinstance(node.op, MatMul) else None
        if weights is not None and _is_same(weights.T, rows):
            return pack_operand(build, node.operands[1])
    return None


def _is_same(a: Array, b: Array) -> bool:
    """Compare bits if need be, since exporters often store a transpose as a tensor of its own."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides):
        return True
    parts = (slice(top, top + _COMPARED_ROWS) for top in range(0, len(a), _COMPARED_ROWS))
    return all(np.array_equal(a[part].view(INT32), b[part].view(INT32)) for part in parts)

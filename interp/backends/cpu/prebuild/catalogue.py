"""What comes compiled: every kernel, and each family's microkernels that no model decides.

Those are the float32 ones that a level's registers alone decide, and the textbook forms of the
others. Each one lengthens every install, and one that is missing takes tens of milliseconds.
"""

import importlib
import itertools
import pkgutil
from collections.abc import Iterator

import numpy as np

from interp.backends import cpu
from interp.backends.cpu.attention import decoding_microkernels as decoding
from interp.backends.cpu.attention import microkernels as attention
from interp.backends.cpu.attention.operands import vector_counts
from interp.backends.cpu.attention.rotary import Rotation
from interp.backends.cpu.attention.softmax import AbsMax, MaskBounds, ScoreOptions
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.conv.depthwise import DepthwiseMicrokernel
from interp.backends.cpu.conv.windows import MAX_PLANES, Interleave
from interp.backends.cpu.conv.winograd.accuracy import AccuracyCheck, DirectFallback
from interp.backends.cpu.conv.winograd.transforms import Algorithm, Transform
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.epilogue import EpilogueFormula
from interp.backends.cpu.elementwise.formula import Formula
from interp.backends.cpu.elementwise.transpose import Transposition
from interp.backends.cpu.gemm.microkernels import (
    GemmMicrokernel,
    GemvMicrokernel,
    NarrowMicrokernel,
)
from interp.backends.cpu.gemm.tiling import max_conv_vectors, tile_rows
from interp.backends.cpu.quantized.nbits.activations import BlockQuantizer
from interp.backends.cpu.quantized.nbits.embedding import ColumnDequantizer
from interp.backends.cpu.quantized.nbits.int8_microkernel import Int8Microkernel
from interp.backends.cpu.quantized.nbits.panels import PANEL_VECTORS, PanelFormat
from interp.backends.cpu.reduce.normalization import Normalize
from interp.backends.cpu.reduce.reduction import ReduceAcross, ReduceAlong
from interp.backends.cpu.reduce.softmax import Softmax
from interp.backends.cpu.target import Level, baseline_processor
from interp.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from interp.program.expressions import Term

_ROW, _SCALAR = OperandLayout(FLOAT32, "adjacent"), OperandLayout(FLOAT32, "repeated")


def kernels() -> list[Kernel]:
    found = pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")
    modules = [importlib.import_module(m.name) for m in found if not m.name.endswith("__main__")]
    items = (item for module in modules for item in vars(module).values())
    return list(dict.fromkeys(item for item in items if isinstance(item, Kernel)))


def microkernels(level: Level) -> list[Microkernel]:
    families = _gemm(level), _conv(), _winograd(), _attention(level), _reduce(), _elementwise()
    return list(itertools.chain(*families, _nbits(level)))


def _gemm(level: Level) -> Iterator[Microkernel]:
    """Yield every register tile."""
    for vectors in range(1, max_conv_vectors(level) + 1):
        yield GemmMicrokernel(vectors, mr=tile_rows(level, vectors))
    for vectors in range(1, level.tile_vectors + 1):
        yield GemvMicrokernel(vectors * level.lanes)
    yield NarrowMicrokernel()


def _nbits(level: Level) -> Iterator[Microkernel]:
    """Yield what reads symmetric 4-bit weights in blocks of 32, with and without dot products."""
    yield BlockQuantizer(4, 32)
    for scale_type in "bfloat16", "float16", "float32":
        format_ = PanelFormat(4, 32, PANEL_VECTORS * level.lanes, scale_type)
        yield ColumnDequantizer(format_)
        for features in dict.fromkeys([(), level.byte_dot_product]):
            yield Int8Microkernel.best_for(baseline_processor(level, "", *features), format_)


def _conv() -> Iterator[Microkernel]:
    """Yield the reading of images, and depthwise filters and pools with small windows."""
    yield from map(Interleave, range(2, MAX_PLANES + 1))
    for taps, step in itertools.product((3, 5), (1, 2)):
        yield DepthwiseMicrokernel("conv", FLOAT32, taps, step, 1, 1, 0)
    for taps in (2, 3):
        yield DepthwiseMicrokernel("max", FLOAT32, taps, 2, 1, 1, 0)
        yield DepthwiseMicrokernel("sum", FLOAT64, taps, 2, 1, 1, 0)


def _winograd() -> Iterator[Microkernel]:
    """Yield F(2×2, 3×3) and F(4×4, 3×3), for whole chunks of filters and for halves."""
    for f in (Algorithm(2, 3), Algorithm(4, 3)):
        yield Transform(f.input_stages, f.input_stages, is_input=True, slope=1.0)
        yield Transform(f.output_stages, f.output_stages, is_input=False)
        yield AccuracyCheck(f, f, 1.0)
        yield from (DirectFallback(f, f, 1.0, nc) for nc in (32, 64))


def _attention(level: Level) -> Iterator[Microkernel]:
    """Yield what no mask decides, and the softmax of causal decoders, fused or spelled out."""
    yield from map(attention.StridedGemm, vector_counts(level))
    yield from (attention.RescaledSum(), attention.RowPrefetch())
    yield AbsMax((OperandLayout(INT32, "repeated"), _ROW))
    yield from (Rotation((_ROW,) * 4, interleaved) for interleaved in (False, True))
    for rows in range(1, decoding.max_rows(level) + 1):
        yield from (decoding.KeyDots(rows, FLOAT32), decoding.ValueSums(rows, FLOAT32))
    bound, flag = OperandLayout(INT64, "repeated"), OperandLayout(BOOL, "repeated")
    yield MaskBounds((bound, bound, _ROW, bound, bound))
    ranged = ScoreOptions(has_ranges=True, zero_masked_rows=True)
    masked = ScoreOptions(has_mask=True, zero_nan_rows=True)
    for options, mask in ((ranged, _SCALAR), (masked, _ROW)):
        yield from (decoding.BlockSoftmax((mask, flag), options), decoding.PartialMerge(options))
        for vectors in vector_counts(level):
            yield attention.OnlineSoftmax(vectors, (mask, flag, _SCALAR), options)
            yield attention.SoftmaxDivision(vectors, options)


def _reduce() -> Iterator[Microkernel]:
    """Yield Softmax, LayerNormalization, RMSNormalization and means, of contiguous rows."""
    yield Softmax((_ROW, _ROW))
    yield Normalize((_ROW, _ROW, _SCALAR, _ROW, _ROW), centered=True)
    yield Normalize((_ROW, _ROW, _SCALAR, _ROW), centered=False)
    count = OperandLayout(FLOAT64, "repeated")
    yield ReduceAlong((_SCALAR, _ROW, count), "sum")
    yield ReduceAcross((_ROW, _ROW, count), "sum")


def _elementwise() -> Iterator[Microkernel]:
    """Yield copies, fills, single arithmetic, and epilogues: a residual, a bias and a Relu."""
    yield Transposition()
    row, scalar = (layout._replace(dtype=np.dtype(np.uint32)) for layout in (_ROW, _SCALAR))
    yield from map(Formula, itertools.product((row, row._replace(access="strided")), (row, scalar)))
    for function, other in itertools.product(("Add", "Sub", "Mul", "Div"), (_ROW, _SCALAR)):
        yield Formula((_ROW, _ROW, other), (Term(function, FLOAT32, (0, 1)),))
    yield EpilogueFormula((_ROW,) * 2, same_rows=(False, False), is_flat=False)
    bias, relu = Term("Add", FLOAT32, (0, 1)), Term("Relu", FLOAT32, (2,))
    yield EpilogueFormula((_ROW,) * 3, (bias,), same_rows=(False,) * 3, is_flat=False)
    for terms in ((bias,), (bias, relu)):
        yield EpilogueFormula((_ROW,) * 3, terms, same_rows=(False, False, True), is_flat=False)

"""cuBLAS. CuPy's own binding refuses to be captured, and its batched product widens float16."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interp.backends.cuda.libraries.library import Library, fit_int
from interp.ir.dtypes import FLOAT32, FLOAT64, DType
from interp.support.errors import DeviceError

SIGNATURES = {
    "cublasCreate_v2": "*",
    "cublasSetMathMode": "* int",
    "cublasSetStream_v2": "* *",
    "cublasSetWorkspace_v2": "* * size",
    "cublasGemmEx": "* int int int int int * * int int * int int * * int int int int",
    "cublasGemmStridedBatchedEx": (
        "* int int int int int * * int int long * int int long * * int int long int int int"
    ),
}
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF = 0, 1, 2, 14

WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper. Without memory of its own, cuBLAS allocates in the graph."""
_TYPES = {
    "float32": CUDA_R_32F,
    "float64": CUDA_R_64F,
    "float16": CUDA_R_16F,
    "bfloat16": CUDA_R_16BF,
}


class Matrices(NamedTuple):
    """Distances are in elements."""

    dtype: DType
    by_columns: bool
    """Whether the elements of a column are adjacent, and not those of a row."""
    pitch: Any
    spacing: Any
    """From one matrix to the next."""


class Product(NamedTuple):
    """`count` products of [rows, depth] and [depth, columns], whose results lie by rows."""

    count: Any  # It hides `tuple.count`.
    rows: Any
    depth: Any
    columns: Any
    result: Matrices
    left: Matrices
    right: Matrices
    tf32: bool


class Cublas:
    def __init__(self, workspace: int) -> None:
        """For the current card. `workspace` is the address of `WORKSPACE_BYTES` there."""
        self._library = Library("cublas", SIGNATURES, "cublasGetStatusString")
        self._handle = self._library.create("cublasCreate_v2")
        self._library.call(
            "cublasSetMathMode", self._handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        )
        self._workspace = workspace
        self._stream: int | None = None

    def prepare(self, product: Product) -> Callable[[int, Sequence[int]], None]:
        """A function of a stream and the addresses of the result, the left and the right.

        cuBLAS counts by columns, so it is asked for the transpose: rightᵀ leftᵀ.
        """
        count, rows, depth, columns, result, left, right, tf32 = product
        if not fit_int(count, rows, depth, columns, result.pitch, left.pitch, right.pitch):
            raise DeviceError(f"cuBLAS cannot multiply [{rows}, {depth}] by [{depth}, {columns}]")
        function = "cublasGemmEx" if count == 1 else "cublasGemmStridedBatchedEx"
        turns = [CUBLAS_OP_T if each.by_columns else CUBLAS_OP_N for each in (right, left)]
        of_result, of_left, of_right = (
            (_TYPES[each.dtype.name], each.pitch, each.spacing)[: 2 if count == 1 else 3]
            for each in (result, left, right)
        )
        number = ctypes.c_double if left.dtype == FLOAT64 else ctypes.c_float
        one, zero = ctypes.pointer(number(1)), ctypes.pointer(number(0))
        head = self._handle, *turns, columns, rows, depth, one
        tail = *[count] * (count > 1), _compute_type(left.dtype, tf32), CUBLAS_GEMM_DEFAULT

        def enqueue(stream: int, addresses: Sequence[int]) -> None:
            y, a, b = addresses[:3]
            self._use(stream)
            self._library.call(
                function, *head, b, *of_right, a, *of_left, zero, y, *of_result, *tail
            )

        return enqueue

    def _use(self, stream: int) -> None:
        if stream != self._stream:  # Setting the stream takes the workspace away.
            self._library.call("cublasSetStream_v2", self._handle, stream)
            self._library.call(
                "cublasSetWorkspace_v2", self._handle, self._workspace, WORKSPACE_BYTES
            )
            self._stream = stream


def _compute_type(dtype: DType, tf32: bool) -> int:
    """Narrow floats go to the tensor cores with this too, and are added up in float32."""
    if dtype == FLOAT64:
        return CUBLAS_COMPUTE_64F
    return CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 and dtype == FLOAT32 else CUBLAS_COMPUTE_32F

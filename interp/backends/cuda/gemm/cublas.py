"""cuBLAS. CuPy's own binding refuses to be captured, and its batched GEMM widens float16."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interp.backends.cuda.library import Library, fits_int
from interp.ir.dtypes import FLOAT32, FLOAT64, DType
from interp.support.errors import DeviceError

CUBLAS = "cublas"
"""The key of a step whose arguments are a `GemmProblem` and the views of y, a and b."""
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
"""The workspace that NVIDIA recommends for Hopper. Without one, cuBLAS allocates in the graph."""
_TYPES = {
    "float32": CUDA_R_32F,
    "float64": CUDA_R_64F,
    "float16": CUDA_R_16F,
    "bfloat16": CUDA_R_16BF,
}


class MatrixLayout(NamedTuple):
    """The layout of a batch of matrices. Distances are in elements."""

    dtype: DType
    is_column_major: bool
    leading_dim: Any
    batch_stride: Any


class GemmProblem(NamedTuple):
    """A batch of GEMMs, y = a b, of [m, k] by [k, n]. The result is row-major."""

    batch: Any
    m: Any
    k: Any
    n: Any
    y: MatrixLayout
    a: MatrixLayout
    b: MatrixLayout
    tf32: bool


class Cublas:
    """A handle for the current device. `workspace` is the address of `WORKSPACE_BYTES` there."""

    def __init__(self, workspace: int) -> None:
        library = Library("cublas", SIGNATURES, "cublasGetStatusString")
        self._call, self._handle = library.call, library.create("cublasCreate_v2")
        self._workspace, self._stream = workspace, -1
        mode = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
        self._call("cublasSetMathMode", self._handle, mode)

    def prepare(self, problem: GemmProblem) -> Callable[[int, Sequence[int]], None]:
        """Return a function that enqueues the GEMM, given a stream and the addresses of y, a, b.

        cuBLAS is column-major, so it is asked for the transpose: bᵀ aᵀ.
        """
        batch, m, k, n, y, a, b, tf32 = problem
        if not fits_int(batch, m, k, n, y.leading_dim, a.leading_dim, b.leading_dim):
            raise DeviceError(f"cuBLAS cannot multiply [{m}, {k}] by [{k}, {n}]")
        function = "cublasGemmEx" if batch == 1 else "cublasGemmStridedBatchedEx"
        transposes = [CUBLAS_OP_T if x.is_column_major else CUBLAS_OP_N for x in (b, a)]
        of_y, of_a, of_b = (
            (_TYPES[x.dtype.name], x.leading_dim, x.batch_stride)[: 2 if batch == 1 else 3]
            for x in (y, a, b)
        )
        number = ctypes.c_double if a.dtype == FLOAT64 else ctypes.c_float
        one, zero = ctypes.pointer(number(1)), ctypes.pointer(number(0))
        head = self._handle, *transposes, n, m, k, one
        tail = *[batch] * (batch > 1), _compute_type(a.dtype, tf32), CUBLAS_GEMM_DEFAULT

        def enqueue(stream: int, at: Sequence[int]) -> None:
            if stream != self._stream:  # Setting the stream takes the workspace away.
                self._call("cublasSetStream_v2", self._handle, stream)
                self._call("cublasSetWorkspace_v2", self._handle, self._workspace, WORKSPACE_BYTES)
                self._stream = stream
            self._call(function, *head, at[2], *of_b, at[1], *of_a, zero, at[0], *of_y, *tail)

        return enqueue


def _compute_type(dtype: DType, tf32: bool) -> int:
    """Return cuBLAS's compute type. With 32F, narrow floats still go to the tensor cores."""
    if dtype == FLOAT64:
        return CUBLAS_COMPUTE_64F
    return CUBLAS_COMPUTE_32F_FAST_TF32 if tf32 and dtype == FLOAT32 else CUBLAS_COMPUTE_32F

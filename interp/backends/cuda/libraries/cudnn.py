"""cuDNN's convolutions, through its C interface, which needs no further Python package."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref
from typing import Any, NamedTuple

from interp.backends.cuda.libraries.library import Library, fit_int
from interp.ir.dtypes import FLOAT32, FLOAT64, DType, is_narrow_float
from interp.support.cache import LruCache
from interp.support.errors import DeviceError

CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16 = 0, 1, 2, 9
CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC = 0, 1
CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH, CUDNN_FMA_MATH = 0, 1, 3
CUDNN_CROSS_CORRELATION = 1

_TYPES = {
    "float32": CUDNN_DATA_FLOAT,
    "float64": CUDNN_DATA_DOUBLE,
    "float16": CUDNN_DATA_HALF,
    "bfloat16": CUDNN_DATA_BFLOAT16,
}
_MAX_WORKSPACE = 1 << 30
_MAX_ALGORITHMS = 32
_MAX_PLANS = 4096


class Direction(NamedTuple):
    """Which of the image, the filters and the features is computed from the other two."""

    name: str
    roles: tuple[int, int, int]
    """The two operands and the result, counted in that order."""
    sums: tuple[int, ...]
    """The algorithms that add up plain products. Winograd's and Fourier's are never taken: they
    carry a NaN, or an outlier's rounding error, to outputs whose windows do not hold it."""


FORWARD = Direction("Forward", (0, 1, 2), sums=(0, 1, 2))
TO_IMAGE = Direction("BackwardData", (1, 2, 0), sums=(0, 1))
TO_FILTERS = Direction("BackwardFilter", (0, 2, 1), sums=(0, 1, 3))

SIGNATURES = {
    "cudnnCreate": "*",
    "cudnnSetStream": "* *",
    "cudnnSetTensorNdDescriptor": "* int int * *",
    "cudnnSetFilterNdDescriptor": "* int int int *",
    "cudnnSetConvolutionNdDescriptor": "* int * * * int int",
    "cudnnSetConvolutionGroupCount": "* int",
    "cudnnSetConvolutionMathType": "* int",
}
for _kind in ("Tensor", "Filter", "Convolution"):
    SIGNATURES |= {f"cudnnCreate{_kind}Descriptor": "*", f"cudnnDestroy{_kind}Descriptor": "*"}
for _direction in (FORWARD, TO_IMAGE, TO_FILTERS):
    SIGNATURES |= {
        f"cudnnGetConvolution{_direction.name}Algorithm_v7": "* * * * * int * *",
        f"cudnnGetConvolution{_direction.name}WorkspaceSize": "* * * * * int *",
        f"cudnnConvolution{_direction.name}": "* * * * * * * int * size * * *",
    }


class Performance(ctypes.Structure):
    """What cuDNN expects of an algorithm. All three directions lay it out alike."""

    _fields_ = [
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    ]


class Problem(NamedTuple):
    """Shapes have 4 or 5 axes, with the channels second wherever they lie in memory."""

    direction: Direction
    dtype: DType
    shapes: tuple[tuple[Any, ...], ...]
    """Of the image, the filters and the features, each without gaps."""
    pads: tuple[Any, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    channels_last: bool
    tf32: bool
    accumulates: bool
    """Whether to add to what the result holds."""


class Cudnn:
    def __init__(self) -> None:
        """For the current card."""
        self.library = Library("cudnn", SIGNATURES, "cudnnGetErrorString")
        self.handle = self.library.create("cudnnCreate")
        self._stream: int | None = None
        self._plans: LruCache[Convolution] = LruCache(_MAX_PLANS)

    def prepare(self, problem: Problem) -> "Convolution":
        return self._plans.get(problem, lambda: Convolution(self, problem))

    def use(self, stream: int) -> None:
        if stream != self._stream:
            self.library.call("cudnnSetStream", self.handle, stream)
            self._stream = stream


class Convolution:
    """A problem, and the algorithms for it, best first. Raises a `DeviceError` if there is none."""

    def __init__(self, cudnn: Cudnn, problem: Problem) -> None:
        self._cudnn, self._problem, self._library = cudnn, problem, cudnn.library
        image, filters, features = problem.shapes
        if not fit_int(*map(math.prod, problem.shapes), *problem.pads, *problem.dilations):
            raise DeviceError(f"cuDNN cannot convolve {list(image)} with {list(filters)}")
        described = self._tensor(image), self._filters(filters), self._tensor(features)
        first, second, result = (described[role] for role in problem.direction.roles)
        self._descriptors = first, second, self._geometry(), result
        self._algorithms = list(self._offered())
        if not self._algorithms:
            raise DeviceError(
                f"cuDNN has no algorithm that convolves {list(image)} with {list(filters)}. "
                "INTERP_CUDNN=0 does without cuDNN."
            )
        self.workspace = self._algorithms[0][1]
        number = ctypes.c_double if problem.dtype == FLOAT64 else ctypes.c_float
        self._alpha, self._beta = (ctypes.pointer(number(x)) for x in (1, problem.accumulates))

    def enqueue(self, stream: int, addresses: Sequence[int]) -> None:
        """The addresses are those of the image, the filters, the features and the workspace.

        An algorithm that was offered may still refuse, and then the next one that fits is taken.
        """
        self._cudnn.use(stream)
        function = f"cudnnConvolution{self._problem.direction.name}"
        first, second, geometry, result = self._descriptors
        a, b, y = (addresses[role] for role in self._problem.direction.roles)
        head = self._cudnn.handle, self._alpha, first, a, second, b, geometry
        for algorithm, size in self._algorithms:
            if size <= self.workspace:
                tail = algorithm, addresses[3], size, self._beta, result, y
                if not (status := self._library.functions[function](*head, *tail)):
                    return
        self._library.require_success(function, status)

    def _offered(self) -> Iterator[tuple[int, int]]:
        """Each algorithm with its workspace. The math type stays ours: cuDNN's may allow TF32."""
        direction, handle = self._problem.direction, self._cudnn.handle
        found, count = (Performance * _MAX_ALGORITHMS)(), ctypes.c_int()
        getter = f"cudnnGetConvolution{direction.name}"
        self._library.call(
            f"{getter}Algorithm_v7", handle, *self._descriptors, len(found), byref(count), found
        )
        measure, size = self._library.functions[f"{getter}WorkspaceSize"], ctypes.c_size_t()
        ranked = (each.algo for each in found[: count.value] if each.status == 0)
        for algorithm in filter(
            direction.sums.__contains__, dict.fromkeys([*ranked, *direction.sums])
        ):
            refusal = measure(handle, *self._descriptors, algorithm, byref(size))
            if not refusal and size.value <= _MAX_WORKSPACE:
                yield algorithm, size.value

    def _described(self, kind: str, *settings: object) -> ctypes.c_void_p:
        descriptor = self._library.create(f"cudnnCreate{kind}Descriptor")
        destroy = self._library.functions[f"cudnnDestroy{kind}Descriptor"]
        weakref.finalize(self, destroy, descriptor).atexit = False
        self._library.call(f"cudnnSet{kind}NdDescriptor", descriptor, *settings)
        return descriptor

    def _tensor(self, shape: tuple[int, ...]) -> ctypes.c_void_p:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if self._problem.channels_last:
            strides[1:] = 1, *(shape[1] * stride for stride in strides[2:])
        type_ = _TYPES[self._problem.dtype.name]
        return self._described("Tensor", type_, len(shape), _ints(shape), _ints(strides))

    def _filters(self, shape: tuple[int, ...]) -> ctypes.c_void_p:
        layout = CUDNN_TENSOR_NHWC if self._problem.channels_last else CUDNN_TENSOR_NCHW
        type_ = _TYPES[self._problem.dtype.name]
        return self._described("Filter", type_, layout, len(shape), _ints(shape))

    def _geometry(self) -> ctypes.c_void_p:
        problem = self._problem
        window = map(_ints, (problem.pads, problem.strides, problem.dilations))
        sums = CUDNN_DATA_DOUBLE if problem.dtype == FLOAT64 else CUDNN_DATA_FLOAT
        descriptor = self._described(
            "Convolution", len(problem.pads), *window, CUDNN_CROSS_CORRELATION, sums
        )
        self._library.call("cudnnSetConvolutionGroupCount", descriptor, problem.groups)
        self._library.call("cudnnSetConvolutionMathType", descriptor, _math_type(problem))
        return descriptor


def _math_type(problem: Problem) -> int:
    """cuDNN's default rounds float32 to TF32."""
    if is_narrow_float(problem.dtype):
        return CUDNN_TENSOR_OP_MATH
    return CUDNN_FMA_MATH if problem.dtype == FLOAT32 and not problem.tf32 else CUDNN_DEFAULT_MATH


def _ints(numbers: Sequence[int]) -> object:
    return (ctypes.c_int * len(numbers))(*numbers)

"""cuBLAS and cuDNN as C functions, which compute by the words of NVIDIA's manuals."""

# ruff: noqa: N802

import ctypes
import itertools
from functools import partial, partialmethod
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from interp.backends.cuda.conv import cudnn
from interp.backends.cuda.gemm import cublas
from interp.backends.cuda.library import TYPES
from tests.cuda.stand_in.cuda import Machine, bytes_at, submit

_NOT_SUPPORTED = 3000


class _CFunction:
    """Arguments pass through ctypes, as they do to the real one. Failed checks are raised."""

    def __init__(self, function, signature):
        self.argtypes, self._function = None, function
        types = (TYPES[word] for word in signature.split())
        self._callback = ctypes.CFUNCTYPE(None, *types)(lambda *given: self._given.extend(given))

    def __call__(self, *arguments):
        assert list(self._callback.argtypes) == self.argtypes and len(arguments) == len(
            self.argtypes
        )
        self._given = []
        self._callback(*arguments)
        return self._function(*self._given) or 0


class _Library:
    def __init__(self, signatures, explain):
        self._objects = {}
        for name, signature in signatures.items():
            setattr(self, name, _CFunction(getattr(self, name), signature))
        setattr(self, explain, partial(lambda status: b"status %d" % status))

    def _create(self, address):
        made = SimpleNamespace(stream=None, workspace=None)
        self._objects[id(made)] = made
        ctypes.c_void_p.from_address(address).value = id(made)


def _strided(address, dtype, shape, strides):
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    itemsize = np.dtype(dtype).itemsize
    assert address % itemsize == 0 and min(shape) > 0 and min(strides) >= 0
    memory = bytes_at(address, span * itemsize)
    return np.ndarray(shape, dtype, memory, 0, [stride * itemsize for stride in strides])


def _accumulates(alpha, beta, dtype):
    """Whether the result is added to what is there. It is never scaled."""
    number = ctypes.c_double if dtype == np.float64 else ctypes.c_float
    factors = number.from_address(alpha).value, number.from_address(beta).value
    assert factors in ((1, 0), (1, 1))
    return factors[1] == 1


def _operand(values, *, tf32):
    """Widen an operand, after rounding it to TF32's 10 bits of fraction if asked."""
    if tf32 and values.dtype == np.float32:
        values = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return values.astype(np.float64)


class Cublas(_Library):
    _TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
    _ALLOWED = {
        (68, 2, 2),
        (68, 2, 0),
        (68, 14, 14),
        (68, 14, 0),
        (68, 0, 0),
        (77, 0, 0),
        (70, 1, 1),
    }
    """The compute type, that of A and B, and that of C."""

    def __init__(self):
        super().__init__(cublas.SIGNATURES, "cublasGetStatusString")

    cublasCreate_v2 = _Library._create

    def cublasSetMathMode(self, handle, mode):
        assert handle in self._objects and mode & 15 == 0

    def cublasSetStream_v2(self, handle, stream):
        vars(self._objects[handle]).update(stream=stream or 0, workspace=None)

    def cublasSetWorkspace_v2(self, handle, address, size):
        assert address % 256 == 0
        self._objects[handle].workspace = bytes_at(address, size)

    def cublasGemmEx(self, *given):
        head, a, b, beta, c, tail = (
            given[:7],
            given[7:10],
            given[10:13],
            given[13],
            given[14:17],
            given[17:],
        )
        self._gemm(*head, (*a, 0), (*b, 0), beta, (*c, 0), 1, *tail)

    def cublasGemmStridedBatchedEx(self, *given):
        self._gemm(*given[:7], given[7:11], given[11:15], given[15], given[16:20], *given[20:])

    def _gemm(
        self, handle, trans_a, trans_b, m, n, k, alpha, a, b, beta, c, count, compute, algorithm
    ):
        assert (compute, a[1], c[1]) in self._ALLOWED and a[1] == b[1] and algorithm == -1
        assert self._objects[handle].workspace is not None
        assert not _accumulates(alpha, beta, self._TYPES[c[1]])

        def matrices(described, rows, columns, transposed=0):
            if transposed:
                return matrices(described, columns, rows).swapaxes(1, 2)
            address, type_, pitch, spacing = described
            assert pitch >= rows
            return _strided(
                address, self._TYPES[type_], (count, rows, columns), (spacing, 1, pitch)
            )

        def work():
            operands = matrices(a, m, k, trans_a), matrices(b, k, n, trans_b)
            result = matrices(c, m, n)
            assert not any(np.shares_memory(result, operand) for operand in operands)
            with np.errstate(all="ignore"):
                result[...] = np.matmul(*(_operand(x, tf32=compute == 77) for x in operands))

        submit(self._objects[handle].stream, work)


class Cudnn(_Library):
    """A cuDNN that offers an FFT algorithm, then one that refuses to run, then a good one."""

    _TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 9: ml_dtypes.bfloat16}
    _WORKSPACE = 1000

    def __init__(self):
        super().__init__(cudnn.SIGNATURES, "cudnnGetErrorString")

    cudnnCreate = cudnnCreateTensorDescriptor = _Library._create
    cudnnCreateFilterDescriptor = cudnnCreateConvolutionDescriptor = _Library._create

    def cudnnDestroyTensorDescriptor(self, descriptor):
        del self._objects[descriptor]

    cudnnDestroyFilterDescriptor = cudnnDestroyConvolutionDescriptor = cudnnDestroyTensorDescriptor

    def _set(self, descriptor, **settings):
        vars(self._objects[descriptor]).update(settings)

    def cudnnSetStream(self, handle, stream):
        self._set(handle, stream=stream or 0)

    def cudnnSetTensorNdDescriptor(self, descriptor, type_, rank, shape, strides):
        assert rank in (4, 5)
        shape, strides = _ints(shape, rank), _ints(strides, rank)
        self._set(descriptor, kind="tensor", dtype=self._TYPES[type_], shape=shape, strides=strides)

    def cudnnSetFilterNdDescriptor(self, descriptor, type_, layout, rank, shape):
        shape, order = _ints(shape, rank), [0, *range(2, rank), 1] if layout else range(rank)
        laid_out = np.empty([shape[axis] for axis in order], np.uint8)
        strides = laid_out.transpose(np.argsort(order)).strides
        self._set(descriptor, kind="filter", dtype=self._TYPES[type_], shape=shape, strides=strides)

    def cudnnSetConvolutionNdDescriptor(
        self, descriptor, rank, pads, strides, dilations, mode, sums
    ):
        assert mode == 1 and sums in (0, 1) and min(_ints(pads, rank)) >= 0
        window = list(zip(*(_ints(each, rank) for each in (pads, strides, dilations)), strict=True))
        self._set(descriptor, window=window, groups=1, math=0)

    def cudnnSetConvolutionGroupCount(self, descriptor, groups):
        self._set(descriptor, groups=groups)

    def cudnnSetConvolutionMathType(self, descriptor, math):
        self._set(descriptor, math=math)

    def _described(self, roles, first, second, geometry, result):
        by_role = dict(zip(roles, map(self._objects.get, (first, second, result)), strict=True))
        x, w, y, geometry = by_role["x"], by_role["w"], by_role["y"], self._objects[geometry]
        assert (x.kind, w.kind, y.kind) == ("tensor", "filter", "tensor")
        axes = zip(x.shape[2:], w.shape[2:], geometry.window, strict=True)
        counts = [1 + (size + 2 * p - (k - 1) * d - 1) // s for size, k, (p, s, d) in axes]
        assert y.shape == [x.shape[0], w.shape[0], *counts]
        assert x.shape[1] == w.shape[1] * geometry.groups and x.dtype == w.dtype == y.dtype
        return by_role, geometry

    def _algorithms(self, roles, fourier, handle, *rest):
        *descriptors, room, count, found = rest
        self._described(roles, *descriptors)
        ctypes.c_int.from_address(count).value = 3
        for entry, algorithm in zip(
            (cudnn.Performance * room).from_address(found), (fourier, 0, 1), strict=False
        ):
            entry.algo = algorithm

    def _workspace(self, roles, handle, *rest):
        *descriptors, _, size = rest
        self._described(roles, *descriptors)
        ctypes.c_size_t.from_address(size).value = self._WORKSPACE

    def _convolve(self, roles, handle, alpha, first, a, second, b, geometry, algorithm, *rest):
        workspace, size, beta, result, c = rest
        described, geometry = self._described(roles, first, second, geometry, result)
        accumulates = _accumulates(alpha, beta, described["x"].dtype)
        assert algorithm in (0, 1) and size >= self._WORKSPACE and a % 16 == b % 16 == c % 16 == 0
        if algorithm == 0:
            return _NOT_SUPPORTED

        def work():
            bytes_at(workspace, size)[:] = 0xFF
            arrays = {
                role: _strided(address, each.dtype, each.shape, each.strides)
                for (role, each), address in zip(described.items(), (a, b, c), strict=True)
            }
            with np.errstate(all="ignore"):
                start = arrays[roles[2]].astype(float) if accumulates else 0
                arrays[roles[2]][...] = start + _convolved(arrays, roles[2], geometry)

        Machine.counts["cudnn"] += 1
        return submit(self._objects[handle].stream, work)


for _name, _roles, _fourier in (
    ("Forward", "xwy", 4),
    ("BackwardData", "wyx", 2),
    ("BackwardFilter", "xyw", 2),
):
    _getter = f"cudnnGetConvolution{_name}"
    setattr(Cudnn, f"{_getter}Algorithm_v7", partialmethod(Cudnn._algorithms, _roles, _fourier))
    setattr(Cudnn, f"{_getter}WorkspaceSize", partialmethod(Cudnn._workspace, _roles))
    setattr(Cudnn, f"cudnnConvolution{_name}", partialmethod(Cudnn._convolve, _roles))


def _ints(address, count):
    return list((ctypes.c_int * count).from_address(address))


def _convolved(arrays, wanted, geometry):
    """The array called `wanted`, from the other two, one tap at a time."""
    tf32, groups = geometry.math != 3, geometry.groups
    x, w, y = (
        np.zeros(arrays[role].shape) if role == wanted else _operand(arrays[role], tf32=tf32)
        for role in "xwy"
    )
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p, _, _ in geometry.window)])
    images, features = (each.reshape(len(x), groups, -1, *each.shape[2:]) for each in (padded, y))
    filters, places = w.reshape(groups, -1, *w.shape[1:]), "dhw"[: x.ndim - 2]
    axes = {"x": f"ngc{places}", "w": "gfc", "y": f"ngf{places}"}
    equation = ",".join(axes[role] for role in "xwy" if role != wanted) + "->" + axes[wanted]
    for tap in itertools.product(*map(range, w.shape[2:])):
        spans = zip(tap, y.shape[2:], geometry.window, strict=True)
        seen = images[..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, (_, s, d) in spans)]
        parts = {"x": seen, "w": filters[..., *tap], "y": features}
        total = parts.pop(wanted)
        total += np.einsum(equation, *parts.values())
    inside = (slice(p, p + n) for n, (p, _, _) in zip(x.shape[2:], geometry.window, strict=True))
    results = {"x": images[..., *inside], "w": filters, "y": features}
    return results[wanted].reshape(arrays[wanted].shape)


STAND_INS = {"cublas": Cublas, "cudnn": Cudnn}

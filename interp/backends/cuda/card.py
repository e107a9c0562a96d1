"""One GPU. Every call into CuPy that the backend itself makes is here."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from interp.backends.cuda.borrowing import Borrowed
from interp.backends.cuda.compiler import ENTRY, Compiler
from interp.backends.cuda.libraries.cublas import WORKSPACE_BYTES, Cublas
from interp.backends.cuda.libraries.cudnn import Cudnn
from interp.backends.cuda.libraries.library import INSTALL_ADVICE
from interp.ir.dtypes import UINT8, Array, DType
from interp.support.errors import DeviceError, InputError
from interp.support.properties import cached_property

DeviceArray: TypeAlias = Any
Memory: TypeAlias = Any
"""A pointer that keeps its allocation alive. `ptr` is the address."""
Stream: TypeAlias = Any

ALIGNMENT = 16
"""What kernels may assume of the start of every buffer."""
_MAX_BYTES = 1 << 48
_PER_THREAD_STREAM = 2
"""The handle that stands for another stream in each thread."""
_NO_DRIVER, _NO_DEVICE = 35, 100
_opening = threading.Lock()


def open_card(ordinal: int) -> "Card":
    """The process has one `Card` for each GPU. An error says which part is missing."""
    with _opening:
        return _open(ordinal)


@cache
def _open(ordinal: int) -> "Card":
    cupy = import_cupy()
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DRIVER:
            raise DeviceError(
                "cuda needs NVIDIA's driver, which is missing, or too old for this CuPy"
            ) from error
        if error.status != _NO_DEVICE:
            raise DeviceError(f"CUDA cannot start: {error}") from error
        count = 0
    if ordinal >= count:
        found = f"only cuda:0 to cuda:{count - 1}" if count else "no GPU"
        raise DeviceError(f"there is no cuda:{ordinal}: the driver finds {found}")
    with _reworded(cupy):
        return Card(cupy, ordinal)


def import_cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"cuda needs CuPy, which cannot be imported ({error}): {INSTALL_ADVICE}"
        ) from error


def _failures(cupy: Any) -> tuple[type[Exception], ...]:
    """Return the errors by which CuPy reports that CUDA or its compiler has failed."""
    cuda = cupy.cuda
    return (
        cuda.runtime.CUDARuntimeError,
        cuda.driver.CUDADriverError,
        cuda.compiler.CompileException,
    )


def _reword(cupy: Any, error: BaseException | None) -> None:
    """Raise CuPy's failure as a `DeviceError`, also where a stage took it for the host's."""
    cause = error
    while cause and not isinstance(cause, DeviceError):
        if isinstance(cause, cupy.cuda.memory.OutOfMemoryError):
            raise DeviceError(f"the GPU has too little memory. {cause}") from None
        if isinstance(cause, _failures(cupy)):
            raise DeviceError(f"CUDA failed: {cause}") from error
        cause = cause.__cause__


@contextmanager
def _reworded(cupy: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _reword(cupy, error)
        raise


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)


class Card:
    """A GPU, on which runs take turns. But for `adopt`, what touches it is for use in a turn."""

    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cupy, self._cuda, self._ordinal = cupy, cupy.cuda, ordinal
        self._device = cupy.cuda.Device(ordinal)
        self.failures = _failures(cupy)
        self._lock = threading.RLock()
        self._functions: dict[str, Any] = {}
        with self._device:
            self._compile = Compiler(self._device.compute_capability)
            self._finished = cupy.cuda.Event(disable_timing=True)
            self._own_stream = cupy.cuda.Stream(non_blocking=True)
            self._workspace = self.reserve(WORKSPACE_BYTES)
            self.cublas = Cublas(self._workspace.ptr)
            self._checked = cupy.cuda.Event(disable_timing=True)
        self._last_stream: Stream = None
        self._borrowed = Borrowed()

    @cached_property
    def cudnn(self) -> Cudnn | None:
        with suppress(DeviceError):
            return None if os.environ.get("INTERP_CUDNN") == "0" else Cudnn()
        return None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Work goes to the caller's stream, behind the turn before, whose memory it uses."""
        try:
            with self._lock, self._device:
                stream = self.stream
                if stream is not self._last_stream or stream.ptr == _PER_THREAD_STREAM:
                    stream.wait_event(self._finished)
                try:
                    yield
                finally:
                    self._finished.record(stream)
                    self._last_stream = stream
        except Exception as error:
            _reword(self._cupy, error)
            raise

    @property
    def stream(self) -> Stream:
        return self._cuda.get_current_stream()

    def function(self, source: str) -> Any:
        """It is called with a grid, a block, its arguments, its shared bytes and a stream."""
        if source not in self._functions:
            module = self._cuda.Module()
            module.load(self._compile(source))
            self._functions[source] = module.get_function(ENTRY)
        return self._functions[source]

    def capture(self, enqueue: Callable[[Stream], None]) -> Any:
        """A graph of the work that `enqueue` puts on a stream. None of it runs now."""
        with _reworded(self._cupy):
            self._own_stream.begin_capture()
            try:
                enqueue(self._own_stream)
            finally:
                graph = self._own_stream.end_capture()
            return graph

    def mark(self) -> Any:
        """An event behind the work so far."""
        return self.stream.record()

    def hold(self, arrays: object) -> None:
        """Keep a caller's arrays alive until the work so far is done."""
        (event := self._cuda.Event(disable_timing=True)).record(self.stream)
        self._borrowed.hold(arrays, event)

    def checkpoint(self) -> None:
        """Note how far the work has come, for `download_at_checkpoint`."""
        self._checked.record(self.stream)

    def download_at_checkpoint(self, array: DeviceArray) -> Array:
        """Fetch an array that nothing after the checkpoint writes. It waits only until there."""
        with self._own_stream:
            self._own_stream.wait_event(self._checked)
            return self.download(array)

    def seconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return self._cuda.get_elapsed_time(start, end) / 1000

    def allocate(self, size: int) -> Memory:
        if size > _MAX_BYTES:
            raise DeviceError(f"the GPU has too little memory. The run asks for {size:,} bytes.")
        return self._cuda.alloc(size)

    def reserve(self, size: int) -> Memory:
        """Memory that outlasts a turn, and so may be in use on any stream when it is freed.

        CuPy hands freed memory out again at once, on the stream that it was allocated on. On our
        own, only a later turn gets it, which waits for the earlier ones.
        """
        with self._own_stream:
            return self.allocate(size)

    def release_unused(self) -> None:
        """Give the driver back what was reserved and then dropped, which CuPy's pool keeps."""
        self._cupy.get_default_memory_pool().free_all_blocks(self._own_stream)

    def array(
        self, memory: Memory, dtype: DType, shape: Sequence[int], strides: Any = None
    ) -> DeviceArray:
        """Given its memory, CuPy holds even the dtypes that it cannot compute with."""
        return self._cupy.ndarray(shape, dtype, memory, strides)

    def holds(self, data: object) -> bool:
        return isinstance(data, self._cupy.ndarray)

    def is_foreign(self, data: Any) -> bool:
        """Whether it is an array on another card."""
        return self.holds(data) and data.data.device_id != self._ordinal

    def upload(self, array: Array) -> DeviceArray:
        return self.array(self._cupy.asarray(_bytes_of(array)).data, array.dtype, array.shape)

    def keep(self, array: Array) -> DeviceArray:
        """An upload that later turns may use."""
        memory = self.reserve(array.nbytes)
        if array.size:
            self.array(memory, UINT8, (array.nbytes,)).set(_bytes_of(array))
        return self.array(memory, array.dtype, array.shape)

    def download(self, array: DeviceArray) -> Array:
        """It waits for the device."""
        fetched: Array = self._as_builtin(array).get()
        return fetched if fetched.dtype == array.dtype else fetched.view(array.dtype)

    def copy(self, array: DeviceArray) -> DeviceArray:
        return self.array(self._as_builtin(array).copy().data, array.dtype, array.shape)

    def dense(self, array: Array | DeviceArray) -> DeviceArray:
        """The array as kernels need it. Most that are on the device already are."""
        if isinstance(array, np.ndarray):
            return self.upload(array)
        is_fit = array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0
        return array if is_fit else self.copy(array)

    def adopt(self, given: Any) -> DeviceArray:
        """Another library's array as CuPy's, on the same memory. Errors lack their subject."""
        array = given
        if not self.holds(given):
            share = self._cupy.from_dlpack if hasattr(given, "__dlpack__") else self._cupy.asarray
            try:
                with self._device:
                    array = share(given)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(f"cannot be shared with CuPy: {error}") from error
        if array.size and (other := array.device.id) != self._ordinal:
            raise InputError(f"is on cuda:{other}, but the model is on cuda:{self._ordinal}")
        return array

    def _as_builtin(self, array: DeviceArray) -> DeviceArray:
        if array.dtype.type.__module__ == "numpy":
            return array
        bits = np.dtype(f"u{array.dtype.itemsize}")
        return self.array(array.data, bits, array.shape, array.strides)

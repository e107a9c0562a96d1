"""Compiling a batch of keys on several threads, into the cache folder.

A third of the work is Python, which holds the GIL, and the rest is LLVM, which does not. Processes
would share out all of it, but forking is unsafe beside other threads, and spawning takes longer
than most batches.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.keys import Key, narrowed
from interp.backends.cpu.target import Processor, usable_cores
from interp.support.code_cache import store_code
from interp.support.forking import fork_safe_lock
from interp.support.memory import is_limited
from interp.support.progress import reporting_compilation
from interp.support.resident import release_code
from interp.support.supervision import start_thread

_MAX_THREADS = 8  # More would only wait for the GIL.


@contextmanager
def compiling(
    keys: Mapping[str, Key], processor: Processor, threads: int
) -> Iterator[dict[str, bytes]]:
    """Yield a dict that holds each symbol's object file when the block has ended.

    `threads` includes the caller, who joins in after the block. If that fails or is interrupted,
    the others finish only what they have begun.
    """
    # Under a limit, another thread could take the headroom that LLVM was promised.
    helpers = 0 if is_limited() else min(threads, usable_cores(), _MAX_THREADS) - 1
    with reporting_compilation(len(keys)) as report:
        batch = _Batch(keys, processor, report)
        try:
            batch.start(helpers)
            yield batch.objects
            batch.finish()
        finally:
            batch.stop()
    release_code("libllvmlite")  # It is 60 MB, and a server may never compile again.


class _Batch:
    def __init__(
        self, keys: Mapping[str, Key], processor: Processor, report: Callable[[str], None]
    ) -> None:
        self._keys, self._processor, self._report = keys, processor, report
        self.objects: dict[str, bytes] = {}
        # numba takes seconds over a kernel, so it runs where Ctrl-C reaches it.
        self._kernels = deque(s for s, key in keys.items() if isinstance(key, Kernel))
        self._microkernels = deque(s for s, key in keys.items() if not isinstance(key, Kernel))
        self._busy: list[threading.Lock] = []

    def start(self, helpers: int) -> None:
        for _ in range(min(helpers, len(self._microkernels))):
            self._busy.append(busy := fork_safe_lock())
            start_thread("interp compiler", self._help, busy)

    def finish(self) -> None:
        self._work(self._kernels)
        self._work(self._microkernels)
        self.stop()
        # What failed on another thread fails again here, for the caller to see.
        self._work(deque(symbol for symbol in self._keys if symbol not in self.objects))

    def stop(self) -> None:
        self._microkernels.clear()
        for busy in self._busy:
            with busy:
                pass

    def _help(self, busy: threading.Lock) -> None:
        with busy, suppress(Exception):
            self._work(self._microkernels)

    def _work(self, queue: deque[str]) -> None:
        while True:
            try:
                symbol = queue.popleft()
            except IndexError:
                return
            self._compile(symbol, self._keys[symbol])

    def _compile(self, symbol: str, key: Key) -> None:
        self._report(key.name)
        from interp.backends.cpu.codegen.compiler import object_code

        code = object_code(key, narrowed(key, self._processor), symbol)
        store_code(f"{symbol}.o", code)
        self.objects[symbol] = code

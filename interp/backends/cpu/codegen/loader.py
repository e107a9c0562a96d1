"""From the key of a kernel or a microkernel to the address of its machine code."""

import hashlib
import threading
from functools import cache, partial
from pathlib import Path
from typing import TypeAlias

from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.target import Processor
from interp.support.code_cache import cached_code
from interp.support.forking import hold_across_forks

Key: TypeAlias = Kernel | Microkernel
"""A name for some code. Its `repr`, the processor and the source decide the machine code."""

_addresses: dict[tuple[Key, Processor], int] = {}
_compiling = threading.RLock()
hold_across_forks(_compiling)


def address_of(key: Key, processor: Processor) -> int:
    """Load the code from the cache folder, or compile it. It stays for the life of the process."""
    from interp.backends.cpu.codegen import compiler

    with _compiling:
        if (key, processor) not in _addresses:
            identity = repr((key, processor, _source_digest(), compiler.VERSION))
            symbol = f"{key.name}_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
            code = cached_code(f"{symbol}.o", partial(compiler.object_code, key, processor, symbol))
            _addresses[key, processor] = compiler.load(code, symbol)
        return _addresses[key, processor]


@cache
def _source_digest() -> str:
    paths = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()

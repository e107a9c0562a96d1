"""From the keys of kernels and microkernels to the addresses of their machine code.

Code comes from the package, or else from the cache folder, or else from the compiler. Once it is
loaded, it stays for the life of the process.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from interp.backends.cpu.codegen import elf
from interp.backends.cpu.codegen.keys import Key, symbol_of
from interp.backends.cpu.codegen.prebuilt import read_archive
from interp.backends.cpu.target import Processor
from interp.support.code_cache import find_code

_addresses: dict[tuple[Key, Processor], int] = {}


def address_of(key: Key, processor: Processor) -> int:
    if (address := _addresses.get((key, processor))) is None:
        with loading([key], processor, threads=1):
            pass
        address = _addresses[key, processor]
    return address


@contextmanager
def loading(keys: Iterable[Key], processor: Processor, threads: int) -> Iterator[None]:
    """Have the keys' code loaded when the block ends. Other threads compile while it runs."""
    new = [key for key in dict.fromkeys(keys) if (key, processor) not in _addresses]
    symbols = {symbol_of(key, processor): key for key in new}
    prebuilt = read_archive(processor.level) if new else {}
    found = {s: bytes(prebuilt[s]) if s in prebuilt else find_code(f"{s}.o") for s in symbols}
    objects = {symbol: code for symbol, code in found.items() if code}
    if missing := {symbol: key for symbol, key in symbols.items() if symbol not in objects}:
        from interp.backends.cpu.codegen.batch import compiling

        with compiling(missing, processor, threads) as compiled:
            yield
        objects |= compiled
    else:
        yield
    for symbol, address in _link(objects).items():
        _addresses.setdefault((symbols[symbol], processor), address)


def _link(objects: dict[str, bytes]) -> dict[str, int]:
    if not objects:
        return {}
    if elf.IS_NATIVE:
        with suppress(elf.UnlinkableError):
            return elf.load(objects)
    from interp.backends.cpu.codegen import compiler

    return compiler.load(objects)

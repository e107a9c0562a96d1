"""A linker for the object files that `compiler` makes on Linux for x86-64.

LLVM's own linker does the same everywhere else, but loading LLVM takes 70 ms and 50 MB. These files
need little: they have no writable data, and call only the C library.
"""

import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Mapping
from typing import NamedTuple

from interp.support.errors import DeviceError

TRIPLE = "x86_64-unknown-linux-gnu"
IS_NATIVE = sys.platform == "linux" and os.uname().machine == "x86_64" and sys.maxsize > 1 << 32

_HEADER = struct.Struct("<40xQ12xH")  # Where the sections' headers are, and how many.
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # Its name, its section, and its offset in that.
_RELOCATION = struct.Struct("<QIIq")  # Its place, its kind, its symbol, and the addend.
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA = 1, 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2
_R_PC32, _R_PLT32 = 2, 4
_JUMP = b"\xff\x25\x02\0\0\0\xcc\xcc"
"""A jump to the address in the next word, since the C library may lie beyond a call's reach."""
_CACHE_LINE = 64
_TRAP = b"\xcc"


class UnlinkableError(Exception):
    """The code needs more than this linker does."""


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


def load(objects: Mapping[str, bytes]) -> dict[str, int]:
    """Link object files into one mapping, and return the address of the symbol that names each."""
    image = bytearray()
    offsets = {symbol: _append(image, code)[symbol] for symbol, code in objects.items()}
    start = _executable(image)
    return {symbol: start + offset for symbol, offset in offsets.items()}


def _append(image: bytearray, code: bytes) -> dict[str, int]:
    """Add an object file to a position-independent image, and return its symbols' offsets."""
    first, count = _HEADER.unpack_from(code)
    headers = _SECTION.iter_unpack(code[first : first + count * _SECTION.size])
    sections = list(map(_Section._make, headers))

    def contents(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _SHF_WRITE:
            raise UnlinkableError("it has writable data")
        if section.flags & _SHF_ALLOC and section.kind == _SHT_PROGBITS:  # No tables for unwinding.
            starts[number] = _place(image, contents(section), max(section.alignment, _CACHE_LINE))
    table = next(section for section in sections if section.kind == _SHT_SYMTAB)
    strings, symbols = contents(sections[table.link]), []
    for at, number, offset in _SYMBOL.iter_unpack(contents(table)):
        name = strings[at : strings.index(0, at)].decode()
        if name and not number:
            symbols.append((name, _place(image, _JUMP + _library_address(name), 16)))
        else:
            symbols.append((name, starts.get(number, 0) + offset))
    for section in sections:
        if section.kind == _SHT_RELA and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents(section)):
                if kind not in (_R_PC32, _R_PLT32):
                    raise UnlinkableError(f"it has a relocation of kind {kind}")
                place = starts[section.info] + offset
                struct.pack_into("<i", image, place, symbols[symbol][1] + addend - place)
    return dict(symbols)


def _place(image: bytearray, data: bytes, alignment: int) -> int:
    image += _TRAP * (-len(image) % alignment) + data
    return len(image) - len(data)


def _library_address(name: str) -> bytes:
    try:
        return bytes(ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p))
    except AttributeError as error:
        raise DeviceError(f"a kernel calls {name}, which the C library lacks") from error


def _executable(image: bytearray) -> int:
    """Return the address of a copy that can run, and that is no longer writable."""
    mapping = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    mapping.write(image)
    start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    extent = ctypes.c_void_p(start), ctypes.c_size_t(len(image))
    if ctypes.CDLL(None, use_errno=True).mprotect(*extent, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(errno := ctypes.get_errno(), f"cannot load kernels: {os.strerror(errno)}")
    # It is never unmapped, as workers may be in its code at shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))
    return start

"""Compiled kernels in the cache on disk. A name must cover all that its code depends on."""

from collections.abc import Callable

from interp.support.disk_cache import read_entry, write_entry


def cached_code(name: str, compile_: Callable[[], bytes]) -> bytes:
    """Return the code, compiled and stored on a miss."""
    if (code := find_code(name)) is None:
        store_code(name, code := compile_())
    return code


def find_code(name: str) -> bytes | None:
    code = read_entry("kernels", name)
    return None if code is None else bytes(code)


def store_code(name: str, code: bytes) -> None:
    write_entry("kernels", name, code)

"""Keys, and the symbols under which their machine code is kept."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TypeAlias

from xxhash import xxh3_128, xxh3_128_hexdigest

from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.target import DOT_PRODUCTS, Processor, baseline_processor

Key: TypeAlias = Kernel | Microkernel
"""A name for some code. Its `repr`, the processor and the toolchain decide the machine code."""

PACKAGE = Path(__file__).parents[3]
SOURCES = "backends/cpu", "ir/dtypes.py"
"""The folders and files of the package that have a say in the machine code."""


def narrowed(key: Key, processor: Processor) -> Processor:
    """Return what a key is compiled for: the processor, without the features that it does not use.

    So code is for the same instructions, whether it came with the package or is compiled here.
    """
    if isinstance(key, Microkernel):
        return processor if key.uses_dot_products else processor.without(DOT_PRODUCTS)
    if processor.cpu == processor.level.baseline:
        return baseline_processor(processor.level, processor.triple)
    return processor


def symbol_of(key: Key, processor: Processor) -> str:
    """Return a name that differs wherever the machine code may."""
    identity = repr((key, narrowed(key, processor), toolchain()))
    return f"{key.name}_{xxh3_128_hexdigest(identity.encode())}"


@cache
def toolchain() -> str:
    """Return llvmlite's version, and a digest of the source that generates code."""
    import llvmlite

    digest = xxh3_128()
    for path in sorted(path for source in SOURCES for path in _python_files(PACKAGE / source)):
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path takes longer to make.
            digest.update(file.read())
    return f"{llvmlite.__version__} {digest.hexdigest()}"


def _python_files(path: Path | os.DirEntry[str]) -> Iterator[str]:
    if path.name.endswith(".py"):
        yield os.fspath(path)
    elif path.name != "__pycache__" and path.is_dir():
        for entry in os.scandir(path):
            yield from _python_files(entry)

"""Keys, and the symbols under which their machine code is kept."""

from functools import cache
from pathlib import Path
from typing import TypeAlias

from xxhash import xxh3_128_hexdigest

from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.target import DOT_PRODUCTS, Processor, baseline_processor
from interp.support.sources import source_digest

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
        return processor.without({*DOT_PRODUCTS}.difference(key.dot_products(processor.level)))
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

    return f"{llvmlite.__version__} {source_digest(str(PACKAGE / each) for each in SOURCES)}"

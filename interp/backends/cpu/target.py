"""What lowering and compiling know of the CPU and of a model's settings."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from interp.support.records import Record

MAX_MR = 6
"""The most rows of GEMM's register tile. Every level has registers for them and the operands."""
STREAMS = 4
"""The parts of an array to read side by side, since a single stream is slower."""
BYTES_PER_PREFETCH = 128
"""The bytes of weights that a tile reads per cache line prefetched: two tiles fetch a block."""


class Level(Record):
    """A vector instruction set."""

    name: str
    lanes: int
    """The float32 elements in a vector register."""
    tile_vectors: int
    """The vectors in a row of the widest tile."""
    needs: tuple[str, ...]
    """LLVM's names of the features that it takes: all that `baseline` has."""
    baseline: str
    """LLVM's name for the plainest processor of this level."""
    byte_dot_product: tuple[str, ...] = ()
    """The feature, if any, with which some of its processors multiply whole vectors of bytes."""


_X86_V2 = "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16", "sahf"
_X86_V3 = *_X86_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"
_X86_V4 = *_X86_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"
DOT_PRODUCTS = "avx512vnni", "avxvnni", "fast-dpwssd", "avx512bf16", "dotprod"
"""The only features that code uses beyond its level's."""
LEVELS = {
    level.name: level
    for level in (
        Level("avx512", 16, 4, _X86_V4, "x86-64-v4", ("avx512vnni",)),
        Level("avx2", 8, 2, _X86_V3, "x86-64-v3", ("avxvnni",)),
        Level("neon", 4, 4, ("neon",), "generic", ("dotprod",)),
        Level("portable", 4, 2, (), "generic"),
    )
}


@dataclass(frozen=True)
class Processor:
    """What code is compiled for. It names no maker's model, so that many processors share code."""

    level: Level
    triple: str
    cpu: str
    features: str = ""
    """The features as LLVM lists them. Without a list, they are those that the level needs."""
    emulated: tuple[str, ...] = field(default=(), repr=False)
    """Features that code is planned for, but whose instructions are spelled out in plain IR.

    So any processor can test the plans and data layouts of the others.
    """
    streams_past_l3: bool = field(default=False, repr=False)
    """Whether non-temporal prefetches are as quick as others, as on AMD's. It changes no code."""

    @property
    def lanes(self) -> int:
        return self.level.lanes

    def has(self, feature: str) -> bool:
        if self.features:
            return f"+{feature}" in self.features.split(",")
        return feature in self.level.needs

    def without(self, features: Collection[str]) -> "Processor":
        kept = (item for item in self.features.split(",") if item[1:] not in features)
        return replace(self, features=",".join(kept))


def baseline_processor(level: Level, triple: str, *extra: str) -> Processor:
    """Return the plainest processor of a level, with some `extra` features."""
    return Processor(level, triple, level.baseline, feature_list((*level.needs, *extra)))


def feature_list(features: Sequence[str]) -> str:
    # Tuned for Intel's processors, LLVM would split `vpdpwssd`, for a latency that GEMM hides.
    if "avx512vnni" in features or "avxvnni" in features:
        features = *features, "fast-dpwssd"
    return ",".join(f"+{name}" for name in features)


@cache
def second_level_cache() -> int:
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")), 256), 2048) << 10
    return 512 << 10


@dataclass(frozen=True)
class CpuTarget:
    processor: Processor
    threads: int
    precision: str = "float32"
    cache_bytes: int = field(default_factory=second_level_cache)


def usable_cores() -> int:
    """Return as many cores as the process's affinity and its control group's quota allow."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, max(quota // period, 1))
    return cores

"""The processor that code is made for."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from interp.support.errors import DeviceError

TILE_ROWS = 6
"""Every level has the registers for this many rows of sums, their operands included."""
BYTES_PER_PREFETCH = 128
"""A tile prefetches a line for this many bytes of weights that it reads.

So two tiles are enough to fetch the whole of the next block.
"""


@dataclass(frozen=True)
class Level:
    name: str
    lanes: int
    """The float32 elements in a vector register."""
    tile_vectors: int
    """The vectors in a row of the widest tile."""
    needs: tuple[str, ...]
    baseline: str
    """LLVM's name for the plainest processor of this level."""


LEVELS = {
    level.name: level
    for level in (
        Level("avx512", 16, 4, ("avx512f", "avx512bw", "avx512dq", "avx512vl"), "x86-64-v4"),
        Level("avx2", 8, 2, ("avx2", "fma", "bmi2"), "x86-64-v3"),
        Level("neon", 4, 4, ("neon",), "generic"),
        Level("portable", 4, 2, (), "generic"),
    )
}


@dataclass(frozen=True)
class Target:
    level: Level
    triple: str
    cpu: str
    features: str = ""
    """As LLVM lists them. Without a list, they are those that the level needs."""
    emulated: tuple[str, ...] = field(default=(), repr=False)
    """Features that code is planned for, but whose instructions are spelled out in plain IR.

    So any processor can test the plans and data layouts of the others.
    """

    @property
    def lanes(self) -> int:
        return self.level.lanes

    def has(self, feature: str) -> bool:
        if self.features:
            return f"+{feature}" in self.features.split(",")
        return feature in self.level.needs


def host_target() -> Target:
    """This processor, or the lower level that `INTERP_CPU` names."""
    return _host_target(os.environ.get("INTERP_CPU", "").strip().lower())


@cache
def _host_target(forced: str) -> Target:
    triple, features = llvm.get_process_triple(), _host_features()
    usable = [level for level in LEVELS.values() if all(map(features.get, level.needs))]
    if forced in ("", usable[0].name):
        return Target(usable[0], triple, llvm.get_host_cpu_name(), feature_list(features))
    if LEVELS.get(forced) not in usable:
        names = ", ".join(level.name for level in usable)
        raise DeviceError(f"INTERP_CPU is {forced!r}, but this processor runs only {names}")
    return Target(LEVELS[forced], triple, LEVELS[forced].baseline)


def feature_list(features: dict[str, bool]) -> str:
    """On Intel's processors LLVM would split `vpdpwssd` in two, for a latency that tiles hide."""
    if features.get("avx512vnni") or features.get("avxvnni"):
        features = features | {"fast-dpwssd": True}
    return ",".join(f"{'+' if present else '-'}{name}" for name, present in features.items())


def _host_features() -> dict[str, bool]:
    """LLVM cannot list them on every system, but each 64-bit Arm has NEON."""
    features = {"neon": True} if llvm.get_process_triple().startswith(("aarch64", "arm64")) else {}
    with suppress(RuntimeError):
        features |= sorted(llvm.get_host_cpu_features().items())
    return features


@cache
def second_level_cache() -> int:
    """The bytes of L2 cache that a core has."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(max(int(size.strip().removesuffix("K")), 256), 2048) << 10
    return 512 << 10


def usable_cores() -> int:
    """As many as the process's affinity and its control group's quota allow."""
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

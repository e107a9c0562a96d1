"""The options of a session and of a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from interp.onnxruntime.capi.onnxruntime_pybind11_state import Fail
from interp.onnxruntime.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self.entries[key]


@dataclass(slots=True)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    initializers: dict[str, OrtValue] = field(default_factory=dict)

    # These have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._entry

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self.initializers.update(zip(names, values, strict=True))

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Do nothing, since a plan serves all sizes."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str) -> None:
        raise Fail(f"{path}: interp loads no libraries. Define operators with interp.custom_op.")


@dataclass(slots=True)
class RunOptions(_Options):
    terminate: bool = False
    """A flag that any thread may set, to stop the runs that were given these options."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._entry

    def watch(self) -> float:
        if self.terminate:
            raise Fail("the run was stopped, because its terminate flag is set")
        return math.inf

"""`interp.inspect`, and the `Inspection` that it returns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from interp.ir.dims import Dim, is_data_dependent, symbols_of
from interp.ir.printer import show_graph
from interp.ir.types import UNKNOWN, is_known, without_contents
from interp.model.file_nodes import file_nodes
from interp.model.interface import ValueInfo
from interp.model.loading import load
from interp.model.model import Model
from interp.model.shape_analysis import Problem, ShapeAnalysis
from interp.ops.unreadable import tolerating
from interp.passes.log import Fusion
from interp.program.steps import StepInfo
from interp.runtime.specialisation import with_sizes
from interp.support.errors import InputError
from interp.support.properties import cached_property
from interp.tools.inspection.conditions import Condition, input_conditions
from interp.tools.inspection.costs import FlopCount, bytes_by_node, count_flops, peak_memory
from interp.tools.inspection.overview import overview
from interp.tools.inspection.planning import DryPlan
from interp.tools.reading.feeds import require_symbols
from interp.tools.report.page import Column, write_report
from interp.tools.summary import describe_type
from interp.tools.units import counted, show_bytes, show_flops

STAGES = ("loaded", "typed", "simplified", "recognised", "lowered")
_MAX_FORMULA = 100
_OPEN = "depends on the sizes of the inputs' dims"


def inspect(model: Any, dims: Mapping[str, int] | None = None, **options: Any) -> Inspection:
    """Look into a model without running it, for the sizes that `dims` gives its inputs' symbols.

    `model` is a `Model`, or what `load` takes with these `options`. Then it may be one that `load`
    refuses for its nodes.
    """
    if isinstance(model, Model):
        if options:
            raise InputError(f"{', '.join(options)} cannot be given for a model that is loaded")
        return Inspection(model, dims or {})
    with tolerating():
        loaded = load(model, **options)
    return Inspection(loaded, dims or {})


class Inspection:
    """What is known of a model without running it. Each part is computed on first use."""

    def __init__(self, model: Model, dims: Mapping[str, int]) -> None:
        self._model, self._graph, self._dims = model, model.source.graph, _checked(dims, model)
        declared = (value.type for value in self._graph.inputs)
        types = [with_sizes(t, self._dims) if is_known(t) else t for t in declared]
        self._analysis = ShapeAnalysis(self._graph, types)
        self.problems: list[Problem] = self._analysis.problems
        """Why the model cannot run: each node that cannot be read or cannot take its inputs."""

    @property
    def inputs(self) -> list[ValueInfo]:
        return [self._info(info.name) for info in self._model.inputs]

    @property
    def outputs(self) -> list[ValueInfo]:
        """The outputs. One whose type a problem hides has the type that the file declares."""
        if not (self.problems or self._dims):
            return self._model.outputs
        inferred = [self._info(value.name) for value in self._graph.outputs]
        hints = self._model.source.output_hints or [UNKNOWN] * len(inferred)
        return [
            ValueInfo(info.name, hint) if self._is_hidden(info) and hint != UNKNOWN else info
            for info, hint in zip(inferred, hints, strict=True)
        ]

    @property
    def flops(self) -> Dim:
        """The FLOPs of products and convolutions, as a formula in the dims that were not given."""
        return self._flop_count.flops

    @cached_property
    def peak_memory(self) -> int | None:
        """The most bytes that values hold at once, as written. None if a dim was not given."""
        return peak_memory(self._analysis)

    @cached_property
    def conditions(self) -> list[Condition]:
        """What the graph requires of the dims that were not given."""
        return input_conditions(self._analysis)

    @property
    def fusions(self) -> list[Fusion]:
        """The fusions that a plan makes, and then those that it declines."""
        return self._plan.fusions

    @property
    def steps(self) -> list[StepInfo]:
        return self._plan.steps

    @property
    def host_steps(self) -> list[StepInfo] | None:
        """The steps that take tensors off the GPU. None if the model has no plan for a GPU."""
        if self._model.settings.device == "cpu" or not self._model.settings.optimize:
            return None
        return [step for step in self.steps if step.on_host]

    @property
    def unplanned(self) -> list[str]:
        """The nodes that `steps` and `fusions` leave out, for a problem or for lack of data."""
        return self._plan.unplanned

    def text(self, stage: str = "typed") -> str:
        """Return the graph after one of `STAGES`. From "simplified" on, each segment is a graph."""
        if stage not in STAGES:
            raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
        if stage in ("loaded", "typed"):
            return show_graph(self._graph, self._analysis.types if stage == "typed" else None)
        if stage == "lowered":
            return "\n".join(self._plan.lines)
        self._plan = self._planned(stage)
        return "\n\n".join(self._plan.graphs)

    def summary(self) -> dict[str, Any]:
        """Return all that needs no plan, as plain data."""
        return overview(self._model.source) | {
            "inputs": list(map(_described, self.inputs)),
            "outputs": list(map(_described, self.outputs)),
            "flops": _dim_as_data(self.flops),
            "flops_uncounted": self._flop_count.uncounted,
            "peak_memory_bytes": self.peak_memory,
            "conditions": [
                {"condition": str(each), "node": each.node, "broadcast": each.broadcast}
                for each in self.conditions
            ],
            "problems": [
                {"node": each.node, "error": type(each.error).__name__, "message": str(each)}
                for each in self.problems
            ],
        }

    def nodes(self) -> list[dict[str, Any]]:
        """Return the file's nodes in the main graph, as plain data."""
        return [
            {
                "name": node.name,
                "operator": node.operator,
                "inputs": [value.name for value in node.inputs if value.name],
                "outputs": [_described(self._info(v.name)) for v in node.outputs if v.name],
                "flops": _dim_as_data(self._flop_count.by_node.get(node.label, 0)),
            }
            for node in file_nodes(self._graph)
            if any(value.name for value in node.outputs)
        ]

    def costs(self) -> dict[str, str]:
        """Return the arithmetic and the memory as text, by heading."""
        flops = show_flops(self.flops) if isinstance(self.flops, int) else f"{self.flops} FLOP"
        if len(flops) > _MAX_FORMULA:
            flops = _OPEN
        elif left_out := len(self._flop_count.uncounted):
            flops += f"; that of {counted(left_out, 'node')} only a run can tell"
        peak = self.peak_memory
        memory = _OPEN if peak is None else f"{show_bytes(peak)}, and weights"
        return {"Arithmetic": flops, "Peak memory": memory}

    def report(self, path: str | os.PathLike[str], title: str = "Model") -> None:
        """Write the graph as a page. It is coloured by arithmetic if all dims have sizes."""
        conditions = "; ".join(map(str, self.conditions))
        facts = self.costs() | ({"Conditions": conditions} if conditions else {})
        weights, results = bytes_by_node(self._analysis)
        columns = [Column("weights", weights, "bytes")]
        if self.peak_memory is not None:
            columns.insert(0, Column("arithmetic", self._flop_count.known(), "flops"))
            columns.append(Column("results", results, "bytes"))
        write_report(
            path, self._model, title=title, inputs=self._analysis, columns=columns, facts=facts
        )

    @cached_property
    def _flop_count(self) -> FlopCount:
        return count_flops(self._analysis)

    @cached_property
    def _plan(self) -> DryPlan:
        return self._planned(None)

    def _planned(self, stage: str | None) -> DryPlan:
        if not self._model.settings.optimize:
            raise InputError("a model that is not optimised runs as written, and has no plan")
        return DryPlan(self._analysis, self._dims, self._model, stage)

    def _is_hidden(self, info: ValueInfo) -> bool:
        is_vague = any(map(is_data_dependent, symbols_of(info.shape or ())))
        return info.type == UNKNOWN or (is_vague and bool(self.problems))

    def _info(self, name: str) -> ValueInfo:
        return ValueInfo(name, without_contents(self._analysis.type_of(self._model.find(name))))


def _checked(dims: Mapping[str, int], model: Model) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise InputError(f"dims are a dict of sizes by name, not a {type(dims).__name__}")
    for name, size in dims.items():
        if not (isinstance(name, str) and isinstance(size, Integral) and size >= 0):
            raise InputError(f"dims are counts by name, but {name!r} is given as {size!r}")
    require_symbols(model, dims)
    return {name: int(size) for name, size in dims.items()}


def _described(info: ValueInfo) -> dict[str, Any]:
    return {"name": info.name} | describe_type(info.type)


def _dim_as_data(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)

"""`interp.check_finite`: where a NaN or infinity in a model's outputs comes from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from interp.ir.types import Data, show_shape
from interp.model.model import Model
from interp.model.names import as_names
from interp.model.stepping import Step
from interp.support.errors import InputError
from interp.support.printable import one_line
from interp.tools.elements import Element, arrays_in, locate, non_finite
from interp.tools.summary import summary_line

from .backtrace import Location, Recorder, trace_back
from .compare import compare
from .graph_runner import UNOPTIMIZED


@dataclass(frozen=True)
class Occurrence:
    value: str
    index: tuple[int, ...]
    holds: str
    """NaN, inf or -inf."""

    def __str__(self) -> str:
        return f'{self.holds} at {show_shape(self.index)} of "{self.value}"'


@dataclass(frozen=True)
class NonFinite:
    """The result of `check_finite`. As text, it is the full report."""

    output: Occurrence
    origin: Occurrence
    """Where the element that reaches the output first appears."""
    cause: Literal["node", "weight", "input", "optimization"]
    """What is at fault. With "optimization", the NumPy definitions give finite outputs."""
    step: Step | None
    """The node that makes it, or that takes it in. None if the output is a weight or an input."""
    becomes_nan: Step | None = None
    """The node that turns an infinity into the output's NaN."""

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.step:
            for role, values in (("input", self.step.inputs), ("output", self.step.outputs)):
                lines += [f'  {role} "{name}": {self._describe(x)}' for name, x in values.items()]
        if self.becomes_nan and self.becomes_nan != self.step:
            lines.append(f"It becomes NaN in {self.becomes_nan}.")
        return "\n".join(map(one_line, [*lines, f"The model gives {self.output}."]))

    def _headline(self) -> str:
        if self.cause == "node":
            return f"{self.step} makes {self.origin}."
        if self.cause == "optimization" and not self.step:
            return "A second run, of the graph as written, gives finite outputs."
        if self.cause == "optimization":
            return f"{self.step} makes {self.origin} when optimised, and not as written."
        if not self.step:
            return f"The {self.cause} holds {self.origin}."
        verb = "makes NaN of" if self.becomes_nan else "reads"
        holder = "a weight" if self.cause == "weight" else "an input"
        return f"{self.step} {verb} the {self.origin}, which is {holder}."

    def _describe(self, data: Data) -> str:
        """Summarise a value, and if it is an elementwise operand, its element at the origin."""
        line, made = summary_line(data), self.step and self.step.outputs.get(self.origin.value)
        if not (isinstance(data, np.ndarray) and isinstance(made, np.ndarray)):
            return line
        if data is made or data.shape != made.shape or data.size == 1:
            return line
        return f"{line}; {show_shape(self.origin.index)} is {data[self.origin.index]!s}"


def check_finite(
    model: Model, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
) -> NonFinite | None:
    """Run the model. If an output holds NaN or infinity, trace that back to its origin."""
    if not isinstance(model, Model):
        raise InputError(f"check_finite takes what interp.load gives, not a {type(model).__name__}")
    names = None if outputs is None else as_names(outputs)
    return explain_non_finite(model, inputs, names, model.run(inputs, names))


def explain_non_finite(
    model: Model,
    inputs: Mapping[str, object],
    outputs: Iterable[str] | None,
    results: dict[str, Any],
) -> NonFinite | None:
    """Do what `check_finite` does, given the run's `results`."""
    if not (seen := _worst(list(results.values()))):
        return None
    call = Recorder().record(*model.prepared(inputs, outputs))
    if found := _worst(call.outputs):
        return _traced(call.output(*found))
    name = list(results)[seen[0]]
    return _of_optimization(model, inputs, outputs, _occurrence(name, results[name], seen[1]))


def _worst(values: list[Data]) -> tuple[int, Element] | None:
    for number, offsets in non_finite(arrays_in(values)):
        return locate(values, Element(number, int(offsets[0])))
    return None


def _occurrence(name: str, data: Data, element: Element) -> Occurrence:
    return Occurrence(name, element.index_in(data), _spelling(element.of(data)))


def _spelling(number: Any) -> str:
    return "NaN" if np.isnan(complex(number)) else "-inf" if complex(number).real < 0 else "inf"


def _traced(end: Location) -> NonFinite:
    hops = [(by, _occurrence(at.value.name, at.data, at.element), at) for by, at in trace_back(end)]
    if len(hops) > 1 and not hops[-1][1].value and not hops[-1][0]:
        hops.pop()  # A constant without a name is an attribute of the node that reads it.
    turns = (
        record.done.step()
        for (record, later, _), (_, earlier, _) in pairwise(hops)
        if record and later.holds == "NaN" != earlier.holds
    )
    becomes_nan, output = next(turns, None), hops[0][1]
    producer, origin, place = hops[-1]
    if producer:
        return NonFinite(output, origin, "node", producer.done.step(), becomes_nan)
    # A node that only hands a value to its subgraph is not the one that reads it.
    readers = [record for record, _, at in hops if record and at.call is record.within]
    step = becomes_nan or (readers[-1].done.step() if readers else None)
    is_input = place.value in place.call.graph.inputs
    return NonFinite(output, origin, "input" if is_input else "weight", step, becomes_nan)


def _of_optimization(
    model: Model, inputs: Mapping[str, object], outputs: Iterable[str] | None, output: Occurrence
) -> NonFinite:
    """Compare with the definitions, and count only what is not finite as a difference."""
    first = compare(UNOPTIMIZED, model, inputs, outputs=outputs, atol=np.finfo(float).max).first
    if first is None:  # The run depends on random numbers.
        return NonFinite(output, output, "optimization", None)
    places = (step for step in model.steps(inputs, outputs) if step.path == first.path)
    step = next((step for step in places if first.value in step.outputs), None)
    origin = Occurrence(first.value, first.own.index, _spelling(first.own.found))
    return NonFinite(output, origin, "optimization", step)

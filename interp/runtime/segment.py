"""Planning one segment: the passes, and then lowering."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from interp.ir.graph import Graph, Value
from interp.ir.guards import Guard, collecting_guards
from interp.ir.types import Type, is_fully_known
from interp.passes.results import Remainder, Rest
from interp.program.calls import Sizes
from interp.program.program import Program
from interp.program.state import State
from interp.program.verifier import is_verifying, verify
from interp.runtime.backend import Backend
from interp.support.collector import collecting_seldom


class Segment(NamedTuple):
    program: Program
    guards: tuple[Guard, ...]
    """What sizes must meet for the program to be right."""
    remainder: Remainder


@collecting_seldom()
def plan_segment(
    graph: Graph | Rest,
    types: Mapping[Value, Type],
    sizes: Sizes,
    backend: Backend,
    state: Sequence[State] = (),
) -> Segment:
    """Plan the first segment of `graph` for inputs of these types, assuming what `sizes` meet."""
    from interp.passes.pipeline import run_passes  # A start from the cache needs no pass.

    with collecting_guards(sizes) as guards:
        fused, remainder = run_passes(graph, types, guards, backend)
        given = [value for value in graph.inputs if not is_fully_known(types[value])]
        inputs = dict(zip(given, fused.inputs, strict=True))
        outputs = dict(zip(remainder.results, fused.outputs, strict=True))
        within = [
            State(inputs[old], outputs[new], may_grow)
            for old, new, may_grow in state
            if old in inputs and new in outputs
        ]
        program = backend.lower(fused, sizes, within)
    if is_verifying():
        verify(program)
    return Segment(program, tuple(guards.found), remainder)

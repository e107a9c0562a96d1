"""Helpers for `decompose`, whose tensors have no types yet."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from interp.ir.dtypes import Array
from interp.ir.graph import Node, Value
from interp.ops.control.scan import Scan
from interp.ops.control.subgraphs import subgraph
from interp.ops.operator import Operator
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor

Function: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
Numbers = TypeVar("Numbers", Array, Tensor)
"""Arrays or tensors, for arithmetic that a definition and a decomposition share."""


class Deferred(Operator):
    """A call of `function`, which is traced once the inputs' types are known."""

    domain = "interp"

    function: Function

    def expand(self, *inputs: Tensor | None) -> list[Tensor]:
        return as_list(self.function(*inputs))


def deferred(function: Function, *inputs: Tensor | None, outputs: int = 1) -> list[Tensor]:
    return _untyped(Deferred(function=function), inputs, outputs)


def scanned(
    step: Function,
    states: Sequence[Tensor],
    sources: Sequence[Tensor | None],
    shared: Sequence[Tensor | None] = (),
    *,
    outputs: int = 1,
    backwards: bool = False,
) -> list[Tensor]:
    """Scan along axis 0, and return the last states and `outputs` stacked results.

    `step` takes the states, a slice of each source and what is `shared`. None is passed on as None.
    """
    inputs = [*states, *sources, *shared]
    parameters = [None if x is None else Tensor(Value()) for x in inputs]
    results = deferred(step, *parameters, outputs=len(states) + outputs)
    count, direction = sum(x is not None for x in sources), 1 if backwards else 0
    scan = Scan(
        body=subgraph([x for x in parameters if x is not None], results),
        captured=sum(x is not None for x in shared),
        num_scan_inputs=count,
        scan_input_directions=(direction,) * count,  # type: ignore[arg-type]
        scan_output_directions=(direction,) * outputs,  # type: ignore[arg-type]
    )
    return _untyped(scan, [x for x in inputs if x is not None], len(results))


def _untyped(op: Operator, inputs: Sequence[Tensor | None], outputs: int) -> list[Tensor]:
    operands = [None if x is None else x.value for x in inputs]
    return [Tensor(y) for y in Node(op, operands, [Value() for _ in range(outputs)]).outputs]

"""The Scan of opset 8."""

from typing import Literal

import numpy as np

from interp.ir.dtypes import INT64, Array
from interp.ir.graph import Graph
from interp.ir.types import Data, TensorType, Type, type_of
from interp.ops.arrays import zeros_like
from interp.ops.control.base import Control
from interp.ops.control.iteration import empty_stacks, stacked, stacked_type
from interp.ops.control.scan import Scan, sliced
from interp.ops.control.subgraphs import parameters, subgraph
from interp.ops.layout.reshape import Expand
from interp.ops.layout.sizes import Shape, arange
from interp.ops.operator import InferBody, RunBody
from interp.ops.random.base import in_iteration
from interp.ops.registry import operator
from interp.ops.rules import require_integer, require_shape
from interp.ops.tensor import Tensor, apply, concat
from interp.support.errors import InputError


@operator
class BatchedScan(Control):
    """Opset 8's Scan: one scan along axis 1 for each index of axis 0, each of its own length.

    Scan outputs are padded with zeros to the full length.
    """

    domain = "interp"
    host_only = True

    body: Graph
    num_scan_inputs: int
    directions: tuple[Literal[0, 1], ...] = ()

    @property
    def scan(self) -> Scan:
        return Scan(
            body=self.body,
            captured=self.captured,
            num_scan_inputs=self.num_scan_inputs,
            scan_input_directions=self.directions,
        )

    def check_attributes(self) -> None:
        self.scan.check_attributes()

    def infer(self, lengths: Type | None, *inputs: Type, infer: InferBody) -> list[Type]:
        own, captured = self.split_captured(inputs)
        batch, rows = sliced(own, [0] * len(own))
        return [stacked_type(t, batch) for t in self.scan.infer(*rows, *captured, infer=infer)]

    def eval(self, lengths: Array | None, *inputs: Data, run: RunBody) -> tuple[Array, ...]:
        scan = self.scan
        states, sources, captured = scan.parts(inputs)
        batch, rows = sliced([*map(type_of, states + sources)], [0] * len(states + sources))
        full, slices = sliced(rows[len(states) :], scan.input_axes)
        assert isinstance(full, int)
        if batch == 0:
            types = [*rows[: len(states)], *slices, *map(type_of, captured)]
            empty = empty_stacks(self.body, types, scan.output_axes)
            return *states, *(y.reshape(0, full, *y.shape[1:]) for y in empty)
        results = []
        for row, length in enumerate(_checked_lengths(lengths, len(sources[0]), full)):
            own = [*(x[row, ...] for x in states), *(x[row, :length] for x in sources)]
            found = in_iteration(row, scan.eval, *own, *captured, run=run)
            stacks = [_padded(y, full) for y in found[len(states) :]]
            results.append([*found[: len(states)], *stacks])
        return tuple(map(stacked, zip(*results, strict=True)))

    def decompose(self, lengths: Tensor | None, *inputs: Tensor) -> list[Tensor]:
        """Return a Scan over the batch, with another Scan inside."""
        given, length = parameters(len(inputs)), parameters(0 if lengths is None else 1)
        results = self._one_row(given, *length)
        op = Scan(
            body=subgraph([*length, *given], results),
            captured=self.captured,
            num_scan_inputs=len(length) + len(inputs) - self.captured,
        )
        return apply(op, *([] if lengths is None else [lengths]), *inputs, outputs=len(results))

    def _one_row(self, inputs: list[Tensor], length: Tensor | None = None) -> list[Tensor]:
        scan, count = self.scan, len(self.body.outputs)
        if length is None:
            return apply(scan, *inputs, outputs=count)
        states, sources, captured = scan.parts(inputs)
        length = length.astype(INT64)
        cut = [x.take(arange(length), 0) for x in sources]
        results = apply(scan, *states, *cut, *captured, outputs=count)
        missing = Shape(end=1)(sources[0]) - length
        return [*results[: scan.states], *(_with_zeros(y, missing) for y in results[scan.states :])]


def _with_zeros(y: Tensor, rows: Tensor) -> Tensor:
    return concat([y, Expand()(y.like(0), concat([rows, Shape(start=1)(y)]))])


def _checked_lengths(lengths: Array | None, batch: int, full: int) -> list[int]:
    if lengths is None:
        return [full] * batch
    require_integer(TensorType.of(lengths), "sequence_lens")
    require_shape(TensorType.of(lengths), [batch], "sequence_lens")
    if lengths.min() < 0 or lengths.max() > full:
        raise InputError(f"sequence_lens must lie in [0, {full}], but is {lengths.tolist()}")
    return list(lengths.tolist())


def _padded(y: Array, length: int) -> Array:
    return np.concatenate([y, zeros_like(y, (length - len(y), *y.shape[1:]))])

"""Steps that sweep a routine over operands of one shape: formulas, copies and line routines."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from interp.backends.cpu.codegen.emit import Routine
from interp.backends.cpu.kernels.grid import Grid, Sweep, ceil_div, sweep
from interp.backends.cpu.routines.block import Slot
from interp.backends.cpu.routines.formula import Formula, cost_of
from interp.backends.cpu.routines.transpose import Transposition
from interp.backends.cpu.steps import derive
from interp.ir.dims import product
from interp.lowering.expressions import Expression, allow_in_place, linearised
from interp.lowering.view import View, merged

if TYPE_CHECKING:
    from interp.backends.cpu.builder import Builder

_TASK_ELEMENTS = 1 << 14
"""A few microseconds of copying: much more than it costs to claim a task."""
_TRANSPOSED_COLUMNS = 128
_FEW_COLUMNS = 4


def as_matrices(views: Sequence[View], keep: int = 0) -> list[View]:
    """In as few axes as possible, but two at least. The last `keep` axes stay as they are."""
    views = merged(views, keep)
    return [view.broadcast((1,) * (2 - view.rank) + view.shape) for view in views]


def grid_of(views: Sequence[View]) -> Grid:
    *outer, rows, columns = views[0].shape
    return Grid(
        operands=len(views),
        origins=list(views),
        outer_rank=len(outer),
        outer_extents=outer,
        outer_strides=[view.strides[axis] for axis in range(len(outer)) for view in views],
        row_strides=[view.strides[-2] for view in views],
        column_strides=[view.strides[-1] for view in views],
        matrices=product(outer),
        rows=rows,
        columns=columns,
    )


def slots_of(views: Sequence[View]) -> tuple[Slot, ...]:
    """How each view lies along its last axis."""
    return tuple(
        Slot(
            view.dtype,
            "adjacent"
            if view.is_adjacent(-1)
            else "repeated"
            if view.strides[-1] == 0
            else "strided",
        )
        for view in views
    )


def launch_sweep(
    build: Builder,
    routine: Routine,
    views: Sequence[View],
    *,
    cost: int = 1,
    whole_rows: bool = False,
    whole_columns: bool = False,
) -> None:
    """`views` are matrices. A task is given `whole_rows` or `whole_columns` on request."""
    grid = grid_of(views)
    is_transposing = isinstance(routine, Transposition) or any(
        s.access == "strided" for s in slots_of(views)
    )
    least_columns = grid.columns if whole_rows else 64
    most_columns = _TRANSPOSED_COLUMNS if is_transposing and not whole_rows else grid.columns
    least_rows = grid.rows if whole_columns else 16 if is_transposing else 1
    extents = grid.matrices, grid.rows, grid.columns
    tasks, *block = derive(
        _blocks, 4, *extents, least_rows, least_columns, most_columns, _TASK_ELEMENTS // cost
    )
    build.launch(sweep, Sweep(grid, build.routine(routine), *block), tasks, name=routine.name)


@lru_cache(maxsize=256)
def _blocks(
    matrices: int,
    rows: int,
    columns: int,
    least_rows: int,
    least_columns: int,
    most_columns: int,
    elements: int,
) -> tuple[int, int, int, int]:
    """The number of tasks, and the matrices, rows and columns of each."""
    if not matrices * rows * columns:
        return 0, 1, 1, 1
    wide = min(columns, most_columns, max(least_columns, elements // least_rows & -64))
    high = min(rows, max(least_rows, elements // wide // least_rows * least_rows))
    deep = max(elements // (wide * high), 1)
    return (
        ceil_div(matrices, deep) * ceil_div(rows, high) * ceil_div(columns, wide),
        deep,
        high,
        wide,
    )


def launch_formula(build: Builder, result: View, expression: Expression) -> View:
    """It fills `result` in the order of its memory."""
    operands, terms = linearised(expression)
    order = build.order(result)
    views = as_matrices([v.broadcast(result.shape).transposed(order) for v in (result, *operands)])
    views = _with_good_rows(views)
    allow_in_place(views[0], views[1:])
    routine = Formula(slots_of(views), terms) if terms else copy_routine(*views)
    launch_sweep(build, routine, views, cost=cost_of(terms))
    return result


def _with_good_rows(views: list[View]) -> list[View]:
    """Walk a transposed operand's own fastest axis down the rows, and avoid very short rows."""
    for view, slot in zip(views, slots_of(views), strict=True):
        if slot.access == "strided" and view.dtype.itemsize in view.strides:
            views = [each.moved(view.strides.index(view.dtype.itemsize), -2) for each in views]
            break
    rows, columns = views[0].shape[-2:]
    if (
        isinstance(columns, int)
        and columns <= _FEW_COLUMNS
        and (not isinstance(rows, int) or rows > columns)
    ):
        return [view.moved(-2, -1) for view in views]
    return views


def copy_routine(result: View, source: View) -> Routine:
    """It moves bits, so one routine serves all dtypes of a size."""
    slots = slots_of([result, source])
    accesses = [slot.access for slot in slots]
    if (
        source.dtype.itemsize == 4
        and accesses == ["adjacent", "strided"]
        and source.is_adjacent(-2)
    ):
        return Transposition()
    bits = np.dtype(f"u{source.dtype.itemsize}")
    return Formula(tuple(slot._replace(dtype=bits) for slot in slots))

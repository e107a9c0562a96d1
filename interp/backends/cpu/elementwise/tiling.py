"""Steps that call a microkernel on blocks of operands of one shape."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from interp.backends.cpu.builder import Builder
from interp.backends.cpu.codegen.emit import Choice, Microkernel
from interp.backends.cpu.codegen.kernel import STACK_WORDS
from interp.backends.cpu.elementwise.block import Access, BlockMicrokernel, OperandLayout
from interp.backends.cpu.elementwise.formula import Formula, cost_of
from interp.backends.cpu.elementwise.kernel import Blockwise, Grid, blockwise, ceil_div
from interp.backends.cpu.elementwise.streaming import Streaming
from interp.backends.cpu.elementwise.transpose import MAX_WAYS, Deinterleave, Transposition
from interp.ir.dims import Dim, at_least, minimum, product
from interp.program.calls import derive, named
from interp.program.expressions import Expression, linearised, with_views
from interp.program.steps import KernelStep, Step, overwritable
from interp.program.view import View, merged

_TASK_ELEMENTS = 1 << 14
"""A task's size: a few microseconds of copying, far more than claiming it costs."""
MAX_WHOLE_COLUMNS = 4096
"""The widest task of whole columns: long enough to stream, with totals that stay in the cache."""
_TRANSPOSED_COLUMNS = 128
_ENOUGH_TASKS = 64
_FEW_COLUMNS = 4
_LONG_ROW = 256
_STREAMED_BYTES = 32 << 20
"""The size from which a result leaves the caches before it is read."""
_STREAMED_ROW_BYTES = 256
_MAX_PAIRS = STACK_WORDS // 2
_NEAR_BYTES = 8192


def as_matrices(views: Sequence[View], keep: int = 0) -> list[View]:
    """Merge the views' axes, but for the last `keep`, into no fewer than two."""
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


def layouts_of(views: Sequence[View]) -> tuple[OperandLayout, ...]:
    return tuple(OperandLayout(view.dtype, _access(view)) for view in views)


def _access(view: View) -> Access:
    return (
        "adjacent" if view.is_adjacent(-1) else "repeated" if view.strides[-1] == 0 else "strided"
    )


def launch_blockwise(
    build: Builder,
    microkernel: Microkernel,
    views: Sequence[View],
    *,
    cost: int = 1,
    whole_rows: bool = False,
    whole_columns: bool = False,
    band: int = 1,
    pairs: int = 1,
    **fields: Any,
) -> None:
    """Add a step that calls a microkernel on blocks of `views`, which are stacks of matrices.

    A task is given `whole_rows` or `whole_columns` on request, and its rows in multiples of `band`.
    `fields` go to `add_step`.
    """
    grid = grid_of(views)
    is_transposing = isinstance(microkernel, Transposition) or (
        grid.rows != 1 and "strided" in map(_access, views)
    )
    min_columns = grid.columns if whole_rows else 64
    if whole_columns:
        fair_share = grid.matrices * grid.columns // (64 * _ENOUGH_TASKS) * 64 + 64
        min_columns = minimum(fair_share, MAX_WHOLE_COLUMNS)
    max_columns = _TRANSPOSED_COLUMNS if is_transposing and not whole_rows else grid.columns
    min_rows = grid.rows if whole_columns else 16 if is_transposing else band
    extents = grid.matrices, grid.rows, grid.columns
    tasks, matrices, rows, columns = derive(
        _blocking, 4, *extents, min_rows, min_columns, max_columns, _TASK_ELEMENTS // cost
    )
    streaming = _streaming(build, microkernel, views[0], pairs)
    per_call = len(microkernel.results) if isinstance(microkernel, Deinterleave) else 1
    block = matrices, rows, columns
    arguments = Blockwise(grid, microkernel, *block, streaming, pairs, per_call)
    if "writes" not in fields:
        assert isinstance(microkernel, BlockMicrokernel)
        fields["writes"] = [views[index] for index in microkernel.results]
    build.launch(blockwise, arguments, tasks, name=microkernel.name, **fields)


def _streaming(build: Builder, microkernel: Microkernel, result: View, count: int) -> Choice | int:
    """Return a non-temporal form of the microkernel, if the typical result outgrows the caches."""
    size = result.size * result.dtype.itemsize * count
    if not isinstance(microkernel, Formula | Deinterleave) or not result.is_adjacent(-1):
        return 0
    if not build.expects(size, _STREAMED_BYTES):
        return 0
    (is_large,) = derive(_outgrows_caches, 1, size, result.shape[-1] * result.dtype.itemsize)
    return Choice(is_large, (None, Streaming(microkernel.layouts, microkernel)))


@named
def _outgrows_caches(size: int, row_size: int) -> tuple[bool]:
    return (size >= _STREAMED_BYTES and row_size >= _STREAMED_ROW_BYTES,)


@named
@lru_cache(maxsize=256)
def _blocking(
    matrices: int,
    rows: int,
    columns: int,
    min_rows: int,
    min_columns: int,
    max_columns: int,
    elements: int,
) -> tuple[int, int, int, int]:
    """Return the number of tasks, and the matrices, rows and columns of each."""
    if not matrices * rows * columns:
        return 0, 1, 1, 1
    wide = min(columns, max_columns, max(min_columns, elements // min_rows & -64))
    high = min(rows, max(min_rows, elements // wide // min_rows * min_rows))
    deep = max(elements // (wide * high), 1)
    tasks = ceil_div(matrices, deep) * ceil_div(rows, high) * ceil_div(columns, wide)
    return tasks, deep, high, wide


def launch_formula(build: Builder, result: View, expression: Expression) -> View:
    """Add a step that fills `result` with `expression`, in memory order."""
    code, order = linearised(expression), build.order(result)
    operands = code.views
    views = as_matrices([v.broadcast(result.shape).transposed(order) for v in (result, *operands)])
    target, *sources = views = _with_good_rows(views)
    stored = with_views(expression, dict(zip(operands, sources, strict=True)).__getitem__)
    microkernel = Formula(layouts_of(views), code.terms) if code.terms else copy_microkernel(*views)
    cost, in_place = cost_of(code.terms), overwritable(target, sources)
    launch_blockwise(
        build,
        microkernel,
        views,
        cost=cost,
        reads=sources,
        expressions=(stored,),
        in_place=in_place,
    )
    return result


def merge_copies(build: Builder) -> None:
    """Make consecutive copies that interleave one step, which loads a cache line once."""
    steps, build.steps = build.steps, []
    for step in steps:
        earlier, own = _copied(build.steps[-1]) if build.steps else [], _copied(step)
        if not (earlier and own and _interleaves(earlier, *own)):
            build.steps.append(step)
            continue
        build.labels = tuple(dict.fromkeys((*build.steps.pop().info.labels, *step.info.labels)))
        views, microkernel = [*earlier, *own], copy_microkernel(*own)
        pairs = len(views) // 2  # Their block is to stay in L1.
        if _deinterleaves(build, views):
            microkernel = Deinterleave(_copy_layouts(*own) * min(pairs, MAX_WAYS))
        launch_blockwise(
            build,
            microkernel,
            views,
            cost=4 * pairs,
            pairs=pairs,
            writes=views[::2],
            expressions=tuple(views[1::2]),
            reads=views[1::2],
        )


def _copied(step: Step) -> list[View]:
    """Return a copy step's results and sources, alternating."""
    if not (isinstance(step, KernelStep) and step.kernel == blockwise and step.expressions):
        return []
    return step.arguments.grid.origins if isinstance(step.expressions[0], View) else []


def _interleaves(earlier: Sequence[View], result: View, source: View) -> bool:
    """Return whether a copy is independent of the earlier ones, alike and nearby."""
    pairs = list(zip(earlier[:2], (result, source), strict=True))
    gaps = [new.offset - old.offset for old, new in pairs if old.buffer is new.buffer]
    return (
        len(earlier) < 2 * _MAX_PAIRS
        and all(replace(old, buffer=new.buffer, offset=new.offset) == new for old, new in pairs)
        and result.strides != source.strides  # So no result takes the place of a source.
        and source.buffer not in [view.buffer for view in earlier[::2]]
        and any(isinstance(gap, int) and abs(gap) <= _NEAR_BYTES for gap in gaps)
    )


def _deinterleaves(build: Builder, pairs: Sequence[View]) -> bool:
    """Return whether several long results take turns on the elements of one source."""
    result, first = pairs[:2]
    return (
        len(pairs) > 2
        and first.dtype.itemsize == 4
        and build.expects(result.shape[-1], _LONG_ROW)
        and (_access(result), _access(first)) == ("adjacent", "strided")
        and all(x == replace(first, offset=first.offset + 4 * i) for i, x in enumerate(pairs[1::2]))
    )


def _with_good_rows(views: list[View]) -> list[View]:
    """Walk a transposed operand's own fastest axis down the rows, and avoid very short rows."""
    for view in views:
        if _access(view) == "strided" and view.dtype.itemsize in view.strides:
            views = [each.moved(view.strides.index(view.dtype.itemsize), -2) for each in views]
            break
    for axis in (-1, -2)[: views[0].rank - 1]:
        if _is_few(views[0].shape[axis], beside=views[0].shape[axis - 1]):
            views = [view.moved(axis - 1, axis) for view in views]
    return views


def _is_few(dim: Dim, beside: Dim) -> bool:
    return at_least(_FEW_COLUMNS, dim) and not at_least(dim, beside)


def copy_microkernel(result: View, source: View) -> Microkernel:
    is_transposed = (_access(result), _access(source)) == ("adjacent", "strided")
    if (
        is_transposed
        and source.dtype.itemsize == 4
        and source.strides[-2] == 4
        and source.shape[-2] != 1
    ):
        return Transposition()
    return Formula(_copy_layouts(result, source))


def _copy_layouts(result: View, source: View) -> tuple[OperandLayout, ...]:
    """Return a copy's layouts as unsigned integers, so that dtypes of a size share their code."""
    bits = np.dtype(f"u{source.dtype.itemsize}")
    return tuple(layout._replace(dtype=bits) for layout in layouts_of([result, source]))

"""Views in the layout that a kernel needs, copied only if they lack it."""

from collections.abc import Sequence

from interp.ir.dims import Dim
from interp.ir.dtypes import INT64
from interp.lowering.builder import Builder
from interp.lowering.expressions import Apply
from interp.lowering.view import View


def dense_copy(build: Builder, view: View, order: Sequence[int] | None = None) -> View:
    return build.compute(build.empty(view.dtype, view.shape, order), view)


def reshaped(build: Builder, view: View, shape: Sequence[Dim]) -> View:
    """`view` in another shape, through a copy if its strides cannot express that."""
    result = view.reshaped(shape) or dense_copy(build, view).reshaped(shape)
    assert result
    return result


def dense(build: Builder, view: View) -> View:
    return view if view.is_dense else dense_copy(build, view)


def dense_indices(build: Builder, view: View) -> View:
    """Integers as dense int64."""
    if view.dtype == INT64:
        return dense(build, view)
    return build.compute(build.empty(INT64, view.shape), Apply("Cast", INT64, (view,)))

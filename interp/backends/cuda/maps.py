"""Steps that fill a result element by element, from a formula over views and sources."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from interp.backends.cuda.structs import Struct, pack_width, space, tensor, type_name
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import DType
from interp.lowering.expressions import Apply, Expression, Term, allow_in_place, linearised
from interp.lowering.view import Buffer, View, merged

if TYPE_CHECKING:
    from interp.backends.cuda.builder import Builder

THREADS = 256
_SIDE = 32
"""Of the squares that a transposing kernel turns over."""


@dataclass(eq=False)
class Source(Buffer):
    """Elements that a kernel works out as it goes, such as a window's sum or a lookup.

    A view of one is an operand like any other, so what follows it is fused with it.
    """

    name: str = ""
    views: Sequence[View] = ()
    """They broadcast to the result, and are read a pack at a time."""
    shifts: Sequence[Dim] = ()
    """What it moves them by, in any multiples."""
    guides: Sequence[View] = ()
    """They broadcast to the result too, but must not change within a pack."""
    struct: Callable[..., Struct] = lambda rank, only: only
    """From the rank of the step, and the structs of the views and the guides."""

    def as_view(self, dtype: DType, shape: Sequence[Dim]) -> View:
        return View.dense(self, dtype, shape)


def converted(expression: Expression, dtype: DType) -> Expression:
    return expression if expression.dtype == dtype else Apply("Cast", dtype, (expression,))


def filled(
    build: Builder, expression: Expression, shape: Sequence[Dim], order: Sequence[int] | None = None
) -> View:
    """New memory that holds `expression`."""
    return build.compute(build.empty(expression.dtype, shape, order), expression)


def launch_map(build: Builder, result: View, expression: Expression) -> View:
    """The step walks through the result in the order of its memory."""
    operands, terms = linearised(expression)
    sources = [_as_source(view) for view in (result, *operands)]
    walked = _walked(build, result, sources)
    is_plain = not any(source.name for source in sources)
    if not sources[0].name:
        _allow_in_place(sources, walked)
    if is_plain and (axis := _crosswise_axis(build, [view for (view,) in walked])) is not None:
        turned = [view.moved(axis, -2) for (view,) in walked]
        _launch_transpose(build, turned, terms)
        return result
    target = walked[0][0]
    guides = (
        view for s, views in zip(sources, walked, strict=True) for view in views[len(s.views) :]
    )
    width = pack_width(target) if all(view.strides[-1] == 0 for view in guides) else 1
    stored, *loaded = (_struct(s, views, width) for s, views in zip(sources, walked, strict=True))
    source = _formula(build, target.rank, loaded, terms)
    packs = (*target.shape[:-1], target.shape[-1] // width)
    kernel = Struct("Map", [target.rank, width, stored, source], space(packs), stored, source)
    name = next((s.name for s in sources if s.name), "formula" if terms else "copy")
    build.launch(name, kernel, ceil_div(product(packs), THREADS), THREADS)
    return result


def _as_source(view: View) -> Source:
    return view.buffer if isinstance(view.buffer, Source) else Source("given", views=[view])


def _walked(build: Builder, result: View, sources: list[Source]) -> list[list[View]]:
    """Each source's views and guides, in as few axes as all of them allow, but at least one."""
    order = build.order(result)
    groups = [(*source.views, *source.guides) for source in sources]
    views = merged([v.broadcast(result.shape).transposed(order) for each in groups for v in each])
    remaining = (view if view.rank else view.broadcast([1]) for view in views)
    return [list(islice(remaining, len(group))) for group in groups]


def _allow_in_place(sources: list[Source], walked: list[list[View]]) -> None:
    """What a source reads, it reads at other places too."""
    moving = {view.buffer for s in sources if s.name for view in (*s.views, *s.guides)}
    result, *operands = (view for views in walked for view in views)
    allow_in_place(result, [view for view in operands if view.buffer not in moving])


def _struct(source: Source, views: list[View], width: int) -> Struct:
    count = len(source.views)
    packed = (tensor(view, width, source.shifts) for view in views[:count])
    return source.struct(views[0].rank, *packed, *map(tensor, views[count:]))


def _crosswise_axis(build: Builder, views: list[View]) -> int | None:
    """The axis along which the operands are adjacent, if that is not the result's."""
    result, *operands = views
    full = [view for view in operands if 0 not in view.strides]
    if not full or any(view.is_adjacent(-1) for view in full):
        return None
    axis = build.order(full[0])[-1]
    is_worth = min(build.estimate(result.shape[each]) for each in (axis, -1)) >= _SIDE // 2
    return axis if is_worth and axis != result.rank - 1 else None


def _launch_transpose(build: Builder, views: list[View], terms: tuple[Term, ...]) -> None:
    rank, (*outer, rows, columns) = views[0].rank, views[0].shape
    stored, *loaded = map(tensor, views)
    source = _formula(build, rank, loaded, terms)
    squares = (*outer, ceil_div(rows, _SIDE), ceil_div(columns, _SIDE))
    fields = space(squares), rows, columns, stored, source
    kernel = Struct("Transpose", [rank, THREADS, stored, source], *fields)
    build.launch("transpose", kernel, product(squares), THREADS)


def _formula(build: Builder, rank: int, operands: list[Struct], terms: tuple[Term, ...]) -> Struct:
    """A source that applies the functions of `kernels/functions.cuh`."""
    if not terms:
        return operands[0]
    fields = {f"x{i}": operand for i, operand in enumerate(operands)}
    loads = [f"const auto p{i} = x{i}.load<N>(index);" for i in range(len(operands))]
    lines = [f"const auto v{i} = p{i}[k];" for i in range(len(operands))]
    for function, dtype, arguments in terms:
        listed = ", ".join(f"widen(v{i})" for i in arguments)
        if function == "Divisor":
            if "status" not in fields:
                fields["status"] = build.status(lambda *_: "divides an integer by zero")
            listed += ", status"
        lines.append(f"const auto v{len(lines)} = as<{type_name(dtype)}>({function}({listed}));")
    definition = f"""
struct Formula {{
  using Item = {type_name(terms[-1].dtype)};
  {" ".join(f"{field.type} {name};" for name, field in fields.items())}
  template <int N> __device__ Pack<Item, N> load(const Index<{rank}>& index) const {{
    {" ".join(loads)}
    Pack<Item, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) {{
      {" ".join(lines)}
      pack[k] = v{len(lines) - 1};
    }}
    return pack;
  }}
}};"""
    return Struct("Formula", [], *fields.values(), definition=definition)


def restrided(view: View, shape: Sequence[Dim], strides: Sequence[Dim]) -> View:
    """The memory of `view`, walked another way."""
    return replace(view, shape=tuple(shape), strides=tuple(strides))

"""Steps that fill a result element by element, from a formula over views and sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from interp.backends.cuda.builder import Builder
from interp.backends.cuda.structs import (
    COUNTING,
    Struct,
    pack_width,
    space,
    status,
    tensor,
    type_name,
)
from interp.ir.dims import Dim, ceil_div, product
from interp.ir.dtypes import DType
from interp.program.calls import Call, named
from interp.program.expressions import (
    Accumulator,
    Epilogue,
    Expression,
    Term,
    linearised,
    with_views,
)
from interp.program.steps import overwritable
from interp.program.view import Buffer, View, merged

THREADS = 256
_SIDE = 32
"""Of the squares that a transposing kernel turns over."""


@dataclass(frozen=True, eq=False)
class Source(Buffer):
    """Elements that a kernel works out as it goes, such as a window's sum or a lookup.

    A view of one is an operand like any other, so what follows it is fused with it.
    """

    name: str = ""
    reads: Sequence[View] = ()
    """All of the tensors that it looks into."""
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


def filled(
    build: Builder, expression: Expression, shape: Sequence[Dim], order: Sequence[int] | None = None
) -> View:
    """New memory that holds `expression`."""
    return build.compute(build.empty(expression.dtype, shape, order), expression)


def launch_map(build: Builder, result: View, expression: Expression) -> View:
    """The step walks through the result in the order of its memory."""
    code = linearised(expression)
    operands, terms = code.views, code.terms
    sources = [_as_source(view) for view in (result, *operands)]
    walked = _walked(build, result, sources)
    is_plain = not any(source.name for source in sources)
    fields = _step_fields(
        sources,
        walked,
        with_views(
            expression,
            dict(
                zip(
                    operands,
                    (_leaf(v, w) for v, w in zip(operands, walked[1:], strict=True)),
                    strict=True,
                )
            ).__getitem__,
        ),
    )
    if is_plain and (axis := _crosswise_axis(build, [view for (view,) in walked])) is not None:
        turned = [view.moved(axis, -2) for (view,) in walked]
        _launch_transpose(build, turned, terms, fields)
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
    build.launch(name, kernel, ceil_div(product(packs), THREADS), THREADS, **fields)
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


def _leaf(view: View, walked: list[View]) -> Expression:
    """Return an operand as the step's record shows it. A source is computed, and not loaded."""
    is_computed = isinstance(view.buffer, Source) or view.buffer is COUNTING
    return Accumulator(view.dtype) if is_computed else walked[0]


def _step_fields(
    sources: list[Source], walked: list[list[View]], stored: Expression
) -> dict[str, Any]:
    """Return what the step reads and writes. A source reads its tensors at other places too."""
    looked_into = [view for source in sources for view in source.reads]
    if sources[0].name:  # A scatter, which combines into its result.
        return {"reads": looked_into, "writes": sources[0].reads[:1]}
    moving = {view.buffer for s in sources if s.name for view in (*s.views, *s.guides)}
    result, *operands = (view for views in walked for view in views)
    in_place = overwritable(result, [view for view in operands if view.buffer not in moving])
    loaded = [views[0] for s, views in zip(sources[1:], walked[1:], strict=True) if not s.name]
    fields = {"reads": [view for view in (*looked_into, *loaded) if view.buffer is not COUNTING]}
    return fields | {"writes": [result], "expressions": (stored,), "in_place": in_place}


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


def _launch_transpose(
    build: Builder, views: list[View], terms: tuple[Term, ...], listed: dict[str, Any]
) -> None:
    rank, (*outer, rows, columns) = views[0].rank, views[0].shape
    stored, *loaded = map(tensor, views)
    source = _formula(build, rank, loaded, terms)
    squares = (*outer, ceil_div(rows, _SIDE), ceil_div(columns, _SIDE))
    fields = space(squares), rows, columns, stored, source
    kernel = Struct("Transpose", [rank, THREADS, stored, source], *fields)
    build.launch("transpose", kernel, product(squares), THREADS, **listed)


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
                fields["status"] = status(Call.of(_division_error))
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


@named
def _division_error(culprit: int) -> str:
    return "divides an integer by zero"


def finished(build: Builder, sums: View, epilogue: Epilogue) -> View:
    """Apply an epilogue to what a library has computed, in one pass, which works in place."""
    expression = epilogue(sums)
    return sums if expression is sums else filled(build, expression, sums.shape, build.order(sums))


def restrided(view: View, shape: Sequence[Dim], strides: Sequence[Dim]) -> View:
    """The memory of `view`, walked another way."""
    return replace(view, shape=tuple(shape), strides=tuple(strides))

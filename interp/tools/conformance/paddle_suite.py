"""The suite of Paddle's classic shape rules: `.pdmodel` files with fixed and symbolic sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from interp.formats.converters import converter
from interp.ir.dtypes import Array
from interp.model.lod import LoDArray
from interp.ops.paddle.rules import Stored
from interp.support.errors import ShapeError

from .cases import Case
from .compare import agrees, differences
from .engines import Settings

_FLOAT32, _INT32 = 5, 2  # Paddle's codes.
_RTOL, _ATOL = 1e-5, 1e-6


class ExpectedError:
    """A ShapeError that has these words and the operator's name."""

    def __init__(self, *words: str) -> None:
        self.words = words


class Row(NamedTuple):
    operator: str
    name: str
    inputs: list[Array | LoDArray]
    attributes: dict[str, Any]
    expected: list[Any] | ExpectedError
    outputs: int = 1


def _numbers(*shape: int, dtype: str = "float32") -> Array:
    """Return numbers between 1 and 3, in no order."""
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 11 / 5 + 1).astype(dtype).reshape(shape)


_LOD = [[0, 1, 3], [0, 0, 1, 2]]
_REDUCTIONS = ("sum", "mean", "max", "min", "prod", "all", "any")
_ELEMENTWISE: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
    "mod": np.mod,
    "floordiv": np.floor_divide,
}


def all_rows() -> Iterator[Row]:
    for name in _REDUCTIONS:
        yield from _reduction(name)
    for name, combine in _ELEMENTWISE.items():
        yield from _elementwise(f"elementwise_{name}", combine)
    yield from _integers()
    yield from _unstack()


def _reduction(name: str) -> Iterator[Row]:
    op, reduce, on_bools = f"reduce_{name}", getattr(np, name), name in ("all", "any")
    numbers = _numbers(2, 3, 4)
    x = numbers > 1.5 if on_bools else numbers
    deep, sequences = x.reshape(2, 1, 3, 1, 2, 1, 2), LoDArray(x, _LOD)
    whole, out_of_range = [reduce(x).reshape(1)], ExpectedError("dim", "[-3, 2]")
    yield Row(op, "defaults", [x], {}, [reduce(x, 0)])
    yield Row(op, "negative_dims", [x], {"dim": [-1, -3]}, [reduce(x, (0, 2))])
    yield Row(op, "repeated_dim", [x], {"dim": [1, -2]}, [reduce(x, 1)])
    yield Row(op, "keep_dim", [x], {"dim": [1], "keep_dim": True}, [reduce(x, 1, keepdims=True)])
    yield Row(op, "every_axis", [x], {"dim": [-1, -2, -3]}, whole)
    yield Row(op, "reduce_all", [x], {"dim": [1], "reduce_all": True}, whole)
    kept = {"reduce_all": True, "keep_dim": True}
    yield Row(op, "reduce_all_keep_dim", [x], kept, [reduce(x, keepdims=True)])
    yield Row(op, "rank_7", [deep], {"dim": [-1, 2]}, [reduce(deep, (2, 6))])
    yield Row(op, "lod_passes", [sequences], {"dim": [1]}, [LoDArray(reduce(x, 1), _LOD)])
    yield Row(op, "lod_ends_with_axis_0", [sequences], {"dim": [-3]}, [reduce(x, 0)])
    yield Row(op, "lod_ends_with_reduce_all", [sequences], {"dim": [1], "reduce_all": True}, whole)
    yield Row(op, "empty_dim", [x], {"dim": []}, out_of_range)
    yield Row(op, "dim_too_high", [x], {"dim": [0, 3]}, out_of_range)
    yield Row(op, "dim_too_low", [x], {"dim": [-4]}, out_of_range)
    yield Row(op, "reduce_all_checks_dim", [x], {"dim": [3], "reduce_all": True}, out_of_range)
    if on_bools:
        yield Row(op, "numbers", [numbers], {}, ExpectedError("X", "bool"))
        return
    integers, dtypes = x.astype(np.int32), {"in_dtype": _FLOAT32, "out_dtype": _INT32}
    truncated = [reduce(integers, 0).astype(np.int32)]
    yield Row(op, "out_dtype_casts_first", [x], dtypes, truncated)
    yield Row(op, "int32_stays", [integers], {}, truncated)


def _elementwise(op: str, combine: Callable[[Array, Array], Array]) -> Iterator[Row]:
    x = _numbers(2, 3, 4, 5)
    placements: dict[str, tuple[tuple[int, ...], int, tuple[int, ...]]] = {
        "scalar": ((), -1, ()),
        "last_axis": ((5,), -1, (5,)),
        "last_axes": ((4, 5), -1, (4, 5)),
        "middle_axes": ((3, 4), 1, (3, 4, 1)),
        "first_axis": ((2,), 0, (2, 1, 1, 1)),
        "trailing_one": ((2, 1), 0, (2, 1, 1, 1)),
        "overhanging_ones": ((5, 1, 1), 3, (5,)),
        "equal_rank_shifted": ((3, 4, 1, 1), 1, (3, 4, 1)),
    }
    for name, (shape, axis, aligned) in placements.items():
        y = _numbers(*shape) + np.float32(0.07)
        yield Row(op, name, [x, np.asarray(y)], {"axis": axis}, [combine(x, y.reshape(aligned))])
    same = combine(x, x)
    yield Row(op, "lod_of_x", [LoDArray(x, _LOD), x], {}, [LoDArray(same, _LOD)])
    yield Row(op, "not_lod_of_y", [x, LoDArray(x, _LOD)], {}, [same])
    yield Row(op, "y_of_higher_rank", [_numbers(5), x], {}, ExpectedError("rank of Y", "[0, 1]"))
    yield Row(op, "axis_too_low", [x, _numbers(5)], {"axis": -2}, ExpectedError("axis", "[-1, 3]"))
    yield Row(
        op, "axis_too_high", [x, _numbers(4, 5)], {"axis": 3}, ExpectedError("axis", "[-1, 2]")
    )
    yield Row(op, "sizes_differ", [x, _numbers(4)], {"axis": 1}, ExpectedError("axis 1", "4 ≠ 3"))
    yield Row(op, "x_is_not_stretched", [x[:1], x], {}, ExpectedError("Y", "2 ≠ 1"))


def _integers() -> Iterator[Row]:
    inputs: list[Array | LoDArray] = [np.array([-7, 7, -7, 7]), np.array([2, -2, -2, 2])]
    yield Row("elementwise_div", "truncates", inputs, {}, [np.array([-3, -3, 3, 3])])
    yield Row("elementwise_floordiv", "floors", inputs, {}, [np.array([-4, -4, 3, 3])])
    yield Row("elementwise_mod", "sign_of_divisor", inputs, {}, [np.array([1, -1, -1, 1])])


def _unstack() -> Iterator[Row]:
    def row(name: str, x: Array, expected: Any, outputs: int, **attributes: int) -> Row:
        return Row("unstack", name, [x], attributes, expected, outputs)

    for dtype in ("float32", "float64", "int32", "int64"):
        x = _numbers(2, 3, 4, dtype=dtype)
        yield row(dtype, x, list(x), 2, num=2)
    yield row("negative_axis", x, list(x.swapaxes(0, 1)), 3, axis=-2, num=3)
    yield row("vector", x[0, 0], list(map(np.asarray, x[0, 0])), 4, num=4)
    yield row("axis_too_high", x, ExpectedError("axis", "[-3, 2]"), 2, axis=3, num=2)
    yield row("axis_too_low", x, ExpectedError("axis", "[-3, 2]"), 2, axis=-4, num=2)
    yield row("num_zero", x, ExpectedError("num", "at least 1"), 2, num=0)
    yield row("num_is_not_the_outputs", x, ExpectedError("num", "outputs", "2 ≠ 3"), 3, num=2)
    yield row("num_is_not_the_length", x, ExpectedError("num", "axis 0", "3 ≠ 2"), 3, num=3)
    yield row("bool", x > 1, ExpectedError("X", "float32, float64, int32, int64"), 2, num=2)


@dataclass(frozen=True)
class RuleCase(Case):
    row: Row

    def operator(self) -> str:
        return self.row.operator


def paddle_cases() -> list[Case]:
    return [RuleCase("paddle", f"{row.operator}_{row.name}", row) for row in all_rows()]


def failures(row: Row, settings: Settings) -> Iterator[str]:
    for symbolic in (False, True):
        if not isinstance(row.expected, ExpectedError):
            yield from _differences(row.expected, *_answer(row, settings, symbolic=symbolic))
            continue
        try:
            _answer(row, settings, symbolic=symbolic)
        except ShapeError as error:
            # With symbolic sizes the message lacks the numbers, so only the operator is checked.
            words = (row.operator, *(() if symbolic else row.expected.words))
            yield from (f"the error lacks {w!r}: {error}" for w in words if w not in str(error))
        else:
            yield "is accepted, but must be refused"


def program_of(row: Row, *, symbolic: bool = False, **options: Any) -> bytes:
    inputs = {
        slot: Stored(x.dtype, (-1,) * len(x.shape) if symbolic else x.shape)
        for slot, x in feeds_of(row).items()
    }
    outputs = {"Y" if row.operator == "unstack" else "Out": [f"y{i}" for i in range(row.outputs)]}
    write = converter("paddle").write_operation
    return write(row.operator, inputs, outputs, row.attributes, **options)


def feeds_of(row: Row) -> dict[str, Any]:
    return dict(zip("XY", row.inputs, strict=False))


def _answer(row: Row, settings: Settings, *, symbolic: bool) -> tuple[list[Any], list[Any]]:
    program, feeds = program_of(row, symbolic=symbolic), feeds_of(row)
    model = replace(settings, precision="float32").load(program, paddle_rules="classic")
    results = model.run(feeds)
    inferred = model.infer_shapes({name: x.shape for name, x in feeds.items()})
    return list(results.values()), [inferred[name].type for name in results]


def _differences(expected: list[Any], results: list[Any], inferred: list[Any]) -> Iterator[str]:
    for wanted, result, type_ in zip(expected, results, inferred, strict=True):
        yield from differences(np.asarray(result), np.asarray(wanted), _RTOL, _ATOL)
        if (lod := getattr(result, "lod", None)) != (wanted_lod := getattr(wanted, "lod", None)):
            yield f"has the LoD {lod}, not {wanted_lod}"
        if not agrees(type_, np.asarray(wanted)):
            yield f"is inferred as {type_}"

"""Paddle's classic rules, as cases that hold and cases that are refused."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import Array
from interp.model.lod import LoDArray

_FLOAT32, _INT32 = 5, 2  # Paddle's codes.


class Refusal(NamedTuple):
    words: tuple[str, ...]
    """What the ShapeError must say, besides the operator's name."""


class Row(NamedTuple):
    operator: str
    name: str
    inputs: list[Array | LoDArray]
    attributes: dict[str, Any]
    expected: list[Any] | Refusal
    outputs: int = 1


def _numbers(*shape: int, dtype: str = "float32") -> Array:
    """Between 1 and 3, in no order."""
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 11 / 5 + 1).astype(dtype).reshape(shape)


def _refused(*words: str) -> Refusal:
    return Refusal(words)


_LOD = [[0, 1, 3], [0, 0, 1, 2]]
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "all": np.all,
    "any": np.any,
}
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
    for name, reduce in _REDUCTIONS.items():
        yield from _reduction(f"reduce_{name}", reduce, on_truths=name in ("all", "any"))
    for name, combine in _ELEMENTWISE.items():
        yield from _elementwise(f"elementwise_{name}", combine)
    yield from _integers()
    yield from _unstack()


def _reduction(op: str, reduce: Callable[..., Any], *, on_truths: bool) -> Iterator[Row]:
    numbers = _numbers(2, 3, 4)
    x = numbers > 1.5 if on_truths else numbers
    deep, sequences = x.reshape(2, 1, 3, 1, 2, 1, 2), LoDArray(x, _LOD)
    whole, out_of_range = [reduce(x).reshape(1)], _refused("dim", "[-3, 2]")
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
    if on_truths:
        yield Row(op, "numbers", [numbers], {}, _refused("X", "bool"))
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
    yield Row(op, "y_of_higher_rank", [_numbers(5), x], {}, _refused("rank of Y", "[0, 1]"))
    yield Row(op, "axis_too_low", [x, _numbers(5)], {"axis": -2}, _refused("axis", "[-1, 3]"))
    yield Row(op, "axis_too_high", [x, _numbers(4, 5)], {"axis": 3}, _refused("axis", "[-1, 2]"))
    yield Row(op, "sizes_differ", [x, _numbers(4)], {"axis": 1}, _refused("axis 1", "4 ≠ 3"))
    yield Row(op, "x_is_not_stretched", [x[:1], x], {}, _refused("Y", "2 ≠ 1"))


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
    yield row("axis_too_high", x, _refused("axis", "[-3, 2]"), 2, axis=3, num=2)
    yield row("axis_too_low", x, _refused("axis", "[-3, 2]"), 2, axis=-4, num=2)
    yield row("num_zero", x, _refused("num", "at least 1"), 2, num=0)
    yield row("num_is_not_the_outputs", x, _refused("num", "outputs", "2 ≠ 3"), 3, num=2)
    yield row("num_is_not_the_length", x, _refused("num", "axis 0", "3 ≠ 2"), 3, num=3)
    yield row("bool", x > 1, _refused("X", "float32, float64, int32, int64"), 2, num=2)

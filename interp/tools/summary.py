"""Summaries of values: as text for people, and as plain data for `--json`."""

import sys
from textwrap import indent
from typing import Any

import numpy as np

from interp.ir.dtypes import BOOL, STRING, UINT8, Array, dtype_name, in_numpy_dtype, is_float
from interp.ir.types import Data, TensorType, Type, type_of
from interp.model.lod import LoDArray
from interp.tools.elements import arrays_in

_MAX_ELEMENTS = 12
_MAX_ITEMS = 4
_MAX_LINE = 200
_TOP_COUNT = 5


def summarise(data: Data) -> str:
    """Return the type, and then indented lines about the contents."""
    if data is None:
        return "absent"
    if isinstance(data, LoDArray):
        levels = (f"\n  LoD: {_elements(np.array(level))}" for level in data.lod)
        return summarise(data.data) + "".join(levels)
    if isinstance(data, np.ndarray):
        lines = _array_lines(data)
    else:
        keyed = list(data.items() if isinstance(data, dict) else enumerate(data))
        shown = keyed[: _MAX_ELEMENTS if isinstance(data, dict) else _MAX_ITEMS]
        lines = [f"{key!r}: {_item(item)}" for key, item in shown]
        lines += [f"... {len(keyed) - len(shown):,} more"] * (len(keyed) > len(shown))
    title = "an empty sequence" if isinstance(data, list) and not data else str(type_of(data))
    return "\n".join([title, *(indent(line, "  ") for line in lines)])


def summary_line(data: Data) -> str:
    """Return one line: the type, and the range and mean or the few elements."""
    if isinstance(data, LoDArray):
        return summary_line(data.data)
    if not isinstance(data, np.ndarray):
        return summarise(data).partition("\n")[0]
    array = data if data.dtype == STRING else in_numpy_dtype(data)
    is_short = array.size == 1 or (array.size <= _MAX_ITEMS and not is_float(array.dtype))
    contents = _elements(array) if is_short else _statistics_line(array)
    return f"{type_of(data)}  {contents}".rstrip()


def _item(item: Data) -> str:
    return summarise(item) if isinstance(item, np.ndarray | list | dict) else _element(item)


def _element(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float | complex) else repr(value)


def _array_lines(array: Array) -> list[str]:
    array = array if array.dtype == STRING else in_numpy_dtype(array)
    if array.size <= _MAX_ELEMENTS:
        lines = [_elements(array)] if array.size else []
    else:
        lines = [_elements(array.reshape(-1)), *filter(None, [_statistics_line(array)])]
    if is_float(array.dtype) and _TOP_COUNT < array.size == array.shape[-1]:
        row = array.reshape(-1)
        best = np.argsort(-row, kind="stable")[:_TOP_COUNT]
        lines.append("largest: " + ", ".join(f"[{i}] {row[i]:.6g}" for i in best))
    return lines


def _elements(array: Array) -> str:
    text = np.array2string(
        array,
        max_line_width=sys.maxsize,
        separator=", ",
        threshold=_MAX_ELEMENTS,
        formatter={"all": lambda x: _element(x.item() if isinstance(x, np.generic) else x)},
    )
    text = " ".join(line.strip() for line in text.split("\n") if line)
    return text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]} ..."


def _statistics_line(array: Array) -> str:
    return "  ".join(f"{name} {_element(value)}" for name, value in _statistics(array).items())


def _statistics(array: Array) -> dict[str, float]:
    """Return the range and mean of the finite elements, and counts of the others."""
    if array.dtype.kind == "b":
        return {"true": int(np.count_nonzero(array))}
    if array.dtype.kind not in "iuf":
        return {}
    is_finite = np.isfinite(array)
    finite = array if is_finite.all() else array[is_finite]
    found = {}
    if finite.size:
        with np.errstate(over="ignore", invalid="ignore"):
            mean = finite.mean(dtype=np.float64)
        found = {"min": finite.min().item(), "max": finite.max().item(), "mean": mean.item()}
    if finite is array:
        return found
    others = {"nan": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
    return found | {name: count for name, count in others.items() if count}


def describe_range(data: Data) -> dict[str, Any]:
    """Return the type, the finite `min`, `max` and `mean` or None, and a `non_finite` count."""
    flat = [
        x.view(UINT8).ravel() if x.dtype == BOOL else in_numpy_dtype(x).ravel()
        for x in arrays_in(data)
        if x.dtype != STRING
    ]
    found = _statistics(flat[0] if len(flat) == 1 else np.concatenate(flat)) if flat else {}
    numbers = {name: found.get(name) for name in ("min", "max", "mean")}
    others = found.get("nan", 0) + found.get("infinite", 0)
    return describe_type(type_of(data)) | numbers | {"non_finite": others}


def describe(data: Data, *, values: bool) -> dict[str, Any]:
    """Return the type and statistics, and with `values` the contents."""
    if isinstance(data, LoDArray):
        return describe(data.data, values=values) | {"lod": data.lod}
    found = describe_type(type_of(data))
    if isinstance(data, np.ndarray) and data.dtype != STRING:
        found |= _statistics(in_numpy_dtype(data))
    return found | {"values": data} if values else found


def describe_type(type_: Type) -> dict[str, Any]:
    """Return a type as plain data. Only a tensor has a `dtype` and a `shape`."""
    if not isinstance(type_, TensorType):
        return {"type": str(type_), "dtype": None, "shape": None}
    shape = type_.dims and [dim if isinstance(dim, int) else str(dim) for dim in type_.dims]
    return {"type": str(type_), "dtype": dtype_name(type_.dtype), "shape": shape}

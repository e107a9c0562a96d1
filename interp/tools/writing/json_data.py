"""Values as JSON, which has no NaN, no complex numbers and no integer keys of its own."""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from interp.ir.dtypes import in_numpy_dtype


def dump_json(document: object) -> str:
    """Return strict JSON, with strings such as "NaN" and "1+2j" for the numbers that it lacks."""
    return json.dumps(_plain(document), allow_nan=False)


def _plain(item: Any) -> object:
    if isinstance(item, float):
        return item if math.isfinite(item) else json.dumps(item)
    if isinstance(item, int | str | None):
        return item
    if isinstance(item, np.ndarray | np.generic):
        array = in_numpy_dtype(np.asarray(item))
        kind = array.dtype.kind
        is_plain = kind in "biuU" or (kind == "f" and np.isfinite(array).all())
        return array.tolist() if is_plain else _plain(array.tolist())
    if dataclasses.is_dataclass(item):
        item = vars(item)
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return str(item).strip("()") if isinstance(item, complex) else str(item)

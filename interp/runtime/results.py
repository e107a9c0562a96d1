"""Results that belong to the caller."""

import numpy as np

from interp.ir.types import Data


def owned(results: list[Data]) -> list[Data]:
    """Copy each array that is a view, a constant, an input or listed twice."""
    seen: set[int] = set()
    return [_own(result, seen) for result in results]


def _own(data: Data, seen: set[int]) -> Data:
    if isinstance(data, np.ndarray):
        flags = data.flags
        if id(data) in seen or not (flags.owndata and flags.writeable and flags.c_contiguous):
            return data.copy()
        seen.add(id(data))
        return data
    if isinstance(data, list):
        return [_own(item, seen) for item in data]
    return dict(data) if isinstance(data, dict) else data

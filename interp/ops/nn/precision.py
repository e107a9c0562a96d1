"""Attributes that name the dtype which a step is computed in."""

from interp.ir.dtypes import DType, dtype_name, is_float
from interp.support.errors import ModelError


def require_precision(dtype: DType, attribute: str) -> None:
    if not is_float(dtype):
        raise ModelError(f"needs {attribute} to be a float type, not {dtype_name(dtype)}")

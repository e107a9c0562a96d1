"""Conversion of the type of a `NodeArg` to those of NumPy and PyTorch."""

import sys
from typing import Any

from interp.formats.converters import converter
from interp.ir.dtypes import DType, dtype_name, dtype_named
from interp.ir.types import TensorType
from interp.onnxruntime.descriptions import type_name


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _dtype(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        # Whoever asks for it has imported torch, which interp never does.
        return getattr(sys.modules["torch"], dtype_name(_dtype(ort_type)))


def _dtype(ort_type: str) -> DType:
    for dtype in map(dtype_named, converter("onnx").DTYPE_NAMES.values()):
        if type_name(TensorType(dtype, None)) == ort_type:
            return dtype
    raise ValueError(f"{ort_type} is not the type of a tensor")

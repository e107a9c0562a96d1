"""The ONNX format."""

from .model import external_files, read_model
from .opsets import known_opsets
from .types import DTYPE_NAMES
from .values import read_value

__all__ = ["DTYPE_NAMES", "external_files", "known_opsets", "read_model", "read_value"]

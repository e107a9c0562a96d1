"""The ONNX format."""

from .model import external_files, read_model
from .opsets import known_opsets
from .values import read_value

__all__ = ["external_files", "known_opsets", "read_model", "read_value"]

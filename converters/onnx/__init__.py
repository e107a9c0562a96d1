"""The ONNX format."""

from .model import external_files, read_model
from .values import read_value

__all__ = ["external_files", "read_model", "read_value"]

"""Export to standard ONNX: a graph is legalised, converted to one opset, and serialised."""

from .model import ModelWriter

__all__ = ["ModelWriter"]

"""Any graph as standard ONNX: lowered to ONNX's operators, spelled in one opset, then encoded."""

from .model import ModelWriter

__all__ = ["ModelWriter"]

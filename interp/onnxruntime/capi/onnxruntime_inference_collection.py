"""The module in which ONNX Runtime defines its classes."""

from interp.onnxruntime.binding import IOBinding
from interp.onnxruntime.session import InferenceSession
from interp.onnxruntime.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]

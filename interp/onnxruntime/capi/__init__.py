"""The inner modules from which libraries import ONNX Runtime's exceptions and classes."""

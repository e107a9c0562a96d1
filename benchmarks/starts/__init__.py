"""How soon a process gives its first result, and in how much memory, against ONNX Runtime's."""

"""ONNX Runtime's contrib operators that published models contain, as expansions."""

"""ONNX Runtime's own operators that published models contain, as expansions."""

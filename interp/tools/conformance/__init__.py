"""Conformance testing: an engine's score on cases whose results are known."""

SUITES = {
    "node": "one operator each, with its expanded forms",
    "simple": "small models",
    "light": "image classifiers with constant weights",
    "pytorch-converted": "layers exported from PyTorch (onnx 1.23)",
    "pytorch-operator": "operators exported from PyTorch (onnx 1.23)",
    "paddle": "Paddle's classic shape rules",
}
"""The summary of each suite. `--help` reads it, so this module imports nothing."""

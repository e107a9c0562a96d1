"""A small convolutional classifier of handwritten digits, which `train.py` makes."""

from pathlib import Path

MODEL = Path(__file__).with_name("digits.onnx")
SAMPLE = Path(__file__).with_name("sample.npy")
SAMPLE_DIGIT = 7

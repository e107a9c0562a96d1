"""The catalogue's models, each loaded once into interp and into ONNX Runtime."""

from functools import cache

import interp
from benchmarks.engines import load_onnxruntime
from models.agreement import disagreements
from models.catalogue import CATALOGUE


@cache
def ours(name, optimize=True):
    return interp.load(CATALOGUE[name].path(), optimize=optimize).run


@cache
def oracle(name):
    return load_onnxruntime(CATALOGUE[name].path(), threads=1)


def assert_agree(actual, expected):
    assert list(actual) == list(expected)
    assert disagreements(actual, expected) == {}


def checked_run(name, feeds, optimize=True):
    """interp's outputs, once they are known to be ONNX Runtime's."""
    expected = oracle(name)(feeds)
    actual = ours(name, optimize)(feeds)
    assert_agree(actual, expected)
    return actual

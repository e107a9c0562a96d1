"""A model that is dropped frees its memory at once, without a call to the collector."""

import gc
import weakref

import numpy as np
import pytest

import interp
from tests.cpu.sketch import text_model


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def _used(size):
    proto = text_model(f"float[n, {size}] x", "p = MatMul(x, w); y = Softmax(p)", w=_ones(size))
    model = interp.load(proto)
    for _ in range(2):
        result = model.run({"x": _ones(size)})["y"]
    return model, result


def _ones(size):
    return np.ones((size, size), np.float32)


def test_large_weights_and_their_packed_copies_go():
    model, result = _used(1024)
    packed = [reference for _, reference in model.backend._machine._packed.values()]
    references = [weakref.ref(model.find("w").constant), *packed]
    del model
    assert [reference() for reference in references] == [None, None]
    assert (result == 1 / 1024).all()


def test_the_arena_of_a_model_with_small_weights_goes():
    model, _ = _used(8)
    arena = weakref.ref(model.backend._machine._arenas[0])
    del model
    assert arena() is None

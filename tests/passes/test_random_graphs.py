"""The optimised run of a random graph agrees with the run of the graph as written."""

import numpy as np
import onnx.printer
import pytest
from hypothesis import settings

import interp
from tests.helpers import assert_close
from tests.passes.random_steps import random_graph

SIZES = [(5, 3), (2, 7), (1, 4), (3, 1), (0, 3), (6, 6), (2, 0), (1, 1), (19, 2)]


def assert_agrees(actual, expected):
    """A sum's error goes with the size of its terms, and not with its own."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_close(actual, expected, rtol=1e-4, atol=1e-4 * largest)


@pytest.mark.parametrize("seed", range(settings().max_examples))
def test_random_graph(seed):
    builder, proto = random_graph(seed)
    print(onnx.printer.to_text(proto.graph))
    plain, optimised = interp.load(proto, optimize=False), interp.load(proto)
    compared = 0
    for n, m in SIZES:
        feeds = builder.feeds({"n": n, "m": m})
        try:
            expected = plain.run(feeds)
        except interp.Error:  # A window or an index does not fit into these sizes.
            continue
        given = {name: x.copy() for name, x in feeds.items()}
        for name, actual in optimised.run(given).items():
            assert_agrees(actual, expected[name])
        assert_close(list(given.values()), list(feeds.values()), rtol=0, atol=0)
        compared += 1
    assert compared

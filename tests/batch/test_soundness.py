"""Whatever the proof calls independent must give each row what that row gets alone."""

from dataclasses import replace

import numpy as np
import pytest

from interp import InputError
from interp.tools.batch.independence.proof import prove, with_replacements
from tests.batch.random_graphs import ROWS, Maker
from tests.helpers import assert_close

GRAPHS = 50


def share(result, axis, row, count):
    if isinstance(result, list):
        return [share(item, axis, row, count) for item in result]
    return result if axis is None else np.split(result, count, axis)[row]


def check(seed, *, is_fixed):
    """Return how many of a random graph's values are proved to hold rows, and how many not."""
    maker = Maker(seed, is_fixed=is_fixed)
    model = maker.model(steps=20)
    graph, shape = model.source.graph, maker.shape(maker.inputs[0])
    proof = prove(graph, [maker.input_fact] * 2, maker.count_dim, maker.sizes)
    assert all(guard.holds(maker.sizes) for guard in proof.guards)
    if not (names := [*proof.axes]):
        return 0, len(graph.outputs)
    batched = model.derived(
        replace(model.source, graph=with_replacements(graph, proof.replacements))
    )
    count, copies = (ROWS, ROWS) if is_fixed else (maker.random.choice([2, ROWS]), 1)
    feeds = {name: maker.floats(count, *shape[1:]) for name in "ab"}
    row = maker.random.randrange(count)
    feeds["a"].reshape(count, -1)[row - 1, 0] = maker.random.choice([np.nan, 30, -30])
    try:
        together = batched.run(feeds, names)
    except InputError:  # An index is out of range, and a job would halve the batch.
        return 0, 0
    alone = model.run({name: x[[row] * copies] for name, x in feeds.items()}, names)
    for name, axis in proof.axes.items():
        found = share(together[name], axis, row, count)
        assert_close(found, share(alone[name], axis, 0, copies), rtol=1e-3, atol=1e-3)
    return sum(axis is not None for axis in proof.axes.values()), len(graph.outputs) - len(names)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_what_is_proved_independent_is_what_each_row_gets_alone(is_fixed):
    proved, unproved = np.sum([check(seed, is_fixed=is_fixed) for seed in range(GRAPHS)], axis=0)
    assert min(proved, unproved) > 3 * GRAPHS

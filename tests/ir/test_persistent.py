"""Persistent lists, against Python's own."""

import random
from operator import add

from interp.support.persistent import PersistentList


def test_edits_agree_with_a_list_and_leave_earlier_versions_alone():
    rng = random.Random(0)
    versions = [(PersistentList(range(300)), list(range(300)))]
    for step, share in enumerate([0.8] * 600 + [0.0] * 800 + [0.9] * 100):
        tree, items = versions[-1]
        if rng.random() < share or not items:
            at = rng.choice([0, len(items), rng.randint(0, len(items))])
            versions.append((tree.inserted(at, -step), [*items[:at], -step, *items[at:]]))
        else:
            at = rng.randrange(len(items))
            assert tree[at] == items[at]
            versions.append((tree.erased(at), items[:at] + items[at + 1 :]))
    assert min(len(items) for _, items in versions) == 0
    assert all((len(tree), list(tree)) == (len(items), items) for tree, items in versions)


def test_a_sum_passes_over_zeros():
    dense, pairs = PersistentList(range(500)), []
    sparse = dense.zeros_like(lambda item: 0).erased(77).inserted(77, 1000)
    total = sparse.added(dense, lambda *pair: pairs.append(pair) or sum(pair))
    assert list(total) == [*range(77), 1077, *range(78, 500)]
    assert len(pairs) == 1
    assert list(dense.added(dense, add)) == list(range(0, 1000, 2))

"""Symbolic sizes agree with integer arithmetic wherever every symbol is at least 1."""

import itertools
import operator
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp.ir.dims import (
    at_least,
    ceil_div,
    differ,
    evaluate,
    maximum,
    minimum,
    substitute,
    symbol,
    symbol_name,
    symbols_of,
)

h, w = symbol("h"), symbol("w")
POINTS = [{"h": a, "w": b} for a, b in itertools.product([1, 2, 3, 7, 40], repeat=2)]
DIVISIONS = [operator.floordiv, operator.mod]
OPERATIONS = [operator.add, operator.sub, operator.mul, minimum, maximum, *DIVISIONS]


def branches(trees):
    by_constant = st.tuples(st.sampled_from(DIVISIONS), trees, st.sampled_from([2, 3, 4, 6, -2]))
    return st.tuples(st.sampled_from(OPERATIONS), trees, trees) | by_constant


trees = st.recursive(st.sampled_from("hw") | st.integers(-4, 6), branches, max_leaves=7)


def compute(tree, leaves):
    """A tree's value on ints or on dims; None if it divides by zero."""
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    operation, a, b = tree[0], compute(tree[1], leaves), compute(tree[2], leaves)
    return None if None in (a, b) or (operation in DIVISIONS and b == 0) else operation(a, b)


def as_dim(tree):
    return compute(tree, {"h": h, "w": w})


def values(*forest):
    """Each point at which all the trees have a value, with those values."""
    rows = ((point, *(compute(tree, point) for tree in forest)) for point in POINTS)
    return [row for row in rows if None not in row]


@given(trees)
def test_a_dim_evaluates_as_its_arithmetic_does(tree):
    dim = as_dim(tree)
    for point, expected in values(tree):
        assert evaluate(dim, point) == expected
        assert substitute(dim, point) == expected


@given(trees, trees)
def test_what_is_called_certain_is_true(left, right):
    if rows := values(left, right):
        a, b = as_dim(left), as_dim(right)
        assert not at_least(a, b) or all(x >= y for _, x, y in rows)
        assert not differ(a, b) or all(x != y for _, x, y in rows)
        assert a != b or (hash(a) == hash(b) and all(x == y for _, x, y in rows))


@given(trees)
def test_no_bound_is_claimed_beyond_the_values(tree):
    if found := [value for _, value in values(tree)]:
        assert not at_least(as_dim(tree), min(found) + 1)
        assert not at_least(max(found) - 1, as_dim(tree))


@given(trees, st.sampled_from([w, 2 * w, h + w, (w + 1) // 2, h * w, minimum(w, 3)]))
def test_substituting_a_dim_composes(tree, inner):
    for point in POINTS[::3]:
        expected = compute(tree, point | {"h": evaluate(inner, point)})
        assert (
            expected is None or evaluate(substitute(as_dim(tree), {"h": inner}), point) == expected
        )


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        ((h + 1) * (h - 1) - h * h, "-1"),
        (h * w * 12 // (w * 3), "4*h"),
        ((h * h - w * w) // (h + w), "h-w"),
        ((4 * h + 2) % 4, "2"),
        (h // 2 // 2, "h//4"),
        (ceil_div(ceil_div(h, 2), 16), "(h+31)//32"),
        (maximum(h, 1), "h"),
        (minimum(h, h // 2), "h//2"),
        (minimum(h, 5) - minimum(5, h), "0"),
    ],
)
def test_equal_meanings_have_one_form(dim, text):
    assert str(dim) == text


@pytest.mark.parametrize(
    ("a", "b"),
    [(h * w, 1), (h * w, h), (h, h // 2), (h, minimum(h, 5)), (3, h % 4), (ceil_div(h, 8) * 8, h)],
)
def test_common_bounds_are_proved(a, b):
    assert at_least(a, b)


def test_a_symbol_may_be_named_like_an_expression():
    named = symbol("h//2")
    assert symbol_name(named) == "h//2"
    assert named * (h // 2) == (h // 2) * named
    assert symbols_of([named - h // 2]) == {"h", "h//2"}


def test_a_dim_survives_pickling():
    dim = maximum(h // 2, w) * h
    assert pickle.loads(pickle.dumps(dim)) == dim

"""Compiled sizes give what the evaluator gives."""

import operator
from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from interp.ir.dims import maximum, minimum, symbol
from interp.program.calls import Evaluator, derive, named
from interp.program.open_sizes import OpenSizes

_NAMES = ["a", "past + 1", "?7", '"]; raise SystemExit #']
_SIZES = st.fixed_dictionaries(dict.fromkeys(_NAMES, st.integers(1, 50)))
_OPERATIONS = st.sampled_from(
    [operator.add, operator.sub, operator.mul, minimum, maximum, lambda a, b: a // maximum(b, 2)]
)
_DIMS = st.recursive(
    st.integers(-9, 9) | st.sampled_from(_NAMES).map(symbol),
    lambda dims: st.builds(lambda f, a, b: f(a, b), _OPERATIONS, dims, dims),
    max_leaves=6,
)


class Pair(NamedTuple):
    left: object
    right: object


@named
def _halves(pair, label):
    return pair.left // 2, pair.right + len(label)


@given(_DIMS, _DIMS, _SIZES, _SIZES, st.sets(st.sampled_from(_NAMES)))
def test_compiled_sizes_are_the_evaluators(a, b, first, later, symbols):
    items = [a, (b, (a,), "text"), *derive(_halves, 2, Pair(a, b), "label")]
    sizes = first | {name: later[name] for name in symbols}
    assert OpenSizes(first, symbols).compiled(items)(sizes) == [*map(Evaluator(sizes), items)]

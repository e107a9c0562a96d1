"""Symbolic views against NumPy's strides."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.ir.dims import evaluate, product, symbol
from interp.ir.dtypes import INT64
from interp.ir.guards import collecting_guards
from interp.program.view import Buffer, View, merged

N, M = symbol("n"), symbol("m")
SIZES = [{"n": 1, "m": 1}, {"n": 2, "m": 3}, {"n": 3, "m": 1}]
MEMORY = np.arange(10_000)


def _dense(*shape):
    return View.dense(Buffer("computed"), INT64, shape)


def _elements(view, sizes):
    """NumPy refuses strides that leave the memory."""
    shape, strides, (offset,) = (
        [evaluate(dim, sizes) for dim in dims] for dims in (view.shape, view.strides, [view.offset])
    )
    return np.ndarray(shape, INT64, MEMORY, offset, strides)


@st.composite
def views(draw):
    view = _dense(*draw(st.lists(st.sampled_from([1, 2, 3, N, M, 2 * N]), max_size=4)))
    for axis, dim in enumerate(view.shape):
        spans = [(0, dim, 1)] * 4 + [(dim - 1, dim, -1), (0, (dim + 1) // 2, 2), (0, dim, 0)]
        view = view.narrowed(axis, *draw(st.sampled_from(spans)))
    return view.transposed(draw(st.just(range(view.rank)) | st.permutations(range(view.rank))))


@given(views(), st.data())
def test_a_reshaped_view_has_the_same_elements(view, data):
    factors = [f for dim in view.shape for f in ((2, N, 1) if dim == 2 * N else (dim,))]
    factors = data.draw(st.just(factors) | st.permutations(factors))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(factors)), max_size=3)))
    shape = [product(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    result = view.reshaped(shape)
    assert result or not view.is_dense
    for sizes in SIZES if result else ():
        assert result.shape == tuple(shape)
        assert _elements(result, sizes).ravel().tolist() == _elements(view, sizes).ravel().tolist()


@given(views())
def test_merged_views_pair_the_same_elements(view):
    pair = [view, _dense(*view.shape)]
    for before, after in zip(pair, merged(pair), strict=True):
        for sizes in SIZES:
            assert (_elements(before, sizes).ravel() == _elements(after, sizes).ravel()).all()


@given(views())
def test_a_dense_view_is_contiguous_for_all_sizes(view):
    assert not view.is_dense or all(_elements(view, sizes).flags.c_contiguous for sizes in SIZES)


def test_axes_that_a_transposition_parts_cannot_be_joined():
    view = _dense(N, M, 6).transposed([1, 0, 2])
    assert view.reshaped([N * M, 6]) is None
    assert view.reshaped([M, N, 2, 3]).strides == (48, 48 * M, 24, 8)


@pytest.mark.parametrize("change", [View.reshaped, View.broadcast])
def test_a_view_never_grows_past_its_memory_unnoticed(change):
    with pytest.raises(interp.ShapeError):
        change(_dense(2, 3), [4, 3])
    with collecting_guards() as conditions:
        change(_dense(N, 3), [M, 3])
    (condition,) = conditions.found
    assert [condition.holds(sizes) for sizes in SIZES] == [True, False, False]

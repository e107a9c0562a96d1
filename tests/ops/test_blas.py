"""Products and determinants in blocks."""

import numpy as np
import pytest

from interp.ops.blas import matmul
from interp.ops.linalg.determinant import determinants
from interp.support.deadline import watching


@pytest.fixture(autouse=True)
def _no_gemm_is_small(monkeypatch):
    monkeypatch.setattr("interp.ops.blas._FEW_FMAS", -1)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9, 5), (5, 7)),
        ((5,), (5, 7)),
        ((9, 5), (5,)),
        ((50,), (50,)),
        ((3, 1, 4, 5), (2, 5, 7)),
        ((5,), (3, 5, 7)),
        ((3, 4, 5), (5,)),
        ((1, 9, 5), (1, 5, 1)),
        ((4, 0), (0, 3)),
        ((0, 4, 5), (5, 3)),
    ],
)
def test_blocks_give_the_whole_product(monkeypatch, dtype, left, right):
    monkeypatch.setattr("interp.ops.blas._BLOCK_FMAS", 20)
    monkeypatch.setattr("interp.ops.blas._INTEGER_BLOCK_FMAS", 20)
    a, b = (np.random.default_rng(0).integers(-9, 9, s).astype(dtype) for s in (left, right))
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


def test_the_deadline_is_checked_between_blocks(monkeypatch):
    monkeypatch.setattr("interp.ops.blas._BLOCK_FMAS", 8**3)
    checks = []
    with watching(lambda: checks.append(0) or 1.0):
        matmul(np.ones((16, 8)), np.ones((8, 32)))
    assert len(checks) == 8


@pytest.mark.parametrize("at_once", [1, 2 * 13**3], ids=["own factorisation", "two at a time"])
def test_large_determinants_are_taken_in_pieces(monkeypatch, at_once):
    monkeypatch.setattr("interp.ops.linalg.determinant._FMAS_AT_ONCE", at_once)
    x = np.random.default_rng(0).normal(size=(3, 3, 13, 13))
    x[0, 0, :, 4], x[0, 1, 2, 2], x[0, 2] = 0, np.nan, np.eye(13)[::-1]
    x[1, 0] = np.diag([1e200] * 6 + [1e-200] * 6 + [-2])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(determinants(x), np.linalg.det(x), rtol=1e-10)

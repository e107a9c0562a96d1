"""Lookups that read the packed weights of a GEMM: GatherBlockQuantized, and a tied Gather."""

import ml_dtypes
import numpy as np
import pytest

import interp
from interp.backends.cpu.memory import CpuMemory
from interp.ir.dtypes import finite_range
from tests.cpu.native import check
from tests.cpu.sketch import Sketch, quarters, seeded, text_model
from tests.helpers import i64, node_model, normal

_GATHER = "com.microsoft::GatherBlockQuantized"


def _codes(rng, shape, dtype):
    low, high = finite_range(np.dtype(dtype))
    return rng.integers(low, high + 1, shape).astype(dtype)


@seeded(0.4)
def test_any_table_and_indices(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    dtype = s.choice([np.uint8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
    bits = s.choice([2, 4, 8]) if dtype == np.uint8 else 4
    rows, width, block = s.choice([1, 33, 70]), s.choice([4, 44, 576]), s.choice([16, 32, 48, 512])
    blocks, per_item = -(-width // block), 8 // bits if dtype == np.uint8 else 1
    zeros = s.choice([None, _codes(rng, (rows, -(-blocks // per_item)), dtype)])
    indices = rng.integers(-rows - 2, rows + 2, s.choice([(), (1, 1), (3, 7)]))
    inputs = [
        _codes(rng, (rows, width // per_item), dtype),
        np.asarray(indices, s.choice([np.int32, np.int64])),
        normal(rows, blocks),
        zeros,
    ]
    model = node_model(_GATHER, inputs, constants=(0, 2, 3), bits=bits, block_size=block)
    assert check(*model, rtol=0, atol=0)[1][-1] == f"gather of {bits}-bit weights"


def test_indices_far_out_of_range_give_zeros():
    inputs = [np.full((3, 16), 0xFF, np.uint8), i64([2**63 - 1, -(2**63), 3, -4, -3]), normal(3, 1)]
    (y,), _ = check(*node_model(_GATHER, inputs, constants=(0, 2), block_size=32))
    assert y.any(axis=1).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("level", [0, 4])
def test_an_embedding_and_a_head_share_one_copy(level, monkeypatch):
    body = f"""
        table = Reshape(w, shape)
        e = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, s)
        y = com.microsoft.MatMulNBits<K=64, N=500, block_size=32, accuracy_level={level}>(e, w, s)
    """
    w, scales = _codes(np.random.default_rng(0), (500, 2, 16), np.uint8), normal(500, 2)
    proto = text_model("int64[n] ids", body, w=w, s=scales, shape=[500, 32])
    check(proto, {"ids": i64([7, 499])}, atol=1e-3)
    assert _copies(proto, w.nbytes, monkeypatch) == 1


@pytest.mark.parametrize(
    ("head", "copies"),
    [
        ("t = Transpose(w); y = MatMul(e, t)", 1),
        ("y = Gemm<transB=1>(e, w)", 1),
        ("y = MatMul(e, stored)", 1),
        ("y = MatMul(e, other)", 2),
    ],
)
def test_a_float_embedding_reads_the_panels_of_a_tied_head(head, copies, monkeypatch):
    w = quarters(150, 20)
    other = w.T.copy()
    other[-1, -1] += 1
    body = f"e = Gather(w, ids); {head}"
    proto = text_model("int64[n] ids", body, "y e", w=w, stored=w.T.copy(), other=other)
    check(proto, {"ids": i64([0, 149, -1, -150, 64, 77])}, rtol=0, atol=0)
    assert _copies(proto, w.nbytes, monkeypatch) == copies
    with pytest.raises(interp.InputError, match=r"150 is outside \[-150, 149\]"):
        interp.load(proto).run({"ids": i64([150])})


def _copies(proto, least_bytes, monkeypatch):
    """Return how many arrays of at least that size the kernels of a run read."""
    addresses, resident = set(), CpuMemory.resident

    def noting(memory, array):
        addresses.update([array.ctypes.data] * (array.nbytes >= least_bytes))
        return resident(memory, array)

    monkeypatch.setattr(CpuMemory, "resident", noting)
    interp.load(proto).run({"ids": i64([7])})
    return len(addresses)

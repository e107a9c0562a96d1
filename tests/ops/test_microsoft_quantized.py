"""What ONNX Runtime's quantisers make of MatMul, Attention and LSTM."""

import numpy as np
import pytest

import interp
from tests.helpers import assert_close, normal, ort_node, run_node
from tests.ops.codes import BYTES, codes, scales


def check(name, *inputs, **options):
    op = f"com.microsoft::{name}"
    assert_close(run_node(op, *inputs, **options), ort_node(op, *inputs, **options))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("rows", "columns", "block"), [(32, 4, 16), (7, 5, 16), (40, 3, 64)])
def test_matmul_bnb4(quant_type, rows, columns, block):
    rng, size = np.random.default_rng(0), rows * columns
    b, absmax = codes(rng, np.uint8, -(-size // 2)), scales(rng, -(-size // block))
    options = {"K": rows, "N": columns, "block_size": block, "quant_type": quant_type}
    check("MatMulBnb4", normal(2, 3, rows), b, absmax, **options)
    matrix = ort_node("com.microsoft::MatMulBnb4", np.eye(rows, dtype="f"), b, absmax, **options)
    y = run_node("com.microsoft::MatMulBnb4", normal(2, columns), b, absmax, transB=0, **options)
    assert_close(y, normal(2, columns) @ matrix.T)


def test_matmul_bnb4_refuses_too_few_codes():
    inputs = normal(1, 16), np.zeros(7, np.uint8), normal(1)
    with pytest.raises(interp.Error, match="the size of B"):
        run_node("com.microsoft::MatMulBnb4", *inputs, K=16, N=1, block_size=16, quant_type=1)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("per_column", [(), (24,)])
@pytest.mark.parametrize("causal", [False, True])
def test_quantized_attention(dtype, per_column, causal):
    rng = np.random.default_rng(0)
    x, weights = codes(rng, np.uint8, 2, 3, 8), codes(rng, dtype, 8, 24, weights=True)
    steps = scales(rng, 1) / 4, np.asarray(scales(rng, *per_column) / 4)
    zeros = codes(rng, np.uint8), codes(rng, dtype, *per_column, weights=True)
    mask, past = (None, normal(2, 2, 2, 5, 4)) if causal else (np.int32([3, 2]), None)
    options = {"num_heads": 2, "unidirectional": int(causal), "outputs": 1 + causal}
    check("QAttention", x, weights, normal(24), *steps, mask, *zeros, past, **options)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("per_column", [(), (12,)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("batch", [1, 2])
def test_dynamically_quantized_lstm(dtype, per_column, direction, batch):
    rng, count = np.random.default_rng(0), 2 if direction == "bidirectional" else 1
    w, r = (codes(rng, dtype, count, rows, 12, weights=True) for rows in (5, 3))
    zero = np.full((count, *per_column), 64 if dtype == np.uint8 else 0, dtype)
    w_scale, r_scale = (scales(rng, count, *per_column) / 4 for _ in range(2))
    state = normal(count, batch, 3) if per_column else None
    inputs = normal(4, batch, 5), w, r, normal(count, 24), None, state, state, None
    options = {"hidden_size": 3, "direction": direction, "outputs": 3}
    check("DynamicQuantizeLSTM", *inputs, w_scale, zero, r_scale, zero, **options)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.ir.dims import symbol
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Value, nodes_behind
from interp.ir.types import TensorType
from interp.ops.linalg.einsum import Einsum
from interp.ops.tensor import Tensor
from tests.helpers import assert_close, f32, i64, normal, run_node

A, B, C = normal(2, 3), normal(3, 4), normal(2, 4)
STACK = normal(5, 3, 2)
NEWEST = {"opset": 29}


@pytest.mark.parametrize(
    ("op", "inputs", "options", "expected"),
    [
        ("MatMul", [normal(16, 0), normal(0, 16)], {}, np.zeros((16, 16), np.float32)),
        ("MatMul", [f32([1, 2]), f32([3, 4])], {}, f32(11)),
        ("MatMul", [A[0], STACK], {}, A[0] @ STACK),
        ("MatMul", [A[None, None], STACK], {}, A[None, None] @ STACK),
        ("MatMul", [i64([[2**60, 1]]), i64([2, 1])], {}, i64([2**61 + 1])),
        ("Gemm", [A, B, C[0]], {"opset": 6, "broadcast": 1}, A @ B + C[0]),
        ("Gemm", [A, B, C * np.nan], {"beta": 0.0}, A @ B),
        ("Gemm", [normal(2, 0), normal(0, 4), C], {"beta": 2.0}, 2 * C),
        ("Gemm", [i64([[3]]), i64([[3]]), i64(1)], {"alpha": 0.5, "beta": 0.5}, i64([[5]])),
        ("Gemm", [A[0], B.T, C[0]], {"transA": 1, "transB": 1, **NEWEST}, A[0] @ B + C[0]),
        ("Gemm", [STACK, B, C], {"transA": 1, **NEWEST}, STACK.swapaxes(1, 2) @ B + C),
        ("Det", [np.float16([[1, 2], [2, 4]])], {}, np.array(0, np.float16)),
        ("Det", [normal(2, 0, 0)], {}, f32([1, 1])),
        ("GroupedMatMul", [A, STACK, i64([[], []])], NEWEST, normal(2, 0, 2)),
        (
            "GroupedMatMul",
            [A, STACK, i64([[4, 4], [0, 4]]), STACK[:, 0]],
            NEWEST,
            f32([[A[0] @ STACK[4]] * 2, [A[1] @ STACK[0], A[1] @ STACK[4]]])
            + STACK[[[4, 4], [0, 4]], 0],
        ),
        ("Einsum", [A], {"equation": "bA"}, A.T),
        ("Einsum", [STACK], {"equation": " ... i -> i"}, STACK.sum((0, 1))),
        ("Einsum", [f32(2), f32(3)], {"equation": ",->"}, f32(6)),
        ("Einsum", [i64([2**60, 1]), i64([2, 1])], {"equation": "i,i"}, i64(2**61 + 1)),
    ],
)
def test_cases(op, inputs, options, expected):
    assert_close(run_node(op, *inputs, **options), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("MatMul", [A, A], {}, "3 ≠ 2"),
        ("MatMul", [f32(1), A], {}, "rank 1 or more"),
        ("Gemm", [A, STACK], NEWEST, "B must have rank 2"),
        ("Gemm", [A[:1], B, C], {}, "broadcasts to"),
        ("Det", [A], {}, "2 ≠ 3"),
        ("GroupedMatMul", [A, STACK, i64([[0], [-1]])], NEWEST, "group -1 is outside"),
        ("Einsum", [A, A], {"equation": "ij,jk"}, "labelled j must be equal or 1: 3 ≠ 2"),
        ("Einsum", [A[:1]], {"equation": "ii"}, "1 ≠ 3"),
        ("Einsum", [A], {"equation": "ij,jk"}, "2 terms"),
        ("Einsum", [A], {"equation": "ijk..."}, "names 3 axes"),
        ("Einsum", [A], {"equation": "i.j"}, "must be letters"),
        ("Einsum", [A], {"equation": "ij->k"}, "no input does"),
        ("Einsum", [A], {"equation": "ij->ii"}, "twice"),
    ],
)
def test_errors(op, inputs, options, message):
    with pytest.raises(interp.Error, match=message):
        run_node(op, *inputs, **options)


@st.composite
def einsums(draw):
    """An equation, and operands that may have diagonals, ellipses and axes to broadcast."""
    sizes = {label: draw(st.sampled_from([2, 3, 1, 4, 0])) for label in "abcD"}
    terms, operands = [], []
    for seed in range(draw(st.integers(1, 4))):
        labels = draw(st.text("abcD", max_size=4))
        stretched = draw(st.text("abcD", max_size=1))
        shape = [1 if label in stretched else sizes[label] for label in labels]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(labels)))
            shape[at:at] = draw(st.sampled_from([(), (3,), (2, 1), (2, 3)]))
            labels = f"{labels[:at]}...{labels[at:]}"
        terms.append(labels)
        operands.append(normal(*shape, seed=seed, dtype=np.float64))
    equation = ",".join(terms)
    if draw(st.booleans()):
        kept = [label for label in "abcD" if label in equation and draw(st.booleans())]
        equation += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return equation, operands


@given(einsums())
def test_einsum_agrees_with_numpy(case):
    equation, operands = case
    expected = np.asarray(np.einsum(equation, *operands))
    assert_close(run_node("Einsum", *operands, equation=equation), expected)


def test_einsum_becomes_matrix_products_with_small_intermediates():
    n = symbol("n")
    factors = [Tensor(Value(type=TensorType(FLOAT32, s))) for s in [(n, 50), (50, 60), (60,)]]
    result = Einsum(equation="ij,jk,k->i").expand(*factors)
    products = [node for node in nodes_behind([result.value]) if node.op.name == "MatMul"]
    assert [node.outputs[0].tensor.size for node in products] == [50, n]

import numpy as np
import pytest

from tests.helpers import f32, i64
from tests.passes.planning import count, operators, recognised

OPERANDS = {"q": "[b, 2, n, 4]", "k": "[b, 2, 4, 4]", "v": "[b, 2, 4, 3]", "mask": "[b, 1, 1, 4]"}
KEYS = "t = Transpose<perm=[0, 1, 3, 2]>(k);"
PRODUCT = f"{KEYS} p = MatMul(q, t);"
FINISH = "w = Softmax(s); y = MatMul(w, v)"
PLAIN = f"{PRODUCT} s = Mul(p, c); {FINISH}"
MASKED = f"{PRODUCT} u = Div(p, c); s = Add(mask, u); {FINISH}"
GUARDED = MASKED.replace(
    "y = MatMul(w, v)", "bad = IsNaN(w); g = Where(bad, zero, w); y = MatMul(g, v)"
)


def rewritten(body, outputs="y", shapes=(), **constants):
    operands = {k: v for k, v in (OPERANDS | dict(shapes)).items() if k not in constants}
    inputs = ", ".join(f"float{shape} {name}" for name, shape in operands.items())
    return recognised(body, inputs, outputs, **{"c": 0.6, "zero": 0.0} | constants)


@pytest.mark.parametrize(
    "body",
    [
        PLAIN,
        MASKED,
        f"{KEYS} s = MatMul(q, t); {FINISH}",
        PLAIN.replace("Softmax", "Softmax<axis=3>"),
        f"{PRODUCT} m = ReduceMax(p, last); d = Sub(p, m); e = Exp(d); z = ReduceSum(e, last);"
        "w = Div(e, z); y = MatMul(w, v)",
    ],
)
def test_spellings(body):
    assert operators(rewritten(body, last=i64([-1]))) == "DotProductAttention"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        (f"{KEYS} a = Div(q, c); s = MatMul(a, t); {FINISH}", "Div"),
        (f"{KEYS} a = Mul(q, c); e = Mul(c, t); s = MatMul(a, e); {FINISH}", "Mul Mul"),
        (f"e = Mul(k, c); t = Transpose<perm=[0, 1, 3, 2]>(e); s = MatMul(q, t); {FINISH}", "Mul"),
    ],
)
def test_scales_before_the_product_go_to_the_queries(body, before):
    """There they still keep the product from overflowing."""
    graph = rewritten(body)
    assert operators(graph) == f"{before} DotProductAttention"
    assert graph.nodes[-1].op.scale == 1
    assert graph.nodes[-1].inputs[1] in graph.inputs


def test_a_scale_that_enlarges_the_keys_stays_with_them():
    graph = rewritten(f"{KEYS} e = Div(t, c); s = MatMul(q, e); {FINISH}")
    assert operators(graph) == "Transpose Div Transpose DotProductAttention"


def test_keys_that_come_as_columns_are_transposed():
    graph = rewritten(f"s = MatMul(q, k); {FINISH}")
    assert operators(graph) == "Transpose DotProductAttention"


def test_keys_and_values_may_be_shared_by_the_heads():
    graph = rewritten(MASKED, shapes={"k": "[b, 1, 4, 4]", "v": "[4, 3]", "mask": "[n, 4]"})
    assert operators(graph) == "DotProductAttention"


def test_the_mask_may_have_other_names_for_the_same_sizes():
    graph = rewritten(MASKED, shapes={"mask": "[a, 1, 1, 4]"})
    assert operators(graph) == "DotProductAttention"


def test_a_scale_from_the_sizes_stays_outside():
    size = "n = Shape<start=2, end=3>(q); f = Cast<to=1>(n); r = Sqrt(f);"
    graph = rewritten(f"{size} {PRODUCT} s = Div(p, r); {FINISH}")
    assert operators(graph) == "Cast Sqrt Div DotProductAttention"


@pytest.mark.parametrize("factor", [0.0, np.inf, np.nan])
@pytest.mark.parametrize("body", [PLAIN, MASKED])
def test_a_degenerate_scale_stays_outside(body, factor):
    assert rewritten(body, c=factor).nodes[-1].op.scale == 1


def test_scaled_keys_that_are_read_elsewhere_stay_outside():
    body = f"e = Mul(k, c); t = Transpose<perm=[0, 1, 3, 2]>(e); s = MatMul(q, t); {FINISH}"
    assert operators(rewritten(body, "y e")) == "Mul DotProductAttention"


@pytest.mark.parametrize("body", [MASKED, GUARDED])
def test_rows_that_are_wholly_masked(body):
    mask = f32([[0, -np.inf, 0, 0], [-np.inf] * 4, [-3.4028235e38] * 4])
    graph = rewritten(body, shapes={"q": "[b, 2, 3, 4]"}, mask=mask)
    assert count(graph, "DotProductAttention") == 1


@pytest.mark.parametrize("fill", [-np.inf, -3.4028235e38, -2.0])
@pytest.mark.parametrize(
    "masking",
    [
        "s = Where(flags, c, p)",
        "s = Where(flags, p, c)",
        "u = Where(flags, p, c); s = Add(u, mask)",
        "u = Add(p, mask); s = Where(flags, c, u)",
    ],
)
def test_scores_that_a_where_hides(masking, fill):
    graph = rewritten(f"{PRODUCT} flags = Less(mask, zero); {masking}; {FINISH}", c=fill)
    assert (count(graph, "DotProductAttention"), count(graph, "MatMul")) == (1, 0)


@pytest.mark.parametrize(("axis", "copies"), [(2, 0), (1, 2)], ids=["in runs", "in turns"])
def test_heads_that_are_repeated_for_groups_of_queries(axis, copies):
    repeats = "".join(
        f"{x}1 = Unsqueeze({x}, axis); {x}2 = Expand({x}1, times); {x}3 = Reshape({x}2, heads);"
        for x in "kv"
    )
    body = repeats + GUARDED.replace("(k)", "(k3)").replace(", v)", ", v3)")
    shapes = {"q": "[b, 6, n, 4]", "v": "[b, 2, 4, 4]", "mask": "[6, 1, 4]"}
    times = i64([3 if i == axis else 1 for i in range(5)])
    graph = rewritten(body, shapes=shapes, axis=i64([axis]), times=times, heads=i64([0, 6, 4, 4]))
    assert (count(graph, "DotProductAttention"), count(graph, "Expand")) == (1, copies)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (PLAIN, {"outputs": "y w"}),
        (PLAIN, {"outputs": "y p"}),
        (PLAIN, {"c": f32([1, 2, 3, 4])}),
        (PLAIN, {"c": f32([[[[[2]]]]])}),
        (PLAIN, {"shapes": {"q": "[4]", "v": "[4, 3]"}}),
        (PLAIN, {"shapes": {"v": "[4]"}}),
        (PLAIN.replace("Softmax", "Softmax<axis=2>"), {}),
        (PLAIN.replace("Mul(p, c)", "Div(c, p)"), {}),
        (MASKED, {"shapes": {"q": "[b, 2, 1, 4]", "mask": "[3, 4]"}}),
        (GUARDED, {"zero": 1.0}),
        (f"{PRODUCT} u = Add(p, mask); s = Mul(u, c); {FINISH}", {}),
    ],
)
def test_near_misses(body, options):
    assert not count(rewritten(body, **options), "DotProductAttention")

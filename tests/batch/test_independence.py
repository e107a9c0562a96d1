"""Each row of a job gets what it gets alone, and rows share a run wherever that holds."""

import numpy as np
import pytest

import interp
from tests.batch.jobs import results
from tests.helpers import f32, i64, normal, parse_model

X = normal(7, 3, 4)
X[2, 1, 1], X[4] = np.nan, 50 * X[4]
CODES = np.random.default_rng(0).integers(-100, 100, 96, np.int8)
CONSTANTS = {
    "zero": i64([0]),
    "one": i64([1]),
    "three": i64(3),
    "first": i64(0),
    "w": normal(4, 4),
    "gru_w": normal(1, 6, 4),
    "gru_r": normal(1, 6, 2),
    "unit": f32(0.01),
    "q": CODES[:16].reshape(4, 4),
    "filters": CODES[:18].reshape(2, 3, 3),
    "qz": CODES[:1],
    "qw": CODES[:32].reshape(1, 4, 8),
    "qr": CODES[32:48].reshape(1, 2, 8),
    "qs": f32([0.01]),
    "nibbles": CODES[:8].view(np.uint8),
    "qkv": CODES[:48].reshape(4, 12),
    "bias": normal(12),
    "yes": np.array(True),
    "by_position": normal(3, 1, 4),
    "start": normal(3, 4),
}
QUANTIZED = "c, s, z = DynamicQuantizeLinear(x)"
SCALED = "f = Cast<to=1>(p)  k = Mul(s, unit)  y = Mul(f, k)"
LOOP = "body = b (int64 i, bool go, float[] v) => (bool on, float[] next) { on = Identity(go) "
SCAN = "body = b (float[] v, float[] e) => (float[] next) { next = Add(v, e) }, num_scan_inputs=1"


def branches(then, otherwise="u = Neg(x)"):
    return (
        f"y = If<then_branch = a () => (float[] t) {{ {then} }},"
        f" else_branch = b () => (float[] u) {{ {otherwise} }}>(c)"
    )


INDEPENDENT = {
    "a product": "y = MatMul(x, w)",
    "the batch comes second": "y = Transpose<perm=[1,0,2]>(x)",
    "a time-major GRU over a row's own steps": """t = Transpose<perm=[1,0,2]>(x)
        all, y = GRU<hidden_size=2>(t, gru_w, gru_r)""",
    "rows merged and parted": """s = Shape(x)  m = Flatten<axis=2>(x)  p = MatMul(m, w)
        y = Reshape(p, s)""",
    "a size that is not the batch's": "s = Shape<start=1>(x)  f = Cast<to=1>(s)  y = Sum(f, f)",
    "causal attention": """h = Unsqueeze(x, one)  y = Attention<is_causal=1>(h, h, h)""",
    "two views in one batch": """m = Neg(x)  both = Concat<axis=0>(x, m)  e = Exp(both)
        a, b = Split<num_outputs=2>(e)  y = Max(a, b)""",
    "each row's own position, as PyTorch exports it": """n = Shape<end=1>(x)  e = Squeeze(n)
        step = Squeeze(one)  all = Range(first, e, step)  r = Unsqueeze(all, one)
        f = Flatten(x)  i = ArgMax<axis=1>(f)  wide = Max(r, i)  s = Shape(wide)  j = Expand(i, s)
        at = Concat<axis=1>(r, j)  y = GatherND(f, at)""",
    "a sequence that a loop fills": """none = SequenceEmpty()  items = Loop<
        body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) longer) {
            on = Identity(go)  g = Gather<axis=1>(x, i)  longer = SequenceInsert(s, g) }
        >(three, yes, none)  y = ConcatFromSequence<axis=1, new_axis=1>(items)""",
    "a branch that all rows take": "c = Not(yes) " + branches("t = Softmax<axis=0>(x)"),
    "a loop": f"y = Loop<{LOOP} next = MatMul(v, w) }}>(three, yes, x)",
    "a scan along a row": f"""h = ReduceMax<keepdims=0>(x, one)
        y = Scan<{SCAN}, scan_input_axes=[1]>(h, x)""",
    "int8 product": f"{QUANTIZED}  p = MatMulInteger(c, q, z)  {SCALED}",
    "int8 GEMM of merged rows": f"""m = Flatten<axis=2>(x)  c, s, z = DynamicQuantizeLinear(m)
        p = MatMulInteger(c, q, z)  {SCALED}""",
    "int8 convolution": f"{QUANTIZED}  p = ConvInteger<pads=[1,1]>(c, filters, z)  {SCALED}",
    "int8 and back": f"{QUANTIZED}  y = DequantizeLinear(c, s, z)",
    "fused int8 product": "y = com.microsoft.DynamicQuantizeMatMul(x, q, unit)",
    "half-fused int8": f"{QUANTIZED}  y = com.microsoft.MatMulIntegerToFloat(c, q, s, unit, z)",
    "int8 blocks": """y = com.microsoft.MatMulNBits<K=4, N=1, block_size=16, accuracy_level=4>
        (x, nibbles, qs)""",
    "int8 attention": f"""{QUANTIZED}
        y = com.microsoft.QAttention<num_heads=2>(c, qkv, bias, s, unit, , z)""",
    "int8 LSTM": """t = Transpose<perm=[1,0,2]>(x)
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size=2>
            (t, qw, qr, , , , , , qs, qz, qs, qz)""",
}
MIXING = {
    "GRU": "all = GRU<hidden_size=2>(x, gru_w, gru_r)  y = Squeeze(all, one)",
    "CumSum": "y = CumSum(x, first)",
    "ReduceMean": "m = ReduceMean(x, zero)  k = Mul(m, unit)  y = Sub(x, k)",
    "Cast": "s = Shape<end=1>(x)  f = Cast<to=1>(s)  y = Div(x, f)",
    "Gather": "r = Gather(x, zero)  y = Add(x, r)",
    "Reshape": "s = Shape(x)  t = Transpose(x)  y = Reshape(t, s)",
    "MaxPool": "m, at = MaxPool<kernel_shape=[2]>(x)  y = Cast<to=1>(at)",
    "RandomUniformLike": "r = RandomUniformLike<seed=1.0>(x)  y = Add(x, r)",
    "ReduceMax": "m = ReduceMax<keepdims=0>(x)  c = Less(m, unit) " + branches("t = Abs(x)"),
    "Softmax": f"y = Loop<{LOOP} next = Softmax<axis=0>(v) }}>(three, yes, x)",
    "Scan": f"y = Scan<{SCAN}>(start, x)",
    "DynamicQuantizeLinear": "c, y, z = DynamicQuantizeLinear(x)",
    "Shape": f"{QUANTIZED}  r = Shape(s)  y = Size(r)",
}


def check(tmp_path, body, *, rows="n", optimize=False, **options):
    """Run a job on `X`, compare it with each row's run alone, and return its report."""
    text = f"g (float[{rows},3,4] x) => (float[] y) {{ {body} }}"
    used = {name: x for name, x in CONSTANTS.items() if name in body}
    model = interp.load(parse_model(text, **used), threads=1, optimize=optimize)
    np.save(tmp_path / "x.npy", X)
    report = interp.run_batch(model, tmp_path / "x.npy", tmp_path / "out", **options)
    copies = 1 if rows == "n" else rows
    for row, found in zip(X, results(tmp_path / "out")["y"], strict=True):
        alone = model.run({"x": np.stack([row] * copies)})["y"]
        alone = alone if copies == 1 else alone[0]
        np.testing.assert_allclose(np.ravel(found), alone.ravel(), rtol=1e-4, atol=1e-5)
    return report


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_share_a_run(tmp_path, name):
    report = check(tmp_path, INDEPENDENT[name], optimize="int8" in name)
    assert (report.batch_size, report.notes) == (32, ())


@pytest.mark.parametrize("operator", MIXING)
def test_other_rows_run_singly_and_the_operator_is_named_once(tmp_path, caplog, operator):
    report = check(tmp_path, MIXING[operator], part_size=2)
    [note] = caplog.messages
    assert (report.batch_size, report.notes) == (1, (note,))
    assert note.startswith(f"rows run one at a time: {operator} ")


@pytest.mark.parametrize(
    ("body", "size"),
    [
        (INDEPENDENT["int8 product"], 3),
        (MIXING["GRU"], 1),
        ("y = Add(x, by_position)", 1),
    ],
)
def test_a_fixed_batch_is_filled_with_copies_that_change_nothing(tmp_path, body, size):
    assert check(tmp_path, body, rows=3).batch_size == size


def test_a_run_keeps_one_scale_for_the_whole_tensor(tmp_path):
    text = f"g (float[n,3,4] x) => (float[] y) {{ {INDEPENDENT['int8 and back']} }}"
    model, x = interp.load(parse_model(text)), X[3:5]
    np.save(tmp_path / "x.npy", x)
    interp.run_batch(model, tmp_path / "x.npy", tmp_path / "out")
    assert model.run({"x": x}, ["s"])["s"] == pytest.approx(np.ptp(x) / 255)


def test_a_function_of_arrays_is_not_looked_into_but_one_of_tensors_is(tmp_path):
    interp.custom_op("test::Opaque", shapes=lambda x: x)(lambda x: x - x[0])
    interp.custom_op("test::Clear")(lambda x: x - x.max(-1, keepdims=True))
    np.save(tmp_path / "x.npy", X[:2])
    for name, size, y in ("Opaque", 1, 0 * X), ("Clear", 32, X - X.max(-1, keepdims=True)):
        proto = parse_model(f"g (float[n,3,4] x) => (float[] y) {{ y = test.{name}(x) }}")
        proto.opset_import.add(domain="test", version=1)
        report = interp.run_batch(interp.load(proto), tmp_path / "x.npy", tmp_path / name)
        assert (report.batch_size, results(tmp_path / name)["y"]) == (size, y[:2].tolist())


def test_a_state_for_all_rows_is_repeated_along_its_own_batch_axis(tmp_path):
    text = """g (float[n,3,4] x, float[1,m,2] h) => (float[] y) { t = Transpose<perm=[1,0,2]>(x)
        all, y = GRU<hidden_size=2>(t, w, r, , , h) }"""
    model = interp.load(parse_model(text, w=normal(1, 6, 4), r=normal(1, 6, 2)), optimize=False)
    np.save(tmp_path / "x.npy", X)
    state = {"h": normal(1, 1, 2)}
    report = interp.run_batch(model, tmp_path / "x.npy", tmp_path / "out", inputs=state)
    alone = [model.run({"x": row[None], **state})["y"].ravel() for row in X]
    assert report.batch_size == 32
    np.testing.assert_allclose(np.reshape(results(tmp_path / "out")["y"], (7, 2)), alone, atol=1e-6)


def test_the_proof_holds_only_for_the_shapes_that_it_was_made_for(tmp_path):
    """Rows of one value take the branch that mixes them, and come after the sample."""
    text = f"""g (float[n,t] x) => (float[] y) {{ s = Shape<start=1>(x)  c = Equal(s, one)
        {branches("t = Softmax<axis=0>(x)")} }}"""
    (tmp_path / "x.csv").write_text("x\n" + '"[1, 2]"\n' * 6 + "[3]\n[4]\n")
    model = interp.load(parse_model(text, one=i64([1])), optimize=False)
    report = interp.run_batch(model, tmp_path / "x.csv", tmp_path / "out")
    assert results(tmp_path / "out")["y"] == [[-1, -2]] * 6 + [[1], [1]]
    assert (report.batch_size, len(report.notes)) == (32, 1)
    assert report.notes[0].startswith("some rows run one at a time: Softmax")


@pytest.mark.parametrize(("word", "size"), [("b", 32), ("#", 1)])
def test_the_padding_of_tokens_must_not_be_counted(tmp_path, word, size):
    text = f"""g (string[n] x) => (float[] y) {{
        t = com.microsoft.Tokenizer<separators=[" "], mark=0, mincharnum=1, pad_value="#">(x)
        y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
            ngram_counts=[0], ngram_indexes=[0, 1], pool_strings=["a", "{word}"]>(t) }}"""
    (tmp_path / "x.csv").write_text("x\na\na c a\n")
    report = interp.run_batch(interp.load(parse_model(text)), tmp_path / "x.csv", tmp_path / "out")
    assert (report.batch_size, results(tmp_path / "out")["y"]) == (size, [[1, 0], [2, 0]])

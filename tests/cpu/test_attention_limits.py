"""Long sequences take memory that is linear in their tokens, and stop at a timeout."""

import time
import tracemalloc

import numpy as np
import pytest

import interp
from interp.backends.cpu.memory import CpuMemory
from tests.cpu.native import Native
from tests.cpu.sketch import text_model
from tests.helpers import i64, node_model, normal

TOKENS = 4096
X, ROWS = normal(1, 1, TOKENS, 4), normal(1, TOKENS, 8)
LENGTHS = [None, None, np.int32([TOKENS - 1]), np.array(TOKENS, np.int32)]
GROUPS = {"num_heads": 2, "kv_num_heads": 2, "outputs": 3}
FORMS = {
    "causal": ("Attention", [X, X, X], {"is_causal": 1}),
    "float64": ("Attention", [X.astype(np.float64)] * 3, {"left_window_size": 9, "is_causal": 1}),
    "past": (
        "Attention",
        [X, X, X, np.ones((1, TOKENS + 5), bool), X[:, :, :5], X[:, :, :5]],
        {"is_causal": 1, "outputs": 3},
    ),
    "nonpad": ("Attention", [X, X, X, None, None, None, i64([TOKENS - 5])], {"is_causal": 1}),
    "multi-head": (
        "com.microsoft::MultiHeadAttention",
        [ROWS, ROWS, ROWS, None, np.ones((1, TOKENS), np.int32)],
        {"num_heads": 1, "unidirectional": 1},
    ),
    "local window": (
        "com.microsoft::GroupQueryAttention",
        [ROWS, ROWS, ROWS, *LENGTHS],
        GROUPS | {"local_window_size": 50},
    ),
}
SPELLED = "t = Transpose<perm=[0, 1, 3, 2]>(x); p = MatMul(x, t); w = Softmax(p); y = MatMul(w, x)"


class _Measuring(CpuMemory):
    most = 0

    def borrow_arena(self, layout, needed):
        self.most = max(self.most, layout.total)
        return super().borrow_arena(layout, needed)


def _peak(run, feeds):
    """Return the most bytes that NumPy holds at once."""
    tracemalloc.start()
    try:
        run(feeds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS)
def test_neither_pass_holds_a_byte_for_each_score(form, monkeypatch):
    monkeypatch.setattr("interp.ops.nn.attention_scores._BLOCK_SCORES", 1 << 17)
    op, inputs, options = FORMS[form]
    proto, feeds = node_model(op, inputs, **options)
    model = interp.load(proto, optimize=False)
    assert _peak(model.run, feeds) < TOKENS**2
    native, feeds = (
        Native(model.gradient(["y0"], ["x0"]), memory=_Measuring),
        feeds | {"y0@grad": inputs[0]},
    )
    native(feeds)
    assert _peak(native, feeds) + native.memory.most < TOKENS**2


def test_spelled_out_attention_holds_no_byte_for_each_score():
    model = interp.load(text_model("float[1, 1, n, 4] x", SPELLED)).gradient(["y"])
    native = Native(model, memory=_Measuring)
    native({"x": X, "y@grad": X})
    assert 0 < native.memory.most < TOKENS**2


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("body", ["y = Attention(x, x, x)", "y = Attention<is_causal=1>(x, x, x)"])
def test_a_timeout_stops_minutes_of_work(body, optimize):
    model = interp.load(text_model("float[1, 1, n, 64] x", body), optimize=optimize, threads=1)
    x = np.ones((1, 1, 200_000, 64), np.float32)
    model.run({"x": x[:, :, :9]})
    started = time.thread_time()
    with pytest.raises(TimeoutError):
        model.run({"x": x}, timeout=0.05)
    assert time.thread_time() - started < 1

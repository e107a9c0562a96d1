"""One-layer decoders with each kind of KV cache, and the loop that streams are held to."""

import numpy as np

from tests.helpers import normal, parse_model

HEADS, SIZE = 2, 16
WIDTH = HEADS * SIZE
STATE = {"past_k": "present_k", "past_v": "present_v"}
_PAST = f"float[b, {HEADS}, p, {SIZE}] past_k, float[b, {HEADS}, p, {SIZE}] past_v"
_PROJECTIONS = "q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"
_COUNTS = """counts = ReduceSum<keepdims = 0>(mask, ones) ends = Sub(counts, ones)
    last = Cast<to = 6>(ends) sizes = Shape(mask) length = Gather(sizes, one)
    total = Cast<to = 6>(length)"""
_BODIES = {
    "grouped": f"""{_COUNTS}
        y, present_k, present_v = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {HEADS}>(q, k, v, past_k, past_v, last, total)""",
    "standard": f"""y, present_k, present_v = Attention
        <q_num_heads = {HEADS}, kv_num_heads = {HEADS}, is_causal = 1>
        (q, k, v, "", past_k, past_v)""",
    "multi-head": f"""y, present_k, present_v = com.microsoft.MultiHeadAttention
        <num_heads = {HEADS}, unidirectional = 1>(q, k, v, "", "", "", past_k, past_v)""",
    "concat": """q4 = Reshape(q, split) k4 = Reshape(k, split) v4 = Reshape(v, split)
        qh = Transpose<perm = [0, 2, 1, 3]>(q4) kh = Transpose<perm = [0, 2, 1, 3]>(k4)
        vh = Transpose<perm = [0, 2, 1, 3]>(v4)
        present_k = Concat<axis = -2>(past_k, kh) present_v = Concat<axis = 2>(past_v, vh)
        kt = Transpose<perm = [0, 1, 3, 2]>(present_k) scores = MatMul(qh, kt)
        weights = Softmax(scores) y = MatMul(weights, present_v)""",
}
KINDS = list(_BODIES)


def decoder(kind, past=_PAST):
    weights = {f"w{name}": normal(WIDTH, WIDTH, seed=i) / 6 for i, name in enumerate("qkv")}
    return parse_model(
        f"""decoder (float[b, s, {WIDTH}] x, int64[b, t] mask, {past}) => (y, present_k, present_v)
        {{ {_PROJECTIONS} {_BODIES[kind]} }}""",
        **weights,
        ones=np.array([1]),
        one=np.array(1),
        split=np.array([0, 0, HEADS, SIZE]),
    )


def steps(lengths, batch=1, seen=0):
    """The inputs of runs on so many new tokens each."""
    for length in lengths:
        seen += length
        yield {"x": normal(batch, length, WIDTH, seed=seen), "mask": np.ones((batch, seen), int)}


def empty_past(batch=1, slots=0):
    return {name: np.zeros((batch, HEADS, slots, SIZE), np.float32) for name in STATE}


def by_hand(model, feeds, state, values):
    """Each run's outputs and the state after it, from `Model.run`."""
    for feed in feeds:
        outputs = model.run(feed | values)
        values = {old: outputs[new] for old, new in state.items()}
        yield {name: x for name, x in outputs.items() if name not in state.values()}, values

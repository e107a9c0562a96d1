"""Tiny decoders as each exporter writes them, their answers in NumPy, and tiny tokenizers."""

import json

import numpy as np
import onnx
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.helpers import i64, normal, parse_model

VOCABULARY, HEADS, SIZE, LAYERS, CONTEXT, WINDOW = 48, 2, 8, 2, 1100, 5
WIDTH = HEADS * SIZE
WEIGHTS = {
    "words": normal(VOCABULARY, WIDTH),
    "places": normal(CONTEXT, WIDTH),
    "head": normal(WIDTH, VOCABULARY),
    **{
        f"w{part}{layer}": normal(WIDTH, WIDTH, seed=4 * layer + number) / 2
        for layer in range(LAYERS)
        for number, part in enumerate("qkv")
    },
}
CACHES = [(layer, part) for layer in range(LAYERS) for part in ("key", "value")]


def expected_logits(tokens, *, positions=True, hybrid=False, window=None, switch=None):
    """The logits after `tokens`. A hybrid adds a running sum, and `window` is the first layer's.

    A text that is longer than `switch` has its embeddings negated.
    """
    count = len(tokens)
    x = WEIGHTS["words"][tokens].astype(float) + positions * WEIGHTS["places"][:count]
    x = -x if switch and count > switch else x
    x = x + hybrid * np.sin(x.cumsum(0))
    distance = np.arange(count)[:, None] - np.arange(count)
    for layer in range(LAYERS):
        q, k, v = (
            (x @ WEIGHTS[f"w{part}{layer}"]).reshape(count, HEADS, SIZE).swapaxes(0, 1)
            for part in "qkv"
        )
        is_seen = (distance >= 0) & (distance < (window if window and not layer else count))
        scores = np.where(is_seen, q @ k.swapaxes(1, 2) / SIZE**0.5, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ v
        x = np.tanh(x + mixed.swapaxes(0, 1).reshape(count, WIDTH))
    return x[-1] @ WEIGHTS["head"]


def expected_tokens(prompt, count, **kind):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(expected_logits(tokens, **kind).argmax()))
    return tokens[len(prompt) :]


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2), encoding="utf-8")


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)


def builder_folder(folder, *, window=None, switch=None, search=(), **settings):
    """A decoder as ONNX Runtime's builder writes it, but with names that only its config gives."""
    lines = [
        "total = ReduceSum<keepdims=0>(mask, one)",
        "last = Sub(total, one)",
        "lengths = Cast<to=6>(last)",
        "shape = Shape<start=1>(mask)",
        "whole = Cast<to=6>(shape)",
        "embedded = Gather(words, ids)",
        """is_long = Greater(shape, switch) x0 = If(is_long) <
            then_branch = a () => (negated) { negated = Neg(embedded) },
            else_branch = b () => (same) { same = Identity(embedded) }>"""
        if switch
        else "x0 = Identity(embedded)",
    ]
    for n in range(LAYERS):
        local = f", local_window_size={window}, sliding_window_cache=1" * bool(window and not n)
        lines += [f"{part}{n} = MatMul(x{n}, w{part}{n})" for part in "qkv"]
        lines += [
            f"a{n}, new_key{n}, new_value{n} = com.microsoft.GroupQueryAttention"
            f"<num_heads={HEADS}, kv_num_heads={HEADS}{local}>"
            f"(q{n}, k{n}, v{n}, old_key{n}, old_value{n}, lengths, whole)",
            f"s{n} = Add(x{n}, a{n})",
            f"x{n + 1} = Tanh(s{n})",
        ]
    inputs = [f"float[b, {HEADS}, past{n}, size] old_{part}{n}" for n, part in CACHES]
    outputs = [f"float[b, {HEADS}, total{n}, size] new_{part}{n}" for n, part in CACHES]
    text = f"""g (int64[b, n] ids, int64[b, t] mask, {", ".join(inputs)})
        => (float[b, n, {VOCABULARY}] scores, {", ".join(outputs)})
        {{ {" ".join(lines)} scores = MatMul(x{LAYERS}, head) }}"""
    external = {"save_as_external_data": True, "location": "decoder.onnx.data"}
    model = parse_model(text, one=i64([1]), switch=i64(switch or 0), **WEIGHTS)
    save(model, folder / "decoder.onnx", **external)
    decoder = {
        "filename": "decoder.onnx",
        "head_size": SIZE,
        "num_key_value_heads": HEADS,
        "inputs": {"input_ids": "ids", "attention_mask": "mask"}
        | {f"past_{part}_names": f"old_{part}%d" for part in ("key", "value")},
        "outputs": {"logits": "scores"}
        | {f"present_{part}_names": f"new_{part}%d" for part in ("key", "value")},
    }
    if window:
        decoder["sliding_window"] = {"window_size": window, "layers": [0], "cache_slack": 3}
    model = {"context_length": CONTEXT, "vocab_size": VOCABULARY, "decoder": decoder} | settings
    write_json(folder / "genai_config.json", {"model": model, "search": dict(search)})
    return folder


def _layers(prefix, *, has_past, is_causal=True):
    """The layers from `x` to the logits and the presents. All names start with `prefix`."""
    lines = [f"{prefix}x0 = Identity(x)"]
    for n in range(LAYERS):
        p = f"{prefix}{n}"
        for part in "qkv":
            lines += [
                f"{part}a{p} = MatMul({prefix}x{n}, w{part}{n})",
                f"{part}b{p} = Reshape({part}a{p}, split)",
                f"{part}{p} = Transpose<perm=[0, 2, 1, 3]>({part}b{p})",
            ]
        for part in ("key", "value"):
            past = f'"past_key_values.{n}.{part}", ' * has_past
            lines.append(f'"{prefix}present.{n}.{part}" = Concat<axis=2>({past}{part[0]}{p})')
        lines += [
            f't{p} = Transpose<perm=[0, 1, 3, 2]>("{prefix}present.{n}.key")',
            f"d{p} = MatMul(q{p}, t{p})",
            f"e{p} = Mul(d{p}, scale)",
            f"f{p} = " + (f"Where(seen, e{p}, least)" if is_causal else f"Identity(e{p})"),
            f"g{p} = Softmax(f{p})",
            f'h{p} = MatMul(g{p}, "{prefix}present.{n}.value")',
            f"i{p} = Transpose<perm=[0, 2, 1, 3]>(h{p})",
            f"j{p} = Reshape(i{p}, join)",
            f"s{p} = Add({prefix}x{n}, j{p})",
            f"{prefix}x{n + 1} = Tanh(s{p})",
        ]
    return " ".join([*lines, f"{prefix}logits = MatMul({prefix}x{LAYERS}, head)"])


def optimum_model(
    *,
    cache=True,
    merged=False,
    positions=True,
    hybrid=False,
    ids="int64[batch, n]",
    dtype="float",
    cache_shape=f"batch, {HEADS}, past, {SIZE}",
):
    """A decoder as Optimum writes it. A merged one's branch with a past has no causal mask."""
    integers = ids.partition("[")[0]
    inputs = [f"{ids} input_ids", f"{integers}[batch, total] attention_mask"]
    outputs = [f"{dtype}[batch, n, {VOCABULARY}] logits"]
    lines = [
        "counts = CumSum(attention_mask, axis)",
        "length = Shape<start=1>(input_ids)",
        "end = Shape<start=1>(attention_mask)",
        "start = Sub(end, length)",
        "own = Slice(counts, start, end, one)",
        "keys = Unsqueeze(counts, key_axes)",
        "queries = Unsqueeze(own, query_axes)",
        "seen = LessOrEqual(keys, queries)",
        "w = Gather(words, input_ids)",
    ]
    if positions:
        inputs.append(f"{ids} position_ids")
    lines.append(
        "p = Gather(places, position_ids) u = Add(w, p)" if positions else "u = Identity(w)"
    )
    if hybrid:
        inputs.append(f'{dtype}[batch, 1, {WIDTH}] "past_conv.0"')
        outputs.append(f'{dtype}[batch, 1, {WIDTH}] "present_conv.0"')
        lines.append("""c = CumSum(u, axis) sums = Add(c, "past_conv.0") waves = Sin(sums)
            r = ReduceSum(u, one) "present_conv.0" = Add(r, "past_conv.0")""")
    lines.append("x = Add(u, waves)" if hybrid else "x = Identity(u)")
    if cache:
        inputs += [f'{dtype}[{cache_shape}] "past_key_values.{n}.{part}"' for n, part in CACHES]
        outputs += [f'{dtype}[?, ?, ?, ?] "present.{n}.{part}"' for n, part in CACHES]
    if merged:
        inputs.append("bool[1] use_cache_branch")
        names = ["logits", *(f"present.{n}.{part}" for n, part in CACHES)]
        old, new, both = (", ".join(f'"{p}{name}"' for name in names) for p in ("old", "new", ""))
        lines.append(f"""{both} = If(use_cache_branch) <
            then_branch = a () => ({old}) {{ {_layers("old", has_past=True, is_causal=False)} }},
            else_branch = b () => ({new}) {{ {_layers("new", has_past=False)} }}>""")
    else:
        lines.append(_layers("", has_past=cache))
    floats = WEIGHTS | {"scale": np.array(SIZE**-0.5), "least": np.array(-np.inf)}
    return parse_model(
        f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}",
        **{k: x.astype({"float": "f4", "float16": "f2"}[dtype]) for k, x in floats.items()},
        one=i64([1]),
        axis=i64(1),
        key_axes=i64([1, 2]),
        query_axes=i64([1, 3]),
        split=i64([0, 0, HEADS, SIZE]),
        join=i64([0, 0, WIDTH]),
    )


def optimum_folder(folder, file="model.onnx", config=(), **kind):
    save(optimum_model(**kind), folder / file)
    usual = {"architectures": ["GPT2LMHeadModel"], "n_positions": CONTEXT}
    write_json(folder / "config.json", usual | {"n_head": HEADS, "n_embd": WIDTH} | dict(config))
    return folder


def byte_tokenizer():
    """One token for each byte, as GPT-2's starts from, and then `<s>` and `</s>`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def sentencepiece_tokenizer():
    """As Llama 2's: a BOS, `▁` for spaces and before the text, and bytes for what it lacks."""
    pieces = ["<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", "a", "b", "▁a", "▁b"]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return tokenizer


TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def parrot_folder(folder, says="Hi!", tokenizer=None, template=TEMPLATE, context=200):
    """A model that says a text, whose tokens must all differ, and then `</s>`."""
    tokenizer = tokenizer or byte_tokenizer()
    size, end = tokenizer.get_vocab_size(), tokenizer.token_to_id("</s>")
    script = tokenizer.encode(says, add_special_tokens=False).ids
    assert len(set(script)) == len(script)
    following = np.full(size, script[0])
    following[script] = [*script[1:], end]
    text = f"g (int64[b, n] input_ids) => (float[b, n, {size}] logits) "
    table = np.eye(size, dtype=np.float32)[following]
    model = parse_model(text + "{ logits = Gather(table, input_ids) }", table=table)
    save(model, folder / "model.onnx")
    write_json(folder / "config.json", {"eos_token_id": end, "max_position_embeddings": context})
    tokenizer.save(str(folder / "tokenizer.json"))
    tokens = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    write_json(folder / "tokenizer_config.json", tokens | {"chat_template": template})
    return folder

"""Continue a text with the likeliest token at each step, keeping the model's key-value cache.

    python examples/generate_text.py distilgpt2.onnx distilbert/distilgpt2 "The capital of France"

The model is a decoder with `past_key_values.*` inputs and `present.*` outputs, as Optimum exports
them. `python -m models distilgpt2` makes one, and prints its path. The second argument is the
repository of its tokenizer, which needs `pip install tokenizers`.
"""

import sys
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import interp


def generate(model: interp.Model, tokens: list[int], count: int = 24) -> list[int]:
    names = {info.name for info in model.inputs}
    past: list[Any] = [info for info in model.inputs if info.name.startswith("past_key_values")]
    # Each is [batch, heads, tokens so far, width].
    cache = {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), p.dtype) for p in past}
    seen = 0
    for _ in range(count):
        step = {
            "input_ids": [tokens[seen:]],
            "attention_mask": [[1] * len(tokens)],
            "position_ids": [range(seen, len(tokens))],
        }
        outputs = model.run({name: step[name] for name in names & step.keys()} | cache)
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        seen, tokens = len(tokens), [*tokens, int(outputs["logits"][0, -1].argmax())]
    return tokens


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    path, repo, prompt = sys.argv[1:]
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    print(tokenizer.decode(generate(interp.load(path), tokenizer.encode(prompt).ids)))

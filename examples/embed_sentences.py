"""Rank sentences by how near they are in meaning to the first.

    python examples/embed_sentences.py "A cat sleeps." "Prices rose." "The kitten naps."

It downloads MiniLM (90 MB), and needs `pip install 'tokenizers<1'`.
"""

import sys
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import interp

REPO = "Xenova/all-MiniLM-L6-v2"


def embed(sentences: list[str]) -> Any:
    """A vector of length 1 for each: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])

    model = interp.load(f"hf://{REPO}/onnx/model.onnx")
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (model.run(inputs)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    if len(sentences := sys.argv[1:]) < 2:
        sys.exit(__doc__)
    vectors = embed(sentences)
    for similarity, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{similarity:5.2f}  {sentence}")

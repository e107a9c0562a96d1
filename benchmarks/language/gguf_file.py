"""A checkpoint of the Llama or the dense Granite family as a Q4_0 file for llama.cpp."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file
from transformers import AutoTokenizer

from benchmarks.language.llama_cpp import program
from models.sources import run_quietly

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "granitemoehybrid": gguf.MODEL_ARCH.GRANITE}


def write_q4_0(checkpoint: Path, pre_tokenizer: str, path: Path) -> None:
    """`pre_tokenizer` is llama.cpp's name for the way that the model splits text into words."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    architecture = _ARCHITECTURES[config["model_type"]]
    unquantized = path.with_suffix(".f16")
    writer = gguf.GGUFWriter(unquantized, gguf.MODEL_ARCH_NAMES[architecture])
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, checkpoint, pre_tokenizer)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, weight in _weights(checkpoint, config):
        writer.add_tensor(
            names.get_name(name, try_suffixes=[".weight"]),
            weight.astype(np.float16 if weight.ndim == 2 else np.float32),
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run_quietly(program("llama-quantize"), unquantized, path, "Q4_0")
    unquantized.unlink()


def _add_hyperparameters(writer: Any, config: dict[str, Any]) -> None:
    adders = {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
        # Only Granite has these.
        "attention_multiplier": writer.add_attention_scale,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "logits_scaling": writer.add_logit_scale,
    }
    for key, add in adders.items():
        if key in config:
            add(config[key])


def _add_tokenizer(writer: Any, checkpoint: Path, pre_tokenizer: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    ids = range(len(tokenizer))
    special = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    kinds = [gguf.TokenType.CONTROL if id_ in special else gguf.TokenType.NORMAL for id_ in ids]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE.
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _weights(checkpoint: Path, config: dict[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the weights under Llama's names, and in llama.cpp's layout."""
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        weight = tensor.float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates element i with i + half, and llama.cpp 2i with 2i + 1.
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            yield name, halves.swapaxes(1, 2).reshape(weight.shape)
        elif "shared_mlp.input_linear" in name:
            for part, half in zip(("gate", "up"), np.split(weight, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight

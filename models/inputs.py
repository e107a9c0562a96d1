"""Inputs for the catalogue's models. Equal arguments give equal arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from models.exports import cache_names

Feeds: TypeAlias = dict[str, NDArray[Any]]

PAGE = ("Every operator has a shape rule", "Kernels are compiled once", "Invoice 2048 is due")
SAMPLE_RATE = 16_000
_CHUNK, _CHUNK_CONTEXT = 512, 64
_GPT2_LAYERS, _GPT2_HEADS, _GPT2_HEAD_WIDTH = 6, 12, 64
_HELLO_WORLD = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10, 3]  # həlˈoʊ wˈɜːld.


def images(batch: int = 1) -> Feeds:
    """Blotches under fine noise, with about the spread of normalised photographs."""
    random = np.random.default_rng(batch)
    blotches = random.standard_normal((batch, 3, 14, 14)).repeat(16, axis=2).repeat(16, axis=3)
    pixels = blotches + 0.3 * random.standard_normal(blotches.shape)
    return {"pixel_values": pixels.astype(np.float32)}


def sentences(batch: int = 1, length: int = 16) -> Feeds:
    """Random words of BERT's vocabulary. Every row but the first may end in padding."""
    random = np.random.default_rng([batch, length])
    lengths = np.r_[length, random.integers(length // 2, length, batch - 1) + 1]
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    tokens = random.integers(2000, 30_000, mask.shape) * mask
    tokens[np.arange(batch), lengths - 1] = 102  # [SEP]
    tokens[:, 0] = 101  # [CLS]
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def prompt(batch: int = 1, length: int = 16) -> Feeds:
    """distilgpt2's first step: random tokens and an empty key-value cache."""
    tokens = np.random.default_rng([batch, length]).integers(256, 10_000, (batch, length))
    empty = np.zeros((batch, _GPT2_HEADS, 0, _GPT2_HEAD_WIDTH), np.float32)
    return _decoding_step(tokens, [empty] * (2 * _GPT2_LAYERS))


def next_token(outputs: Feeds) -> Feeds:
    """distilgpt2's step after the one that gave `outputs`, with the likeliest token."""
    past = [outputs[name] for name in cache_names("present", _GPT2_LAYERS)]
    return _decoding_step(outputs["logits"][:, -1:].argmax(axis=-1), past)


def _decoding_step(tokens: NDArray[Any], past: list[NDArray[Any]]) -> Feeds:
    (batch, length), seen = tokens.shape, past[0].shape[2]
    return {
        "input_ids": tokens,
        "attention_mask": np.ones((batch, seen + length), np.int64),
        "position_ids": np.tile(np.arange(seen, seen + length), (batch, 1)),
        **dict(zip(cache_names("past_key_values", _GPT2_LAYERS), past, strict=True)),
    }


def phonemes(repeats: int = 1) -> Feeds:
    """A greeting for piper, between its start and end marks. Zero noise scales fix the sound."""
    spaced = [part for phoneme in _HELLO_WORLD * repeats for part in (phoneme, 0)]
    ids = np.array([[1, 0, *spaced, 2]])
    return {
        "input": ids,
        "input_lengths": np.array([ids.shape[1]]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def audio_chunk(index: int = 0, state: NDArray[Any] | None = None) -> Feeds:
    """32 ms of a synthetic vowel for silero-vad, after the 4 ms of context that it expects."""
    time = np.arange(index * _CHUNK - _CHUNK_CONTEXT, (index + 1) * _CHUNK) / SAMPLE_RATE
    pitch, harmonics = 120, np.arange(1, 30)[:, None]
    phase = 2 * np.pi * pitch * time + 4 * np.sin(2 * np.pi * 3 * time)
    formants = np.array([700, 1200, 2600])
    gains = (1 / (1 + ((harmonics * pitch - formants) / 100) ** 2)).sum(axis=1, keepdims=True)
    wave = 0.1 * (gains * np.sin(harmonics * phase)).sum(axis=0) * np.sin(2 * np.pi * time) ** 2
    return {
        "input": wave[None].astype(np.float32),
        "state": np.zeros((2, 1, 128), np.float32) if state is None else state,
        "sr": np.array(SAMPLE_RATE),
    }


def text_page(height: int = 320, width: int = 640) -> Feeds:
    """The lines of `PAGE`, for text detection. Both sizes are multiples of 32."""
    return {"x": _render("\n\n".join(PAGE), height, width)[None]}


def text_lines(lines: tuple[str, ...] = PAGE, width: int = 512) -> Feeds:
    """One image for each line, for text recognition."""
    return {"x": np.stack([_render(line, 48, width) for line in lines])}


def turned_words() -> Feeds:
    """The same words upright and upside down, for the classifier of directions."""
    upright = _render("shape rule", 48, 192)
    return {"x": np.stack([upright, upright[:, ::-1, ::-1]])}


def _render(text: str, height: int, width: int) -> NDArray[np.float32]:
    """Black on white, as three channels in [-1, 1]."""
    from PIL import Image, ImageDraw

    image = Image.new("L", (width, height), "white")
    ImageDraw.Draw(image).text((8, 4), text, fill="black", font_size=32)
    return np.stack([np.asarray(image, np.float32) / np.float32(127.5) - 1] * 3)


def wines(rows: int = 256) -> Feeds:
    """Rows of scikit-learn's wine data, perturbed, with one measurement in twenty missing."""
    from sklearn.datasets import load_wine

    random = np.random.default_rng(rows)
    features = random.choice(load_wine().data, rows)
    features *= random.normal(1, 0.05, features.shape)
    features[random.random(features.shape) < 0.05] = np.nan
    return {"X": features.astype(np.float32)}

"""What is timed."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.engines import SEED
from benchmarks.libraries import MINILM
from models.agreement import disagreements, gradient_disagreements
from models.catalogue import CATALOGUE, TRAINABLE
from models.inputs import PAGE, Feeds, images, phonemes, sentences, text_lines, text_page
from models.sources import HubFile, cached


@dataclass(frozen=True)
class Workload:
    model: Callable[[], Path]
    first: Callable[[], Feeds]
    """The first call, which is also the one that is timed unless there is a `series`."""
    series: Callable[[], list[Feeds]] = list
    """Calls that follow the first. Each is new to the model, and their total time counts."""
    compare: Callable[[Feeds, Feeds], dict[str, float]] = disagreements
    engines: tuple[str, ...] = ("interp", "onnxruntime", "openvino")
    reference: str = "onnxruntime"
    """The engine whose outputs the others must give, and whose time they are divided by."""
    passes: int = 1
    """How many products it computes for each one of the model, or 0 if that is not known."""
    tokens: int = 0
    """How many greedy decoding steps follow each call, as a part of it."""


def _sentences_of_new_shapes() -> list[Feeds]:
    shapes = [shape for shape in product(range(1, 5), range(4, 129)) if shape != (1, 16)]
    return [sentences(*shape) for shape in random.Random(0).sample(shapes, 200)]


def _by_position(actual: Feeds, expected: Feeds) -> dict[str, float]:
    """Converters rename outputs."""
    return disagreements(dict(zip(expected, actual.values(), strict=False)), expected)


def backward(name: str, inputs: Callable[[], Feeds], output_shape: tuple[int, ...]) -> Workload:
    """The forward pass, and the gradients of the float inputs and of all weights."""

    def feeds() -> Feeds:
        seed = np.random.default_rng(0).standard_normal(output_shape, np.float32)
        return inputs() | {TRAINABLE[name].output + SEED: seed}

    engines = ("interp-backward", "torch-backward")
    return Workload(
        CATALOGUE[name].path, feeds, list, gradient_disagreements, engines, engines[1], 3
    )


WORKLOADS = {k: Workload(e.path, e.inputs) for k, e in CATALOGUE.items() if k not in TRAINABLE}
_minilm = WORKLOADS.pop("minilm")
# Rounding to 8 bits amplifies last-bit differences to the size of the rounding error itself.
_int8 = replace(WORKLOADS.pop("minilm-quantized"), compare=partial(disagreements, tolerance=0.25))
_INPUTS = {
    "ocr-det": partial(text_page, 640, 640),
    "ocr-rec": partial(text_lines, PAGE * 2, 320),
    "piper": partial(phonemes, 4),
}
WORKLOADS |= {
    name: replace(workload, first=_INPUTS.get(name.removesuffix("-paddle"), workload.first))
    for name, workload in WORKLOADS.items()
}
WORKLOADS |= {
    "minilm-8x128": replace(_minilm, first=partial(sentences, 8, 128)),
    "minilm-1x16": replace(_minilm, first=partial(sentences, 1, 16)),
    "minilm-200-shapes": replace(_minilm, series=_sentences_of_new_shapes),
    "minilm-int8-8x128": replace(_int8, first=partial(sentences, 8, 128)),
    "minilm-int8-1x16": _int8,
    "distilgpt2-64-tokens": replace(WORKLOADS["distilgpt2"], tokens=64, passes=0),
    "resnet18-backward": backward("resnet18-trainable", partial(images, 8), (8, 1000)),
    "minilm-backward": backward("minilm-trainable", partial(sentences, 8, 128), (8, 128, 384)),
}
# A Paddle model is held against its ONNX twin, which interp runs too.
_TWIN = "interp-onnx-twin"
WORKLOADS |= {
    name: replace(workload, compare=_by_position, engines=("interp", _TWIN), reference=_TWIN)
    for name, workload in WORKLOADS.items()
    if name.endswith("-paddle")
}
# These engines round the operands of products to 8 bits of precision, where the processor can.
_ROUNDED = ("interp-bfloat16", "onnxruntime", "openvino-bfloat16")
WORKLOADS |= {
    f"{name}-bfloat16": replace(
        WORKLOADS[name], engines=_ROUNDED, compare=partial(disagreements, tolerance=0.05)
    )
    for name in ("resnet50", "minilm-8x128", "vit")
}


def _library(name: str, folder: Callable[[], Path], first: Callable[[], Feeds]) -> Workload:
    engines = f"interp-in-{name}", f"onnxruntime-in-{name}"
    return Workload(folder, first, engines=engines, reference=engines[1], passes=0)


def _hub_folder(name: str, repo: str, files: dict[str, str]) -> Callable[[], Path]:
    """`files` has the repository's name for each of the folder's."""

    def write(folder: Path) -> None:
        for own, theirs in files.items():
            (folder / own).parent.mkdir(parents=True, exist_ok=True)
            HubFile(repo, theirs)(folder / own)

    return partial(cached, name, write)


def _page() -> Feeds:
    pixels = (text_page()["x"][0].transpose(1, 2, 0) + 1) * 127.5
    return {"page": pixels.round().astype(np.uint8)}


_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
_TOKENIZER = ("config", "tokenizer", "tokenizer_config", "special_tokens_map")
_ENCODER = ["onnx/model.onnx", *(f"{name}.json" for name in _TOKENIZER)]
minilm_folder = _hub_folder("minilm-folder", MINILM, {name: name for name in _ENCODER})
_voice_folder = _hub_folder(
    "piper-folder",
    "rhasspy/piper-voices",
    {f"voice{ending}": _VOICE + ending for ending in (".onnx", ".onnx.json")},
)
WORKLOADS |= {
    "rapidocr": _library("rapidocr", Path, _page),
    "piper-tts": _library("piper-tts", _voice_folder, lambda: {"text": np.array(PAGE[0] + ".")}),
    "fastembed": _library("fastembed", minilm_folder, lambda: {"texts": np.array(PAGE * 8)}),
}
HEADLINE = (
    "resnet50",
    "minilm-8x128",
    "minilm-1x16",
    "minilm-int8-8x128",
    "ocr-det",
    "ocr-rec",
    "piper",
    "silero-vad",
)
"""The rows that the geometric means are taken over."""
DEFAULT_WORKLOADS = (
    *HEADLINE,
    "vit",
    "distilgpt2-64-tokens",
    "minilm-200-shapes",
    "resnet18-backward",
    "minilm-backward",
)

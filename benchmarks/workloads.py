"""What is timed."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.engines import SEED
from models.agreement import disagreements, gradient_disagreements
from models.catalogue import CATALOGUE, TRAINABLE
from models.inputs import Feeds, images, sentences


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
    """How many products it computes for each one of the model."""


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
WORKLOADS |= {
    "minilm-8x128": replace(_minilm, first=partial(sentences, 8, 128)),
    "minilm-1x16": replace(_minilm, first=partial(sentences, 1, 16)),
    "minilm-200-shapes": replace(_minilm, series=_sentences_of_new_shapes),
    "resnet18-backward": backward("resnet18-trainable", partial(images, 8), (8, 1000)),
    "minilm-backward": backward("minilm-trainable", partial(sentences, 8, 128), (8, 128, 384)),
    # Rounding to 8 bits amplifies last-bit differences to the size of the rounding error itself.
    "minilm-quantized": replace(
        WORKLOADS["minilm-quantized"], compare=partial(disagreements, tolerance=0.25)
    ),
}
# A Paddle model is held against its ONNX twin, which interp runs too.
_TWIN = "interp-onnx-twin"
WORKLOADS |= {
    name: replace(workload, compare=_by_position, engines=("interp", _TWIN), reference=_TWIN)
    for name, workload in WORKLOADS.items()
    if name.endswith("-paddle")
}
DEFAULT_WORKLOADS = (
    "resnet50",
    "minilm-8x128",
    "minilm-1x16",
    "minilm-200-shapes",
    "resnet18-backward",
    "minilm-backward",
)

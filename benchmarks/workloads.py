"""What is timed."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from models.agreement import TOLERANCE
from models.catalogue import CATALOGUE
from models.inputs import Feeds, sentences


@dataclass(frozen=True)
class Workload:
    model: Callable[[], Path]
    first: Callable[[], Feeds]
    """The first call, which is also the one that is timed unless there is a `series`."""
    series: Callable[[], list[Feeds]] = list
    """Calls that follow the first. Each is new to the model, and their total time counts."""
    tolerance: float = TOLERANCE


def _sentences_of_new_shapes() -> list[Feeds]:
    shapes = [shape for shape in product(range(1, 5), range(4, 129)) if shape != (1, 16)]
    return [sentences(*shape) for shape in random.Random(0).sample(shapes, 200)]


WORKLOADS = {name: Workload(entry.path, entry.inputs) for name, entry in CATALOGUE.items()}
_minilm = WORKLOADS.pop("minilm")
WORKLOADS |= {
    "minilm-8x128": replace(_minilm, first=partial(sentences, 8, 128)),
    "minilm-1x16": replace(_minilm, first=partial(sentences, 1, 16)),
    "minilm-200-shapes": replace(_minilm, series=_sentences_of_new_shapes),
    # Rounding to 8 bits amplifies last-bit differences to the size of the rounding error itself.
    "minilm-quantized": replace(WORKLOADS["minilm-quantized"], tolerance=0.25),
}
DEFAULT_WORKLOADS = ("resnet50", "minilm-8x128", "minilm-1x16", "minilm-200-shapes")

"""Loading a part of a model whose other parts may be unreadable."""

from collections.abc import Iterable
from typing import Any

from interp.model.loading import load
from interp.model.model import Model
from interp.ops.unreadable import tolerating


def load_part(
    source: str, inputs: Iterable[str] | None, outputs: Iterable[str] | None, **options: Any
) -> Model:
    """Load the part between these values. Nodes that `load` refuses do no harm outside it."""
    with tolerating():
        whole = load(source, **options)
    return whole.extract(inputs, outputs)

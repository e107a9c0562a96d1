"""Runs in which an input and an output are bound to one buffer, as a KV cache's two sides are."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from interp.ir.dtypes import STRING
from interp.model.model import Model
from interp.model.stream import Stream


class SharedBuffers:
    """Runs a model on a binding. The shared buffers are a stream's state, so it updates them."""

    def __init__(self, outputs: Mapping[str, Any]) -> None:
        """`outputs` is the binding's own dict of the places that results go to."""
        self._outputs = outputs
        self._bound: list[object] = []
        """The model, and the names and places of the stream's state."""
        self._stream: Stream | None = None

    def run(
        self, model: Model, inputs: Mapping[str, Any], names: tuple[str, ...] | None
    ) -> dict[str, Any]:
        """Do what `Model.run` does. A result that shares its input's buffer is that buffer."""
        buffers = {name: getattr(place, "data", None) for name, place in self._outputs.items()}
        shared = _shared(inputs, buffers)
        pairs = {old: new for old, new, _ in shared}
        if not (pairs and pairs.keys() <= {value.name for value in model.outline.graph.inputs}):
            return model.run(inputs, names)
        if (bound := [model, *shared]) != self._bound or not self._stream:
            arrays = {old: self._outputs[new].data for old, new in pairs.items()}
            self._stream, self._bound = Stream(model, pairs, arrays=arrays), bound
        results = {new: buffers[new] for new in pairs.values()}
        others = {name: x for name, x in inputs.items() if name not in pairs}
        return results | self._stream.run(others, [n for n in buffers if n not in results])


def _shared(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> list[tuple[str, str, object]]:
    """Return each input and output that have a buffer to themselves, with its place."""
    filled = {name: place for name, x in outputs.items() if (place := _place(x))}
    if not filled:
        return []
    given = {name: place for name, x in inputs.items() if (place := _place(x))}
    uses = Counter(place[0] for place in (*given.values(), *filled.values()))
    by_place = {place: name for name, place in filled.items() if outputs[name].flags.writeable}
    return [
        (name, by_place[place], place)
        for name, place in given.items()
        if place in by_place and uses[place[0]] == 2
    ]


def _place(x: Any) -> tuple[Hashable, ...] | None:
    """Return the address, dtype and shape of an array that kernels can use as it is."""
    if type(x) is not np.ndarray or not x.size or x.dtype == STRING:
        return None
    return (x.ctypes.data, x.dtype, x.shape) if x.flags.c_contiguous and x.flags.aligned else None

"""The quick way for a call like an earlier one, whose inputs need no checks and no conversion."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from interp.ir.dtypes import Array
from interp.ir.graph import Graph
from interp.ir.types import Data, is_array
from interp.runtime.backend import Runner
from interp.runtime.plan import Plan

_CAPACITY = 64
_BRIEF = 0.1


class _Shortcut(NamedTuple):
    runner: Runner
    passed: list[str]
    fixed: list[tuple[str, bytes]]
    """The inputs whose contents the runner was made for."""
    outputs: list[str]
    is_brief: bool = False


class Shortcuts:
    def __init__(self) -> None:
        self._known: dict[Hashable, _Shortcut] = {}

    def run(self, inputs: Any, outputs: Hashable) -> dict[str, Array] | None:
        """Nothing if no call like this one has been learnt, or if its runner declines."""
        try:
            runner, passed, fixed, names, _ = self._known[_signature(inputs, outputs)]
        except (AttributeError, KeyError, TypeError):
            return None
        for name, contents in fixed:
            if inputs[name].tobytes() != contents:
                return None
        return dict(zip(names, runner([inputs[name] for name in passed])))  # noqa: B905

    def is_brief(self, inputs: Any, outputs: Hashable) -> bool:
        """Return whether `run` serves this call, and `note_time` was told that it is soon done."""
        shortcut = self._find(inputs, outputs)
        return shortcut is not None and shortcut.is_brief

    def note_time(self, inputs: Any, outputs: Hashable, seconds: float) -> None:
        if seconds < _BRIEF and (shortcut := self._find(inputs, outputs)):
            self._known[_signature(inputs, outputs)] = shortcut._replace(is_brief=True)

    def _find(self, inputs: Any, outputs: Hashable) -> _Shortcut | None:
        """Return the shortcut that `run` takes. That spells this out, to spare a call."""
        try:
            shortcut = self._known[_signature(inputs, outputs)]
        except (AttributeError, KeyError, TypeError):
            return None
        for name, contents in shortcut.fixed:
            if inputs[name].tobytes() != contents:
                return None
        return shortcut

    def learn(
        self,
        inputs: Mapping[str, Any],
        outputs: Hashable,
        graph: Graph,
        plan: Plan,
        data: list[Data],
    ) -> None:
        """From a call that succeeded, for which `inputs` were converted to `data`."""
        given = [inputs.get(value.name) for value in graph.inputs]
        is_plain = len(given) == len(inputs) and all(map(_needs_no_conversion, given, data))
        if not (is_plain and (direct := plan.direct(data))):
            return
        passed = [value.name for value in direct.passed]
        fixed = [(name, inputs[name].tobytes()) for name in inputs.keys() - passed]
        if len(self._known) >= _CAPACITY:
            self._known.clear()
        names = [value.name for value in graph.outputs]
        self._known[_signature(inputs, outputs)] = _Shortcut(direct.runner, passed, fixed, names)


def _signature(inputs: Mapping[str, Any], outputs: Hashable) -> Hashable:
    return outputs, *[(name, type(x), x.dtype, x.shape) for name, x in inputs.items()]


def _needs_no_conversion(given: object, data: Data) -> bool:
    if not isinstance(data, np.ndarray):
        return given is data and is_array(data)  # It is on a GPU.
    return type(given) is np.ndarray and given.dtype == data.dtype and not given.dtype.hasobject

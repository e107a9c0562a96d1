"""`compare`: two runs side by side."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from interp.model.loading import load
from interp.model.model import Model
from interp.model.names import as_names
from interp.support.errors import InputError

from .alignment import counterparts
from .comparison import Comparison, Setting
from .difference import ATOL, Tolerance
from .sides import ONNX_RUNTIME, UNOPTIMIZED, Engine, Interp, Side, blaming
from .verdict import examine

if TYPE_CHECKING:
    import onnx

Subject: TypeAlias = "Model | str | os.PathLike[str] | bytes | onnx.ModelProto"


def compare(
    reference: Subject,
    candidate: Subject,
    inputs: Mapping[str, object],
    *,
    outputs: Iterable[str] | None = None,
    rtol: float | None = None,
    atol: float = ATOL,
) -> Comparison:
    """Run both on `inputs`, and find the nodes at which `candidate` departs from `reference`.

    Each is a model, or what `load` takes. One may be "onnxruntime" or "unoptimized", which is the
    other's model run that way. A value differs by more than `atol + rtol * abs(reference).max()`.
    """
    tolerance = Tolerance(rtol, atol)
    if _is_way(reference) and _is_way(candidate):
        raise InputError("one side of a comparison must be a model")
    if _is_way(reference):
        b = _contender(candidate)
        a = b._replace(way=str(reference))
    else:
        a = _contender(reference)
        b = a._replace(way=str(candidate)) if _is_way(candidate) else _contender(candidate)
    return compare_contenders(a, b, inputs, outputs, tolerance)


class Contender(NamedTuple):
    model: Model
    way: str | None = None
    """How to run it, if not by its own settings."""
    content: bytes | onnx.ModelProto | None = None
    """What it was loaded from, if that is no file."""

    def __str__(self) -> str:
        origin, settings = self.model.origin, self.model.settings
        rounding = settings.precision * (settings.precision != "float32")
        how = settings.device, rounding, UNOPTIMIZED * (not settings.optimize)
        name = origin.file.name if origin else "the model"
        return f"{name} ({self.way or ', '.join(filter(None, how))})"


def _is_way(subject: Subject) -> bool:
    return isinstance(subject, str) and subject in (ONNX_RUNTIME, UNOPTIMIZED)


def _contender(subject: Subject) -> Contender:
    if isinstance(subject, Model):
        return Contender(subject)
    content = None if isinstance(subject, str | os.PathLike) else subject
    return Contender(load(subject), content=content)


def compare_contenders(
    reference: Contender,
    candidate: Contender,
    inputs: Mapping[str, object],
    outputs: Iterable[str] | None,
    tolerance: Tolerance,
) -> Comparison:
    names = None if outputs is None else as_names(outputs)
    with ExitStack() as stack:
        (a, first), (b, second) = _engine(reference, stack), _engine(candidate, stack)
        theirs, ours = _inputs_for(a, b, inputs), _inputs_for(b, a, inputs)
        found = examine(
            _side("the reference", a, first, theirs, names),
            _side("the candidate", b, second, ours, names),
            tolerance,
        )
    return replace(found, setting=Setting(str(reference), str(candidate), b, ours))


def _engine(contender: Contender, stack: ExitStack) -> tuple[Model, Engine]:
    model = contender.model
    if contender.way == ONNX_RUNTIME:
        from .onnx_runtime import on_onnx_runtime

        return stack.enter_context(on_onnx_runtime(model, contender.content))
    if contender.way == UNOPTIMIZED:
        model = Model(model.source, "cpu", model.settings.threads, optimize=False)
    return model, Interp(model)


def _side(
    role: str,
    model: Model,
    engine: Engine,
    inputs: Mapping[str, object],
    outputs: tuple[str, ...] | None,
) -> Side:
    with blaming(role):
        return Side(role, model, engine, *model.prepared(inputs, outputs))


def _inputs_for(model: Model, other: Model, inputs: Mapping[str, object]) -> Mapping[str, object]:
    """They go by the names of either model. One that only `other` takes is left out."""
    if not isinstance(inputs, Mapping):
        return inputs  # The model says what is wrong with them.
    own, others = ([info.name for info in each.inputs] for each in (model, other))
    renamed = counterparts(own, others)
    borrowed = {renamed[name]: data for name, data in inputs.items() if name in renamed}
    return borrowed | {name: x for name, x in inputs.items() if name in own or name not in others}

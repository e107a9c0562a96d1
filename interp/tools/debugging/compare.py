"""`interp.compare`: loading the two sides, and choosing their engines."""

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
from .comparison import Comparison, Setup
from .difference import ATOL, Tolerance
from .graph_runner import ONNX_RUNTIME, UNOPTIMIZED, Engine, GraphRunner, InterpEngine, errors_of
from .localisation import localise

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
    if _is_mode(reference) and _is_mode(candidate):
        raise InputError("one side of a comparison must be a model")
    if _is_mode(reference):
        b = _spec(candidate)
        a = b._replace(mode=str(reference))
    else:
        a = _spec(reference)
        b = a._replace(mode=str(candidate)) if _is_mode(candidate) else _spec(candidate)
    return compare_specs(a, b, inputs, outputs, tolerance)


class ModelSpec(NamedTuple):
    model: Model
    mode: str | None = None
    """`ONNX_RUNTIME`, `UNOPTIMIZED`, or None for the model's own settings."""
    content: bytes | onnx.ModelProto | None = None
    """What the model was loaded from, if that is no file."""

    def __str__(self) -> str:
        origin, settings = self.model.origin, self.model.settings
        rounding = settings.precision * (settings.precision != "float32")
        how = settings.device, rounding, UNOPTIMIZED * (not settings.optimize)
        name = origin.file.name if origin else "the model"
        return f"{name} ({self.mode or ', '.join(filter(None, how))})"


def _is_mode(subject: Subject) -> bool:
    return isinstance(subject, str) and subject in (ONNX_RUNTIME, UNOPTIMIZED)


def _spec(subject: Subject) -> ModelSpec:
    if isinstance(subject, Model):
        return ModelSpec(subject)
    content = None if isinstance(subject, str | os.PathLike) else subject
    return ModelSpec(load(subject), content=content)


def compare_specs(
    reference: ModelSpec,
    candidate: ModelSpec,
    inputs: Mapping[str, object],
    outputs: Iterable[str] | None,
    tolerance: Tolerance,
) -> Comparison:
    names = None if outputs is None else as_names(outputs)
    with ExitStack() as stack:
        (a, engine_a), (b, engine_b) = _engine(reference, stack), _engine(candidate, stack)
        theirs, ours = _inputs_for(a, b, inputs), _inputs_for(b, a, inputs)
        with errors_of(role := "the reference"):
            first = GraphRunner(role, a, engine_a, *a.prepared(theirs, names))
        with errors_of(role := "the candidate"):
            second = GraphRunner(role, b, engine_b, *b.prepared(ours, names))
        found = localise(first, second, tolerance)
    return replace(found, setup=Setup(str(reference), str(candidate), b, ours))


def _engine(spec: ModelSpec, stack: ExitStack) -> tuple[Model, Engine]:
    model = spec.model
    if spec.mode == ONNX_RUNTIME:
        from .onnx_runtime import on_onnx_runtime

        return stack.enter_context(on_onnx_runtime(model, spec.content))
    if spec.mode == UNOPTIMIZED:
        model = Model(model.source, "cpu", model.settings.threads, optimize=False)
    return model, InterpEngine(model)


def _inputs_for(model: Model, other: Model, inputs: Mapping[str, object]) -> Mapping[str, object]:
    """Return the inputs for `model`, by either model's names, less those only `other` takes."""
    if not isinstance(inputs, Mapping):
        return inputs  # The model says what is wrong with them.
    own, others = ([info.name for info in each.inputs] for each in (model, other))
    renamed = counterparts(own, others)
    borrowed = {renamed[name]: data for name, data in inputs.items() if name in renamed}
    return borrowed | {name: x for name, x in inputs.items() if name in own or name not in others}

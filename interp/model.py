"""`Model`: a loaded graph, and all that can be asked of it."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from interp.backends import backend_for, checked
from interp.inputs import conflicting_sizes, convert_input, require_fit
from interp.ir.dims import Dim, Expr, Shape, is_data_dependent, symbol, symbols_of
from interp.ir.dtypes import DType, is_float
from interp.ir.errors import InputError, ShapeError
from interp.ir.graph import Graph, Value
from interp.ir.source import Source
from interp.ir.types import (
    Data,
    OptionalType,
    TensorType,
    Type,
    is_known,
    type_of,
    without_contents,
)
from interp.lod import last_level, with_lod
from interp.runtime.backend import Backend, Runner, Settings
from interp.runtime.cache import Recent
from interp.runtime.eager import run_eagerly
from interp.runtime.plan import Plan
from interp.runtime.results import owned
from interp.shapes.infer import infer_graph
from interp.tools.saving import Saved, save_model

if TYPE_CHECKING:
    from interp.autodiff.gradient_source import GradientSource

_MAX_PLANS = 16


@dataclass(frozen=True)
class ValueInfo:
    """A value's name and type. `dtype` and `shape` are None unless it is a tensor that has them."""

    name: str
    type: Type

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype if isinstance(self.type, TensorType) else None

    @property
    def shape(self) -> Shape | None:
        return self.type.dims if isinstance(self.type, TensorType) else None

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


class Model:
    """Made by `interp.load`. It never changes, so threads can share it."""

    def __init__(
        self,
        source: Source,
        device: str,
        threads: int | None,
        *,
        optimize: bool,
        precision: str = "float32",
    ) -> None:
        self.source = source
        """The graph as loaded. This is not a public name."""
        self.settings = checked(Settings(device, threads, optimize, precision))
        """How it runs. This is not a public name."""
        self._graph = source.graph
        self._runners: Recent[tuple[Graph, Runner]] = Recent(_MAX_PLANS)
        self._gradients: Recent[tuple[Model, GradientSource]] = Recent(_MAX_PLANS)

    @property
    def inputs(self) -> list[ValueInfo]:
        given = (value for value in self._graph.inputs if value.name not in self.source.offsets)
        return [ValueInfo(value.name, value.type) for value in given]

    @property
    def outputs(self) -> list[ValueInfo]:
        return list(self._outputs)

    def run(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Compute the model's outputs, or the values that `outputs` names."""
        names = None if outputs is None else _names(outputs)
        key = frozenset(self._by_name(inputs)), names
        graph, runner = self._runners.get(key, lambda: self._make_runner(*key))
        data = [self._data(value, inputs) for value in graph.inputs]
        try:
            results = owned(runner(data))
        except ShapeError as error:
            if conflict := conflicting_sizes(graph.inputs, data):
                raise self._input_error(conflict) from error
            infer_graph(graph, [type_of(x) for x in data])  # Raises it with the sizes' origins.
            raise
        return {
            value.name: with_lod(result, self.source.lods.get(value.name), inputs)
            for value, result in zip(graph.outputs, results, strict=True)
        }

    def backward(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """The gradients of the inputs, weights or other values in `wrt`, by their names.

        `output_grads` holds the gradients of some outputs or other values. `wrt` defaults to the
        inputs that are floats.
        """
        return self._differentiate(inputs, output_grads, wrt, with_values=False)[1]

    def run_and_backward(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values that `output_grads` names, and what `backward` gives, from one run."""
        return self._differentiate(inputs, output_grads, wrt, with_values=True)

    def gradient(self, of: Iterable[str], wrt: Iterable[str] | None = None) -> Model:
        """A model that also takes `y@grad` for each `y` of `of`, and gives `of` and `x@grad`."""
        return self._gradient(_names(of), self._wrt(wrt))[0]

    def infer_shapes(self, inputs: Mapping[str, object] | None = None) -> dict[str, ValueInfo]:
        """The type of every value, without running the model.

        An input is given as a tuple of sizes and symbols' names, or as its data, from which shape
        rules then read what they need. One that is left out keeps its declared shape.
        """
        inputs = {} if inputs is None else self._by_name(inputs)
        self._require_inputs(inputs, overridable=())
        given = [self._given_type(value, inputs) for value in self._graph.inputs]
        types = infer_graph(self._graph, given)
        return {
            name: ValueInfo(name, without_contents(types.get(value, value.type)))
            for name, value in self._values.items()
        }

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> Saved:
        """Write the model as standard ONNX. By default, large weights go in a file beside it."""
        types = [info.type for info in self.outputs]
        return save_model(self.source, types, Path(path).expanduser(), external_data)

    def _differentiate(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None,
        *,
        with_values: bool,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if not (isinstance(inputs, Mapping) and isinstance(output_grads, Mapping) and output_grads):
            raise self._input_error(
                "inputs and output_grads are dicts by name, the latter not empty"
            )
        of, wrt = tuple(output_grads), self._wrt(wrt)
        model, (_, seeds, names) = self._gradient(of, wrt)
        given = {**inputs, **dict(zip(seeds, output_grads.values(), strict=True))}
        results = model.run(given, [*(of if with_values else ()), *names])
        grads = {name: results.pop(own) for name, own in zip(wrt, names, strict=True)}
        return results, grads

    def _wrt(self, wrt: Iterable[str] | None) -> tuple[str, ...]:
        floats = (info.name for info in self.inputs if info.dtype and is_float(info.dtype))
        if not (names := _names(floats if wrt is None else wrt)):
            raise self._input_error("wrt must name a value to take the gradient of")
        return names

    def _gradient(self, of: tuple[str, ...], wrt: tuple[str, ...]) -> tuple[Model, GradientSource]:
        def transform() -> tuple[Model, GradientSource]:
            from interp.autodiff.gradient_source import gradient_source

            made = gradient_source(self.source, [*map(self.find, of)], [*map(self.find, wrt)])
            return self.derived(made.source), made

        return self._gradients.get((of, wrt), transform)

    def derived(self, source: Source) -> Model:
        """Another graph on this model's device and packed weights. This is not a public name."""
        model = Model(source, **self.settings._asdict())
        if self.settings.optimize:
            model.backend = self.backend
        return model

    @cached_property
    def _values(self) -> dict[str, Value]:
        return {value.name: value for value in self._graph.values() if value.name}

    @cached_property
    def _outputs(self) -> list[ValueInfo]:
        """What inference finds, and the file's word where that depends on data."""
        hints = self.source.output_hints
        try:
            inferred = self.infer_shapes()
            types = [inferred[value.name].type for value in self._graph.outputs]
        except ShapeError:
            types = hints
        merged = map(_merge, types, hints)
        return [ValueInfo(v.name, t) for v, t in zip(self._graph.outputs, merged, strict=True)]

    def _make_runner(
        self, given: frozenset[str], names: tuple[str, ...] | None
    ) -> tuple[Graph, Runner]:
        self._require_inputs(given, self.source.overridable)
        outputs = self._graph.outputs if names is None else [self.find(name) for name in names]
        overrides = [self.find(name) for name in sorted(given & self.source.overridable)]
        needed = self._graph.cut(overrides, outputs)
        if overrides:
            from interp.ops.control.capturing import with_captured

            needed = with_captured(needed, overrides)
        used = set(needed.values())
        inputs = [value for value in self._graph.inputs if value in used or value.name in given]
        required = (value for value in inputs if not isinstance(value.type, OptionalType))
        filled = given.union(self.source.offsets)
        if missing := [f'"{value.name}"' for value in required if value.name not in filled]:
            raise self._input_error(f"no data was given for the input {', '.join(missing)}")
        graph = Graph([*inputs, *overrides], needed.nodes, list(outputs))
        return graph, self._runner(graph)

    def _runner(self, graph: Graph) -> Runner:
        if not self.settings.optimize:
            return partial(run_eagerly, graph)
        return Plan(graph, [without_contents(value.type) for value in graph.inputs], self.backend)

    @cached_property
    def backend(self) -> Backend:
        """This is not a public name."""
        return backend_for(self.settings)

    def find(self, name: str) -> Value:
        """A value of the graph as loaded. This is not a public name."""
        if name in self._values:
            return self._values[name]
        stored = [weight for weight in self.source.weights if weight.name == name]
        if not stored:
            raise InputError(f'the model has no value "{name}"{_suggestion(name, self._values)}')
        if len(stored) > 1:
            raise InputError(f'{len(stored)} subgraphs each store a weight "{name}" of their own')
        return stored[0]

    def _by_name(self, inputs: Mapping[str, object]) -> Mapping[str, object]:
        if not isinstance(inputs, Mapping):
            raise self._input_error(f"inputs are a dict by name, not a {type(inputs).__name__}")
        return inputs

    def _require_inputs(self, names: Iterable[str], overridable: Iterable[str]) -> None:
        known = [*(info.name for info in self.inputs), *overridable]
        for name in sorted(set(names).difference(known), key=str):
            raise self._input_error(f'there is no input "{name}"{_suggestion(name, known)}')

    def _data(self, value: Value, inputs: Mapping[str, object]) -> Data:
        if origin := self.source.offsets.get(value.name):
            return last_level(origin, inputs)
        return self._convert(value, inputs.get(value.name))

    def _convert(self, value: Value, given: object) -> Data:
        try:
            return convert_input(given, value.type)
        except InputError as error:
            raise self._input_error(f'the input "{value.name}" {error}') from error

    def _given_type(self, value: Value, inputs: Mapping[str, object]) -> Type:
        if value.name not in inputs:
            return value.type
        given = inputs[value.name]
        if isinstance(value.type, OptionalType):
            if given is None:
                return value.type
            element = self._given_type(Value(value.name, value.type.element), inputs)
            return OptionalType(without_contents(element))
        if not (isinstance(given, tuple | list) and isinstance(value.type, TensorType)):
            return type_of(self._convert(value, given))
        try:
            shape = tuple(map(as_dim, given))
            require_fit(shape, value.type)
        except InputError as error:
            raise self._input_error(f'the input "{value.name}" {error}') from error
        return value.type.with_shape(shape)

    def _input_error(self, problem: str) -> InputError:
        expected = "".join(f"\n  {info}" for info in self.inputs) or " no inputs."
        return InputError(f"{problem}. The model expects{':' * bool(self.inputs)}{expected}")

    def __repr__(self) -> str:
        return f"<interp.Model of {', '.join(map(str, self.inputs)) or 'no inputs'}>"


def _names(given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if others := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise InputError(f"values are chosen by their names, which are strings, not {others[0]}")
    return tuple(dict.fromkeys(names))


def as_dim(size: object) -> Dim:
    if isinstance(size, str):
        return symbol(size)
    if isinstance(size, Expr):
        return size
    if not isinstance(size, int | np.integer) or size < 0:
        raise InputError(f"has the size {size!r}, where a count or a name belongs")
    return int(size)


def _merge(inferred: Type, hint: Type) -> Type:
    if not is_known(inferred):
        return hint if is_known(hint) or not isinstance(inferred, TensorType) else inferred
    if not (isinstance(inferred, TensorType) and isinstance(hint, TensorType)):
        return inferred
    if hint.dims is None or hint.rank != inferred.rank:
        return inferred
    pairs = zip(inferred.shape, hint.shape, strict=True)
    return inferred.with_shape(
        declared if any(map(is_data_dependent, symbols_of([dim]))) else dim
        for dim, declared in pairs
    )


def _suggestion(name: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), n=1)
    return f' (did you mean "{close[0]}"?)' if close else ""

"""`Model`: a loaded graph, and all that can be asked of it."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from interp.backends import backend_for, checked
from interp.inputs import conflicting_sizes, convert_input, require_fit
from interp.ir.dims import Dim, Expr, Shape, is_data_dependent, symbol, symbols_of
from interp.ir.dtypes import DType, is_float
from interp.ir.errors import InputError, ShapeError
from interp.ir.graph import Graph, Value
from interp.ir.source import Source
from interp.ir.types import (
    UNKNOWN,
    Data,
    OptionalType,
    TensorType,
    Type,
    is_known,
    type_of,
    without_contents,
)
from interp.lod import last_level, with_lod
from interp.names import Names, as_names, suggestion
from interp.runtime.backend import Backend, Settings
from interp.runtime.cache import Recent
from interp.runtime.deadline import time_limit
from interp.runtime.eager import run_eagerly
from interp.runtime.results import owned
from interp.runtime.shortcuts import Shortcuts
from interp.runtime.steering import SteeredPlans
from interp.shapes.infer import infer_graph
from interp.tools.saving import Saved, save_model

if TYPE_CHECKING:
    from interp.autodiff.gradient_source import GradientSource
    from interp.tools.debugging.stepping import Step
    from interp.tools.origin import Origin

_MAX_PLANS = 16
_WORTH_COLLECTING = 4 << 20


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


class _Request(NamedTuple):
    """The part of a graph that gives certain values from certain others."""

    graph: Graph
    types: list[Type]
    """What the inputs are converted to."""
    plans: SteeredPlans | None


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
        self.origin: Origin | None = None
        """The file that `load` read. This is not a public name."""
        self.names = Names(source)
        """This is not a public name."""
        self._graph = source.graph
        self._shortcuts = Shortcuts()
        self._requests: Recent[_Request] = Recent(_MAX_PLANS)
        self._gradients: Recent[tuple[Model, GradientSource]] = Recent(_MAX_PLANS)

    @property
    def inputs(self) -> list[ValueInfo]:
        given = (value for value in self._graph.inputs if value.name not in self.source.offsets)
        return [ValueInfo(value.name, value.type) for value in given]

    @property
    def outputs(self) -> list[ValueInfo]:
        return list(self._outputs)

    def run(
        self,
        inputs: Mapping[str, object],
        outputs: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Compute the model's outputs, or the values that `outputs` names or matches as globs.

        `inputs` may also replace any other value, and then only what is still needed runs.
        """
        if timeout is not None:
            with time_limit(timeout):
                return self.run(inputs, outputs)
        names = outputs if outputs is None or type(outputs) is tuple else as_names(outputs)
        return self._shortcuts.run(inputs, names) or self._run(inputs, names and as_names(names))

    def _run(self, inputs: Mapping[str, object], names: tuple[str, ...] | None) -> dict[str, Any]:
        graph, data = self.prepared(inputs, names)
        plans = self._request(inputs, names).plans
        plan = plans and plans.plan_for(data)
        try:
            results = self.backend.run(plan, data) if plan else self._run_eagerly(graph, data)
        except ShapeError as error:
            if conflict := conflicting_sizes(graph.inputs, data):
                raise self._input_error(conflict) from error
            infer_graph(graph, [type_of(x) for x in data])  # Raises it with the sizes' origins.
            raise
        if plan:
            self._shortcuts.learn(inputs, names, graph, plan, data)
        return {
            value.name: with_lod(result, self.source.lods.get(value.name), inputs)
            for value, result in zip(graph.outputs, results, strict=True)
        }

    def _run_eagerly(self, graph: Graph, data: list[Data]) -> list[Data]:
        if self.settings.device == "cpu":  # Definitions need nothing of its backend.
            return owned(run_eagerly(graph, data))
        runner_for = self.backend.node_runner
        return self.backend.run(lambda inputs: run_eagerly(graph, inputs, runner_for), data)

    def prepared(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> tuple[Graph, list[Data]]:
        """The part of the graph that `run` would run, and its inputs. This is not a public name."""
        graph, types, _ = self._request(inputs, None if outputs is None else as_names(outputs))
        pairs = zip(graph.inputs, types, strict=True)
        return graph, [self._data(value, type_, inputs) for value, type_ in pairs]

    def steps(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> Iterator[Step]:
        """Run the graph as written, one node each time that the iterator is advanced."""
        from interp.tools.debugging.stepping import steps

        return steps(*self.prepared(inputs, outputs))

    def extract(
        self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None
    ) -> Model:
        """The part between these values, by name or glob, with the inputs that it still needs."""
        from interp.tools.debugging.extraction import extract

        return extract(self, inputs, outputs)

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
        return self._gradient(as_names(of), self._wrt(wrt))[0]

    def infer_shapes(self, inputs: Mapping[str, object] | None = None) -> dict[str, ValueInfo]:
        """The type of every value, without running the model.

        An input is given as a tuple of sizes and symbols' names, or as its data, from which shape
        rules then read what they need. One that is left out keeps its declared shape.
        """
        inputs = {} if inputs is None else self._by_name(inputs)
        self._require_inputs(inputs)
        given = [self._given_type(value, inputs) for value in self._graph.inputs]
        types = infer_graph(self._graph, given)
        return {
            name: ValueInfo(name, without_contents(types.get(value, value.type)))
            for name, value in self.names.values.items()
        }

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> Saved:
        """Write the model as standard ONNX. By default, large weights go in a file beside it."""
        if not isinstance(path, str | os.PathLike) or "\0" in (name := os.fsdecode(path)):
            raise InputError(f"a model is saved to a path, which {path!r} is not")
        types = [info.type for info in self.outputs]
        return save_model(self.source, types, Path(os.path.expanduser(name)), external_data)  # noqa: PTH111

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
        if not (names := as_names(floats if wrt is None else wrt)):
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
    def _inferred(self) -> dict[str, ValueInfo]:
        try:
            return self.infer_shapes()
        except ShapeError:
            return {}

    @cached_property
    def _outputs(self) -> list[ValueInfo]:
        """What inference finds, and the file's word where that depends on data."""
        hints = self.source.output_hints
        inferred = self._inferred
        types = [inferred[v.name].type for v in self._graph.outputs] if inferred else hints
        merged = map(_merge, types, hints)
        return [ValueInfo(v.name, t) for v, t in zip(self._graph.outputs, merged, strict=True)]

    def _request(self, inputs: Mapping[str, object], names: tuple[str, ...] | None) -> _Request:
        key = frozenset(self._by_name(inputs)), names
        return self._requests.get(key, lambda: self._make_request(*key))

    def _make_request(self, given: frozenset[str], names: tuple[str, ...] | None) -> _Request:
        own = {value.name for value in self._graph.inputs}
        replaced = sorted(name for name in given - own if name in self.names)
        self._require_inputs(given.difference(replaced), self.names.values)
        outputs = self._graph.outputs if names is None else self.names.matching(names)
        overrides = [self.find(name) for name in replaced]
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
        types = [self._expected(value) for value in graph.inputs]
        plans = SteeredPlans(graph, types, self.backend) if self.settings.optimize else None
        return _Request(graph, types, plans)

    def _expected(self, value: Value) -> Type:
        """What replaces a node's result must have its dtype. Its users check the shape."""
        if value.producer is None:
            return without_contents(value.type)
        inferred = self._inferred.get(value.name)
        return TensorType(inferred.dtype, None) if inferred and inferred.dtype else UNKNOWN

    @cached_property
    def backend(self) -> Backend:
        """This is not a public name."""
        return backend_for(self.settings)

    def find(self, name: str) -> Value:
        """A value of the graph as loaded. This is not a public name."""
        return self.names.find(name)

    def _by_name(self, inputs: Mapping[str, object]) -> Mapping[str, object]:
        if not isinstance(inputs, Mapping):
            raise self._input_error(f"inputs are a dict by name, not a {type(inputs).__name__}")
        return inputs

    def _require_inputs(self, names: Iterable[str], others: Iterable[str] = ()) -> None:
        """`others` are the names to suggest if no input's is near."""
        known = [info.name for info in self.inputs]
        for name in sorted(set(names).difference(known), key=str):
            close = suggestion(name, known) or suggestion(name, others)
            raise self._input_error(f'there is no input "{name}"{close}')

    def _data(self, value: Value, type_: Type, inputs: Mapping[str, object]) -> Data:
        if origin := self.source.offsets.get(value.name):
            return last_level(origin, inputs)
        return self._convert(value.name, type_, inputs.get(value.name))

    def _convert(self, name: str, type_: Type, given: object) -> Data:
        try:
            return convert_input(given, type_, self.settings.device)
        except InputError as error:
            raise self._input_error(f'the input "{name}" {error}') from error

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
            return type_of(self._convert(value.name, value.type, given))
        try:
            shape = tuple(map(as_dim, given))
            require_fit(shape, value.type)
        except InputError as error:
            raise self._input_error(f'the input "{value.name}" {error}') from error
        return value.type.with_shape(shape)

    def _input_error(self, problem: str) -> InputError:
        expected = "".join(f"\n  {info}" for info in self.inputs) or " no inputs."
        return InputError(f"{problem}. The model expects{':' * bool(self.inputs)}{expected}")

    def __reduce__(self) -> tuple[Any, ...]:
        """The graph and its weights travel. Plans are made again where the model arrives."""
        return _arrived, (self.source, self.settings)

    def __del__(self) -> None:
        """Values and nodes refer to each other, and the collector cannot see how much they hold."""
        weights = getattr(getattr(self, "source", None), "weights", ())
        if not sys.is_finalizing() and sum(map(_bytes_of, weights)) >= _WORTH_COLLECTING:
            del weights
            self.__dict__.clear()
            gc.collect()

    def _repr_html_(self) -> str:
        from interp.tools.report.notebook import summary_html

        return summary_html(self)

    def __repr__(self) -> str:
        return f"<interp.Model of {', '.join(map(str, self.inputs)) or 'no inputs'}>"


def _arrived(source: Source, settings: Settings) -> Model:
    """Pickle makes arrays writable, and a result that is a constant could then change the model."""
    for value in (*source.weights, *source.graph.values()):
        if value.constant is not None:
            value.constant.flags.writeable = False
    return Model(source, **settings._asdict())


def _bytes_of(weight: Value) -> int:
    return getattr(weight.constant, "nbytes", 0)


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

"""A model's interface: the names and types of its inputs and outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from interp.formats.source import Source
from interp.ir.dims import Dim, Expr, Shape, is_data_dependent, symbol, symbols_of
from interp.ir.dtypes import DType
from interp.ir.graph import Graph, Value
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
from interp.model.inputs import convert_input, require_fit
from interp.model.lod import last_level
from interp.model.names import Names, suggestion
from interp.shapes.infer import infer_graph
from interp.support.errors import InputError, ShapeError
from interp.support.numbered import fold_names, fold_typed
from interp.support.properties import cached_property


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


class Interface:
    """The types of a model's values, and the checks on what a caller gives for them."""

    def __init__(self, source: Source, names: Names, device: str) -> None:
        self._source, self._graph, self._names, self._device = source, source.graph, names, device

    @property
    def inputs(self) -> list[ValueInfo]:
        given = (value for value in self._graph.inputs if value.name not in self._source.offsets)
        return [ValueInfo(value.name, value.type) for value in given]

    @cached_property
    def _inferred(self) -> dict[str, ValueInfo]:
        try:
            return self.infer_shapes()
        except ShapeError:
            return {}

    @cached_property
    def outputs(self) -> list[ValueInfo]:
        """The inferred types of the outputs, with the file's sizes where those depend on data."""
        hints = self._source.output_hints
        inferred = self._inferred
        types = [inferred[v.name].type for v in self._graph.outputs] if inferred else hints
        merged = map(_merge, types, hints)
        return [ValueInfo(v.name, t) for v, t in zip(self._graph.outputs, merged, strict=True)]

    def infer_shapes(self, inputs: Mapping[str, object] | None = None) -> dict[str, ValueInfo]:
        inputs = {} if inputs is None else self.by_name(inputs)
        self._require_inputs(inputs)
        given = [self._given_type(value, inputs) for value in self._graph.inputs]
        types = infer_graph(self._graph, given)
        return {
            name: ValueInfo(name, without_contents(types.get(value, value.type)))
            for name, value in self._names.values.items()
        }

    def graph_for(self, given: frozenset[str], names: tuple[str, ...] | None) -> Graph:
        """Return the part of the graph that computes `names`, or the outputs, from `given`."""
        own = {value.name for value in self._graph.inputs}
        replaced = sorted(name for name in given - own if name in self._names)
        self._require_inputs(given.difference(replaced), self._names.values)
        outputs = self._graph.outputs if names is None else self._names.matching(names)
        overrides = [self._names.find(name) for name in replaced]
        needed = self._graph.cut(overrides, outputs)
        if overrides:
            from interp.ops.control.subgraphs import with_captured

            needed = with_captured(needed, overrides)
        used = set(needed.values())
        inputs = [value for value in self._graph.inputs if value in used or value.name in given]
        required = (value for value in inputs if not isinstance(value.type, OptionalType))
        filled = given.union(self._source.offsets)
        if missing := fold_names(value.name for value in required if value.name not in filled):
            quoted = ", ".join(f'"{name}"' for name in missing)
            raise self.error(f"no data was given for the input {quoted}")
        return Graph([*inputs, *overrides], needed.nodes, list(outputs))

    def expected(self, value: Value) -> Type:
        """Return the type to convert data to. For a node's result, its users check the shape."""
        if value.producer is None:
            return without_contents(value.type)
        inferred = self._inferred.get(value.name)
        return TensorType(inferred.dtype, None) if inferred and inferred.dtype else UNKNOWN

    def by_name(self, inputs: Mapping[str, object]) -> Mapping[str, object]:
        if not isinstance(inputs, Mapping):
            raise self.error(f"inputs are a dict by name, not a {type(inputs).__name__}")
        return inputs

    def _require_inputs(self, names: Iterable[str], others: Iterable[str] = ()) -> None:
        """Check that `names` are inputs. Suggest one of `others` if no input's name is near."""
        known = [info.name for info in self.inputs]
        for name in sorted(set(names).difference(known), key=str):
            close = suggestion(name, known) or suggestion(name, others)
            raise self.error(f'there is no input "{name}"{close}')

    def data_for(self, value: Value, type_: Type, inputs: Mapping[str, object]) -> Data:
        if origin := self._source.offsets.get(value.name):
            return last_level(origin, inputs)
        return self._convert(value.name, type_, inputs.get(value.name))

    def _convert(self, name: str, type_: Type, given: object) -> Data:
        try:
            return convert_input(given, type_, self._device)
        except InputError as error:
            raise self.error(f'the input "{name}" {error}') from error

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
            raise self.error(f'the input "{value.name}" {error}') from error
        return value.type.with_shape(shape)

    def error(self, problem: str) -> InputError:
        expected = "".join(f"\n  {line}" for line in fold_typed(self.inputs)) or " no inputs."
        return InputError(f"{problem}. The model expects{':' * bool(self.inputs)}{expected}")


def as_dim(size: object) -> Dim:
    if isinstance(size, str):
        return symbol(size)
    if isinstance(size, Expr):
        return size
    if not isinstance(size, int | np.integer) or size < 0:
        raise InputError(f"has the size {size!r}, where a count or a name belongs")
    return int(size)


def _merge(inferred: Type, hint: Type) -> Type:
    """Fill in what inference left open from the type that the file declares."""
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

"""The proof for a whole graph, and the model that a batch then runs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.ir.dims import Dim, symbol
from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import Guard
from interp.ir.types import UNKNOWN, Data, TensorType, Undetermined, is_array, show_shape, type_of
from interp.model.model import Model
from interp.shapes.tracing import copy_nodes
from interp.support.cache import LruCache
from interp.support.errors import Error, InputError

from .facts import BATCH, SHARED, Fact, Mixed, Rows, Unproved
from .propagation import Propagator, fact_of, inputs_of
from .quantizers import Quantizers

_Axes: TypeAlias = dict[str, int]
_MAX_PROOFS = 16


class Proof(NamedTuple):
    obstacle: str | None
    """Why rows may not be independent, or None if they are."""
    guards: tuple[Guard, ...]
    """What a row's sizes must meet for the proof to hold."""
    replacements: dict[Node, Node]
    """The nodes that a batch runs in place of those as written."""
    axes: dict[str, int | None]
    """As `BatchedModel.out_axes`."""


def prove(graph: Graph, inputs: Sequence[Fact], batch_size: Dim, sizes: Mapping[str, int]) -> Proof:
    """Try to prove that each row's share of the outputs is what that row gets alone.

    At least one of the `inputs` holds the rows. `Propagator` says what `sizes` are for.
    """
    facts = dict(zip(graph.inputs, inputs, strict=True))
    given, propagator = set(facts), Propagator(batch_size, sizes)
    batch = next(value for value in graph.inputs if isinstance(facts[value].role, Rows))
    quantizers, replacements = Quantizers(graph, batch, facts[batch].rows.axis, batch_size), {}
    for node in graph.nodes:
        operands = inputs_of(node, facts)
        try:
            if replacement := quantizers.replacement(node, operands):
                replacements[node] = replacement
            run = replacement or node
            results = propagator.node(run, inputs_of(run, facts), node.label)
            quantizers.check(node, operands, results)
        except (Unproved, Undetermined, Error):
            results = [Fact(UNKNOWN, Mixed(node.label))] * len(node.outputs)
        pairs = zip(node.outputs, results, strict=False)
        facts.update((value, fact) for value, fact in pairs if value not in given)

    obstacles = []
    axes: dict[str, int | None] = {}
    for value in graph.outputs:
        role = fact_of(value, facts).role
        is_as_written = value not in quantizers.broadcast
        if isinstance(role, Rows) and role.outer == 1 and is_as_written:
            axes[value.name] = role.axis
        elif role is SHARED and is_as_written:
            axes[value.name] = None
        else:
            source = role if isinstance(role, Mixed) else value.producer
            label = source.label if source else f'the output "{value.name}"'
            obstacles.append(f"{label} may let a row's result depend on the rest of its batch")
    return Proof(next(iter(obstacles), None), tuple(propagator.guards), replacements, axes)


def with_replacements(graph: Graph, replacements: Mapping[Node, Node]) -> Graph:
    """Return a copy of `graph` that shares its inputs and weights, and keeps its names."""
    copies: dict[Value, Value] = {}
    nodes: Sequence[Node] = copy_nodes(graph.nodes, copies)
    for original, node in zip(graph.nodes, nodes, strict=True):
        if replacement := replacements.get(original):
            node.op, node.origins = replacement.op, original.labels
            node.inputs = [value and copies.get(value, value) for value in replacement.inputs]
    return Graph(graph.inputs, [*nodes], [copies.get(value, value) for value in graph.outputs])


class BatchedModel(NamedTuple):
    """A model, and the axes along which it runs rows together with unchanged results."""

    model: Model
    """The user's model, or a copy that quantises each row by its own range."""
    in_axes: _Axes
    """The axis along which each row's inputs are joined, and some shared ones repeated."""
    out_axes: Mapping[str, int | None]
    """The axis along which each output is divided, or None if every row gets the whole."""


class Prover:
    """A cache of proofs, which finds the `BatchedModel` for rows of each shape.

    A batch has up to `size` rows, and the inputs `batched` must have a batch axis. If `is_fixed`,
    the model takes exactly `size` rows, on the first axis of just those inputs.
    """

    def __init__(
        self, model: Model, batched: list[str], outputs: Sequence[str], size: int, is_fixed: bool
    ) -> None:
        self.model, self._batched, self._outputs = model, batched, outputs
        self._size, self._is_fixed = size, is_fixed
        self._batch_size: Dim = size if is_fixed else BATCH
        self._proofs: LruCache[list[Proof]] = LruCache(_MAX_PROOFS)
        self._models: LruCache[Model] = LruCache(_MAX_PROOFS)

    def batched_model(self, inputs: Mapping[str, Any]) -> BatchedModel | str:
        """Return how runs like the one on `inputs` can be joined, or else why they cannot.

        Inputs that are the same for all rows are repeated only where the proof needs that.
        """
        try:
            graph, data = self.model.prepared(inputs, self._outputs)
        except InputError as error:
            return str(error)
        found = {v.name: self._batch_axis(v, x) for v, x in zip(graph.inputs, data, strict=True)}
        most = {name: axis for name, axis in found.items() if axis is not None}
        for name in (name for name in self._batched if name not in most):
            shape = show_shape(np.shape(inputs[name]))
            return f'the input "{name}", of shape {shape}, has no batch axis that can grow'
        fewest = {name: axis for name, axis in most.items() if name in self._batched}
        obstacles = []
        for axes in [fewest] if most == fewest else [fewest, most]:
            # A proof over symbols serves other shapes too, and one for exact sizes goes further.
            for is_symbolic in (True, False):
                proof = self._proof(graph, *self._facts(graph, data, axes, is_symbolic))
                if proof.obstacle is None:
                    return BatchedModel(self._model_for(proof), axes, proof.axes)
            obstacles.append(proof.obstacle)
        return str(obstacles[-1])

    def _batch_axis(self, value: Value, x: Data) -> int | None:
        """Return the first axis of size 1 that the model lets grow."""
        if self._is_fixed:
            return 0 if value.name in self._batched else None
        if not (is_array(x) and isinstance(value.type, TensorType)):
            return None
        declared = value.type.dims or [None] * x.ndim
        free = (axis for axis, dim in enumerate(declared) if not isinstance(dim, int))
        return next((axis for axis in free if x.shape[axis] == 1), None)

    def _facts(
        self, graph: Graph, data: Sequence[Data], axes: _Axes, is_symbolic: bool
    ) -> tuple[list[Fact], dict[str, int]]:
        """Return the facts of a batch's inputs, and the sizes of their symbols."""
        facts = []
        names: dict[tuple[Hashable, int], str] = {}
        for value, x in zip(graph.inputs, data, strict=True):
            if (batch_axis := axes.get(value.name)) is None:
                facts.append(Fact(type_of(x), SHARED))
                continue
            dims: list[Dim] = [*x.shape]
            for axis, size in enumerate(x.shape):
                declared = value.tensor.dims[axis] if value.tensor.dims else (value.name, axis)
                if axis == batch_axis:
                    dims[axis] = self._batch_size
                elif is_symbolic and size and not isinstance(declared, int):
                    dims[axis] = symbol(names.setdefault((declared, size), f"size {len(names)}"))
            facts.append(Fact(TensorType(x.dtype, dims), Rows(batch_axis)))
        sizes = {name: size for (_, size), name in names.items()}
        return facts, sizes | dict.fromkeys(BATCH.symbols, self._size)

    def _proof(self, graph: Graph, facts: Sequence[Fact], sizes: Mapping[str, int]) -> Proof:
        known = self._proofs.get(tuple(None if f.role is SHARED else f for f in facts), list)
        for proof in known:
            if all(guard.holds(sizes) for guard in proof.guards):
                return proof
        known[:] = [prove(graph, facts, self._batch_size, sizes), *known[: _MAX_PROOFS - 1]]
        return known[0]

    def _model_for(self, proof: Proof) -> Model:
        model, replacements = self.model, proof.replacements
        if not replacements:
            return model

        def derive() -> Model:
            graph = with_replacements(model.source.graph, replacements)
            return model.derived(replace(model.source, graph=graph))

        key = tuple((old, repr(new.op), *new.inputs) for old, new in replacements.items())
        return self._models.get(key, derive)

"""How rows of one shape can share a run: the axes to join them along, and the proof for those."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.ir.dims import Dim, symbol
from interp.ir.graph import Graph, Value
from interp.ir.types import Data, TensorType, is_array, show_shape, type_of
from interp.model.model import Model
from interp.support.cache import LruCache
from interp.support.errors import InputError
from interp.tools.batch.independence.facts import BATCH, SHARED, Fact, Rows
from interp.tools.batch.independence.proof import Proof, prove, with_replacements

_Axes: TypeAlias = dict[str, int]
_MOST_PROOFS = 16


class Batching(NamedTuple):
    """A way to run rows together that gives each what it gets alone."""

    model: Model
    """The user's model, or a copy that quantises each row by its own range."""
    inputs: _Axes
    """The axis along which each row's inputs are joined, and some shared ones repeated."""
    outputs: Mapping[str, int | None]
    """The axis along which each output is divided, or None if every row gets the whole."""


class Prover:
    """Finds the `Batching` for rows of each shape, in batches of up to `size`.

    `batched` names the inputs that must have a batch axis. The model takes exactly `size` rows if
    `is_fixed`, on the first axis of just those.
    """

    def __init__(
        self,
        model: Model,
        batched: Collection[str],
        outputs: Sequence[str],
        size: int,
        *,
        is_fixed: bool,
    ) -> None:
        self.model, self._batched, self._outputs = model, batched, outputs
        self._size, self._is_fixed = size, is_fixed
        self._proofs: LruCache[list[Proof]] = LruCache(_MOST_PROOFS)
        self._models: LruCache[Model] = LruCache(_MOST_PROOFS)

    def batching(self, inputs: Mapping[str, Any]) -> Batching | str:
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
                    return Batching(self._model_for(proof), axes, proof.axes)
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

    @property
    def _count(self) -> Dim:
        return self._size if self._is_fixed else BATCH

    def _facts(
        self, graph: Graph, data: Sequence[Data], axes: _Axes, is_symbolic: bool
    ) -> tuple[list[Fact], dict[str, int]]:
        """Return what is known of the inputs of a batch, and the sizes of the symbols in that."""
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
                    dims[axis] = self._count
                elif is_symbolic and size and not isinstance(declared, int):
                    dims[axis] = symbol(names.setdefault((declared, size), f"size {len(names)}"))
            facts.append(Fact(TensorType(x.dtype, dims), Rows(batch_axis)))
        sizes = {name: size for (_, size), name in names.items()}
        return facts, sizes | dict.fromkeys(BATCH.symbols, self._size)

    def _proof(self, graph: Graph, facts: Sequence[Fact], sizes: Mapping[str, int]) -> Proof:
        known = self._proofs.get(tuple(None if f.role is SHARED else f for f in facts), list)
        for proof in known:
            if all(condition.holds(sizes) for condition in proof.conditions):
                return proof
        known[:] = [prove(graph, facts, self._count, sizes), *known[: _MOST_PROOFS - 1]]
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

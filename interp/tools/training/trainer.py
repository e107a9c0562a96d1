"""Fine-tuning. One graph computes the loss, the gradients and the new weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from interp.autodiff.gradient_source import gradient_source
from interp.building import InputTypes, declare_inputs, require_distinct_names
from interp.inputs import convert_input
from interp.ir.dtypes import FLOAT32, FLOAT64, Array, is_float, is_narrow_float
from interp.ir.errors import InputError, ShapeError
from interp.ir.graph import Graph, Value
from interp.ir.source import Source
from interp.ir.types import UNKNOWN, OptionalType, TensorType
from interp.model import Model
from interp.names import as_names
from interp.ops.control.capturing import with_captured
from interp.ops.tensor import Tensor
from interp.shapes.tracing import Trace, copy_nodes, frozen
from interp.tools.training.optimizers import Optimizer

Loss = Callable[[Callable[[str], Tensor]], Tensor]

_LOSS, _RATE, _COUNT = "training@loss", "training@rate", "training@count"


class Trainer:
    """Trains some weights of a model, which itself stays as it is.

    `weights` lists their names, or maps the names to values to start from. `loss` is called once,
    with a function that gives any value, weight or target by name. `targets` declares the further
    inputs that it needs, as for `interp.build`.
    """

    def __init__(
        self,
        model: Model,
        loss: Loss,
        weights: Iterable[str] | Mapping[str, object],
        optimizer: Optimizer,
        targets: InputTypes | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a trainer takes a model that interp.load gave, not {model!r:.60}")
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"an optimizer is made as in interp.SGD(0.1), but is {optimizer!r}")
        self._original, self._optimizer, self._steps = model, optimizer, 0
        names = as_names(weights)
        self._trained = [_trainable(model, name) for name in names]
        if not names:
            raise InputError("weights must name a weight to train")
        scored = _with_loss(model, loss, declare_inputs(targets or {}))
        _require_used(self._trained, with_captured(scored.graph, self._trained))
        self._inputs = model.derived(scored).inputs
        gradients, (self._seed,), _ = gradient_source(scored, scored.graph.outputs, self._trained)
        source, carried = _with_update(gradients, self._trained, optimizer)
        self._step = model.derived(source)
        starts = weights if isinstance(weights, Mapping) else {}
        self._state = {value.name: _start(value, starts) for value in carried}

    def step(self, data: Mapping[str, object], learning_rate: float | None = None) -> float:
        """Learn from one batch of the model's inputs and the targets, and return its loss."""
        needed = {info.name for info in self._inputs if not isinstance(info.type, OptionalType)}
        known = {info.name for info in self._inputs}
        if not (isinstance(data, Mapping) and needed <= data.keys() <= known):
            expected = "".join(f"\n  {info}" for info in self._inputs)
            raise InputError(f"a step takes a dict of these inputs and targets:{expected}")
        optimizer = self._optimizer
        if learning_rate is not None:
            optimizer = replace(optimizer, learning_rate=learning_rate)  # This checks it.
        settings = {self._seed: 1.0, _RATE: optimizer.learning_rate, _COUNT: self._steps + 1}
        loss, *state = self._step.run({**data, **self._state, **settings}).values()
        self._state, self._steps = dict(zip(self._state, state, strict=True)), self._steps + 1
        return float(loss)

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the trained weights, as they are now."""
        return {v.name: self._state[v.name].copy() for v in self._trained}

    def model(self) -> Model:
        """A model like the original, with the weights as they are now."""
        source = self._original.source
        graph = with_captured(source.graph, self._trained)
        copies = {v: Value.of(frozen(self._state[v.name]), v.name) for v in self._trained}
        nodes = copy_nodes(graph.nodes, copies)
        outputs, weights = (
            [copies.get(v, v) for v in vs] for vs in (graph.outputs, source.weights)
        )
        trained = replace(source, graph=Graph(graph.inputs, nodes, outputs), weights=weights)
        return self._original.derived(trained)


def _trainable(model: Model, name: str) -> Value:
    value = model.find(name)
    if value.constant is None or not is_float(value.constant.dtype):
        raise InputError(f'"{name}" is not a weight that holds floats')
    return value


def _require_used(weights: Sequence[Value], graph: Graph) -> None:
    used = set(graph.values())
    if unused := [f'"{value.name}"' for value in weights if value not in used]:
        raise InputError(f"the loss does not depend on {', '.join(unused)}")


def _with_loss(model: Model, loss: Loss, targets: list[Value]) -> Source:
    """The model with the targets as further inputs, and the loss as its one output."""
    graph, types, trace = model.source.graph, model.infer_shapes(), Trace("the loss")
    require_distinct_names([*targets, *(value for value in graph.values() if value.name)])
    types |= {info.name: info for info in model.outputs}
    given = {value.name: trace.tensor(value) for value in targets}

    @cache
    def tensor(name: str) -> Tensor:
        return given[name] if name in given else trace.tensor(model.find(name), types[name].type)

    nodes, outputs = trace.nodes(lambda: {_LOSS: _scalar(loss(tensor))})
    whole = Graph([*graph.inputs, *targets], [*graph.nodes, *nodes], outputs)
    return replace(model.source, graph=whole.cut(whole.inputs, outputs), output_hints=[UNKNOWN])


def _scalar(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or loss.type.size != 1 or not is_float(loss.dtype):
        raise ShapeError(f"must be a Tensor of one float, such as a mean, but is {loss!r}")
    return loss.reshape()


def _with_update(
    source: Source, weights: list[Value], optimizer: Optimizer
) -> tuple[Source, list[Value]]:
    """Also the values that steps hand on, whose successors are the outputs after the loss."""
    graph, trace = source.graph, Trace("the optimizer")
    loss, *grads = graph.outputs
    rate, count = (Value(name, TensorType(FLOAT64, ())) for name in (_RATE, _COUNT))
    carried: list[Value] = []
    results: list[Tensor] = []
    for weight, grad in zip(weights, grads, strict=True):
        type_ = weight.tensor
        wide = type_.with_dtype(FLOAT32 if is_narrow_float(type_.dtype) else type_.dtype)
        state = [Value(f"{weight.name}@state{i}", wide) for i in range(optimizer.states)]
        new, *new_state = optimizer.update(
            trace.tensor(weight).widened(),
            trace.tensor(grad, type_).widened(),
            [trace.tensor(value) for value in state],
            trace.tensor(rate).astype(wide.dtype),
            trace.tensor(count),
        )
        carried += [weight, *state]
        results += [new.astype(type_.dtype), *new_state]
    nodes, outputs = trace.nodes(
        lambda: {f"{old.name}@next": new for old, new in zip(carried, results, strict=True)}
    )
    inputs = [*graph.inputs, rate, count, *(v for v in carried if v.constant is None)]
    stepped = replace(
        source,
        graph=Graph(inputs, [*graph.nodes, *nodes], [loss, *outputs]),
        output_hints=[UNKNOWN] * (1 + len(outputs)),
        overridable=source.overridable.union(value.name for value in weights),
    )
    return stepped, carried


def _start(value: Value, starts: Mapping[str, object]) -> Array:
    if value.constant is None:
        return np.zeros(value.tensor.static_shape or (), value.tensor.dtype)
    try:
        return frozen(convert_input(starts.get(value.name, value.constant), value.type))
    except InputError as error:
        raise InputError(f'the weight "{value.name}" {error}') from error

"""Fine-tuning. One graph computes the loss, the gradients and the new weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np

from interp.autodiff.gradient_source import gradient_source
from interp.formats.source import Source
from interp.ir.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float, is_narrow_float
from interp.ir.graph import Graph, Value
from interp.ir.types import UNKNOWN, OptionalType, TensorType
from interp.model.building import InputTypes, declare_inputs, require_distinct_names
from interp.model.inputs import convert_input
from interp.model.model import Model
from interp.model.names import as_names
from interp.ops.control.subgraphs import with_captured
from interp.ops.elementwise.cast import convert
from interp.ops.tensor import Tensor
from interp.shapes.tracing import Trace, frozen_copy
from interp.support.errors import InputError, ShapeError
from interp.support.numbered import fold_names, fold_typed
from interp.tools.training.loss_scaling import LossScale, needs_loss_scaling
from interp.tools.training.optimizers import Optimizer
from interp.tools.weights import with_weights

Loss = Callable[[Callable[[str], Tensor]], Tensor]

_LOSS, _RATE, _COUNT = "training@loss", "training@rate", "training@count"
_SCALE, _OVERFLOW = "training@scale", "training@overflow"


class Trainer:
    """A trainer of some weights of a model, which itself stays as it is.

    `weights` lists their names, or maps the names to values to start from. `loss` is called once,
    with a function that gives any value, weight or target by name. `targets` declares the further
    inputs that it needs, as for `interp.build`.

    A weight of under 32 bits has a float32 master copy, which is updated and then rounded.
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
        self._trained = [_trainable(model, name) for name in as_names(weights)]
        if not self._trained:
            raise InputError("weights must name a weight to train")
        scored = _with_loss(model, loss, declare_inputs(targets or {}))
        used = set(with_captured(scored.graph, self._trained).values())
        if unused := [f'"{value.name}"' for value in self._trained if value not in used]:
            raise InputError(f"the loss does not depend on {', '.join(fold_names(unused))}")
        self._inputs = model.derived(scored).inputs
        gradients, (self._seed,), _ = gradient_source(scored, scored.graph.outputs, self._trained)
        source, carried = _with_update(gradients, self._trained, optimizer)
        self._step = model.derived(source)
        starts = weights if isinstance(weights, Mapping) else {}
        types = {value.name: value.tensor for value in carried}
        self._state = {name: np.zeros(t.static_shape or (), t.dtype) for name, t in types.items()}
        for weight in self._trained:
            self._state |= _initial_state(weight, starts.get(weight.name, weight.constant))
        self._scale = LossScale() if needs_loss_scaling(scored.graph) else None

    def step(self, data: Mapping[str, object], learning_rate: float | None = None) -> float:
        """Learn from one batch of the model's inputs and the targets, and return its loss."""
        needed = {info.name for info in self._inputs if not isinstance(info.type, OptionalType)}
        known = {info.name for info in self._inputs}
        if not (isinstance(data, Mapping) and needed <= data.keys() <= known):
            expected = "".join(f"\n  {line}" for line in fold_typed(self._inputs))
            raise InputError(f"a step takes a dict of these inputs and targets:{expected}")
        optimizer = self._optimizer
        if learning_rate is not None:
            optimizer = replace(optimizer, learning_rate=learning_rate)  # This checks it.
        given = {**data, **self._state, _RATE: optimizer.learning_rate, _COUNT: self._steps + 1}
        for scale in self._scale.attempts() if self._scale else [None]:
            factor = scale.factor if scale else 1.0
            results = self._step.run(given | {self._seed: factor, _SCALE: factor})
            loss, overflow, *state = results.values()
            if float(overflow) == 0:
                self._state = dict(zip(self._state, state, strict=True))
                self._steps, self._scale = self._steps + 1, scale and scale.after_step()
                return float(loss)
        raise InputError(
            f"the loss of this batch is {float(loss):g}, and its gradient holds NaN or infinity. "
            "The weights stay as they were: check the batch, or lower the learning rate"
        )

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the trained weights, as they are now."""
        return {v.name: self._state[v.name].copy() for v in self._trained}

    def state_dict(self) -> dict[str, Array]:
        """Return copies of all that steps change: weights, optimizer state and counters.

        A weight that has a master is given as that, so `np.savez` can store every array.
        """
        state = dict(self._state)
        for weight in self._trained:
            if _has_master(weight):
                state[weight.name] = state.pop(_master_name(weight))
        state[_COUNT] = np.array(self._steps, INT64)
        if self._scale:
            state[_SCALE] = np.array(self._scale, INT64)
        return {name: array.copy() for name, array in state.items()}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Resume from the `state_dict` of a trainer that was made with the same arguments."""
        own = self.state_dict()
        if not isinstance(state, Mapping):
            raise InputError(f"the state must be a dict of arrays, not a {type(state).__name__}")
        if odd := fold_names(sorted(map(str, set(state) ^ set(own)))):
            raise InputError(f"the state is another trainer's: only one has {', '.join(odd)}")
        arrays = {k: _converted(k, state[k], TensorType(x.dtype, x.shape)) for k, x in own.items()}
        steps, scale = int(arrays[_COUNT]), self._scale and LossScale(*arrays[_SCALE].tolist())
        if steps < 0 or (scale and not scale.is_valid):
            raise InputError("the state is damaged: its counters are out of range")
        for weight in self._trained:
            arrays |= _initial_state(weight, arrays[weight.name])
        self._state = {name: arrays[name] for name in self._state}
        self._steps, self._scale = steps, scale

    def model(self) -> Model:
        """Return a model like the original, with the weights as they are now."""
        return with_weights(self._original, {v: self._state[v.name] for v in self._trained})


def _trainable(model: Model, name: str) -> Value:
    value = model.find(name)
    if value.constant is None or not is_float(value.constant.dtype):
        raise InputError(f'"{name}" is not a weight that holds floats')
    return value


def _with_loss(model: Model, loss: Loss, targets: list[Value]) -> Source:
    """Return the model with the targets as further inputs, and the loss as its one output."""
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
    """Add the update to a gradient model. Also return the values carried from step to step.

    The outputs are the loss, a number that is 0 if all gradients are finite, and the next values.
    """
    graph, trace = source.graph, Trace("the optimizer")
    loss, *grads = graph.outputs
    settings = [Value(name, TensorType(FLOAT64, ())) for name in (_RATE, _COUNT, _SCALE)]
    rate, count, scale = map(trace.tensor, settings)
    carried: dict[Value, Tensor] = {}
    overflows = []
    for weight, scaled in zip(weights, grads, strict=True):
        wide = _master_type(weight)
        master = Value(_master_name(weight), wide) if _has_master(weight) else weight
        state = [Value(f"{weight.name}@state{i}", wide) for i in range(optimizer.states)]
        grad = trace.tensor(scaled, weight.type).widened() * (1 / scale).astype(wide.dtype)
        overflows.append((grad * 0).sum().astype(FLOAT32))
        updated = optimizer.update(
            trace.tensor(master), grad, [*map(trace.tensor, state)], rate.astype(wide.dtype), count
        )
        carried[weight] = updated[0].astype(weight.tensor.dtype)
        carried.update(zip([master, *state], updated, strict=True))
    successors = {f"{old.name}@next": new for old, new in carried.items()}
    nodes, outputs = trace.nodes(lambda: {_OVERFLOW: reduce(add, overflows), **successors})
    inputs = [*graph.inputs, *settings, *(v for v in carried if v.constant is None)]
    stepped = replace(
        source,
        graph=Graph(inputs, [*graph.nodes, *nodes], [loss, *outputs]),
        output_hints=[UNKNOWN] * (1 + len(outputs)),
        overridable=source.overridable.union(value.name for value in weights),
    )
    return stepped, list(carried)


def _has_master(weight: Value) -> bool:
    return is_narrow_float(weight.tensor.dtype)


def _master_name(weight: Value) -> str:
    return f"{weight.name}@master"


def _master_type(weight: Value) -> TensorType:
    return weight.tensor.with_dtype(FLOAT32 if _has_master(weight) else weight.tensor.dtype)


def _initial_state(weight: Value, given: object) -> dict[str, Array]:
    """Return the first values of a weight and its master copy, by name."""
    master = _converted(weight.name, given, _master_type(weight), "the weight")
    if not _has_master(weight):
        return {weight.name: master}
    return {weight.name: convert(master, weight.tensor.dtype), _master_name(weight): master}


def _converted(name: str, given: object, type_: TensorType, role: str = "the entry") -> Array:
    try:
        return frozen_copy(convert_input(given, type_))
    except InputError as error:
        raise InputError(f'{role} "{name}" {error}') from error

"""All `*_grad` operators: the forward operation is translated again, and differentiated."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from interp.autodiff.reverse import backpropagate, may_be_float
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import without_contents
from interp.ops.layout.reshape import Identity
from interp.ops.paddle.reductions import PaddleReduction
from interp.ops.tensor import Tensor
from interp.ops.training.accumulation import Seed
from interp.support.errors import ModelError, UnsupportedError

from .pairing import GRAD, SUFFIX, find_forward, rebuilt, seed_slots
from .program import Format, Forward, Operation
from .scope import Scope
from .table import find_translation

if TYPE_CHECKING:
    from .translator import Translator

_Item = TypeVar("_Item")
_UNWANTED = "@EMPTY@"
_STATISTICS = {"batch_norm": ("1", "2")}
"""The float inputs that PIR passes over when it lists gradients."""


def translate_gradient(
    translator: Translator, backward: Operation, scope: Scope, format_: Format
) -> dict[str, Value]:
    """The gradients, by the names of their variables."""
    name = backward.name.removesuffix(SUFFIX)
    if forward := find_forward(backward, scope.history[name]):
        seeds = seed_slots(backward, forward.operation)
    else:
        translation = find_translation(format_, name)
        assert translation
        operation = rebuilt(backward, translation, format_)
        forward = Forward(operation, {read: scope.find(read) for read in operation.reads})
        seeds = [k for k, names in backward.inputs.items() if names in operation.outputs.values()]
        seeds = seeds[-len(operation.outputs) :]
    targets = _targets(backward, forward, format_)
    results, copies = _again(translator, forward, targets, scope)
    slots = [slot.removesuffix(GRAD) for slot in seeds] if format_ == "desc" else list(results)
    pairs = [
        (result, _seed(scope.find(variable), result))
        for seed, slot in zip(seeds, slots, strict=False)
        for variable, result in _paired(backward.inputs[seed], results.get(slot, []))
    ]
    nodes = nodes_behind((result for result, _ in pairs), set(forward.values.values()))
    grads = backpropagate(nodes, pairs, list(copies.values()), {})
    grads = [_in_own_dtype(grad, nodes) for grad in grads]
    scope.lods.update(zip(grads, map(scope.lods.get, copies.values()), strict=True))
    return dict(zip(copies, grads, strict=True))


def _targets(backward: Operation, forward: Forward, format_: Format) -> dict[str, list[str]]:
    """For some input slots of the forward operation, the variables that get their gradients."""
    if format_ == "desc":
        return {slot.removesuffix(GRAD): names for slot, names in backward.outputs.items()}
    skipped = set(_STATISTICS.get(backward.name.removesuffix(SUFFIX), ()))
    for slot, names in forward.operation.inputs.items():
        if not ((value := forward.values.get(names[0])) and may_be_float(value.type)):
            skipped.add(slot)
    count = len(skipped) + 1 + max(map(int, backward.outputs), default=0)
    slots = [slot for slot in map(str, range(count)) if slot not in skipped]
    listed = {slots[int(position)]: names for position, names in backward.outputs.items()}
    return {slot: names for slot, names in listed.items() if slot in forward.operation.inputs}


def _again(
    translator: Translator, forward: Forward, targets: dict[str, list[str]], scope: Scope
) -> tuple[dict[str, list[Value]], dict[str, Value]]:
    """The forward results by slot, and the copy of an input that each gradient is taken for.

    Copies hide the inputs' contents, and tell apart a value that is given twice.
    """
    copies: dict[str, Value] = {}
    inputs, own = dict(forward.operation.inputs), forward.values
    for slot, gradients in targets.items():
        for gradient, name in _paired(gradients, inputs.get(slot, [])):
            x = own.get(name)
            if not (x and may_be_float(x.type)):
                raise UnsupportedError(f'needs "{name}" to hold floats')
            copies[gradient] = Node(
                Identity(), [x], [Value(type=without_contents(x.type))]
            ).outputs[0]
            scope.lods[copies[gradient]] = scope.lods.get(x)
        renamed = zip(gradients, inputs.get(slot, []), strict=False)
        inputs[slot] = [name if gradient == _UNWANTED else gradient for gradient, name in renamed]
    inner = replace(scope, values={**scope.values, **own, **copies})
    return translator.results_of(replace(forward.operation, inputs=inputs), inner), copies


def _paired(gradients: list[str], items: list[_Item]) -> list[tuple[str, _Item]]:
    if len(gradients) != len(items):
        raise ModelError(f"has {len(gradients)} gradients in a slot for {len(items)} tensors")
    return [pair for pair in zip(gradients, items, strict=True) if pair[0] != _UNWANTED]


def _seed(given: Value, result: Value) -> Value:
    """Paddle takes the shapes [] and [1] for each other."""
    seed, y = Tensor(given), Tensor(result)
    if {seed.shape, y.shape} == {(), (1,)}:
        seed = seed.reshape(*y.shape)
    return Seed()(seed, y).value


def _in_own_dtype(grad: Value, forward: list[Node]) -> Value:
    """A reduction's `in_dtype` may give its gradient another dtype than its input has."""
    for op in (node.op for node in forward):
        if isinstance(op, PaddleReduction):
            return Tensor(grad).astype(op.gradient_dtype(grad.tensor.dtype)).value
    return grad

"""All `*_grad` operators: the forward operation is translated again, and differentiated."""

from dataclasses import replace
from typing import TypeVar

from interp.autodiff.reverse import backpropagate, may_be_float
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import without_contents
from interp.ops.layout.reshape import Identity
from interp.ops.paddle.reductions import PaddleReduction
from interp.ops.tensor import Tensor
from interp.ops.training.accumulation import Seed
from interp.support.errors import ModelError, UnsupportedError

from .builder import GraphBuilder
from .pairing import GRAD, SUFFIX, find_forward, rebuild_forward, seed_slots
from .program import Format, Forward, Operation
from .registry import find_translation
from .scope import Scope

_Item = TypeVar("_Item")
_UNWANTED = "@EMPTY@"
_STATISTICS = {"batch_norm": ("1", "2")}
"""The float inputs that PIR skips when it lists gradients."""


def translate_gradient(
    builder: GraphBuilder, backward: Operation, scope: Scope
) -> dict[str, Value]:
    name, format_ = backward.name.removesuffix(SUFFIX), builder.program.format
    if forward := find_forward(backward, scope.history[name]):
        seeds = seed_slots(backward, forward.operation)
    else:
        translation = find_translation(format_, name)
        assert translation
        operation = rebuild_forward(backward, translation, format_)
        forward = Forward(operation, {read: scope.find(read) for read in operation.reads})
        seeds = [k for k, names in backward.inputs.items() if names in operation.outputs.values()]
        seeds = seeds[-len(operation.outputs) :]
    targets = _targets(backward, forward, format_)
    results, copies = _retranslate(builder, forward, targets, scope)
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
    """Return the variables that receive gradients, by the forward operation's input slot."""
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


def _retranslate(
    builder: GraphBuilder, forward: Forward, targets: dict[str, list[str]], scope: Scope
) -> tuple[dict[str, list[Value]], dict[str, Value]]:
    """Translate `forward` on copies of its inputs. Return its results by slot, and the copies.

    Copies hide the inputs' contents, and tell apart a value that is given twice.
    """
    copies: dict[str, Value] = {}
    inputs, own = dict(forward.operation.inputs), forward.values
    for slot, gradients in targets.items():
        for gradient, name in _paired(gradients, inputs.get(slot, [])):
            x = own.get(name)
            if not (x and may_be_float(x.type)):
                raise UnsupportedError(f'needs "{name}" to hold floats')
            copy = copies[gradient] = Value(type=without_contents(x.type))
            Node(Identity(), [x], [copy])
            scope.lods[copy] = scope.lods.get(x)
        renamed = zip(gradients, inputs.get(slot, []), strict=False)
        inputs[slot] = [name if gradient == _UNWANTED else gradient for gradient, name in renamed]
    inner = replace(scope, values={**scope.values, **own, **copies})
    return builder.results_of(replace(forward.operation, inputs=inputs), inner), copies


def _paired(gradients: list[str], items: list[_Item]) -> list[tuple[str, _Item]]:
    if len(gradients) != len(items):
        raise ModelError(f"has {len(gradients)} gradients in a slot for {len(items)} tensors")
    return [pair for pair in zip(gradients, items, strict=True) if pair[0] != _UNWANTED]


def _seed(given: Value, result: Value) -> Value:
    """Return the gradient of `result`. Paddle treats the shapes [] and [1] as the same."""
    seed, y = Tensor(given), Tensor(result)
    if {seed.shape, y.shape} == {(), (1,)}:
        seed = seed.reshape(*y.shape)
    return Seed()(seed, y).value


def _in_own_dtype(grad: Value, forward: list[Node]) -> Value:
    """Cast a reduction's gradient as its `in_dtype` says, which may differ from its input's."""
    for op in (node.op for node in forward):
        if isinstance(op, PaddleReduction):
            return Tensor(grad).astype(op.gradient_dtype(grad.tensor.dtype)).value
    return grad

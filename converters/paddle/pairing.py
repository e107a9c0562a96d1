"""The forward operation that a `*_grad` operation belongs to. Neither format records it.

It is the earlier operation that fits best. One that export dropped as unread is rebuilt from the
gradient operation.
"""

from collections.abc import Sequence

from interp.support.errors import ModelError

from .arguments import leading_tensors
from .ignored import MODES
from .program import Format, Forward, Operation
from .registry import Translation

SUFFIX, GRAD = "_grad", "@GRAD"
_READ_ONLY_THEIR_RESULT = (
    *("relu", "relu6", "sigmoid", "hardsigmoid", "tanh", "exp", "expm1", "sqrt", "rsqrt"),
    *("reciprocal", "softmax", "log_softmax"),
)


def find_forward(backward: Operation, earlier: Sequence[Forward]) -> Forward | None:
    """Return the best match among `earlier`, the operations of the forward type so far."""
    fitting = [each for each in reversed(earlier) if _fits(backward, each.operation)]
    return max(fitting, key=lambda each: _match_score(backward, each.operation), default=None)


def seed_slots(backward: Operation, forward: Operation) -> list[str]:
    """Return the slots that hold the gradients of the forward operation's results."""
    if not all(map(str.isdigit, backward.inputs)):
        return [slot for slot in backward.inputs if slot.endswith(GRAD)]
    shared = {*forward.reads, *forward.writes}
    return [slot for slot, names in backward.inputs.items() if not shared.issuperset(names)]


def _fits(backward: Operation, forward: Operation) -> bool:
    common = (backward.attributes.keys() & forward.attributes.keys()) - MODES
    if any(backward.attributes[name] != forward.attributes[name] for name in common):
        return False
    seeds, own = seed_slots(backward, forward), forward.inputs | forward.outputs
    if not all(map(str.isdigit, backward.inputs)):
        # Export takes side outputs, such as XShape, off the forward operation alone.
        return all(own.get(k, v) == v for k, v in backward.inputs.items() if k not in seeds)
    # PIR repeats some of the forward inputs, in their order.
    inputs, remaining = set(forward.reads).difference(forward.writes), iter(forward.reads)
    in_order = all(name in remaining for name in backward.reads if name in inputs)
    return in_order and 0 < len(seeds) <= len(forward.outputs)


def _match_score(backward: Operation, forward: Operation) -> tuple[int, ...]:
    seeds = seed_slots(backward, forward)
    stems = {name.rpartition(GRAD)[0] for slot in seeds for name in backward.inputs[slot]}
    in_place = sum(backward.inputs.get(slot) == names for slot, names in forward.inputs.items())
    return -len(seeds), in_place, len(stems.intersection(forward.writes))


def rebuild_forward(backward: Operation, translation: Translation, format_: Format) -> Operation:
    """Rebuild a dropped forward operation. Its results take their gradients' names and types."""
    name, slots = backward.name.removesuffix(SUFFIX), backward.inputs
    if format_ == "desc":
        outputs = {k.removesuffix(GRAD): v for k, v in slots.items() if k.endswith(GRAD)}
        inputs = {k: v for k, v in slots.items() if k.removesuffix(GRAD) not in outputs}
    else:
        seed = leading_tensors(translation)
        outputs = {"0": slots[str(seed)]} if str(seed) in slots else {}
        inputs = {str(int(k) - (int(k) > seed)): v for k, v in slots.items() if int(k) != seed}
    if not (inputs and outputs) or name in _READ_ONLY_THEIR_RESULT:
        raise ModelError(f"needs the {name} that it is the gradient of, which the program lacks")
    return Operation(name, inputs, outputs, backward.attributes)

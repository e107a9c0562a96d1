"""Users' own operators. Paddle's names have no domain, so the type alone finds one."""

from interp.ir.graph import Value
from interp.ops.attributes import make_operator
from interp.ops.operator import Operator
from interp.ops.registry import custom_operators
from interp.ops.semantics import parameters
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError

from .ignored import MODES
from .program import Operation
from .scope import Scope


def find_custom(name: str) -> type[Operator] | None:
    found = {key: cls for key, cls in custom_operators().items() if name in (key, cls.name)}
    if len(found) > 1:
        raise ModelError(f"uses {name}, which could be {' or '.join(found)}")
    return next(iter(found.values()), None)


def translate_custom(operation: Operation, scope: Scope) -> list[Value]:
    cls = find_custom(operation.name)
    assert cls
    unread = MODES.difference(cls.attribute_names)
    op = make_operator(cls, {k: v for k, v in operation.attributes.items() if k not in unread})
    inputs = [Tensor(scope.find(name)) if name else None for name in _inputs(cls, operation)]
    return [result.value for result in apply(op, *inputs, outputs=len(operation.writes))]


def _inputs(cls: type[Operator], operation: Operation) -> list[str]:
    """Order the slots by the parameters' names, if all have one, and else as in the file."""
    slots = {slot.lower(): names for slot, names in operation.inputs.items()}
    order = [parameter.name.lower() for parameter in parameters(cls)]
    if all(slot.isdigit() for slot in slots):
        order = [str(position) for position in range(1 + max(map(int, slots), default=-1))]
    elif not slots.keys() <= set(order):
        order = list(slots)
    return [name for slot in order for name in slots.get(slot) or [""]]

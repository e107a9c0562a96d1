"""ProgramDesc's control flow, rewritten into `if` and `while`.

Its blocks return values by assigning to outer variables. Those are each block's `results` here.
"""

from interp.ir.errors import ModelError, UnsupportedError

from .program import Block, Operation


def structured(operations: list[Operation]) -> list[Operation]:
    rewritten: list[Operation] = []
    for operation in operations:
        if operation.name == "while":
            rewritten.append(_loop(operation))
        elif operation.name in ("conditional_block", "conditional_block_infer"):
            rewritten.append(_guarded(operation))
        elif operation.name == "select_input":
            rewritten.append(_selection(operation))
        else:
            rewritten.append(operation)
    return rewritten


def _parts(operation: Operation, slot: str) -> tuple[str, Block]:
    if len(operation.inputs.get(slot, ())) != 1 or len(operation.blocks) != 1:
        raise ModelError(f"is damaged: {operation.label} needs one {slot} and a sub_block")
    return operation.inputs[slot][0], operation.blocks[0]


def _loop(operation: Operation) -> Operation:
    condition, body = _parts(operation, "Condition")
    carried = body.results
    body = Block(body.operations, carried, [condition, *carried])
    return Operation("while", {"0": [condition], "1": carried}, {"0": carried}, blocks=[body])


def _guarded(operation: Operation) -> Operation:
    """When the block does not run, the variables that it assigns stay as they are."""
    if not operation.attributes.get("is_scalar_condition", False):
        raise UnsupportedError(f"{operation.label}: needs is_scalar_condition")
    condition, body = _parts(operation, "Cond")
    blocks = [body, Block(results=body.results)]
    return Operation("if", {"0": [condition]}, {"0": body.results}, blocks=blocks)


def _selection(operation: Operation) -> Operation:
    choices, mask = operation.inputs.get("X", []), operation.inputs.get("Mask", [])
    if len(choices) != 2 or len(mask) != 1:
        raise UnsupportedError(f"{operation.label}: needs a Mask and two inputs to choose from")
    blocks = [Block(results=[choice]) for choice in reversed(choices)]
    return Operation("if", {"0": mask}, {"0": operation.writes}, blocks=blocks)

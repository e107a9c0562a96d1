"""ProgramDesc's control flow, rewritten into `if` and `while`.

Its blocks return values by assigning to outer variables. Those are each block's `results` here.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from interp.support.errors import ModelError, UnsupportedError

from .program import Block, Operation


def structured(operations: list[Operation]) -> list[Operation]:
    rules = {"while": _loop, "select_input": _select_input}
    rules |= dict.fromkeys(("conditional_block", "conditional_block_infer"), _conditional_block)
    return _with_branches_joined([rules[x.name](x) if x.name in rules else x for x in operations])


def _condition_and_body(operation: Operation, slot: str) -> tuple[str, Block]:
    if len(operation.inputs.get(slot, ())) != 1 or len(operation.blocks) != 1:
        raise ModelError(f"is damaged: {operation.label} needs one {slot} and a sub_block")
    return operation.inputs[slot][0], operation.blocks[0]


def _loop(operation: Operation) -> Operation:
    condition, body = _condition_and_body(operation, "Condition")
    carried = body.results
    body = Block(body.operations, carried, [condition, *carried])
    return Operation("while", {"0": [condition], "1": carried}, {"0": carried}, blocks=[body])


def _conditional_block(operation: Operation) -> Operation:
    """Return an `if` whose other branch leaves the assigned variables as they are."""
    if not operation.attributes.get("is_scalar_condition", False):
        raise UnsupportedError(f"{operation.label}: needs is_scalar_condition")
    condition, body = _condition_and_body(operation, "Cond")
    blocks = [body, Block(results=body.results)]
    return Operation("if", {"0": [condition]}, {"0": body.results}, blocks=blocks)


def _select_input(operation: Operation) -> Operation:
    choices, mask = operation.inputs.get("X", []), operation.inputs.get("Mask", [])
    if len(choices) != 2 or len(mask) != 1:
        raise UnsupportedError(f"{operation.label}: needs a Mask and two inputs to choose from")
    blocks = [Block(results=[choice]) for choice in reversed(choices)]
    return Operation("if", {"0": mask}, {"0": operation.writes}, blocks=blocks)


def _with_branches_joined(operations: list[Operation]) -> list[Operation]:
    """Make one `if` of each two conditional blocks and of the selections between their results.

    Left apart they compute the same, but their results' shapes could not be inferred.
    """
    joined: list[Operation] = []
    rest = deque(operations)
    while rest:
        if _is_if_else(*islice(rest, 3)):
            first, negation, second = (rest.popleft() for _ in range(3))
            joined += [negation, *_joined(first, second, rest)]
        else:
            joined.append(rest.popleft())
    return joined


def _is_if_else(*operations: Operation) -> bool:
    if [operation.name for operation in operations] != ["if", "logical_not", "if"]:
        return False
    first, negation, second = operations
    have_no_else = all(op.writes == op.blocks[1].results for op in (first, second))
    opposite = negation.reads == first.reads and negation.writes == second.reads
    return have_no_else and opposite and first.reads[0] not in (*first.writes, *second.writes)


def _joined(first: Operation, second: Operation, rest: deque[Operation]) -> list[Operation]:
    """Take the mask and the selections that follow the two blocks from `rest`."""
    masks, rows = [], []  # A row names a result, and where each branch has it.
    if rest and rest[0].name == "cast" and rest[0].reads == first.reads:
        masks.append(rest.popleft())
        while rest and _is_selection(rest[0], masks[0]):
            selection = rest.popleft()
            rows.append((*selection.writes, *(block.results[0] for block in selection.blocks)))
    selected = {name for row in rows for name in row[1:]} - _reads(rest)
    assigned = dict.fromkeys((*first.writes, *second.writes))
    rows += [(name, name, name) for name in assigned if name not in selected]
    blocks = [
        Block(branch.blocks[0].operations, results=[row[column] for row in rows])
        for column, branch in enumerate((first, second), start=1)
    ]
    return [*masks, Operation("if", first.inputs, {"0": [row[0] for row in rows]}, blocks=blocks)]


def _is_selection(operation: Operation, mask: Operation) -> bool:
    chooses = operation.name == "if" and not any(block.operations for block in operation.blocks)
    return chooses and operation.reads == mask.writes and len(operation.writes) == 1


def _reads(operations: Iterable[Operation]) -> set[str]:
    inside = list(Block(list(operations)).walk())
    results = {name for op in inside for block in op.blocks for name in block.results}
    return results.union(*(op.reads for op in inside))

"""The translation of a block: each operation goes to the translator for its kind."""

import re
from collections import Counter

from interp.ir.graph import Node, Value
from interp.ir.types import Undetermined
from interp.ops.semantics import with_label
from interp.ops.unreadable import Unreadable, is_tolerant
from interp.support.errors import Error, ShapeError, UnsupportedError

from .builder import GraphBuilder
from .control import CONTROL
from .custom import find_custom, translate_custom
from .pairing import SUFFIX
from .program import Block, Format, Operation
from .registry import find_translation
from .scope import Scope


def require_known(format_: Format, counts: Counter[str]) -> None:
    if is_tolerant():
        return
    unknown = [n for n in counts if n not in CONTROL and not find_translation(format_, n)]
    if unknown := [n for n in unknown if not (find_custom(n) or _is_gradient(format_, n))]:
        listed = ", ".join(f"{name} ({counts[name]}×)" for name in sorted(unknown))
        raise UnsupportedError(f"uses Paddle operators that interp does not know: {listed}")


def _is_gradient(format_: Format, name: str) -> bool:
    return name.endswith(SUFFIX) and bool(find_translation(format_, name.removesuffix(SUFFIX)))


def add_block(builder: GraphBuilder, block: Block, scope: Scope) -> None:
    for operation in block.operations:
        try:
            _add_operation(builder, operation, scope)
        except Error as error:
            if not is_tolerant():
                raise with_label(operation.label, error) from error
            _add_unreadable(builder, operation, error, scope)


def _add_operation(builder: GraphBuilder, operation: Operation, scope: Scope) -> None:
    try:
        if operation.name in CONTROL:
            results = CONTROL[operation.name](builder, add_block, operation, scope)
            builder.define(operation, operation.writes, results, scope)
        elif find_translation(builder.program.format, operation.name):
            builder.add_operation(operation, scope)
        elif _is_gradient(builder.program.format, operation.name):
            from .gradients import translate_gradient

            grads = translate_gradient(builder, operation, scope)
            builder.define(operation, list(grads), list(grads.values()), scope)
        elif find_custom(operation.name):
            builder.define(operation, operation.writes, translate_custom(operation, scope), scope)
        else:
            raise UnsupportedError(f"needs the unknown operator {operation.name}")
    except Undetermined as error:
        raise UnsupportedError("needs the rank of a tensor, which only the run can tell") from error
    except ShapeError as error:  # The symbols of `working_type` mean nothing to a user.
        raise ShapeError(re.sub(r"\?\d+(-1)?", "?", str(error))) from error


def _add_unreadable(builder: GraphBuilder, failed: Operation, error: Error, scope: Scope) -> None:
    names = failed.writes or [""]
    op = Unreadable(error=error, declared=tuple(map(builder.declared_type, names)))
    inputs = [scope.find(name) for name in failed.reads if scope.has(name)]
    builder.define(failed, names, Node(op, inputs, [Value() for _ in names]).outputs, scope)

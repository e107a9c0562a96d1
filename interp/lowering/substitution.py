"""An expression on other views of its operands."""

from collections.abc import Callable
from dataclasses import replace

from interp.lowering.expressions import Expression
from interp.lowering.view import View


def with_views(expression: Expression, change: Callable[[View], View]) -> Expression:
    """What occurs twice in it is still computed once."""
    return _changed(expression, change, {})


def _changed(
    item: Expression, change: Callable[[View], View], done: dict[Expression, Expression]
) -> Expression:
    if item not in done:
        if isinstance(item, View):
            done[item] = change(item)
        else:
            arguments = tuple(_changed(argument, change, done) for argument in item.arguments)
            done[item] = replace(item, arguments=arguments)
    return done[item]

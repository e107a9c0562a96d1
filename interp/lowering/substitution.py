"""An expression on other views of its operands."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from interp.lowering.expressions import Expression
from interp.lowering.view import View


def with_views(expression: Expression, change: Callable[[View], View]) -> Expression:
    """What occurs twice in it is still computed once."""

    @cache
    def changed(item: Expression) -> Expression:
        if isinstance(item, View):
            return change(item)
        return replace(item, arguments=tuple(map(changed, item.arguments)))

    return changed(expression)

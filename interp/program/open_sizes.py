"""Sizes of which a few change from run to run, and functions that evaluate what depends on them.

Between two steps of a decoder, the processor's caches have lost all of Python. Walking the records
of a hundred dims then takes a large part of a step, where straight-line code takes microseconds.
"""

from collections.abc import Callable, Sequence, Set
from typing import Any

from interp.ir.dims import Dim, Expr, substitute, symbol
from interp.program.calls import Call, Derived, Evaluator, Sizes, function_named


class OpenSizes:
    """The sizes of one run, and the symbols that may have others in the runs to come."""

    def __init__(self, sizes: Sizes, symbols: Set[str]) -> None:
        self.evaluate, self.symbols = Evaluator(sizes), symbols

    def varies(self, item: Any) -> bool:
        """Return whether something that an `Evaluator` takes depends on an open symbol."""
        kind = type(item)
        if kind is Expr:
            return not item.symbols.isdisjoint(self.symbols)
        if kind is Derived or kind is Call:
            return self.varies(item.call if kind is Derived else item.arguments)
        return isinstance(item, tuple) and any(map(self.varies, item))

    def compiled(self, items: Sequence[Any]) -> Callable[[Sizes], list[Any]]:
        """Return a function that evaluates `items`, for sizes that differ in open symbols only."""
        source = _Source(self)
        source.lines.append(f"return [{', '.join(map(source.text, items))}]")
        exec("\n    ".join(["def evaluate(sizes):", *source.lines]), source.constants)
        return source.constants.pop("evaluate")


class _Source:
    """The body of a function. It holds only integers and names of its own, none of a model's."""

    def __init__(self, sizes: OpenSizes) -> None:
        self._sizes = sizes
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._locals: dict[Expr | Call, str] = {}
        names = {name: self._local(f"sizes[{self._constant(name)}]") for name in sizes.symbols}
        self._symbols: dict[str, Dim] = dict(sizes.evaluate.sizes)
        self._symbols.update((name, symbol(local)) for name, local in names.items())

    def text(self, item: Any) -> str:
        kind = type(item)
        if not self._sizes.varies(item):
            return self._constant(self._sizes.evaluate(item))
        if kind is Derived:
            return f"{self.text(item.call)}[{item.index}]"
        if kind is not Expr and kind is not Call:
            return f"tuple.__new__({self._constant(kind)}, [{', '.join(map(self.text, item))}])"
        if item not in self._locals:
            self._locals[item] = self._local(self._computation(item))
        return self._locals[item]

    def _computation(self, item: Expr | Call) -> str:
        if isinstance(item, Expr):
            return str(substitute(item, self._symbols))  # Dims print as Python.
        function = self._constant(function_named(item.function))
        return f"{function}({', '.join(map(self.text, item.arguments))})"

    def _constant(self, value: Any) -> str:
        if type(value) is int:
            return str(value)
        self.constants[name := f"k{len(self.constants)}"] = value
        return name

    def _local(self, computation: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {computation}")
        return f"v{len(self.lines) - 1}"

"""Lookup of a model's values by the names in its file."""

import fnmatch
import re
from collections.abc import Iterable

from interp.formats.source import Source
from interp.ir.graph import Node, Value, with_subgraphs
from interp.support.errors import InputError
from interp.support.properties import cached_property


class Names:
    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def values(self) -> dict[str, Value]:
        return {value.name: value for value in self._source.graph.values() if value.name}

    def __contains__(self, name: object) -> bool:
        return name in self.values or any(weight.name == name for weight in self._source.weights)

    def find(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        stored = [weight for weight in self._source.weights if weight.name == name]
        if not stored:
            raise InputError(f'the model has no value "{name}"{self._advice(name)}')
        if len(stored) > 1:
            raise InputError(f'{len(stored)} subgraphs each store a weight "{name}" of their own')
        return stored[0]

    def _advice(self, name: str) -> str:
        """Explain a missing name. Viewers also show those of nodes, and of subgraphs' values."""
        nodes = self._source.graph.nodes
        if made := [v.name for node in nodes if node.name == name for v in node.outputs if v.name]:
            return f': that is a node, which gives "{made[0]}"'
        if holder := next((node for node in nodes if _holds(node, name)), None):
            return f" outside {holder.label}: --trace and Model.steps show those inside"
        return suggestion(name, self.values)

    def matching(self, patterns: Iterable[str]) -> list[Value]:
        """Find values by name, or else by glob, with `*` for any text and `?` for a character."""
        return list(dict.fromkeys(value for each in patterns for value in self._matching(each)))

    def _matching(self, pattern: str) -> list[Value]:
        if pattern in self or not ("*" in pattern or "?" in pattern):
            return [self.find(pattern)]
        # Brackets stand for themselves, since exporters put them into names.
        matches = re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match
        if found := [value for name, value in self.values.items() if matches(name)]:
            return found
        close = suggestion(re.sub(r"[*?]", "", pattern), self.values)
        raise InputError(f'no value of the model matches "{pattern}"{close}')


def _holds(node: Node, name: str) -> bool:
    graphs = (graph for body in node.op.bodies for graph in with_subgraphs(body))
    return any(value.name == name for graph in graphs for value in graph.values())


def as_names(given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if others := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise InputError(f"values are chosen by their names, which are strings, not {others[0]}")
    return tuple(dict.fromkeys(names))


def suggestion(name: object, known: Iterable[str]) -> str:
    import difflib

    close = [f'"{each}"' for each in difflib.get_close_matches(str(name), list(known), n=3)]
    return f" (did you mean {' or '.join(close)}?)" if close else ""

"""Names that are unique in the whole file, as ONNX allows no subgraph to reuse an outer one."""

from collections import Counter
from collections.abc import Hashable, Iterable


def valid_text(text: str) -> str:
    """Escape the bytes that are not UTF-8, which protobuf reads but does not write."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


class UniqueNames:
    """A distinct name for each thing. Where several prefer one name, the first gets it."""

    def __init__(self, preferred: Iterable[tuple[Hashable, str]]) -> None:
        owners: dict[str, Hashable] = {}
        for thing, name in preferred:
            if name:
                owners.setdefault(valid_text(name), thing)
        self._names = {thing: name for name, thing in owners.items()}
        self._taken = set(owners)
        self._counts = Counter[str]()

    def of(self, thing: Hashable, stem: str) -> str:
        """Return the name of `thing`. One that has none yet gets `stem` and a number."""
        while thing not in self._names:
            self._counts[stem] += 1
            if (name := f"{valid_text(stem)}_{self._counts[stem]}") not in self._taken:
                self._names[thing] = name
                self._taken.add(name)
        return self._names[thing]

"""Ending a stream of text at the first of some strings."""

from collections.abc import Iterable, Iterator, Sequence

from interp.support.errors import InputError


def checked_stops(given: object) -> tuple[str, ...]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    stops = () if given is None else (*given,) if is_several else (given,)  # type: ignore[misc]
    if strays := [stop for stop in stops if not (isinstance(stop, str) and stop)]:
        raise InputError(f"stop takes strings that are not empty, and not {strays[0]!r:.60}")
    return stops


def until_stop(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """Yield the text before the first stop. Text that may begin one waits until that is known."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [place for stop in stops if (place := held.find(stop)) >= 0]:
            held = held[: min(found)]
            break
        if safe := min((_unfinished_at(held, stop) for stop in stops), default=len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held


def _unfinished_at(text: str, stop: str) -> int:
    """Return where the longest end of `text` that `stop` starts with begins."""
    place = text.find(stop[0], max(len(text) - len(stop), 0))
    while place >= 0 and not stop.startswith(text[place:]):
        place = text.find(stop[0], place + 1)
    return len(text) if place < 0 else place

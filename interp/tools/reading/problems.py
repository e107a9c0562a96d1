"""How readers say what is wrong. Their messages lack a subject until a caller adds it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from interp.support.errors import Error, InputError, UnsupportedError

_MOST_LISTED = 12


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{subject}: there is no such file") from error
    except OSError as error:
        raise InputError(f"{subject}: cannot be read: {error.strerror or error}") from error
    except MemoryError as error:
        raise InputError(f"{subject}: does not fit in memory, or is damaged") from error
    except UnsupportedError:
        raise
    except Error as error:
        raise InputError(f"{subject}: {error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Around a library's decoder, which may raise anything at a damaged file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"is not {kind}, or is cut short or damaged: {error}") from error


def quoted(names: Iterable[object]) -> str:
    listed = [f'"{name}"' for name in names]
    rest = len(listed) - _MOST_LISTED
    return ", ".join(listed[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")

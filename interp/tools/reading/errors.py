"""Helpers for the readers' errors, whose messages lack a subject until a caller adds it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from interp.support.errors import Error, InputError, UnsupportedError
from interp.support.numbered import fold_names

_MAX_LISTED = 12


@contextmanager
def error_context(subject: object) -> Iterator[None]:
    """Report a failure to read as an `InputError` that starts with `subject`."""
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
    """Report whatever a library's decoder raises as a damaged file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"is not {kind}, or is cut short or damaged: {error}") from error


def quoted(names: Iterable[object]) -> str:
    """Quote the first few names, and count the rest."""
    listed = [f'"{name}"' for name in fold_names(map(str, names))]
    rest = len(listed) - _MAX_LISTED
    return ", ".join(listed[:_MAX_LISTED]) + (f" and {rest} more" if rest > 0 else "")

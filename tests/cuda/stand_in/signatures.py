"""Holds calls of the stand-in to the signatures of the real CuPy, which imports without a GPU."""

import ast
import inspect
from functools import cache, reduce, wraps

import cupy

_TYPED = ("int ", "bint ", "size_t ", "Py_ssize_t ", "tuple ", "bytes ", "_ndarray_base ")


@cache
def real(path):
    """Raises an AttributeError for a name that CuPy lacks."""
    return reduce(getattr, path.split("."), cupy)


@cache
def _signature(path):
    """Cython spells some only in the first line of a docstring, with C's types."""
    function = real(path)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        listed = (function.__doc__ or "").partition("\n")[0].partition("(")[2].rpartition(")")[0]
    for prefix in _TYPED:
        listed = listed.replace(prefix, "")
    try:
        ast.parse(text := f"lambda {listed}: None")
        return inspect.signature(eval(text)) if listed else None
    except (NameError, SyntaxError):
        return None


def require_accepted(path, *arguments, **options):
    """Raises the TypeError that CuPy would."""
    if signature := _signature(path):
        signature.bind(*arguments, **options)


def like(path):
    """For a function, or a class with its public methods, that stands for CuPy's at `path`."""

    def checked(function, path, skipped=0):
        real(path)

        @wraps(function)
        def call(*arguments, **options):
            require_accepted(path, *arguments[skipped:], **options)
            return function(*arguments, **options)

        return call

    def decorate(item):
        if not inspect.isclass(item):
            return checked(item, path)
        for name, member in list(vars(item).items()):
            if name == "__init__":
                item.__init__ = checked(member, path, skipped=1)
            elif not name.startswith("_"):
                real(f"{path}.{name}")
                if inspect.isfunction(member):
                    setattr(item, name, checked(member, f"{path}.{name}"))
        return item

    return decorate

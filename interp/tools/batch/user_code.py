"""A digest of the Python code behind a model's custom operators, the same in every process.

It follows what the functions can reach: their constants, defaults and closures, the globals that
they name, and the user's own modules. An installed library counts by its version.
"""

import dis
import re
import sys
import sysconfig
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from interp.ir.graph import Graph, with_subgraphs
from interp.ops.custom import ArrayBackward, CustomOperator
from interp.ops.user_functions import UserFunction
from interp.tools.batch.digest import PLAIN, digest_of

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2]
_MODEL_MODULES = ("building", "custom", "interface", "loading", "lod", "model")
_STORED_MODULES = {
    **{f"interp.support.{name}": f"interp.ir.{name}" for name in ("deadline", "errors")},
    **{f"interp.model.{name}": f"interp.{name}" for name in _MODEL_MODULES},
}
"""The former names of interp's modules, which stored digests hold."""


def user_functions(graph: Graph) -> list[UserFunction]:
    ops = (node.op for each in with_subgraphs(graph) for node in each.nodes)
    forward = (op.op if isinstance(op, ArrayBackward) else op for op in ops)
    classes = dict.fromkeys(type(op) for op in forward if isinstance(op, CustomOperator))
    return [function for cls in classes for function in cls.user_functions()]


def digest_of_code(functions: Sequence[UserFunction]) -> str:
    """Return the digest of these functions, or "" if there are none."""
    describer = _Describer({function.module.partition(".")[0] for function in functions})
    try:
        described = [describer.describe(each.function) for each in functions]
        return digest_of(described) if functions else ""
    except RecursionError:
        return uuid.uuid4().hex  # What cannot be described never counts as unchanged.


class _Describer:
    """A translator of objects into lists of plain values. No package in `own` is a library."""

    def __init__(self, own: Collection[str]) -> None:
        self._own = own
        self._seen: dict[object, tuple[int, object]] = {}
        """Each object's number. The object is kept, so that no other takes its id."""

    def describe(self, item: Any, names: Collection[str] = ()) -> object:
        """Describe `item`. Of a module, only its file and the attributes in `names` count."""
        if isinstance(item, PLAIN):
            return item
        if isinstance(item, tuple):
            return [self.describe(each, names) for each in item]
        if isinstance(item, set | frozenset):
            return sorted(digest_of(_Describer(self._own).describe(each)) for each in item)
        if isinstance(item, CodeType):
            return [item.co_code, item.co_names, self.describe(item.co_consts)]
        key = id(item), tuple(names) if isinstance(item, ModuleType) else ()
        if key in self._seen:
            return f"object {self._seen[key][0]}"
        self._seen[key] = len(self._seen), item
        if isinstance(item, list | Mapping):
            return self.describe(tuple(item.items() if isinstance(item, Mapping) else item), names)
        if isinstance(item, ModuleType):
            return self._module(item, names)
        if isinstance(item, FunctionType):
            return self._function(item)
        return self._class(item) if isinstance(item, type) else self._instance(item)

    def _version(self, module: str) -> list[str] | None:
        """Return the name and version of a library's module, or None for a user's."""
        name = module.partition(".")[0]
        if name in self._own or name == "__main__" or not (package := sys.modules.get(name)):
            return None
        if place := getattr(package, "__file__", None) or [*getattr(package, "__path__", ())]:
            path = Path(place if isinstance(place, str) else place[0])
            is_installed = not _LIBRARY_FOLDERS.isdisjoint(path.parts)
            if not (is_installed or any(map(path.is_relative_to, _LIBRARIES))):
                return None
        return [_STORED_MODULES.get(module, module), str(vars(package).get("__version__"))]

    def _module(self, module: ModuleType, names: Collection[str]) -> object:
        if version := self._version(module.__name__):
            return version
        source = b""
        with suppress(OSError, TypeError):
            source = Path(vars(module).get("__file__")).read_bytes()  # type: ignore[arg-type]
        return [source, self._named(vars(module), names)]

    def _named(self, namespace: Mapping[str, object], names: Collection[str]) -> object:
        used = (name for name in names if name in namespace and not name.startswith("__"))
        return [[name, self.describe(namespace[name], names)] for name in used]

    def _function(self, function: FunctionType) -> object:
        codes, cells = [*_with_inner(function.__code__)], []
        names = sorted({name for code in codes for name in code.co_names})
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Its variable has no value yet.
                cells.append(cell.cell_contents)
        bound = self.describe((*cells, function.__defaults__, function.__kwdefaults__), names)
        if version := self._version(function.__globals__.get("__name__", "")):
            return [function.__qualname__, version, bound]
        imported = self.describe(tuple(_imports(codes, function.__globals__)), names)
        return [self.describe(codes[0]), bound, self._named(function.__globals__, names), imported]

    def _class(self, cls: type) -> object:
        if version := self._version(cls.__module__):
            return [cls.__qualname__, version]
        members = {k: v for k, v in vars(cls).items() if callable(v) or not k.startswith("__")}
        return self.describe((cls.__bases__, members))

    def _instance(self, item: Any) -> object:
        """Describe an object by the function that it wraps, its numbers, or what pickle saves."""
        if isinstance(item, re.Pattern | complex):
            return repr(item)
        with suppress(Exception):  # All of this is the user's code, or a library's.
            for name in ("__wrapped__", "fget"):
                if hasattr(item, name):
                    return self.describe(getattr(item, name))
            if hasattr(item, "__array__"):
                array = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
                return self.describe(array.tolist()) if array.dtype.hasobject else array
            saved = item.__reduce_ex__(4)
            return self.describe(tuple([*x] if isinstance(x, Iterator) else x for x in saved))
        return self.describe((type(item), getattr(item, "__dict__", None)))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _imports(codes: list[CodeType], namespace: Mapping[str, Any]) -> Iterator[ModuleType]:
    instructions = (each for code in codes for each in dis.get_instructions(code))
    for name in (each.argval for each in instructions if each.opname == "IMPORT_NAME"):
        for prefix in ("", ".") if namespace.get("__package__") else ("",):
            with suppress(Exception):
                yield import_module(prefix + name, namespace.get("__package__"))

"""Plugins: the Python code that defines a user's operators."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from interp.ops.user_functions import failure
from interp.support.errors import Error

_PREFIX = "interp_plugin_"
_sources: dict[Path, bytes] = {}


def load_plugin(name: str) -> None:
    """Run a file, or import a module."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - unlike Path's, it never raises.
    is_module = path.suffix != ".py" and all(map(str.isidentifier, name.split(".")))
    if not (is_module or os.path.isfile(path)):  # noqa: PTH113 - nor does this.
        raise Error(f"the plugin {name}: there is no such file")
    try:
        if is_module:
            importlib.import_module(name)
        else:
            run_plugin(path.absolute(), path.read_bytes())
    except Error as error:
        raise type(error)(f"the plugin {name}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = "a file's name ends in .py"
            raise Error(f"the plugin {name}: there is no such module ({advice})") from error
        raise Error(f"the plugin {name} {failure(error)}") from error


def plugin_sources() -> dict[Path, bytes]:
    """Return each plugin file with what it held when it ran."""
    return dict(_sources)


def run_plugin(path: Path, source: bytes) -> None:
    """Run the source of a file as a module.

    Cached bytecode is not used, as Python misses an edit that keeps a file's size and second. The
    module gets a name that no real one has, since a plugin may well be called `operator.py`.
    """
    module = ModuleType(name := _PREFIX + path.stem)
    module.__file__, sys.modules[name], _sources[path] = str(path), module, source
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))

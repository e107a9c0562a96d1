"""Import the Python code that defines a user's operators."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

from interp.ir.errors import Error
from interp.ops.user_functions import failure

PLUGIN_PREFIX = "interp_plugin_"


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
            _run_file(path)
    except Error as error:
        raise type(error)(f"the plugin {name}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = "a file's name ends in .py"
            raise Error(f"the plugin {name}: there is no such module ({advice})") from error
        raise Error(f"the plugin {name} {failure(error)}") from error


def _run_file(path: Path) -> None:
    """Under a name that no real module has, since a plugin may well be called `operator.py`."""
    name = PLUGIN_PREFIX + path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules[name])

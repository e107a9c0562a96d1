"""Registration of this package under the name `onnxruntime`."""

import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from pkgutil import walk_packages

from interp.onnxruntime.descriptions import VERSION

_NAME, _OWN_NAME = "onnxruntime", "interp.onnxruntime"


def install() -> None:
    """Make `import onnxruntime` give this package, for the rest of this process."""
    package = sys.modules[_OWN_NAME]
    if sys.modules.get(_NAME) not in (None, package):
        message = "onnxruntime is imported already, and modules that have imported it keep it"
        warnings.warn(message, stacklevel=2)
    for name in list(sys.modules):
        if name.partition(".")[0] == _NAME:
            del sys.modules[name]
    inner = (module.name for module in walk_packages(package.__path__, f"{_OWN_NAME}."))
    for name in (_OWN_NAME, *inner):
        sys.modules[name.removeprefix("interp.")] = import_module(name)
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.append(_Finder())


class _Distribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: object) -> Path:
        return Path(__file__).parents[1] / str(path)


class _Finder(DistributionFinder):
    """Reports ONNX Runtime's version to `importlib.metadata`."""

    def find_spec(self, *arguments: object) -> None:
        return None

    def find_distributions(self, context: object = None) -> Iterator[Distribution]:
        if getattr(context, "name", None) == _NAME:
            yield _Distribution()

"""Cases on disk: a folder with `model.onnx` and `test_data_set_N/*.pb`."""

import json
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from interp.support.errors import Error

_MODEL = "model.onnx"


@dataclass(frozen=True)
class Case:
    suite: str
    name: str

    def operator(self) -> str:
        """Return the name of the operator under test."""
        raise NotImplementedError


@dataclass(frozen=True)
class FolderCase(Case):
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / _MODEL

    def data_sets(self) -> list[Path]:
        return sorted(self.folder.glob("test_data_set*"))

    def tolerances(self) -> tuple[float, float]:
        """Return rtol and atol: ONNX's defaults, unless `data.json` has others."""
        path = self.folder / "data.json"
        given = json.loads(path.read_bytes()) if path.exists() else {}
        return given.get("rtol", 1e-3), given.get("atol", 1e-7)

    def operator(self) -> str:
        # An expanded case tests the operator that it is an expansion of.
        original = self.folder.with_name(self.folder.name.partition("_expanded")[0] or "_") / _MODEL
        try:
            content = (original if original.exists() else self.model).read_bytes()
            nodes = onnx.ModelProto.FromString(content).graph.node
        except (OSError, DecodeError):
            return "(unreadable)"
        names = {str(node.op_type) for node in nodes}
        names = names - {"Constant"} or names
        return names.pop() if len(names) == 1 else "(several)"


def find_cases(root: Path, suite: str) -> list[Case]:
    """Return the cases in or under `root`, named by their paths in it."""
    if not root.is_dir():
        raise Error(f"{root}: there is no such folder")
    place = root.resolve()
    # Unlike `**`, a single `*` follows symbolic links.
    folders = {path.parent for pattern in ("*", "**") for path in place.glob(f"{pattern}/{_MODEL}")}
    if not folders:
        raise Error(f"{root}: holds no case, which is a folder with {_MODEL} and test_data_set_0")
    names = {f: place.name if f == place else f.relative_to(place).as_posix() for f in folders}
    return [FolderCase(suite, names[folder], folder) for folder in sorted(folders)]

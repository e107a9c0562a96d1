"""A failing part of a model, written as a test case in ONNX's layout."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from interp.ir.graph import Graph
from interp.ir.types import Data, type_of, without_contents
from interp.model.extraction import source_of
from interp.model.model import Model
from interp.support.errors import Error
from interp.tools.reading.files import FILE_SUFFIXES

_MODEL, _TOLERANCES, _DATA = "model.onnx", "data.json", "test_data_set_0"


class Case(NamedTuple):
    model: Model
    part: Graph
    inputs: list[Data]
    expected: list[Data]
    atol: float
    """The comparison's own limit, so that the case fails just when that does."""

    def write(self, folder: Path) -> None:
        require_case_folder(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".interp-", dir=folder) as draft:
                self._write_files(Path(draft))
                shutil.rmtree(folder / _DATA, ignore_errors=True)
                for file in Path(draft).iterdir():
                    file.replace(folder / file.name)
        except OSError as error:
            raise Error(f"{folder}: cannot be written: {error.strerror}") from error

    def _write_files(self, folder: Path) -> None:
        import onnx

        from interp.tools.conformance.onnx_data import write_data_set

        given = zip(self.part.inputs, self.inputs, strict=True)
        types = {value: without_contents(type_of(data)) for value, data in given}
        self.model.derived(source_of(self.model.source, self.part, types)).save(folder / _MODEL)
        graph = onnx.ModelProto.FromString((folder / _MODEL).read_bytes()).graph
        write_data_set(folder / _DATA, graph, self.inputs, self.expected)
        (folder / _TOLERANCES).write_text(json.dumps({"rtol": 0, "atol": self.atol}))


def require_case_folder(folder: Path) -> None:
    """Check that `folder` is new, is empty, or holds just an earlier case."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise Error(f"{folder}: cannot be written: {existing} is not a folder")
    if existing is not folder and folder.suffix.lower() in FILE_SUFFIXES:
        raise Error(f"{folder}: names a file, but a case is a folder: leave out {folder.suffix}")
    names = {path.name for path in folder.iterdir()} if existing is folder else set()
    if names and names - {f"{_MODEL}.data"} != {_MODEL, _TOLERANCES, _DATA}:
        raise Error(f"{folder}: holds other files, so name a new or an empty folder for the case")

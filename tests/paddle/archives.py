"""The archives under `recorded/`, one for each family of cases and each version of Paddle.

An archive has a folder for each case. That holds the exported model, `case.json` with the case's
options and the names and LoD of its arrays, and the arrays themselves as `RUN.POSITION.npy`.
"""

import io
import json
import lzma
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(__file__).parent / "recorded"
FORMATS = {"2.6.2": "pdmodel", "3.3.1": "json"}
"""The format in which each version exports."""


class Datum(NamedTuple):
    """An input or an output of one run."""

    name: str
    array: np.ndarray
    lod: list


class Recording(NamedTuple):
    model: dict
    """The contents of each exported file, by its name."""
    runs: list
    """Pairs of the inputs and the outputs, both lists of `Datum`."""
    options: dict

    def write_model(self, folder):
        for name, content in self.model.items():
            (folder / name).write_bytes(content)
        return folder / "model"


def archive_path(family, version):
    return FOLDER / f"{family}-{version}.tar.xz"


def all_recordings():
    """Each recording, by its family, its name and Paddle's version."""
    found = {}
    for path in sorted(FOLDER.glob("*.tar.xz")):
        family, _, version = path.name.removesuffix(".tar.xz").rpartition("-")
        found |= {(family, name, version): case for name, case in read_archive(path).items()}
    return found


def read_archive(path):
    folders = {}
    with tarfile.open(fileobj=io.BytesIO(lzma.decompress(path.read_bytes()))) as archive:
        for member in archive:
            case, name = member.name.split("/")
            folders.setdefault(case, {})[name] = archive.extractfile(member).read()
    return {case: _unpacked(files) for case, files in folders.items()}


def write_archive(path, recordings):
    """Equal recordings give equal bytes: the members are sorted, and have no times or owners."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for case, recording in sorted(recordings.items()):
            for name, content in sorted(_packed(recording).items()):
                member = tarfile.TarInfo(f"{case}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    draft = path.with_suffix(".draft")
    draft.write_bytes(lzma.compress(buffer.getvalue()))
    draft.replace(path)


def _packed(recording):
    files = dict(recording.model)

    def store(datum, file):
        np.save(buffer := io.BytesIO(), datum.array)
        files[file] = buffer.getvalue()
        return [datum.name, file, datum.lod]

    runs = [
        [
            [store(datum, f"{number}.{side}{index}.npy") for index, datum in enumerate(data)]
            for side, data in zip(("in", "out"), run, strict=True)
        ]
        for number, run in enumerate(recording.runs)
    ]
    return files | {"case.json": json.dumps({"options": recording.options, "runs": runs}).encode()}


def _unpacked(files):
    def load(entries):
        return [Datum(name, np.load(io.BytesIO(files[file])), lod) for name, file, lod in entries]

    case = json.loads(files["case.json"])
    model = {name: content for name, content in files.items() if name.startswith("model.")}
    return Recording(model, [tuple(map(load, run)) for run in case["runs"]], case["options"])

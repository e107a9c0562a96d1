"""The folder of a job's results: a manifest that identifies the job, and its finished parts."""

import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from interp.support.errors import Error
from interp.support.files import TEMPORARY_PREFIX, atomic_write
from interp.tools.batch.parts import PartSummary, read_summary
from interp.tools.batch.provenance import Provenance
from interp.tools.reading.files import FILE_SUFFIXES

# Readers of Parquet folders skip names that start with "_" or ".".
_MANIFEST, _LOCK = "_job.json", ".lock"
_PART = re.compile(r"part-(\d{8})\.parquet")
_DIFFERENCES = {"model": "another model", "source": "other data: the source has changed"}
RESUMABLE = "Finished parts are kept: the same command resumes."
_ADVICE = "Name another folder, or start again with --overwrite."


class Destination:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def require_usable(self) -> None:
        """Check that the folder is new, empty or a job's: it must hold no other files."""
        with self._writing():
            if not self.folder.exists():
                if self.folder.suffix.lower() in FILE_SUFFIXES:
                    raise Error(f"{self.folder}: names a file, but results are a folder of Parquet")
                return
            if not self.folder.is_dir():
                raise Error(f"{self.folder}: is a file, but results go into a folder")
            names = [path.name for path in self.folder.iterdir()]
        if _MANIFEST not in names and not all(n.startswith((".", "lost+found")) for n in names):
            raise Error(
                f"{self.folder}: holds other files than a job's: name a new or empty folder"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder until the process ends, however it ends, and delete unfinished files."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            file = (self.folder / _LOCK).open("ab")
        with file:
            with self._writing():
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise Error(f"{self.folder}: another job is writing to it") from None
                for draft in self.folder.glob(f"{TEMPORARY_PREFIX}*"):
                    draft.unlink()
            yield

    def clear(self, kept: int = 0) -> None:
        """Delete all parts but the first `kept`."""
        with self._writing():
            for number, path in self._parts().items():
                if number >= kept:
                    path.unlink()

    def manifest(self) -> dict[str, Any] | None:
        """Return the manifest, or None if no job has left parts here.

        "adopted" holds the verdicts on an earlier version's parts, and is absent until `migrate`.
        """
        if not self._parts():
            return None
        try:
            manifest: dict[str, Any] = json.loads((self.folder / _MANIFEST).read_bytes())
            if not (isinstance(part_size := manifest["part_size"], int) and part_size > 0):
                raise ValueError(part_size)
            if "adopted" in manifest:
                manifest["adopted"] = {
                    int(number): verdict if isinstance(verdict, str) else Provenance(*verdict)
                    for number, verdict in manifest["adopted"].items()
                }
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Error(f"{self.folder}: its {_MANIFEST} is damaged. {_ADVICE}") from error
        return manifest

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        self._write(_MANIFEST, json.dumps(manifest, indent=1).encode())

    def start_time(self) -> int:
        """Return when the manifest was written, in nanoseconds."""
        return (self.folder / _MANIFEST).stat().st_mtime_ns

    def require_same(self, manifest: Mapping[str, Any], job: Mapping[str, Any]) -> None:
        for key, value in json.loads(json.dumps(job)).items():
            if manifest.get(key) != value:
                other = f"other options: {key} was {manifest.get(key)}, but is {value}"
                difference = _DIFFERENCES.get(key, other)
                raise Error(f"{self.folder}: holds the results of {difference}. {_ADVICE}")

    def claim(self, job: Mapping[str, Any], part_size: int) -> dict[str, Any]:
        """Begin this job, or check that it is the one begun, and return its manifest."""
        if manifest := self.manifest():
            self.require_same(manifest, job)
        else:
            self.write_manifest(manifest := {**job, "part_size": part_size, "adopted": {}})
        return manifest

    def path(self, number: int) -> Path:
        return self.folder / f"part-{number:08}.parquet"

    def finished(self) -> dict[int, PartSummary]:
        """Return each undamaged part's summary, by its number."""
        summaries = {}
        for number, path in self._parts().items():
            with suppress(OSError, pa.ArrowException, KeyError, TypeError, ValueError):
                summaries[number] = read_summary(path)
        return summaries

    def add(self, number: int, content: Any) -> PartSummary:
        self._write(self.path(number).name, content)
        return read_summary(pa.BufferReader(content))

    def _parts(self) -> dict[int, Path]:
        matches = ((_PART.fullmatch(path.name), path) for path in self.folder.iterdir())
        return {int(match[1]): path for match, path in matches if match}

    def _write(self, name: str, content: Any) -> None:
        try:
            with atomic_write(self.folder / name) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # Or a power cut could leave the name without the rows.
        except Error as error:
            raise Error(f"{error}. {RESUMABLE}") from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"{self.folder}: cannot be written: {error.strerror}") from error

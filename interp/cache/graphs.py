"""A model's graph in the cache, which spares reading and converting its file.

The cache holds the weights as they were read too. A warm start maps those, so that the model stays
the same whatever happens to its file, but reads them only to plan, differentiate or save.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from interp.cache.entries import UNSTORABLE, read_sections, write_sections
from interp.cache.keys import digest_of, file_digest, key_of
from interp.cache.weights import WeightFiles, is_large
from interp.formats.folder import ModelFolder
from interp.formats.source import Source
from interp.ir.dtypes import Array
from interp.ir.graph import with_subgraphs
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.registry import custom_operators
from interp.ops.unreadable import is_tolerant
from interp.program.decoding import decoded
from interp.program.encoding import Encoding, Scope
from interp.support.disk_cache import can_hold
from interp.support.errors import Error, ModelError
from interp.support.file_mapping import FileMapping, mapping_of
from interp.support.forking import fork_safe_lock
from interp.support.mapping import WatchedFile, collecting_mapped_files
from interp.support.properties import cached_property
from interp.support.resident import release_free_memory

Convert: TypeAlias = Callable[[Path, Path | ModelFolder | None], Source]
"""Reads a model's file, with its weights in a folder."""


class Obstacle(Enum):
    """What keeps a graph or a program out of the cache."""

    NO_ROOM = "it could not be written"
    USER_CODE = "it has custom operators"
    DEPTH = "it has very many graph breaks in a row"
    NOT_DATA = "its plan is not plain data"
    CHANGED = "its files were changed while it was in use"


class Table(NamedTuple):
    """A stored table, which others refer to."""

    digest: str
    """Stands for its bytes, and those of the tables outside it."""
    scope: Scope


class _HashingFolder(ModelFolder):
    """Notes the digest of the very bytes that are converted, which a second read might miss."""

    def __init__(self, file: Path, folder: Path | None, seed: int) -> None:
        super().__init__(folder or file.parent, None if folder else file)
        self._seed, self.digest = seed, ""

    def read_model(self, file: Path) -> bytes:
        self.digest = digest_of(self._seed, contents := super().read_model(file))
        return contents


class GraphCache:
    """The graph of a model that came from a file, with what the cache holds of it."""

    def __init__(
        self, file: Path, folder: Path | None, convert: Convert, seed: int, *, is_onnx: bool
    ) -> None:
        """Find the graph, or else convert the file. Nothing is stored before it is first planned.

        Only ONNX names all of its files. Other formats are converted each time, and then their
        graph itself shows which programs are theirs.
        """
        self.seed, self.weights = seed, WeightFiles(seed)
        self.obstacle: Obstacle | None = None
        """Why some of the model is not stored, if so."""
        self._file, self._convert = file.absolute(), convert
        self._folder = folder and folder.absolute()
        self._lock = fork_safe_lock()
        self._conditions = key_of(seed, "graph", is_tolerant())  # As they are for the converter.
        self.stored_table: Table | None = None
        self._is_new = self._is_checked = False
        self._read_from: tuple[str, dict[str, memoryview]] | None = None
        """The digest of the file that the graph was converted from, and its external files."""
        if is_onnx and (found := self._find(_HashingFolder(file, folder, seed))):
            self.source = found
        else:
            opened = _HashingFolder(file, folder, seed)
            self.source = convert(file, opened if is_onnx else folder)
            self._read_from = (opened.digest, opened.opened) if opened.digest else None
            self._is_new = self._is_checked = True
        self._own_files = cast(list[WatchedFile], self.source.files.copy())

    def table(self) -> Table | None:
        """Return the graph's table, after storing it if it is new. None if that cannot be."""
        with self._lock:
            if self._is_new:
                if isinstance(made := self._store(), Table):
                    self.stored_table = made
                else:
                    self.note(made)
                self._is_new, self._read_from = False, None
        return self.stored_table

    @property
    def is_intact(self) -> bool:
        """Whether the weights are still those that the digests stand for."""
        return not (self.weights.differs() or any(file.was_touched() for file in self._own_files))

    def require_weights(self, *, again: bool = False) -> None:
        """Check the stored weights before they are first read, and mend them from the file.

        With `again`, also check those that were written to since.
        """
        if self._is_checked and not again:
            return
        with self._lock:
            self.weights.notice_writes()
            if self.weights.damaged():
                with suppress(Error):
                    source = self._convert(self._file, self._folder)
                    self.weights.mend(map(_contents, _large_constants(source)))
                if self.weights.damaged():
                    raise ModelError(
                        f"the cache's copy of the weights of {self._file} was damaged while the "
                        "model was in use, and that file cannot mend it. Load the model again."
                    )
            self._is_checked = True
        self.watch_weights()

    def watch_weights(self) -> None:
        """Have the model check the cache's files as it does its own, once it has any."""
        if self.weights not in self.source.files and self.weights.file_names:
            self.source.files.append(self.weights)

    def release_weights(self) -> None:
        """Stop counting the weights as they were read, and freed copies, as resident memory."""
        for mapping in {mapping_of(_contents(type_)) for type_ in self._originals}:
            if mapping is not None:
                mapping.release()
        if self._originals:
            release_free_memory()

    @cached_property
    def _originals(self) -> list[TensorType]:
        return _large_constants(self.source)

    def note(self, obstacle: Obstacle) -> None:
        """Note why something was not stored. The first obstacle causes those after it."""
        self.obstacle = self.obstacle or obstacle

    def _key(self, digest: str, others: list[str] | None = None) -> str:
        """Name a model's list of external files, or with those files' digests its graph."""
        return digest_of(self.seed, ascii((self._conditions, digest, others)).encode())

    def _find(self, folder: ModelFolder) -> Source | None:
        """Return the graph that was stored for files with these contents, if any."""
        with suppress(Error, OSError):
            with collecting_mapped_files() as files:
                digest = file_digest(self.seed, self._file)
                listed = read_sections(self._key(digest), 1)
                locations = json.loads(bytes(listed[0])) if listed else []
                others = [self._name_of(folder.map(location)) for location in locations]
                sections = read_sections(self._key(digest, others), 1)
            if sections:
                source, scope = decoded(sections[0], Source, None, self.weights.unchecked)
                self.stored_table = Table(digest_of(self.seed, sections[0]), scope)
                return replace(source, files=files)
        self.weights = WeightFiles(self.seed)
        return None

    def _name_of(self, contents: memoryview) -> str:
        if isinstance(contents.obj, FileMapping):
            return self.weights.adopt(contents.obj)
        return self.weights.name_of(contents)

    def _store(self) -> Table | Obstacle:
        if not self._move_weights():
            return Obstacle.NO_ROOM
        try:
            plain = replace(self.source, files=cast(Any, None))
            stored = (encoding := Encoding(plain, None, self.weights.locate)).to_bytes()
        except UNSTORABLE:
            return Obstacle.NOT_DATA
        if any(map(_is_users, encoding.operators)):
            return Obstacle.USER_CODE
        digest, opened = self._read_from or ("", {})
        key = self._key(digest, [*map(self._name_of, opened.values())])
        if not self.is_intact:
            return Obstacle.CHANGED
        if opened:
            write_sections(self._key(digest), [json.dumps([*opened]).encode()])
        if digest and not write_sections(key, [stored], self.weights.file_names):
            self.note(Obstacle.NO_ROOM)
        return Table(digest_of(self.seed, stored), encoding.scope)

    def _move_weights(self) -> bool:
        """Exchange the private copies of large weights for files, and return whether all were."""
        sizes = [_contents(type_).nbytes for type_ in self._originals]
        in_own_files = sum(len(file.mapping.contents) for file in self._own_files)
        if not can_hold(2 * sum(sizes) - in_own_files):  # As they were read, and packed.
            self.weights.is_too_large = True
            return False
        for file in self._own_files:
            self.weights.adopt(file.mapping)
        for type_ in self._originals:
            if (stored := self.weights.stored(_contents(type_))) is None:
                return False
            type_.value = stored
        return True


def _large_constants(source: Source) -> list[TensorType]:
    values = (value for graph in with_subgraphs(source.graph) for value in graph.values())
    distinct = dict.fromkeys([*source.weights, *values])
    return [v.tensor for v in distinct if v.constant is not None and is_large(v.constant)]


def _contents(constant: TensorType) -> Array:
    assert constant.value is not None
    return constant.value


def _is_users(operator: type[Operator]) -> bool:
    """Return whether a user's code defines an operator. No digest covers what that depends on."""
    return operator in custom_operators().values() or not operator.__module__.startswith("interp.")

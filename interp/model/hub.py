"""Fetching a model from the Hugging Face Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from interp.cache.entries import read_sections, write_sections
from interp.cache.keys import cache_seed, file_digest, key_of
from interp.formats.converters import HEAD_BYTES, converter, format_of
from interp.support.errors import ModelError

HUB_SCHEME = "hf://"


class Repository(NamedTuple):
    """A revision of a repository on the Hub."""

    name: str
    revision: str | None
    address: str
    """What the user wrote, for errors."""

    @classmethod
    def parse(cls, address: str, form: str = "owner/repo") -> tuple[Self, str]:
        """Split `hf://owner/repo[@revision][/path]` into the repository and the path."""
        parts = address.removeprefix(HUB_SCHEME).removesuffix("/").split("/")
        if len(parts) <= form.count("/") or not all(parts) or ".." in parts:
            raise ModelError(f"{address}: write a model on the Hub as {HUB_SCHEME}{form}")
        name, _, revision = "/".join(parts[:2]).partition("@")
        return cls(name, revision or None, address), "/".join(parts[2:])

    def address_of(self, file: str) -> str:
        return f"{HUB_SCHEME}{self.name}{f'@{self.revision}' if self.revision else ''}/{file}"

    def files(self) -> list[str]:
        from huggingface_hub import list_repo_files

        with self._reporting("list its files"):
            return list_repo_files(self.name, revision=self.revision)

    def fetch(self, file: str) -> Path:
        """Return a file's path in the Hub's cache, downloading it unless it is there."""
        from huggingface_hub import hf_hub_download

        with self._reporting(f"fetch {file}"):
            return Path(hf_hub_download(self.name, file, revision=self.revision))

    def cached_snapshot(self) -> Path | None:
        """Return the folder of the files that were fetched before, without asking the Hub."""
        from huggingface_hub import snapshot_download

        try:
            # With no files to look for, it accepts a snapshot that lacks some.
            folder = snapshot_download(
                self.name, revision=self.revision, local_files_only=True, ignore_patterns="*"
            )
        except (OSError, ValueError):
            return None
        return Path(folder)

    @contextmanager
    def _reporting(self, job: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its HTTP libraries' errors share no other base.
            reason = " ".join(str(error).split())
            raise ModelError(f"{self.address}: cannot {job}: {reason}") from error


def download(address: str) -> Path:
    """Fetch `hf://owner/repo[@revision]/file` and the files of its weights into the Hub's cache."""
    repository, file = Repository.parse(address, "owner/repo/file")
    path = repository.fetch(file)
    for location in _external_files(path):
        repository.fetch((Path(file).parent / location).as_posix())
    return path


def _external_files(path: Path) -> list[str]:
    """Return the files that a model names. They are cached, since finding them parses all of it."""
    seed = cache_seed()
    key = None if seed is None else key_of(seed, "files", path.name, file_digest(seed, path))
    if key and (sections := read_sections(key, 1)):
        return json.loads(bytes(sections[0]))
    with path.open("rb") as file:
        format_name = format_of(file.read(HEAD_BYTES))
    locations: list[str] = converter(format_name).external_files(path)
    if key:
        write_sections(key, [json.dumps(locations).encode()])
    return locations

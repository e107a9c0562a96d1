"""Fetching a model from the Hugging Face Hub."""

import json
from pathlib import Path

from interp.cache.entries import read_sections, write_sections
from interp.cache.keys import cache_seed, file_digest, key_of
from interp.formats.converters import HEAD_BYTES, converter, format_of
from interp.support.errors import ModelError

HUB_SCHEME = "hf://"


def download(address: str) -> Path:
    """Fetch `hf://owner/repo[@revision]/file` and the files of its weights into the Hub's cache."""
    parts = address.removeprefix(HUB_SCHEME).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"{address}: write a model on the Hub as hf://owner/repo/file")
    repo, _, revision = f"{parts[0]}/{parts[1]}".partition("@")
    from huggingface_hub import hf_hub_download

    def fetch(file: str) -> Path:
        try:
            return Path(hf_hub_download(repo, file, revision=revision or None))
        except Exception as error:  # Its HTTP libraries' errors share no other base.
            reason = " ".join(str(error).split())
            raise ModelError(f"{address}: cannot fetch {file}: {reason}") from error

    path = fetch(parts[2])
    for location in _external_files(path):
        fetch((Path(parts[2]).parent / location).as_posix())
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

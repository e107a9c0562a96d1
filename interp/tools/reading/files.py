"""A file's format, from its first bytes or else from its name, and the reader for each."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from interp.formats.converters import converter
from interp.ir.dtypes import FLOAT32, Array
from interp.ir.types import OptionalType, TensorType, Type, is_known
from interp.support.errors import InputError
from interp.tools.reading import audio, images, sheets
from interp.tools.reading.images import ImageOptions
from interp.tools.reading.json_data import from_json, load_json
from interp.tools.reading.tables import read_table
from interp.tools.reading.tensors import read_archive, read_array, read_safetensors

FORMATS = {
    **{suffix: suffix[1:] for suffix in (".npy", ".npz", ".safetensors", ".pb", ".json")},
    **dict.fromkeys(sheets.SUFFIXES, "csv"),
    **dict.fromkeys(images.SUFFIXES, "image"),
    **dict.fromkeys(audio.SUFFIXES, "audio"),
}
ARCHIVES = {"npz": read_archive, "safetensors": read_safetensors}
_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    **dict.fromkeys((b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*"), "image"),
    b"fLaC": "audio",
}
_RIFF_KINDS = {b"WAVE": "audio", b"WEBP": "image"}
UNREAD_MEDIA: dict[tuple[str, ...], str] = {
    (".heic", ".heif", ".avif", ".jxl"): "is an image in a format that is not read: save it as PNG",
    (".mp3", ".m4a", ".ogg", ".opus"): "is sound in a format that is not read: save it as WAV",
}
_REFUSED = {
    **UNREAD_MEDIA,
    (".xlsx", ".xls", ".ods"): 'is a spreadsheet: save it as "CSV UTF-8"',
    (".pt", ".pth", ".pkl", ".pickle"): "is a pickle, which is never loaded: save it as .npy",
    (".parquet",): "is a Parquet table, which `interp batch` reads",
}
FILE_SUFFIXES = frozenset(chain(FORMATS, *_REFUSED)) - {".parquet"} | {
    *(".onnx", ".txt", ".jsonl", ".ndjson", ".xml", ".html", ".arrow", ".feather", ".orc", ".avro"),
    *(".h5", ".hdf5", ".mat", ".db", ".sqlite", ".zip", ".tar", ".gz", ".tgz", ".xz", ".zst"),
}
"""What a new folder must not end in, as it promises a file. Parquet is often a folder."""


def content_of(path: Path) -> bytes:
    if "\0" in str(path):
        raise InputError("is not a file's name")
    return path.read_bytes()


def format_of(content: bytes, suffix: str) -> str:
    suffix = suffix.lower()
    if not content:
        raise InputError("is empty")
    if content.startswith(b"version https://git-lfs"):
        raise InputError("is a Git LFS pointer, not the data: fetch it with `git lfs pull`")
    for suffixes, problem in _REFUSED.items():
        if suffix in suffixes:
            raise InputError(problem)
    for signature, format_ in _SIGNATURES.items():
        if content.startswith(signature):
            return format_
    if content.startswith(b"RIFF") and content[8:12] in _RIFF_KINDS:
        return _RIFF_KINDS[content[8:12]]
    if suffix in FORMATS:
        return FORMATS[suffix]
    if content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"[", b"{")):
        return "json"
    raise InputError(f"is of none of the formats {', '.join(FORMATS)}")


def read_value(content: bytes, format_: str, name: str, type_: Type, options: ImageOptions) -> Any:
    """One input's value. A file that names its contents holds that name, or only one."""
    if format_ == "pb":
        return converter("onnx").read_value(content, type_)
    if format_ == "npy":
        return with_lost_dtype(read_array(content), type_)
    if format_ == "json":
        document = load_json(content)
        return from_json(_member(document, name) if isinstance(document, dict) else document, type_)
    if format_ in ARCHIVES:
        return with_lost_dtype(_member(ARCHIVES[format_](content), name), type_)
    tensor = as_tensor(type_)
    if format_ == "csv":
        return read_table(content, {name: tensor})[name]
    if format_ == "audio":
        return audio.read_audio(content, tensor)
    return images.read_image(content, tensor, options)


def _member(members: dict[str, Any], name: str) -> Any:
    if name not in members and len(members) != 1:
        raise InputError(f'has no "{name}"')
    return members.get(name, next(iter(members.values())))


def present(type_: Type) -> Type:
    return type_.element if isinstance(type_, OptionalType) else type_


def as_tensor(type_: Type) -> TensorType:
    if isinstance(tensor := present(type_), TensorType):
        return tensor
    if not is_known(tensor):
        return TensorType(FLOAT32, None)
    raise InputError(f"holds a tensor, but the input is a {type_}")


def with_lost_dtype(data: Array | list[Array], type_: Type) -> object:
    """`np.save` writes bfloat16 and its kin as plain bytes."""
    type_ = present(type_)
    if not (isinstance(data, np.ndarray) and isinstance(type_, TensorType)):
        return data
    is_bytes = data.dtype == np.dtype(f"V{type_.dtype.itemsize}")
    return data.view(type_.dtype) if is_bytes and type_.dtype.kind == "V" else data

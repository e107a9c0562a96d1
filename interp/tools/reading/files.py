"""Detection of formats, and readers of `.npy`, `.npz` and `.safetensors`. No pickle is loaded."""

import io
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from interp.formats.converters import converter
from interp.ir.dtypes import FLOAT32, Array, dtype_named
from interp.ir.types import OptionalType, TensorType, Type, is_known
from interp.support.errors import InputError
from interp.support.extras import require_extra
from interp.tools.reading import audio, images
from interp.tools.reading.errors import decoding
from interp.tools.reading.images import ImageOptions

_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
FORMATS = {
    **{suffix: suffix[1:] for suffix in (".npy", ".npz", ".safetensors", ".pb", ".json")},
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys(images.SUFFIXES, "image"),
    **dict.fromkeys(audio.SUFFIXES, "audio"),
}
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
"""The suffixes that promise a file, which a new folder must not have. Parquet may be either."""


def _read_npy(content: bytes) -> Array:
    with decoding("a .npy array"):
        try:
            return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise InputError("holds pickled objects, which are never loaded: save text with dtype=str")


def _read_npz(content: bytes) -> dict[str, Array]:
    import zipfile

    with decoding("a .npz archive"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return {name.removesuffix(".npy"): _read_npy(entry) for name, entry in entries.items()}


def _read_safetensors(content: bytes) -> dict[str, Array]:
    # The library's own loader for NumPy lacks the narrow floats.
    safetensors = require_extra("safetensors", "safetensors", "reading safetensors")
    arrays = {}
    with decoding("a safetensors file"):
        for name, entry in sorted(safetensors.deserialize(content)):
            if entry["dtype"] not in _SAFETENSORS_DTYPES:
                raise InputError(f'holds "{name}" as {entry["dtype"]}, which cannot be read')
            dtype = dtype_named(_SAFETENSORS_DTYPES[entry["dtype"]])
            arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return arrays


ARCHIVES = {"npz": _read_npz, "safetensors": _read_safetensors}


def read_file(path: Path) -> bytes:
    if "\0" in str(path):
        raise InputError("is not a file's name")
    return path.read_bytes()


def detect_format(content: bytes, suffix: str) -> str:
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
    """Read one input. A file with named members must hold `name`, or only one member."""
    if format_ == "pb":
        return converter("onnx").read_value(content, type_)
    if format_ == "npy":
        return restore_dtype(_read_npy(content), type_)
    if format_ == "json":
        from interp.tools.reading.json_data import from_json, load_json

        document = load_json(content)
        return from_json(_member(document, name) if isinstance(document, dict) else document, type_)
    if format_ in ARCHIVES:
        return restore_dtype(_member(ARCHIVES[format_](content), name), type_)
    tensor = as_tensor(type_)
    if format_ == "csv":
        from interp.tools.reading.csv_file import read_table

        return read_table(content, {name: tensor})[name]
    if format_ == "audio":
        return audio.read_audio(content, tensor)
    return images.read_image(content, tensor, options)


def _member(members: dict[str, Any], name: str) -> Any:
    if name not in members and len(members) != 1:
        raise InputError(f'has no "{name}"')
    return members.get(name, next(iter(members.values())))


def unwrap_optional(type_: Type) -> Type:
    return type_.element if isinstance(type_, OptionalType) else type_


def as_tensor(type_: Type) -> TensorType:
    if isinstance(tensor := unwrap_optional(type_), TensorType):
        return tensor
    if not is_known(tensor):
        return TensorType(FLOAT32, None)
    raise InputError(f"holds a tensor, but the input is a {type_}")


def restore_dtype(data: Array | list[Array], type_: Type) -> object:
    """View raw bytes as the input's dtype, since `np.save` writes bfloat16 and its kin as such."""
    type_ = unwrap_optional(type_)
    if not (isinstance(data, np.ndarray) and isinstance(type_, TensorType)):
        return data
    is_bytes = data.dtype == np.dtype(f"V{type_.dtype.itemsize}")
    return data.view(type_.dtype) if is_bytes and type_.dtype.kind == "V" else data

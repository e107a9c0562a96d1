"""What atheris feeds bytes to: each reader, with files that it accepts to start from."""

import io
import json
import struct
import tempfile
import wave
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper
from PIL import Image

import interp
from fuzz.samples import Sample, families
from interp.ir.dims import symbol
from interp.ir.dtypes import BOOL, FLOAT32, INT64, STRING, UINT8
from interp.ir.types import UNKNOWN, MapType, OptionalType, SequenceType, TensorType, Type
from interp.model.inputs import convert_input
from interp.tools.reading import files
from interp.tools.reading.errors import error_context
from interp.tools.reading.images import ImageOptions

_EVERY = 5
"""Of the samples, so many are alike that one in this many will do."""
_SUFFIXES = sorted(files.FORMATS)
_TYPES: list[Type] = [
    UNKNOWN,
    *(TensorType(dtype, [symbol("n"), 3]) for dtype in (FLOAT32, INT64, BOOL, STRING)),
    TensorType(FLOAT32, [1, 3, 4, 4]),
    TensorType(UINT8, [symbol("h"), symbol("w"), 3]),
    TensorType(FLOAT32, [1, symbol("samples")]),
    SequenceType(TensorType(FLOAT32, None)),
    OptionalType(TensorType(FLOAT32, [2, 3])),
    MapType(STRING, TensorType(FLOAT32, ())),
]


class Reader(NamedTuple):
    read: Callable[[bytes], object]
    examples: Callable[[], Iterator[bytes]]

    def attempt(self, data: bytes) -> None:
        try:
            self.read(data)
        except interp.Error:
            return


def _samples(*names: str) -> Iterator[Sample]:
    return (make() for name in names for make in families()[name][::_EVERY])


def _onnx_models() -> Iterator[bytes]:
    return (sample.model for sample in _samples("node", "kernel", "graph"))


def _programs(*, as_json: bool) -> Iterator[bytes]:
    return (s.model for s in _samples("paddle") if s.model.startswith(b"{") == as_json)


def _read_model(data: bytes) -> object:
    return interp.load(data).outputs


@cache
def _with_parameters() -> tuple[Sample, Path]:
    """A program with parameters, and their file."""
    stored = ((s, s.folder / "model.pdiparams") for s in _samples("paddle") if s.folder)
    return next((s, file) for s, file in stored if file.exists() and file.stat().st_size)


def _parameter_files() -> Iterator[bytes]:
    yield _with_parameters()[1].read_bytes()


def _read_parameters(data: bytes) -> object:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.pdiparams").write_bytes(data)
        return interp.load(_with_parameters()[0].model, folder=folder)


def _read_input(data: bytes) -> object:
    """The first two bytes choose the file's suffix and the input's type."""
    first, second = data[:2].ljust(2)
    suffix, type_ = _SUFFIXES[first % len(_SUFFIXES)], _TYPES[second % len(_TYPES)]
    with error_context("the file"):
        format_ = files.detect_format(data[2:], suffix)
        return convert_input(files.read_value(data[2:], format_, "x", type_, ImageOptions()), type_)


def _input_files() -> Iterator[bytes]:
    x = np.arange(6, dtype=FLOAT32).reshape(2, 3)
    header = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
    picture = Image.fromarray(np.arange(48, dtype=UINT8).reshape(4, 4, 3))
    contents = {
        ".npy": _written(lambda file: np.save(file, x)),
        ".npz": _written(lambda file: np.savez(file, x=x)),
        ".safetensors": struct.pack("<Q", len(header)) + header + x.tobytes(),
        ".pb": numpy_helper.from_array(x).SerializeToString(),
        ".json": b'{"x": [[0, 1.5, "NaN"], [true, 4e3, -5]]}',
        ".csv": b'a,b,"c"\n0,1.5,2\n3,,5\n',
        ".wav": _written(_write_sound),
        **{
            f".{kind}": _written(partial(picture.save, format=kind))
            for kind in ("png", "jpeg", "bmp", "gif", "tiff", "ppm")
        },
    }
    for suffix, content in contents.items():
        yield from (bytes([_SUFFIXES.index(suffix), i]) + content for i in range(len(_TYPES)))


def _written(write: Callable[[Any], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


def _write_sound(file: Any) -> None:
    with wave.open(file, "wb") as sound:
        sound.setparams((2, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(range(48)))


READERS = {
    "onnx": Reader(_read_model, _onnx_models),
    "pdmodel": Reader(_read_model, partial(_programs, as_json=False)),
    "pir": Reader(_read_model, partial(_programs, as_json=True)),
    "pdiparams": Reader(_read_parameters, _parameter_files),
    "inputs": Reader(_read_input, _input_files),
}

"""Saving of a model as an ONNX file and a data file, without harm to other models' files."""

import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import interp
from interp.formats.converters import converter
from interp.formats.source import Source
from interp.ir.types import Type
from interp.support.errors import UnsupportedError
from interp.support.files import MODEL_SUFFIXES, atomic_write, checked_suffix, require_writable


class Saved(NamedTuple):
    file: Path
    data_file: Path | None
    opsets: dict[str, int]
    ir_version: int


def save_model(
    source: Source, output_types: Sequence[Type], path: Path, external_data: bool | None
) -> Saved:
    """Write the model. Files are replaced atomically, so weights mapped from one stay intact."""
    require_writable(path)
    checked_suffix(path, MODEL_SUFFIXES)
    try:
        writer = converter("onnx-writer").ModelWriter(source, output_types)
        is_split = writer.is_large if external_data is None else external_data
        data_path = _data_path(path) if is_split else None
        with ExitStack() as stack:
            file = stack.enter_context(atomic_write(path))
            data = data_path and (stack.enter_context(atomic_write(data_path)), data_path.name)
            writer.write(file, interp.__version__, data)
            file.flush()  # A full disk must show before the data file is replaced.
    except UnsupportedError as error:
        raise UnsupportedError(f"the model {error}") from error
    return Saved(path, data_path, writer.opsets, writer.ir_version)


def _data_path(path: Path) -> Path:
    """Return the first name that is free, or that only the model being replaced uses."""
    suffixes = itertools.chain([".data"], (f".{n}.data" for n in itertools.count(1)))
    options = (path.with_name(path.name + suffix) for suffix in suffixes)
    return next(
        data for data in options if not os.path.lexists(data) or _is_used_only_by(data, path)
    )


def _is_used_only_by(data: Path, model: Path) -> bool:
    def uses_it(file: Path) -> bool:
        return file.is_file() and data.name in converter("onnx").external_files(file)

    others = (file for file in model.parent.glob("*.onnx") if file != model)
    is_plain = data.is_file() and not data.is_symlink()
    return is_plain and uses_it(model) and not any(map(uses_it, others))

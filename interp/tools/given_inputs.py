"""Inputs as a command line gives them: `[NAME=]FILE` or `[NAME=]VALUE`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from interp.formats import converter
from interp.ir.dtypes import INT64, STRING, Array
from interp.ir.errors import Error, InputError
from interp.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from interp.lod import LOD_SUFFIX
from interp.model import Model
from interp.tools.archives import read_archive, read_array
from interp.tools.json_data import from_json, load_json, parse_number

_SUFFIXES = (".npy", ".npz", ".pb", ".json")
_Inputs: TypeAlias = dict[str, object]


def read_inputs(model: Model, arguments: Iterable[str]) -> _Inputs:
    reader = _Reader(model)
    inputs: _Inputs = {}
    for argument in arguments:
        for name, data in reader.read(argument).items():
            if name in inputs:
                raise InputError(f'the input "{name}" is given twice')
            inputs[name] = data
    return inputs


class _Reader:
    def __init__(self, model: Model) -> None:
        self._model = model
        weights = (w for w in model.source.weights if w.name in model.source.overridable)
        self._declared = {info.name: info.type for info in model.inputs}
        self._declared |= {weight.name: weight.type for weight in weights}
        if model.source.format == "paddle":
            levels = SequenceType(TensorType(INT64, None))
            self._declared |= {info.name + LOD_SUFFIX: levels for info in model.inputs}
        self._types = {name: _present(type_) for name, type_ in self._declared.items()}

    def read(self, argument: str) -> _Inputs:
        name, text = self._split(argument)
        if self._is_file(name, text):
            with _blaming(text):
                return self._read_file(name, Path(os.path.expanduser(text)))  # noqa: PTH111
        with _blaming(f"-i {argument}"):
            if text.lstrip().startswith("{"):
                return self._from_document(name, load_json(text))
            name = name or self._only_input()
            return {name: _inline(text, self._types[name])}

    def _split(self, argument: str) -> tuple[str | None, str]:
        """Names and paths may both hold `=`, so the model's names decide where to split."""
        if names := [name for name in self._types if argument.startswith(f"{name}=")]:
            name = max(names, key=len)
            return name, argument[len(name) + 1 :]
        is_json = argument.lstrip().startswith(("[", "{", '"'))
        if "=" in argument and not is_json and not os.path.lexists(argument):
            self._require_names([argument.partition("=")[0]])
        return None, argument

    def _is_file(self, name: str | None, text: str) -> bool:
        """What could be the value itself is a file only by its suffix."""
        if text.lower().endswith(_SUFFIXES):
            return True
        type_ = self._types[name] if name else next(iter(self._types.values()), None)
        if isinstance(type_, TensorType) and type_.dtype == STRING:
            return False
        return os.path.lexists(text) and not text.isdecimal()

    def _read_file(self, name: str | None, path: Path) -> _Inputs:
        content, suffix = path.read_bytes(), path.suffix.lower()
        if not content:
            raise InputError("is empty")
        if content.startswith(b"version https://git-lfs"):
            raise InputError("is a Git LFS pointer, not the data: fetch it with `git lfs pull`")
        is_array = content.startswith(b"\x93NUMPY")
        if not is_array and (suffix == ".npz" or content.startswith(b"PK\x03\x04")):
            return self._from_archive(name, read_archive(content))
        if is_array or suffix == ".npy":
            name = name or self._only_input()
            return {name: _with_lost_dtype(read_array(content), self._types[name])}
        if suffix == ".pb":
            name = name or self._only_input()
            return {name: converter("onnx").read_value(content, self._declared[name])}
        if suffix == ".json" or content.lstrip().startswith((b"[", b"{")):
            return self._from_document(name, load_json(content))
        raise InputError(f"is of none of the formats {', '.join(_SUFFIXES)}")

    def _from_archive(self, name: str | None, arrays: dict[str, Array]) -> _Inputs:
        members: dict[str, Any] = dict(arrays)
        for each, type_ in self._types.items():
            if isinstance(type_, SequenceType) and f"{each}/0" in members:
                members[each] = []
                while (key := f"{each}/{len(members[each])}") in members:
                    members[each].append(members.pop(key))
        is_misnamed = self._types.keys().isdisjoint(members) and len(self._model.inputs) == 1
        if len(members) == 1 and (name or is_misnamed):
            members = {name or self._only_input(): members.popitem()[1]}
        chosen = self._choose(name, members)
        return {key: _with_lost_dtype(data, self._types[key]) for key, data in chosen.items()}

    def _from_document(self, name: str | None, document: Any) -> _Inputs:
        """An object holds inputs by name, unless it is itself the value of a map."""
        if not isinstance(document, dict) or self._is_map(name, document):
            name = name or self._only_input()
            document = {name: document}
        chosen = self._choose(name, document)
        return {key: from_json(item, self._declared[key]) for key, item in chosen.items()}

    def _is_map(self, name: str | None, document: dict[str, Any]) -> bool:
        if name is None and len(self._model.inputs) != 1:
            return False
        name = name or self._only_input()
        return isinstance(self._types[name], MapType) and not isinstance(document.get(name), dict)

    def _choose(self, name: str | None, members: Mapping[str, Any]) -> Mapping[str, Any]:
        if not members:
            raise InputError("holds no input")
        if name is None:
            self._require_names(members)
            return members
        if name not in members:
            raise InputError(f'has no "{name}", only {_quoted(members)}')
        return {name: members[name]}

    def _require_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self._types]:
            raise InputError(f"there is no input {_quoted(unknown)}. {self._expected()}")

    def _only_input(self) -> str:
        if len(self._model.inputs) != 1:
            raise InputError(f"say which input this is, as in -i NAME=FILE. {self._expected()}")
        return self._model.inputs[0].name

    def _expected(self) -> str:
        listed = "".join(f"\n  {info}" for info in self._model.inputs)
        return f"The model expects:{listed}" if listed else "The model expects no inputs."


def _inline(text: str, type_: Type) -> object:
    """JSON, or a bare value or row, which gains the leading axes that it lacks."""
    if not isinstance(type_, TensorType) or text.lstrip().startswith("["):
        return from_json(load_json(text), type_)
    if type_.dtype == STRING:
        value: object = text
    else:
        try:
            numbers = [parse_number(item) for item in text.split(",")]
        except InputError as error:
            raise InputError(f"names no file, and {error}") from error
        value = numbers if len(numbers) > 1 else numbers[0]
    for _ in range(len(type_.dims or ()) - isinstance(value, list)):
        value = [value]
    return value


def _with_lost_dtype(data: Any, type_: Type) -> object:
    """`np.save` writes bfloat16 and its kin as plain bytes."""
    if not (isinstance(data, np.ndarray) and isinstance(type_, TensorType)):
        return data
    is_bytes = data.dtype == np.dtype(f"V{type_.dtype.itemsize}")
    return data.view(type_.dtype) if is_bytes and type_.dtype.kind == "V" else data


def _present(type_: Type) -> Type:
    return type_.element if isinstance(type_, OptionalType) else type_


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{subject}: there is no such file") from error
    except OSError as error:
        raise InputError(f"{subject}: cannot be read: {error.strerror}") from error
    except Error as error:
        raise InputError(f"{subject}: {error}") from error

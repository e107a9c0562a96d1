"""Inputs as a command line gives them: `[NAME=]FILE` or `[NAME=]VALUE`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from interp.ir.dtypes import INT64, STRING, Array
from interp.ir.types import UNKNOWN, MapType, SequenceType, TensorType, Type
from interp.model.inputs import convert_input
from interp.model.lod import LOD_SUFFIX, LoDArray
from interp.model.model import Model
from interp.model.names import suggestion
from interp.support.errors import InputError, ShapeError
from interp.support.numbered import fold_typed
from interp.support.properties import cached_property
from interp.tools.reading import files
from interp.tools.reading.audio import model_rate, sample_rate
from interp.tools.reading.errors import error_context, quoted
from interp.tools.reading.files import unwrap_optional
from interp.tools.reading.images import ImageOptions

_Inputs: TypeAlias = dict[str, Any]
_Text: TypeAlias = str | os.PathLike[str]
InputArguments: TypeAlias = _Text | Iterable[_Text] | Mapping[str, object]


def read_inputs(
    model: Model,
    given: InputArguments,
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    resize: int | Sequence[int] | None = None,
    bgr: bool = False,
) -> dict[str, Any]:
    """Read files as `-i` does, into what `model.run` takes.

    `given` is a file, a list of `[NAME=]FILE` and `[NAME=]VALUE`, or a dict from names to files,
    values written out and arrays. The other arguments say how images are prepared.
    """
    reader = InputReader(model, ImageOptions.of(mean, std, resize, bgr))
    return reader.with_lods(reader.read_all(given))


class InputReader:
    """A reader of `-i` arguments, by the types that a model declares."""

    def __init__(self, model: Model, images: ImageOptions) -> None:
        self.model, self._images = model, images
        self._rates: dict[Path, int] = {}
        self._has_read_image = False
        weights = (w for w in model.outline.weights if w.name in model.outline.overridable)
        self._declared = {info.name: info.type for info in model.inputs}
        self._declared |= {weight.name: weight.type for weight in weights}
        if model.outline.format == "paddle":
            levels = SequenceType(TensorType(INT64, None))
            self._declared |= {info.name + LOD_SUFFIX: levels for info in model.inputs}
        self._names = [*self._declared, *model.names.values]

    def read_all(self, given: InputArguments) -> _Inputs:
        """Return the inputs, converted where they fit. The run reports those that do not."""
        if isinstance(given, Mapping):
            self._require_names(given)
            parts = [self._read_item(name, item) for name, item in given.items()]
        else:
            is_one = isinstance(given, str) or not isinstance(given, Iterable)
            parts = [self._read_argument(each) for each in ([given] if is_one else given)]  # type: ignore[union-attr]
        inputs: _Inputs = {}
        for name, data in (item for part in parts for item in part.items()):
            if name in inputs:
                raise InputError(f'the input "{name}" is given twice')
            inputs[name] = _converted(data, self._type(name))
        if self._rates and (rate := model_rate(self.model, inputs)):
            for path, hertz in self._rates.items():
                with error_context(path):
                    rate.require(hertz)
        return inputs

    def require_image_for_options(self) -> None:
        """Refuse options for images if none was read, since they would be ignored."""
        if self._images != ImageOptions() and not self._has_read_image:
            raise InputError(
                "--mean, --std, --resize and --bgr prepare image files, but -i names none. "
                "Other data is passed on as it is: name an image, or leave the options out."
            )

    def with_lods(self, inputs: _Inputs) -> _Inputs:
        """Join each `NAME@LOD` to its input."""
        for name in (info.name for info in self.model.inputs if info.name in inputs):
            if self.model.outline.format == "paddle" and name + LOD_SUFFIX in inputs:
                inputs[name] = LoDArray(inputs[name], inputs.pop(name + LOD_SUFFIX))
        return inputs

    def _type(self, name: str) -> Type:
        return self._declared.get(name) or self._inferred.get(name, UNKNOWN)

    @cached_property
    def _inferred(self) -> dict[str, Type]:
        try:
            return {name: info.type for name, info in self.model.infer_shapes().items()}
        except ShapeError:
            return {}

    def _read_argument(self, argument: object) -> _Inputs:
        if not isinstance(argument, str | os.PathLike):
            raise InputError(f"an input is a path or text, not a {type(argument).__name__}")
        name, item = self._split(argument) if isinstance(argument, str) else (None, argument)
        return self._read_item(name, item)

    def _read_item(self, name: str | None, item: object) -> _Inputs:
        if isinstance(item, os.PathLike) or (isinstance(item, str) and self._is_file(name, item)):
            with error_context(item):
                return self._read_file(name, Path(os.path.expanduser(item)))  # noqa: PTH111
        if not isinstance(item, str):
            return {name or self._only_input(): item}
        with error_context(f"-i {name}={item}" if name else f"-i {item}"):
            if item.lstrip().startswith("{"):
                return self._from_json(name, item)
            name = name or self._only_input()
            return {name: _parse_inline(item, unwrap_optional(self._type(name)))}

    def _split(self, argument: str) -> tuple[str | None, str]:
        """Split `NAME=REST`. Both may hold `=`, so the model's names decide where."""
        if names := [name for name in self._names if argument.startswith(f"{name}=")]:
            name = max(names, key=len)
            return name, argument[len(name) + 1 :]
        is_json = argument.lstrip().startswith(("[", "{", '"'))
        if "=" in argument and not is_json and not os.path.lexists(argument):
            self._require_names([argument.partition("=")[0]])
        return None, argument

    def _is_file(self, name: str | None, text: str) -> bool:
        """Return whether `text` names a file. For a string input, only its suffix decides."""
        suffix = Path(text).suffix.lower()
        type_ = unwrap_optional(self._type(name or next(iter(self._declared), "")))
        if isinstance(type_, TensorType) and type_.dtype == STRING:
            return files.FORMATS.get(suffix) not in (None, "image", "audio")
        return suffix in files.FORMATS or (os.path.lexists(text) and not text.isdecimal())

    def _read_file(self, name: str | None, path: Path) -> _Inputs:
        content = files.read_file(path)
        format_ = files.detect_format(content, path.suffix)
        if format_ in files.ARCHIVES:
            return self._from_archive(name, files.ARCHIVES[format_](content))
        if format_ == "json":
            return self._from_json(name, content)
        if format_ == "csv" and name is None and len(self.model.inputs) > 1:
            from interp.tools.reading.csv_file import read_table

            types = {info.name: unwrap_optional(info.type) for info in self.model.inputs}
            tensors = {k: t for k, t in types.items() if isinstance(t, TensorType)}
            return read_table(content, tensors)
        if format_ == "audio":
            self._rates[path] = sample_rate(content)
        self._has_read_image |= format_ == "image"
        name = name or self._only_input()
        return {name: files.read_value(content, format_, name, self._type(name), self._images)}

    def _from_archive(self, name: str | None, arrays: dict[str, Array]) -> _Inputs:
        members: dict[str, Any] = dict(arrays)
        for each, type_ in self._declared.items():
            if isinstance(unwrap_optional(type_), SequenceType) and f"{each}/0" in members:
                members[each] = []
                while (key := f"{each}/{len(members[each])}") in members:
                    members[each].append(members.pop(key))
        is_misnamed = self._declared.keys().isdisjoint(members) and len(self.model.inputs) == 1
        if len(members) == 1 and (name or is_misnamed):
            members = {name or self._only_input(): members.popitem()[1]}
        chosen = self._choose(name, members)
        return {key: files.restore_dtype(data, self._type(key)) for key, data in chosen.items()}

    def _from_json(self, name: str | None, text: str | bytes) -> _Inputs:
        """Return a JSON object's members as inputs, or else the document as one."""
        from interp.tools.reading.json_data import from_json, load_json

        document = load_json(text)
        if not isinstance(document, dict) or self._is_map(name, document):
            name = name or self._only_input()
            document = {name: document}
        chosen = self._choose(name, document)
        return {key: from_json(item, self._type(key)) for key, item in chosen.items()}

    def _is_map(self, name: str | None, document: dict[str, Any]) -> bool:
        if name is None and len(self.model.inputs) != 1:
            return False
        name = name or self._only_input()
        is_keyed_by_input = isinstance(document.get(name), dict)
        return isinstance(unwrap_optional(self._type(name)), MapType) and not is_keyed_by_input

    def _choose(self, name: str | None, members: Mapping[str, Any]) -> Mapping[str, Any]:
        if not members:
            raise InputError("holds no input")
        if name is None:
            self._require_names(members)
            return members
        if name not in members:
            raise InputError(f'has no "{name}", only {quoted(members)}')
        return {name: members[name]}

    def _require_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self._names]:
            advice = suggestion(unknown[0], self._declared) or suggestion(unknown[0], self._names)
            raise InputError(f"there is no input {quoted(unknown)}{advice}. {self._expected()}")

    def _only_input(self) -> str:
        if len(self.model.inputs) != 1:
            raise InputError(f"say which input this is, as in -i NAME=FILE. {self._expected()}")
        return self.model.inputs[0].name

    def _expected(self) -> str:
        lines = "".join(f"\n  {line}" for line in fold_typed(self.model.inputs))
        return f"The model expects:{lines}" if lines else "The model expects no inputs."


def _parse_inline(text: str, type_: Type) -> object:
    """Parse JSON, or a bare value or row, which gains the leading axes that it lacks."""
    from interp.tools.reading.json_data import from_json, load_json
    from interp.tools.reading.numbers import parse_number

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


def _converted(given: object, type_: Type) -> object:
    try:
        return given if isinstance(given, LoDArray) else convert_input(given, type_)
    except InputError:
        return given

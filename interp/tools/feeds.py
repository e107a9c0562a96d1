"""The data of a run: what was given, and generated values for the other inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from interp.inputs import convert_input
from interp.ir.dims import evaluate, symbol_name, symbols_of
from interp.ir.dtypes import BOOL, FLOAT32, STRING, is_integer
from interp.ir.errors import InputError
from interp.ir.types import Data, MapType, OptionalType, SequenceType, TensorType, Type, type_of
from interp.lod import LOD_SUFFIX, LoDArray, without_lod
from interp.model import Model, ValueInfo
from interp.tools.given_inputs import read_inputs


@dataclass(frozen=True)
class Feeds:
    data: dict[str, Data]
    generated: list[ValueInfo]
    assumed: list[str]
    """The symbols of generated inputs that nothing gave a size, and which are therefore 1."""

    def types(self) -> dict[str, str]:
        return {name: str(type_of(without_lod(data))) for name, data in self.data.items()}


def gather_feeds(
    model: Model, arguments: Iterable[str], dims: Mapping[str, int], seed: int
) -> Feeds:
    """Generated inputs take their sizes from `dims` and from the inputs that are given."""
    require_symbols(model, dims)
    data = read_inputs(model, arguments)
    sizes = dict(dims)
    for info in model.inputs:
        if info.name in data:
            data[info.name] = _converted(data[info.name], info.type)
            _learn_sizes(info, data[info.name], sizes, dims)
    lacking = [
        info
        for info in model.inputs
        if info.name not in data and not isinstance(info.type, OptionalType)
    ]
    assumed = sorted(_symbols(lacking) - sizes.keys())
    for index, info in enumerate(lacking):
        try:
            data[info.name] = _generate(info.type, sizes, (seed, index))
        except InputError as error:
            raise InputError(f'give the input "{info.name}" with -i: {error}') from error
    generated = [ValueInfo(info.name, type_of(data[info.name])) for info in lacking]
    for name in (info.name for info in model.inputs if info.name + LOD_SUFFIX in data):
        if model.source.format == "paddle":
            data[name] = LoDArray(data[name], data.pop(name + LOD_SUFFIX))  # type: ignore[arg-type]
    return Feeds(data, generated, assumed)


def require_symbols(model: Model, names: Iterable[str]) -> None:
    known = _symbols(model.inputs)
    if unknown := sorted(set(names) - known):
        choice = f"They have {', '.join(sorted(known))}" if known else "None of theirs is symbolic"
        raise InputError(f'the model\'s inputs have no dim "{unknown[0]}". {choice}.')


def _symbols(inputs: Iterable[ValueInfo]) -> frozenset[str]:
    return symbols_of(dim for info in inputs for dim in info.shape or ())


def _converted(given: object, type_: Type) -> Data:
    """Converted once, not in each timed run. What does not fit is left for the run to explain."""
    try:
        return convert_input(given, type_)
    except InputError:
        return given


def _learn_sizes(
    info: ValueInfo, data: Data, sizes: dict[str, int], dims: Mapping[str, int]
) -> None:
    if not isinstance(data, np.ndarray) or info.shape is None or len(info.shape) != data.ndim:
        return
    for name, size in zip(map(symbol_name, info.shape), data.shape, strict=True):
        if name is not None and sizes.setdefault(name, size) != size and name in dims:
            raise InputError(f'--dim {name}={dims[name]}, but the input "{info.name}" has {size}')


def _generate(type_: Type, sizes: Mapping[str, int], seed: tuple[int, int]) -> Data:
    """Floats lie in [0, 1). Integers are 1, which serves as an index, a mask and a divisor."""
    if isinstance(type_, SequenceType):
        return [_generate(type_.element, sizes, seed)]
    if isinstance(type_, MapType):
        return {}
    if not isinstance(type_, TensorType) or type_.dims is None:
        raise InputError("the model does not declare its shape, so it cannot be generated")
    known = dict.fromkeys(symbols_of(type_.dims), 1) | dict(sizes)
    shape = [evaluate(dim, known) for dim in type_.dims]
    try:
        if type_.dtype == STRING:
            return np.full(shape, "text", STRING)
        if type_.dtype == BOOL or is_integer(type_.dtype):
            return np.ones(shape, type_.dtype)
        return np.random.default_rng(seed).random(shape, FLOAT32).astype(type_.dtype, copy=False)
    except (ValueError, OverflowError) as error:
        raise InputError(f"the shape {shape} is too large to generate") from error

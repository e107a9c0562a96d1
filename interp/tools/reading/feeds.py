"""The data of a run: what was given, or else generated values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from interp.ir.dims import evaluate, symbol_name, symbols_of
from interp.ir.dtypes import BOOL, FLOAT32, STRING, is_integer
from interp.ir.graph import Value
from interp.ir.types import Data, MapType, OptionalType, SequenceType, TensorType, Type, type_of
from interp.model.interface import ValueInfo
from interp.model.lod import without_lod
from interp.model.model import Model
from interp.support.errors import InputError
from interp.support.numbered import fold_names, fold_typed
from interp.tools.reading.arguments import InputReader
from interp.tools.reading.errors import quoted


@dataclass(frozen=True)
class Feeds:
    data: dict[str, Data]
    generated: list[ValueInfo]
    assumed: list[str]
    """The symbols of generated inputs that were given no size, and so are 1."""

    def types(self) -> dict[str, str]:
        return {name: str(type_of(without_lod(data))) for name, data in self.data.items()}


def gather_feeds(
    reader: InputReader,
    arguments: Sequence[str],
    dims: Mapping[str, int],
    seed: int,
    outputs: Sequence[str] = (),
    *,
    generate: bool = False,
) -> Feeds:
    """Read `arguments`. Inputs are generated only if there are none, or with `generate`.

    Their sizes come from `dims` and from the given values.
    """
    model = reader.model
    require_symbols(model, dims)
    model.names.matching(outputs)  # A wrong name is reported before anything is made up for it.
    data = reader.read_all(arguments)
    reader.require_image_for_options()
    sizes = dict(dims)
    for info in model.inputs:
        if info.name in data:
            _bind_sizes(info, data[info.name], sizes, dims)
    may_generate = generate or not arguments
    inner = [v for v in model.names.values.values() if v.producer and v.name in data]
    missing = [
        i for i in model.inputs if i.name not in data and not isinstance(i.type, OptionalType)
    ]
    if missing and (inner or not may_generate):
        needed = {info.name for info in needed_inputs(model, inner, outputs)}
        missing = [info for info in missing if info.name in needed]
    if missing and not may_generate:
        names = quoted(info.name for info in missing)
        lines = "".join(f"\n  {line}" for line in fold_typed(missing))
        raise InputError(
            f"no data was given for the input{'s' * (len(missing) > 1)} {names}. Give what is "
            f"missing, as in -i {missing[0].name}=FILE_OR_VALUE, or add --generate for made-up "
            f"data:{lines}"
        )
    if missing and inner:
        for info in map(model.infer_shapes().__getitem__, (value.name for value in inner)):
            _bind_sizes(info, data[info.name], sizes, dims)
    assumed = sorted(_symbols(missing) - sizes.keys())
    for index, info in enumerate(missing):
        try:
            data[info.name] = _generate(info.type, sizes, (seed, index))
        except InputError as error:
            raise InputError(f'give the input "{info.name}" with -i: {error}') from error
    generated = [ValueInfo(info.name, type_of(data[info.name])) for info in missing]
    return Feeds(reader.with_lods(data), generated, assumed)


def needed_inputs(model: Model, known: Sequence[Value], outputs: Sequence[str]) -> list[ValueInfo]:
    """Return the inputs that `outputs` (by default the model's) need once `known` are given."""
    graph = model.outline.graph
    wanted = model.names.matching(outputs) if outputs else graph.outputs
    used = {value.name for value in graph.cut(known, wanted).values()}
    used |= {origin.input for name, origin in model.outline.offsets.items() if name in used}
    return [info for info in model.inputs if info.name in used]


def require_symbols(model: Model, names: Iterable[str]) -> None:
    known = _symbols(model.inputs)
    if unknown := sorted(set(names) - known):
        names = ", ".join(fold_names(sorted(known)))
        choice = f"They have {names}" if known else "None of theirs is symbolic"
        raise InputError(f'the model\'s inputs have no dim "{unknown[0]}". {choice}.')


def _symbols(inputs: Iterable[ValueInfo]) -> frozenset[str]:
    return symbols_of(dim for info in inputs for dim in info.shape or ())


def _bind_sizes(
    info: ValueInfo, data: Data, sizes: dict[str, int], dims: Mapping[str, int]
) -> None:
    if not isinstance(data, np.ndarray) or info.shape is None or len(info.shape) != data.ndim:
        return
    for name, size in zip(map(symbol_name, info.shape), data.shape, strict=True):
        if name is not None and sizes.setdefault(name, size) != size and name in dims:
            raise InputError(f'--dim {name}={dims[name]}, but the input "{info.name}" has {size}')


def _generate(type_: Type, sizes: Mapping[str, int], seed: tuple[int, int]) -> Data:
    """Generate floats in [0, 1), or integers of 1, which serves as index, mask and divisor."""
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

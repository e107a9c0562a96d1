"""A model's values and metadata, as ONNX Runtime spells them."""

from collections.abc import Iterable
from dataclasses import dataclass

from interp.ir.dtypes import DType, dtype_name
from interp.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from interp.model.interface import ValueInfo
from interp.model.model import Model

VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface is followed. Libraries check it."""
_ELEMENTS = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_args(values: Iterable[ValueInfo], model: Model) -> list[NodeArg]:
    """Describe values. A symbolic size gets the file's name for it, or for an equal input size."""
    shapes = model.outline.header.shapes
    dim_names = {
        dim: name
        for info in model.inputs
        for dim, name in zip(info.shape or (), shapes.get(info.name, ()), strict=False)
    }

    def spelled(info: ValueInfo) -> list[int | str | None]:
        declared = shapes.get(info.name, [])
        if info.shape is None:
            return list(declared)
        own = declared if len(declared) == len(info.shape) else [None] * len(info.shape)
        pairs = zip(info.shape, own, strict=True)
        return [dim if isinstance(dim, int) else name or dim_names.get(dim) for dim, name in pairs]

    return [NodeArg(info.name, type_name(info.type), spelled(info)) for info in values]


def type_name(type_: Type) -> str:
    match type_:
        case TensorType():
            return f"tensor({_element_name(type_.dtype)})"
        case SequenceType():
            return f"seq({type_name(type_.element)})"
        case OptionalType():
            return f"optional({type_name(type_.element)})"
        case MapType():
            return f"map({_element_name(type_.key)},{type_name(type_.element)})"
    return ""


def _element_name(dtype: DType) -> str:
    name = dtype_name(dtype)
    return _ELEMENTS.get(name, name.replace("_", ""))

"""Programs of one operator, as `.pdmodel` bytes. The conformance suite is made of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from interp.ir.dtypes import dtype_name
from interp.ops.paddle.rules import Stored, Version

from .desc import ATTRIBUTE_FIELDS, DENSE
from .dtypes import DTYPE_CODES
from .schema import message_class

_FIELDS = {bool: "bool", int: "int32", float: "float", str: "string", list: "int32s"}


def write_operation(
    name: str,
    inputs: Mapping[str, Stored],
    outputs: Mapping[str, Sequence[str]],
    attributes: Mapping[str, Any],
    *,
    stored: Stored | None = None,
    version: Version = (0, 0, 0),
) -> bytes:
    """Serialise one operator. Inputs are named after their slots; outputs have type `stored`."""
    program = message_class("Program")()
    program.version.number = version[0] * 1_000_000 + version[1] * 1000 + version[2]
    block = program.blocks.add(index=0, parent=-1)
    results = [result for names in outputs.values() for result in names]
    for variable, type_ in {**inputs, **dict.fromkeys(results, stored)}.items():
        if type_:
            declared = block.variables.add(name=variable).type
            declared.kind, declared.dense.lod_level = DENSE, type_.lod_levels
            declared.dense.tensor.dtype = DTYPE_CODES[dtype_name(type_.dtype)]
            declared.dense.tensor.dims.extend(type_.dims)
    for column, slot in enumerate(inputs):
        _add(block, "feed", {"X": ["feed"]}, {"Out": [slot]}, {"col": column})
    _add(block, name, {slot: [slot] for slot in inputs}, outputs, attributes)
    for column, result in enumerate(results):
        _add(block, "fetch", {"X": [result]}, {"Out": ["fetch"]}, {"col": column})
    return program.SerializeToString()


def _add(
    block: Any,
    name: str,
    inputs: Mapping[str, Sequence[str]],
    outputs: Mapping[str, Sequence[str]],
    attributes: Mapping[str, Any],
) -> None:
    op = block.ops.add(type=name)
    for slots, given in ((op.inputs, inputs), (op.outputs, outputs)):
        for slot, variables in given.items():
            slots.add(name=slot, variables=variables)
    for key, value in attributes.items():
        field = _FIELDS[type(value)]
        op.attributes.add(name=key, kind=ATTRIBUTE_FIELDS.index(field), **{field: value})

"""ProgramDesc: the format of `.pdmodel` and `__model__` files."""

from typing import Any

from interp.ops.paddle.rules import Stored
from interp.support.errors import ModelError, UnsupportedError
from interp.support.limits import NESTING

from .dtypes import read_dtype
from .ignored import IGNORED
from .program import Block, Operation, Program, Reference
from .schema import parse
from .structure import structured

DENSE, SELECTED_ROWS, ARRAY = 7, 8, 13
ATTRIBUTE_FIELDS = (
    *("int32", "float", "string", "int32s", "floats", "strings", "bool", "bools", "block"),
    *("int64", "blocks", "int64s", "doubles", "variable", "variables", "double"),
    *("scalar", "scalars"),
)
"""The field that holds an attribute's value, by the attribute's kind."""


def read_desc(data: bytes) -> Program:
    proto = parse("Program", data, "a Paddle program")
    if not proto.blocks:
        raise ModelError("is not a Paddle program: it has no blocks")
    variables = [variable for block in proto.blocks for variable in block.variables]
    if rows := [f'"{v.name}"' for v in variables if v.type.kind == SELECTED_ROWS]:
        raise UnsupportedError(
            f"has selected-rows variables, which interp lacks: {', '.join(rows)}"
        )
    main = _Blocks(proto.blocks).read(0, depth=0)
    main.arguments = [op.writes[0] for op in _take(main, "feed")]
    main.results = [op.reads[0] for op in _take(main, "fetch")]
    tensors = (v for v in variables if v.type.kind in (DENSE, ARRAY))
    types = {_text(v.name): _variable_type(v.type) for v in tensors}
    saved = {_text(v.name) for v in variables if v.persistable and v.type.kind == DENSE}
    number = proto.version.number
    version = number // 1_000_000, number // 1000 % 1000, number % 1000
    return Program("desc", version, main, types, sorted(saved))


def stored_type(tensor: Any) -> Stored:
    return Stored(read_dtype(tensor.dtype), tuple(tensor.dims))


def _variable_type(type_: Any) -> Stored:
    dense = type_.array if type_.kind == ARRAY else type_.dense
    return Stored(*stored_type(dense.tensor)[:2], dense.lod_level, type_.kind == ARRAY)


class _Blocks:
    def __init__(self, protos: Any) -> None:
        self._protos = protos
        self._read: set[int] = set()

    def read(self, index: int, depth: int) -> Block:
        NESTING.require(depth)
        if index in self._read or not 0 <= index < len(self._protos):
            raise ModelError(f"is damaged: the block {index} is missing or is used twice")
        self._read.add(index)
        proto = self._protos[index]
        arrays = [_text(v.name) for v in proto.variables if v.type.kind == ARRAY]
        operations = [Operation("create_array", {}, {"Out": [name]}) for name in arrays]
        operations += structured([self._operation(op, depth) for op in proto.ops])
        local = {_text(variable.name) for variable in proto.variables}
        written = dict.fromkeys(name for operation in operations for name in operation.writes)
        return Block(operations, results=[name for name in written if name not in local])

    def _operation(self, op: Any, depth: int) -> Operation:
        attributes = {_text(a.name): _attribute(a) for a in op.attributes if a.name not in IGNORED}
        operation = Operation(_text(op.type), _slots(op.inputs), _slots(op.outputs), attributes)
        if operation.name == "write_to_array":  # It changes its output in place.
            operation.inputs["Array"] = operation.writes
        if isinstance(index := attributes.pop("sub_block", None), int):
            operation.blocks.append(self.read(index, depth + 1))
        return operation


def _slots(slots: Any) -> dict[str, list[str]]:
    return {_text(slot.name): list(map(_text, slot.variables)) for slot in slots if slot.variables}


def _attribute(proto: Any) -> object:
    if not 0 <= proto.kind < len(ATTRIBUTE_FIELDS):
        raise UnsupportedError(f"has the attribute {proto.name}, of the unknown kind {proto.kind}")
    field = ATTRIBUTE_FIELDS[proto.kind]
    value = getattr(proto, field)
    match field:
        case "variable":
            return Reference([_text(value)])
        case "variables":
            return Reference(list(map(_text, value)))
        case "scalar":
            return _scalar(value)
        case "scalars":
            return tuple(map(_scalar, value))
    return tuple(value) if field.endswith("s") else value


def _scalar(proto: Any) -> complex:
    plain = {1: proto.bool, 2: proto.int, 3: proto.float}
    return plain.get(proto.kind, complex(proto.pair.real, proto.pair.imaginary))


def _take(block: Block, name: str) -> list[Operation]:
    """Remove the feeds or the fetches, and return them in the order of their columns."""
    taken = [op for op in block.operations if op.name == name]
    block.operations = [op for op in block.operations if op.name != name]
    if not all(
        op.reads and op.writes and isinstance(op.attributes.get("col"), int) for op in taken
    ):
        raise ModelError(f"is damaged: a {name} operator lacks its variable or its column")
    return sorted(taken, key=lambda op: op.attributes["col"])


def _text(field: str | bytes) -> str:
    """Decode a string field. Protobuf returns bytes where it is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")

"""PIR: the JSON format of Paddle 3."""

import json
from collections.abc import Container
from typing import Any

from interp.ops.paddle.rules import Stored
from interp.support.errors import ModelError, UnsupportedError
from interp.support.limits import NESTING

from .dtypes import read_dtype
from .ignored import IGNORED
from .program import Block, Operation, Program

_TENSOR, _ARRAY = "0.t_dtensor", "1.t_dense_tensor_array"
_IN_PLACE = {"array_write_": 0, "assign_out_": 1, "increment_": 0}
"""The input that each in-place operator changes. Later ones may read it by its old id."""
_DTYPES = {
    "bool": "bool",
    "bf16": "bfloat16",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}


def read_pir(data: bytes) -> Program:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"is not valid JSON, or is cut short: {error}") from error
    try:
        if not isinstance(document, dict) or document.get("base_code", {}).get("magic") != "pir":
            raise ModelError('is JSON, but not a Paddle program: its "magic" is not "pir"')
        return _Reader().program(document["program"])
    except KeyError as error:
        raise ModelError(f"is a damaged Paddle program: an entry lacks {error}") from error
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"is a damaged Paddle program: {error}") from error


class _Reader:
    """A reader that names values, and resolves the operators that only pack or label them."""

    def __init__(self) -> None:
        self._names: dict[int, list[str]] = {0: []}
        """The tensors that each id stands for: one, those of a list, or none if it is omitted."""
        self._types: dict[str, Stored] = {}
        self._inputs: list[str] = []
        self._outputs: list[tuple[int, str]] = []
        self._parameters: set[str] = set()
        self._depth = 0

    def program(self, entry: Any) -> Program:
        (main,) = self._blocks(entry)
        main.arguments, main.results = self._inputs, [name for _, name in sorted(self._outputs)]
        return Program("pir", (3, 0, 0), main, self._types, sorted(self._parameters))

    def _blocks(self, entry: Any) -> list[Block]:
        return [self._block(b) for region in entry.get("regions", ()) for b in region["blocks"]]

    def _block(self, entry: Any) -> Block:
        NESTING.require(self._depth)
        self._depth += 1
        arguments = [name for a in entry["args"] for name in self._define(a["#"], a["TT"])]
        block = Block(arguments=arguments)
        for op in entry["ops"]:
            if op["#"] == "p":
                self._parameter(op)
            else:
                self._add(op, block)
        self._depth -= 1
        return block

    def _parameter(self, op: Any) -> None:
        name = _string(op["A"][3])
        self._define(op["O"]["%"], op["O"]["TT"], name)
        if name not in self._types:
            raise ModelError(f'is damaged: its parameter "{name}" is not a tensor')
        if op.get("OA", [1])[0]:
            self._parameters.add(name)

    def _add(self, op: Any, block: Block) -> None:
        inputs = [self._find(item["%"]) for item in op.get("I", ())]
        tensors = [name for names in inputs for name in names]
        outputs = op.get("O", ())
        named = {_string(a["N"]): a["AT"] for a in op.get("A", ())}
        attributes = {k: _attribute(v) for k, v in named.items() if k not in IGNORED}
        match op["#"]:
            case "0.combine":
                self._names[outputs[0]["%"]] = tensors
            case "0.split":
                self._names |= {o["%"]: [name] for o, name in zip(outputs, tensors, strict=True)}
            case "0.slice":
                self._names[outputs[0]["%"]] = [tensors[attributes["index"]]]
            case "2.yield":
                block.results = tensors
            case "1.data" | "1.feed":
                name = _string(attributes["name"])
                self._inputs += self._define(outputs[0]["%"], outputs[0]["TT"], name)
            case "1.fetch":
                name = _string(attributes["name"])
                self._outputs.append((attributes["col"] + 0, name))
                if tensors != [name]:
                    block.operations.append(Operation("assign", {"0": tensors}, {"0": [name]}))
                if tensors[0] in self._types:
                    self._types.setdefault(name, self._types[tensors[0]])
            case qualified:
                name = qualified.partition(".")[2] or qualified
                outer = set(self._types) if "regions" in op else set()
                blocks = self._blocks(op)
                results = [self._define(item["%"], item["TT"]) for item in outputs]
                if name in _IN_PLACE:
                    results[0] = self._names[outputs[0]["%"]] = inputs[_IN_PLACE[name]]
                operation = Operation(
                    name, _numbered(inputs), _numbered(results), attributes, blocks
                )
                _return_changes(operation, outer)
                block.operations.append(operation)

    def _find(self, identity: int) -> list[str]:
        if identity not in self._names:
            raise ModelError(f"is damaged: it reads the value %{identity}, which nothing defines")
        return self._names[identity]

    def _define(self, identity: int, type_: Any, name: str = "") -> list[str]:
        if not identity:
            return []
        if identity in self._names:
            raise ModelError(f"is damaged: it defines the value %{identity} a second time")
        name = name or f"%{identity}"
        is_list = type_["#"] == "0.t_vec"
        items = {f"{name}.{i}": t for i, t in enumerate(type_["D"])} if is_list else {name: type_}
        for item_name, item in items.items():
            if "selected_rows" in item["#"]:
                raise UnsupportedError(
                    f'has selected-rows variables, which interp lacks: "{item_name}"'
                )
            if item["#"] in (_TENSOR, _ARRAY):
                self._types[item_name] = _stored_type(item)
        self._names[identity] = list(items)
        return list(items)


def _return_changes(operation: Operation, outer: Container[str]) -> None:
    """Make results of the outer values that an operation's blocks change in place."""
    written = (name for block in operation.blocks for op in block.operations for name in op.writes)
    if changed := [name for name in dict.fromkeys(written) if name in outer]:
        operation.outputs["changed"] = changed
        for block in operation.blocks:
            block.results += changed
        if operation.name == "while":
            operation.inputs["changed"] = changed
            operation.blocks[0].arguments += changed


def _numbered(slots: list[list[str]]) -> dict[str, list[str]]:
    return {str(position): names for position, names in enumerate(slots) if names}


def _stored_type(entry: Any) -> Stored:
    element, dims, *_ = entry["D"]
    if not isinstance(dims, list) or not all(type(dim) is int for dim in dims):
        raise TypeError(f"{dims!r} is not a shape")
    tag = element["#"].removeprefix("0.t_")
    return Stored(read_dtype(_DTYPES.get(tag, tag)), tuple(dims), is_array=entry["#"] == _ARRAY)


def _attribute(entry: Any) -> Any:
    if "VD" in entry:
        return float(entry["VD"])
    value = entry.get("D")
    if entry["#"] == "0.a_array":
        return tuple(map(_attribute, value))
    if entry["#"] == "1.a_scalar":
        return value[1]
    return tuple(value) if isinstance(value, list) else value


def _string(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{value!r} is not a name")
    return value

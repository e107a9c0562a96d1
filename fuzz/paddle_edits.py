"""Changes to a Paddle program, in either format, and to its inputs."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuzz.chance import Chance
from interp.formats.converters import converter

_TYPES = ("f16", "f32", "f64", "bf16", "i8", "ui8", "i32", "i64", "bool", "c64")


class PaddleMutant:
    def __init__(self, model: bytes, feeds: dict[str, Any], chance: Chance) -> None:
        self._model, self.feeds, self._chance = model, dict(feeds), chance

    def mutated(self) -> bytes:
        chance = self._chance
        if chance.one_in(3) and self.feeds:
            self._edit_input()
            if chance.one_in(2):
                return self._model
        count = chance.choice((1, 1, 2, 3))
        return self._edit_pir(count) if self._model.startswith(b"{") else self._edit_desc(count)

    def _edit_input(self) -> None:
        chance, name = self._chance, self._chance.choice([*self.feeds])
        if isinstance(x := self.feeds[name], np.ndarray):
            resized = np.resize(x, chance.shape(x.shape))
            self.feeds[name] = resized if chance.one_in(2) else chance.contents(x)

    def _edit_desc(self, count: int) -> bytes:
        chance = self._chance
        program = converter("paddle").message_class("Program").FromString(self._model)
        ops = [op for b in program.blocks for op in b.ops if op.type not in ("feed", "fetch")]
        attributes = [a for op in ops for a in op.attributes if not a.name.startswith("op_")]
        variables = [variable for block in program.blocks for variable in block.variables]
        slots = [slot for op in ops for slot in (*op.inputs, *op.outputs) if slot.variables]
        for kind in chance.choices(("attribute", "wiring", "type", "any"), (6, 1, 1, 1), k=count):
            if kind == "attribute" and attributes:
                self._edit_value(chance.choice(attributes))
            elif kind == "wiring" and slots:
                chance.choice(slots).variables[0] = chance.choice(variables).name
            else:
                chance.edit_field(chance.choice(variables) if kind == "type" else program)
        return program.SerializeToString()

    def _edit_value(self, attribute: Any) -> None:
        name, kind = attribute.name, attribute.kind
        attribute.ClearField("name")
        attribute.ClearField("kind")
        self._chance.edit_field(attribute)
        attribute.name, attribute.kind = name, kind

    def _edit_pir(self, count: int) -> bytes:
        chance, document = self._chance, json.loads(self._model)
        places = list(_places(document["program"]))
        settings = [(owner, key) for owner, key, inside in places if inside]
        for _ in range(count):
            anywhere = chance.one_in(3) or not settings
            owner, key = chance.choice(places)[:2] if anywhere else chance.choice(settings)
            if isinstance(owner, dict) or key < len(owner):
                owner[key] = self._other(owner[key], key)
        return json.dumps(document).encode()

    def _other(self, old: Any, key: str | int) -> Any:
        chance = self._chance
        if chance.one_in(12) or old is None or isinstance(old, dict):
            return chance.choice([None, [], {}, "x", 1, 1.5, [[1]], [None], 10**30, True])
        if isinstance(old, list):
            chance.edit_list(old)
            return old
        if key == "#" and str(old).startswith("0.t_"):
            return f"0.t_{chance.choice(_TYPES)}"
        return chance.scalar(old)


def _places(node: Any, *, in_attribute: bool = False) -> Iterator[tuple[Any, Any, bool]]:
    """Each entry's container and key, and whether it is part of an attribute's value."""
    for key, item in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key, in_attribute and key != "#" and not isinstance(item, dict)
        if isinstance(item, dict | list) and key != "OA":
            yield from _places(item, in_attribute=in_attribute or key == "AT")

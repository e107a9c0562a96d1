"""Random choices that favour the values at which programs break."""

import random
from collections.abc import Iterator, MutableSequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from interp.ir.dtypes import Array

_SIZES = (0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 33, 64, 65)
"""Around the widths of vectors and tiles."""
_EXTREMES = (255, 256, 1000, 65536, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**40, 2**62, 2**63 - 1)
_FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-30, 1e9, 3e38, -3e38, np.inf, -np.inf, np.nan)
_WORDS = ("", "x", "?", "?1", "0", "a/b", "é", "\0", "...", "(", "*")


class Chance(random.Random):
    def one_in(self, count: int) -> bool:
        return self.randrange(count) == 0

    def size(self) -> int:
        return self.choice(_SIZES)

    def integer(self, old: int = 0) -> int:
        if self.one_in(4):
            extreme = self.choice(_EXTREMES)
            return self.choice((extreme, extreme, -extreme, -extreme - 1))
        near = (old + 1, old - 1, 2 * old, -old, -1, -2, 0, 1, 2, 3, self.size())
        return max(-(2**63), min(self.choice(near), 2**63 - 1))

    def scalar(self, old: Any) -> Any:
        """Another value of the type of `old`."""
        if isinstance(old, bool):
            return not old
        if isinstance(old, int):
            return self.integer(old)
        if isinstance(old, float):
            return self.choice((*_FLOATS, old * 2, old / 3, -old))
        word = self.choice(_WORDS)
        return word.encode() if isinstance(old, bytes) else word

    def edit_list(self, items: MutableSequence[Any]) -> None:
        """Drop, repeat or move an item."""
        if items:
            index, kind = self.randrange(len(items)), self.randrange(3)
            item = items[index] if kind == 0 else items.pop(index)
            if kind < 2:
                items.insert(self.randint(0, len(items)), item)

    def shape(self, old: tuple[int, ...]) -> tuple[int, ...]:
        shape = list(old)
        if shape and not self.one_in(4):
            shape[self.randrange(len(shape))] = self.size()
        elif shape and self.one_in(2):
            self.edit_list(shape)
        else:
            shape.insert(self.randint(0, len(shape)), self.choice((0, 1, 1, 2)))
        return tuple(shape)

    def contents(self, old: Array) -> Array:
        """`old` with one element changed, or all."""
        array = old.copy()
        if array.size:
            index = self.randrange(array.size)
            item = array.item(index)
            new = self.scalar(item.real if isinstance(item, complex) else item)
            with np.errstate(all="ignore"):
                new = np.array([new]).astype(old.dtype)[0]
            array.flat[slice(None) if self.one_in(5) else index] = new
        return array

    def edit_field(self, message: Message) -> None:
        """Change, or clear, any one field at any depth."""
        if not (fields := list(_fields(message))):
            return
        owner, name = self.choice(fields)
        value = getattr(owner, name)
        try:
            if self.one_in(10) or isinstance(value, Message):
                owner.ClearField(name)
            elif not isinstance(value, MutableSequence):
                setattr(owner, name, self.scalar(value))
            elif isinstance(value[0], Message) or self.one_in(3):
                self.edit_list(value)
            else:
                index = self.randrange(len(value))
                value[index] = self.scalar(value[index])
        except ValueError:  # The number does not fit the field.
            return


def _fields(message: Message) -> Iterator[tuple[Message, str]]:
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for inner in value if isinstance(value, MutableSequence) else [value]:
                yield from _fields(inner)

"""`NAME[INDEX]`: some elements of one of a model's values."""

import re
from contextlib import suppress
from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from interp.ir.dtypes import Array, is_float
from interp.ir.types import Data, show_shape, type_of
from interp.model.model import Model
from interp.support.errors import InputError
from interp.support.numbered import fold_names


@dataclass(frozen=True)
class Selection:
    name: str
    index: str = ""

    @staticmethod
    def parse(model: Model, text: str | None) -> "Selection":
        """Parse `text`, or choose the only float output. A name may itself end in brackets."""
        if text is None:
            floats = [i.name for i in model.outputs if i.dtype is None or is_float(i.dtype)]
            if len(floats) != 1:
                found = f"the outputs {', '.join(fold_names(floats))}" if floats else "no outputs"
                raise InputError(f"name a value with --of, as the model has {found} of floats")
            return Selection(floats[0])
        if parts := re.fullmatch(r"(.+)\[([^\[\]]+)\]", text, re.DOTALL):
            try:
                model.find(text)
            except InputError:
                return Selection(parts[1], parts[2])
        return Selection(text)

    def mask(self, data: Data) -> Array:
        """Return True at the selected elements. A lone integer skips leading axes of size 1."""
        if not (isinstance(data, np.ndarray) and is_float(data.dtype)):
            raise InputError(f'"{self.name}" is {type_of(data)}, and not a tensor of floats')
        mask = view = np.zeros(data.shape, bool)
        key = tuple(map(self._item, self.index.split(","))) if self.index else (...,)
        while len(key) == 1 and isinstance(key[0], int) and view.ndim > 1 and len(view) == 1:
            view = view[0]
        with suppress(IndexError, OverflowError, ValueError):
            view[key] = True
        if self.index and not mask.any():
            raise InputError(f"{self} selects nothing from the shape {show_shape(data.shape)}")
        return mask

    def _item(self, text: str) -> int | slice | EllipsisType:
        try:
            if ":" in text:
                return slice(*(int(part) if part.strip() else None for part in text.split(":")))
            return ... if text.strip() == "..." else int(text)
        except (TypeError, ValueError):
            raise InputError(f"{self}: {text!r} is not an integer, a slice or ...") from None

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]" if self.index else self.name

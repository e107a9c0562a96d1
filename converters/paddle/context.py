"""What a translation can ask about its operation, beyond inputs and attributes."""

from dataclasses import dataclass, replace

from interp.formats.source import LodOrigin
from interp.ir.dtypes import Array
from interp.ir.graph import Value
from interp.ops.paddle.rules import Rules, Stored
from interp.ops.tensor import Tensor
from interp.support.errors import UnsupportedError

from .program import Operation
from .scope import Scope


@dataclass(frozen=True)
class Context:
    """A translation gets this through a keyword-only parameter that is annotated with it."""

    operation: Operation
    stored: list[Stored | None]
    """The types that the file gives the variables of the first output slot."""
    rules: Rules
    scope: Scope
    weights: dict[Value, Array]

    @property
    def name(self) -> str:
        """The operator's name, without the underscore of an in-place twin."""
        return self.operation.name.removesuffix("_")

    @property
    def outputs(self) -> int:
        """The number of variables in the first output slot."""
        return len(self.stored)

    def known(self, x: Tensor, name: str) -> Array:
        """The contents of a constant or of a weight."""
        array = self.weights.get(x.value, x.constant)
        if array is None:
            raise UnsupportedError(f"needs {name} to be constant, but it is computed in the run")
        return array

    def scalar(self, y: Tensor) -> Tensor:
        """A result that has lost all its axes keeps one, where the file expects that."""
        rules = self.rules if self.rules.choice == "current" else replace(self.rules, choice="auto")
        return y.reshape(1) if y.type.dims == () and rules.shape_without_axes else y

    def offsets(self, x: Tensor) -> Tensor:
        """The last level of the LoD of `x`: where each sequence starts, and where the last ends."""
        return Tensor(self.scope.last_level(self._lod(x)))

    def with_lod(self, y: Tensor, source: Tensor | None) -> Tensor:
        """`y`, which has the LoD of `source`, or none."""
        self.scope.lods[y.value] = None if source is None else self.scope.lods.get(source.value)
        return y

    def with_outer_lod(self, y: Tensor, source: Tensor) -> Tensor:
        """`y`, with a row for each sequence of `source`, and so its LoD less the last level."""
        origin = self._lod(source)
        self.scope.lods[y.value] = origin._replace(dropped=origin.dropped + 1)
        return y

    def _lod(self, x: Tensor) -> LodOrigin:
        if (origin := self.scope.lods.get(x.value)) is None:
            raise UnsupportedError(f'needs "{x.value.name}" to have the LoD of an input')
        return origin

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
    """The operation being translated. A translation takes it as a keyword-only parameter."""

    operation: Operation
    stored: list[Stored | None]
    """The types that the file gives the variables of the first output slot."""
    rules: Rules
    scope: Scope
    weights: dict[Value, Array]

    @property
    def name(self) -> str:
        return self.operation.name.removesuffix("_")

    @property
    def outputs(self) -> int:
        """The number of variables in the first output slot."""
        return len(self.stored)

    def known(self, x: Tensor, name: str) -> Array:
        """Return the contents of a constant or of a weight."""
        array = self.weights.get(x.value, x.constant)
        if array is None:
            raise UnsupportedError(f"needs {name} to be constant, but it is computed in the run")
        return array

    def scalar(self, y: Tensor) -> Tensor:
        """Reshape a result of rank 0 to [1], where the file expects that."""
        rules = self.rules if self.rules.choice == "current" else replace(self.rules, choice="auto")
        return y.reshape(1) if y.type.dims == () and rules.shape_without_axes else y

    def offsets(self, x: Tensor) -> Tensor:
        """Return the last level of the LoD of `x`: the start of each sequence, and the end."""
        return Tensor(self.scope.last_level(self._lod(x)))

    def with_lod(self, y: Tensor, source: Tensor | None) -> Tensor:
        self.scope.lods[y.value] = None if source is None else self.scope.lods.get(source.value)
        return y

    def with_outer_lod(self, y: Tensor, source: Tensor) -> Tensor:
        """Give `y`, which has a row for each sequence of `source`, the LoD's other levels."""
        origin = self._lod(source)
        self.scope.lods[y.value] = origin._replace(dropped=origin.dropped + 1)
        return y

    def _lod(self, x: Tensor) -> LodOrigin:
        if (origin := self.scope.lods.get(x.value)) is None:
            raise UnsupportedError(f'needs "{x.value.name}" to have the LoD of an input')
        return origin

"""What a translation can ask about its operation, beyond inputs and attributes."""

from dataclasses import dataclass

from interp.ir.dtypes import Array
from interp.ir.errors import UnsupportedError
from interp.ir.graph import Value
from interp.ops.tensor import Tensor

from .lod import Lods
from .program import Operation, Stored
from .rules import Rules


@dataclass(frozen=True)
class Context:
    """A translation gets this through a keyword-only parameter that is annotated with it."""

    operation: Operation
    stored: list[Stored | None]
    """The types that the file gives the variables of the first output slot."""
    rules: Rules
    lods: Lods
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
        """A result that has lost all its axes has the shape [1] by the classic rules."""
        return y.reshape(1) if y.rank == 0 and self.rules.scalars_have_an_axis else y

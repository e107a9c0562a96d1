"""What the operators that follow Paddle's shape rules share."""

from interp.ir.dtypes import Array
from interp.ir.graph import Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.paddle.rules import Rules
from interp.ops.paddle.ties import CLASSIC
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor


class RuledOperator(Operator):
    """It checks and aligns by Paddle's rules, and expands into the operators that compute."""

    domain = "paddle"
    rules: Rules = Rules()

    def with_ties(self, standard: type[Operator]) -> type[Operator]:
        """Return the form of a standard operator whose gradient breaks ties by these rules."""
        return standard if self.rules.shares_ties else CLASSIC.get(standard, standard)

    def track(self, *inputs: TensorType) -> list[Array | None]:
        """Paddle computes shapes with these operators, so sizes are followed through them."""
        results = as_list(self.expand(*(Tensor(Value(type=x)) for x in inputs)))
        return [result.type.entries for result in results]

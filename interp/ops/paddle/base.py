"""What Paddle's operators share."""

from interp.ir.dtypes import Array
from interp.ir.graph import Value
from interp.ir.types import TensorType
from interp.ops.operator import Operator
from interp.ops.paddle.rules import Rules
from interp.ops.paddle.ties import CLASSIC
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor


class PaddleOperator(Operator):
    """An operator that checks and aligns its inputs by Paddle's rules, and expands into ONNX's."""

    domain = "paddle"
    rules: Rules = Rules()

    def with_ties(self, standard: type[Operator]) -> type[Operator]:
        """Return the form of `standard` whose gradient breaks ties by these rules."""
        return standard if self.rules.shares_ties else CLASSIC.get(standard, standard)

    def track(self, *inputs: TensorType) -> list[Array | None]:
        """Follow sizes through the expansion, since Paddle computes shapes with these operators."""
        results = as_list(self.expand(*(Tensor(Value(type=x)) for x in inputs)))
        return [result.type.entries for result in results]

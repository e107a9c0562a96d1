"""The If operator."""

from interp.ir.graph import Graph
from interp.ir.types import Data, Type, join
from interp.ops.control.base import BODY_ERRORS, Control, OuterScope, known_truth, truth_of
from interp.ops.gradients import Differentiate, Outputs
from interp.ops.operator import InferBody, RunBody
from interp.ops.registry import operator
from interp.ops.tensor import Tensor, apply
from interp.support.errors import ModelError


@operator
class If(Control):
    """A choice of two subgraphs. One that is ill-shaped for the inputs fails only if taken."""

    then_branch: Graph
    else_branch: Graph

    def check_attributes(self) -> None:
        for body in self.bodies:
            self.require_body_inputs(body, 0)
        if (yes := len(self.then_branch.outputs)) != (no := len(self.else_branch.outputs)):
            raise ModelError(f"has one branch with {yes} outputs and one with {no}")

    def branch(self, truth: bool) -> Graph:
        return self.then_branch if truth else self.else_branch

    def infer(self, condition: Type, *captured: Type, infer: InferBody) -> list[Type]:
        truth, scope = known_truth(condition), OuterScope(captured)
        if truth is None:
            return list(map(scope.view, self._either(captured, infer)))
        types = infer(self.branch(truth), self._checked(captured))
        return [type_ if scope.can_track(type_) else scope.view(type_) for type_ in types]

    def _either(self, captured: tuple[Type, ...], infer: InferBody) -> list[Type]:
        try:
            yes = infer(self.then_branch, self._checked(captured))
        except BODY_ERRORS:
            return infer(self.else_branch, captured)
        try:
            return list(map(join, yes, infer(self.else_branch, captured)))
        except BODY_ERRORS:
            return yes

    def eval(self, condition: Data, *captured: Data, run: RunBody) -> tuple[Data, ...]:
        return tuple(run(self.branch(truth_of(condition)), self._checked(captured)))

    def grad(
        self, out: Outputs, condition: Tensor, *captured: Tensor, differentiate: Differentiate
    ) -> list[Tensor | None]:
        # Only the branch that was taken runs, so the other cannot bring in a NaN.
        wrt, given = [i - 1 for i in out.wanted if i], [*captured, *out.seeds.values()]
        yes, no = (differentiate(self.branch(t), list(out.seeds), wrt) for t in (True, False))
        backward = If(then_branch=yes, else_branch=no, captured=len(given))
        grads = dict(zip(wrt, apply(backward, condition, *given, outputs=len(wrt)), strict=True))
        return [None, *map(grads.get, range(len(captured)))]

    def _checked(self, captured: tuple[Data, ...]) -> tuple[Data, ...]:
        if len(captured) != self.captured:
            raise ModelError(f"takes 1 input, but has {1 + len(captured) - self.captured}")
        return captured

"""Custom operators as local functions, which any runtime can run."""

from collections.abc import Sequence

from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Node, Value
from interp.ops.operator import Operator

from ..proto import pb


class Call(Operator):
    """A use of a custom operator, with its expansion for this node's types and attributes."""

    function: str
    """The operator, as `domain::Name`."""
    body: Graph
    backward: Graph | str | None = None
    """The operator's own backward function, or why that cannot be written."""

    @property
    def function_domain(self) -> str:
        return self.function.rpartition("::")[0]


class Constant(Operator):
    value: Array


def self_contained(body: Graph) -> Graph:
    """A function cannot read the model's initializers, so its constants become nodes."""
    made: dict[Value | None, Node] = {}
    for node in body.nodes:
        for index, value in enumerate(node.inputs):
            if value and not value.producer and value.constant is not None:
                if value not in made:
                    made[value] = Node(Constant(value=value.constant), [], [Value(type=value.type)])
                node.inputs[index] = made[value].outputs[0]
    return Graph(body.inputs, [*made.values(), *body.nodes], body.outputs)


class Library:
    """Equal bodies are one function. An operator's further bodies are `Name_2`, `Name_3`, ..."""

    def __init__(self) -> None:
        self._functions: dict[bytes, pb.FunctionProto] = {}

    def add(self, function: pb.FunctionProto) -> str:
        """The name under which `function` is kept."""
        if (content := function.SerializeToString()) not in self._functions:
            taken = {each.name for each in self.functions if each.domain == function.domain}
            stem, number = function.name, 1
            while function.name in taken:
                function.name = f"{stem}_{(number := number + 1)}"
            self._functions[content] = function
        return self._functions[content].name

    @property
    def functions(self) -> Sequence[pb.FunctionProto]:
        return list(self._functions.values())

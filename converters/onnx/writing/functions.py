"""Custom operators as local functions, which any runtime can run."""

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


class Constant(Operator):
    value: Array


def with_constant_nodes(body: Graph) -> Graph:
    """Turn a body's constants into nodes, as a function cannot read the model's initializers."""
    made: dict[Value | None, Node] = {}
    for node in body.nodes:
        for index, value in enumerate(node.inputs):
            if value and not value.producer and value.constant is not None:
                if value not in made:
                    made[value] = Node(Constant(value=value.constant), [], [Value(type=value.type)])
                node.inputs[index] = made[value].outputs[0]
    return Graph(body.inputs, [*made.values(), *body.nodes], body.outputs)


class FunctionLibrary:
    """The file's functions, without duplicates. Further bodies are `Name_2`, `Name_3`, ..."""

    def __init__(self) -> None:
        self.functions: dict[bytes, pb.FunctionProto] = {}

    def add(self, function: pb.FunctionProto) -> str:
        if (content := function.SerializeToString()) not in self.functions:
            taken = {f.name for f in self.functions.values() if f.domain == function.domain}
            stem, number = function.name, 1
            while function.name in taken:
                function.name = f"{stem}_{(number := number + 1)}"
            self.functions[content] = function
        return self.functions[content].name

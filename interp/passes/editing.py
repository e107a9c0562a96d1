"""Editing a typed graph: replacing values, and making and checking new ones."""

from collections.abc import Iterable, Sequence

from interp.ir.dims import Dim, Shape
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.guards import assume_equal
from interp.ops.layout.reshape import Transpose
from interp.ops.tensor import Tensor


class Replacements(dict[Value, Value]):
    """Each value's replacement, which may be replaced in turn."""

    def resolve(self, value: Value) -> Value:
        while value in self:
            value = self[value]
        return value

    def update_inputs(self, node: Node) -> None:
        if not self.keys().isdisjoint(node.inputs):
            node.inputs = [value and self.resolve(value) for value in node.inputs]

    def rebuild(self, graph: Graph) -> Graph:
        """Return the graph of the replaced outputs, without the nodes that are now dead."""
        if not self:
            return graph
        outputs = [self.resolve(value) for value in graph.outputs]
        return Graph(graph.inputs, nodes_behind(outputs), outputs)


def labels_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([label for node in nodes for label in node.labels]))


def has_same_type(x: Tensor, y: Tensor) -> bool:
    """Return whether dtypes and shapes are equal, which may add guards."""
    # Only a literal 1 broadcasts, so one must not take the place of a symbol, nor the reverse.
    return (x.dtype, x.rank) == (y.dtype, y.rank) and all(
        (a == 1) == (b == 1) and assume_equal(a, b) is not None
        for a, b in zip(x.shape, y.shape, strict=True)
    )


def broadcasts_to(shape: Sequence[Dim], target: Sequence[Dim]) -> bool:
    """Return whether `shape` broadcasts to `target` without enlarging it, which may add guards."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        dim == 1 or (size != 1 and assume_equal(dim, size) is not None) for dim, size in pairs
    )


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x.reshape(*shape)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """Transpose `x`, merging with a Transpose that made it, and adding no node for a no-op."""
    op = Transpose(perm=tuple(order))
    simpler = op.simplify(x)
    return op(x) if simpler is None else simpler

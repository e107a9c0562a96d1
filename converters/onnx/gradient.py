"""The Gradient operator, which differentiates a part of the graph that it stands in."""

from collections.abc import Callable, Sequence

from interp.autodiff.reverse import backpropagate
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ops.control.subgraphs import inlined, with_captured
from interp.ops.layout.reshape import Identity
from interp.ops.tensor import Tensor
from interp.support.errors import ModelError, UnsupportedError


def gradients(
    inputs: Sequence[Value | None],
    attributes: dict[str, object],
    nodes: list[Node],
    find: Callable[[str], Value],
) -> list[Value]:
    """Return the gradients of `y` for `xs`, where `xs` and `zs` take the values of `inputs`.

    A `y` of several elements counts as their sum. The new nodes are added to `nodes`.
    """
    if unknown := attributes.keys() - {"xs", "zs", "y"}:
        raise UnsupportedError(f"has the unknown attribute {', '.join(sorted(unknown))}")
    xs, zs, y = attributes.get("xs"), attributes.get("zs", ()), attributes.get("y")
    if not (isinstance(xs, tuple) and isinstance(zs, tuple) and isinstance(y, str)):
        raise ModelError("needs lists of names as xs and zs, and a name as y")
    named = [*map(find, (*xs, *zs))]
    if len(inputs) != len(named) or None in inputs or len(set(named)) < len(named):
        raise ModelError(f"needs one input for each of {len(named)} different names in xs and zs")
    part = with_captured(Graph([], nodes, []).cut(named, [find(y)]), named)
    # Copies hide the inputs' contents, and tell apart a value that is given twice.
    copies = [Node(Identity(), [value], [Value()]).outputs[0] for value in inputs]
    (result,) = inlined(part, *map(Tensor, copies))
    known = {*filter(None, inputs), *(value for node in nodes for value in node.outputs)}
    seeds = [(result.value, (result.zeros_like() + 1).value)]
    grads = backpropagate(nodes_behind([result.value], known), seeds, copies[: len(xs)], {})
    nodes += nodes_behind(grads, known)
    return grads

"""The body of a backward loop, which the gradients of Loop and Scan share.

The gradient of a Gather from a captured table (a *lookup*) is as large as the table. So the loop
stacks only the gradients of the rows that were read, and they are scattered once, after it.
"""

from collections.abc import Collection, Mapping, Sequence

from interp.ir.dtypes import is_float
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.ops.control.subgraphs import inlined
from interp.ops.elementwise.base import Elementwise
from interp.ops.elementwise.cast import Cast
from interp.ops.gradients import Differentiate, passes_gradients
from interp.ops.layout.gather import Gather
from interp.ops.layout.gather_gradient import GatherGradient
from interp.ops.layout.reshape import Identity, Reshape, Squeeze, Unsqueeze
from interp.ops.operator import Operator
from interp.ops.rules import checked_axis
from interp.ops.tensor import Tensor
from interp.ops.training.accumulation import Accumulate, Narrow, Widen


class BackwardStep:
    """One iteration backwards. It carries state gradients, and sums for the captured values.

    The sums have at least 32 bits: one in float16 would stop growing after 2,048 equal terms.

    Integers are positions among the body's inputs and outputs. `successors` maps each state to the
    output that replaces it. The `fixed_shape` inputs never change their shapes.
    """

    def __init__(
        self,
        body: Graph,
        successors: dict[int, int],
        captured: int,
        reached: Collection[int],
        wanted: Collection[int],
        fixed_shape: Collection[int],
        differentiate: Differentiate,
    ) -> None:
        influences, start = _influences(body), len(body.inputs) - captured
        earlier = {state: influences[output] for state, output in successors.items()}
        later = {i: {s for s in earlier if i in earlier[s]} for i in range(len(body.inputs))}
        varied = _closure(set(wanted), later)
        useful = _closure(set().union(*(influences[output] for output in reached)), earlier)
        useful |= {state for state, output in successors.items() if output in reached}
        needed = sorted(varied & useful)
        self.states = [i for i in needed if i in successors]
        shared = [i for i in needed if i >= start]
        self._lookups = _find_lookups(body, shared, [*fixed_shape, *range(start, len(body.inputs))])
        self.sums = [i for i in shared if i not in self._lookups.values()]
        self.slices = [i for i in needed if i < start and i not in successors]
        """The scan inputs that get a gradient."""
        self.stacks = [output for output in reached if output not in successors.values()]
        """The scan outputs that have a gradient."""
        self._of = [successors[state] for state in self.states]
        rows = [node.outputs[0] for node in self._lookups]
        looked_up = [*rows, *(node.operands[1] for node in self._lookups)]
        self._lookup_graph = Graph(body.inputs, body.cut([], looked_up).nodes, looked_up)
        opened = body.cut([*body.inputs, *rows], body.outputs)
        wrt = [*self.states, *self.sums, *self.slices, *range(len(body.inputs), len(opened.inputs))]
        self._graph = differentiate(opened, [*self._of, *self.stacks], wrt)
        nodes = [*self._lookup_graph.nodes, *self._graph.nodes]
        read = {value for node in nodes for value in node.operands}
        self.recorded = [state for state in successors if body.inputs[state] in read]
        """The states whose forward values the step reads, and which must be recorded."""

    @property
    def carried(self) -> int:
        return len(self.states) + len(self.sums)

    @property
    def stacked(self) -> int:
        """The number of scan outputs: the gradients of `slices`, and two for each lookup."""
        return len(self.slices) + 2 * len(self._lookups)

    def initial(self, last: Sequence[Tensor], seeds: Mapping[int, Tensor]) -> list[Tensor]:
        """Return the first carried values. `last` are the body's inputs after the forward loop."""
        pairs = zip(self.states, self._of, strict=True)
        grads = [seeds[y] if y in seeds else last[x].zeros_like() for x, y in pairs]
        return [*grads, *(Widen()(last[index].zeros_like()) for index in self.sums)]

    def __call__(
        self, inputs: Sequence[Tensor], carried: Sequence[Tensor], rows: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return the next carried values and the scan outputs. `rows` are slices of `stacks`."""
        split, count = len(self.states), len(self._lookups)
        found = inlined(self._lookup_graph, *inputs)
        grads = inlined(self._graph, *inputs, *found[:count], *carried[:split], *rows)
        sums = map(Accumulate(), carried[split:], grads[split:])
        return [*grads[:split], *sums, *grads[self.carried :], *found[count:]]

    def gradients(self, results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor | None]:
        """Turn the backward loop's results into a gradient for each input of the forward loop."""
        found = dict(zip([*self.states, *self.sums, *self.slices], results, strict=False))
        stacks = results[len(found) :]
        pairs = zip(self._lookups.items(), stacks, stacks[len(self._lookups) :], strict=False)
        for (node, index), rows, indices in pairs:
            grad = LookupGradient(axis=node.op_as(Gather).axis)(rows, indices, inputs[index])
            found[index] = Accumulate()(found[index], grad) if index in found else grad
        found |= {index: Narrow()(found[index], inputs[index]) for index in self.sums}
        return [found.get(index) for index in range(len(inputs))]


def _influences(body: Graph) -> list[set[int]]:
    """Return, for each output, the inputs that it depends on differentiably."""
    sources = {value: {index} for index, value in enumerate(body.inputs)}
    for node in body.nodes:
        if passes_gradients(node.op):
            found = set().union(*(sources.get(value, ()) for value in node.operands))
            sources.update(dict.fromkeys(node.outputs, found))
    return [sources.get(value, set()) for value in body.outputs]


def _closure(start: set[int], neighbours: dict[int, set[int]]) -> set[int]:
    while (grown := start.union(*(neighbours.get(i, ()) for i in start))) != start:
        start = grown
    return start


def _find_lookups(body: Graph, tables: Collection[int], fixed: Collection[int]) -> dict[Node, int]:
    """Return the Gathers that are the only readers of some `tables`, each with its table.

    Integers are positions among the body's inputs. A Gather counts only if its indices have the
    same shape in every iteration, as the `fixed` inputs do.
    """
    stackable = _fixed_shape_values(body, [body.inputs[index] for index in fixed])
    readers = body.consumers()
    found: dict[Node, int] = {}
    for index in tables:
        table = body.inputs[index]
        nodes = [node for node in readers[table] if passes_gradients(node.op)]
        if table not in body.outputs and all(_is_lookup(node, table, stackable) for node in nodes):
            found |= dict.fromkeys(nodes, index)
    return found


def _is_lookup(node: Node, table: Value, fixed: Collection[Value]) -> bool:
    return type(node.op) is Gather and node.inputs[0] is table and node.inputs[1] in fixed


def _fixed_shape_values(body: Graph, inputs: list[Value]) -> set[Value]:
    fixed = {*inputs, *(value for value in body.values() if value.constant is not None)}
    for node in body.nodes:
        if isinstance(node.op, Reshape | Squeeze | Unsqueeze):
            follows = all(value.constant is not None for value in node.operands[1:])
        else:
            follows = isinstance(node.op, Elementwise | Cast | Identity | Gather)
        if follows and fixed.issuperset(node.operands):
            fixed.update(node.outputs)
    return fixed


class LookupGradient(Operator):
    """The gradient of `table`, from a Gather's gradients and indices, stacked over iterations."""

    domain = "interp"
    axis: int

    def infer(self, rows: TensorType, indices: TensorType, table: TensorType) -> TensorType:
        return table

    def expand(self, rows: Tensor, indices: Tensor, table: Tensor) -> Tensor:
        if rows.shape[0] == 0 or not is_float(table.dtype):
            return table.zeros_like()
        axis = checked_axis(self.axis, table.rank)
        order = [*range(1, axis + 1), 0, *range(axis + 1, rows.rank)]
        return GatherGradient(axis=axis)(rows.transpose(*order), indices, table.shape[axis])

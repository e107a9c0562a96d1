"""One iteration of a loop, backwards. The gradients of Loop and Scan repeat it."""

from collections.abc import Collection, Mapping, Sequence

from interp.ir.graph import Graph
from interp.ops.control.lookups import LookupGradient, lookups_of
from interp.ops.control.subgraphs import inlined
from interp.ops.gradients import Differentiate, passes_gradients
from interp.ops.layout.gather import Gather
from interp.ops.tensor import Tensor
from interp.ops.training.flow import Accumulate, Narrow, Widen


class BackwardStep:
    """It carries the gradients of some states, and the sums so far for the captured values.

    The sums have at least 32 bits: one in float16 would stop growing after 2,048 equal terms.

    Positions are those among the body's inputs and outputs. `successors` has the output that
    replaces each input which is a state. The `steady` inputs never change their shapes.
    """

    def __init__(
        self,
        body: Graph,
        successors: dict[int, int],
        captured: int,
        reached: Collection[int],
        wanted: Collection[int],
        steady: Collection[int],
        differentiate: Differentiate,
    ) -> None:
        influences, start = _influences(body), len(body.inputs) - captured
        earlier = {state: influences[output] for state, output in successors.items()}
        later = {i: {s for s in earlier if i in earlier[s]} for i in range(len(body.inputs))}
        varied = _closure(set(wanted), later)
        felt = _closure(set().union(*(influences[output] for output in reached)), earlier)
        felt |= {state for state, output in successors.items() if output in reached}
        needed = sorted(varied & felt)
        self.states = [i for i in needed if i in successors]
        shared = [i for i in needed if i >= start]
        self._lookups = lookups_of(body, shared, [*steady, *range(start, len(body.inputs))])
        self.sums = [i for i in shared if i not in self._lookups.values()]
        self.slices = [i for i in needed if i < start and i not in successors]
        """The scan inputs that get a gradient."""
        self.stacks = [output for output in reached if output not in successors.values()]
        """The scan outputs that have one."""
        self._of = [successors[state] for state in self.states]
        rows = [node.outputs[0] for node in self._lookups]
        looked_up = [*rows, *(node.operands[1] for node in self._lookups)]
        self._looking_up = Graph(body.inputs, body.cut([], looked_up).nodes, looked_up)
        opened = body.cut([*body.inputs, *rows], body.outputs)
        wrt = [*self.states, *self.sums, *self.slices, *range(len(body.inputs), len(opened.inputs))]
        self._graph = differentiate(opened, [*self._of, *self.stacks], wrt)
        nodes = [*self._looking_up.nodes, *self._graph.nodes]
        read = {value for node in nodes for value in node.operands}
        self.recorded = [state for state in successors if body.inputs[state] in read]
        """The states that it must be given as the forward iteration had them."""

    @property
    def carried(self) -> int:
        return len(self.states) + len(self.sums)

    @property
    def stacked(self) -> int:
        """The number of scan outputs: the gradients of `slices`, and two for each lookup."""
        return len(self.slices) + 2 * len(self._lookups)

    def initial(self, last: Sequence[Tensor], seeds: Mapping[int, Tensor]) -> list[Tensor]:
        """What is carried into the first step. `last` are the body's inputs once the loop ends."""
        pairs = zip(self.states, self._of, strict=True)
        grads = [seeds[y] if y in seeds else last[x].zeros_like() for x, y in pairs]
        return [*grads, *(Widen()(last[index].zeros_like()) for index in self.sums)]

    def __call__(
        self, inputs: Sequence[Tensor], carried: Sequence[Tensor], rows: Sequence[Tensor]
    ) -> list[Tensor]:
        """Return what is carried next, and the scan outputs. `rows` are those of `stacks`."""
        split, count = len(self.states), len(self._lookups)
        found = inlined(self._looking_up, *inputs)
        grads = inlined(self._graph, *inputs, *found[:count], *carried[:split], *rows)
        sums = map(Accumulate(), carried[split:], grads[split:])
        return [*grads[:split], *sums, *grads[self.carried :], *found[count:]]

    def gradients(self, results: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor | None]:
        """The backward loop's results, in the order of the forward loop's inputs."""
        found = dict(zip([*self.states, *self.sums, *self.slices], results, strict=False))
        stacks = results[len(found) :]
        pairs = zip(self._lookups.items(), stacks, stacks[len(self._lookups) :], strict=False)
        for (node, index), rows, indices in pairs:
            grad = LookupGradient(axis=node.op_as(Gather).axis)(rows, indices, inputs[index])
            found[index] = Accumulate()(found[index], grad) if index in found else grad
        found |= {index: Narrow()(found[index], inputs[index]) for index in self.sums}
        return [found.get(index) for index in range(len(inputs))]


def _influences(body: Graph) -> list[set[int]]:
    """For each output, the inputs that it varies smoothly with."""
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

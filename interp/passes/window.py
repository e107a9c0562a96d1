"""Choose the *window*: the nodes that the next segment is looked for in.

Finding a segment takes a walk over the nodes that are left, and handing on every live value. With
thousands of graph breaks in a row, that would take quadratic time. So walks are paid for from a
credit, which is linear in the size of the graph. While it lasts, which is for 16 breaks or more,
the window is all that is left. Then it shrinks to a few times the length of recent segments. It
ends at an operator that has been a break before, so as not to part nodes that could be fused. The
nodes after it are the *backlog*, and values that only they read are *parked* until their turn.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from interp.ir.graph import Graph, Node, Value
from interp.ir.types import Type
from interp.passes.results import Backlog, Rest, Stretch

_FIRST_CREDIT = 16
"""The visits that each node behind the first breaks pays for."""
_LOOKAHEAD = 4
"""The visits that a node pays for once it is planned."""
_SMOOTHING = 4
"""The windows that the credit is shared among, so that one short segment does not shrink them."""
_LEAST_WINDOW = 16


def next_window(
    graph: Graph | Rest,
    breaks: list[Node],
    waiting: list[Node],
    live: Mapping[Value, Type],
    sensitive: frozenset[Value],
) -> tuple[Rest, dict[Value, Type]]:
    """Return what is left of `graph` with the types of its inputs, once only `waiting` is.

    `live` has the values at hand that those nodes read, or that are outputs of `graph`.
    """
    backlog, credit = Backlog(), _FIRST_CREDIT * len(waiting)
    breaking = frozenset(node.op.name for node in breaks)
    earned = _LOOKAHEAD * max(len(graph.nodes) - len(waiting), 0)
    if isinstance(graph, Rest):
        backlog, credit = graph.backlog, graph.credit - len(graph.nodes) + earned
        breaking |= graph.breaking
    if not backlog.stretches and len(waiting) <= credit:
        whole = Rest(list(live), waiting, graph.outputs, sensitive, credit, breaking, backlog)
        return whole, dict(live)
    if backlog.stretches:
        outputs = backlog.stretches[0][0].outputs
    else:
        outputs, credit = graph.outputs, _SMOOTHING * earned
    credit = max(credit, _SMOOTHING * _LEAST_WINDOW)
    size = _window_size(chain(waiting, _nodes_of(backlog)), credit // _SMOOTHING, breaking)
    nodes, stretches = _take(size, waiting, backlog.stretches, outputs)
    if stretches:
        outputs = _read_later([*Graph([], nodes, []).values()], stretches)
    # An output is at hand already if it is a result that the run overrides.
    wanted = dict.fromkeys([*(value for node in nodes for value in node.operands), *outputs])
    found = {v: each[v] for each in (*backlog.parked, live) for v in wanted if v in each}
    types = {value: found[value] for value in wanted if value in found}
    parked = _with_parked(backlog.parked, {v: t for v, t in live.items() if v not in types})
    backlog = Backlog(stretches, parked) if stretches else Backlog()
    return Rest(list(types), nodes, outputs, sensitive, credit, breaking, backlog), types


def without_window(rest: Rest, types: Mapping[Value, Type]) -> tuple[Graph, dict[Value, Type]]:
    """Return all that is left as one graph, with the types of its inputs."""
    stretches, parked = rest.backlog
    nodes = [*rest.nodes, *_nodes_of(rest.backlog)]
    whole = Graph([], nodes, stretches[0][0].outputs if stretches else rest.outputs)
    known = {value: type_ for each in (*parked, types) for value, type_ in each.items()}
    whole.inputs = [value for value in whole.values() if value in known]
    return whole, known


def _nodes_of(backlog: Backlog) -> Iterator[Node]:
    for stretch, start in reversed(backlog.stretches):
        yield from map(stretch.nodes.__getitem__, range(start, len(stretch.nodes)))


def _window_size(nodes: Iterable[Node], most: int, breaking: frozenset[str]) -> int:
    """Count the nodes up to the last likely break among the first `most`, or else the next one."""
    size = count = 0
    for count, node in enumerate(nodes, 1):
        if size and count > most:
            return size
        if node.op.name in breaking:
            size = count
    return count


def _take(
    size: int, waiting: list[Node], backlog: Sequence[tuple[Stretch, int]], outputs: list[Value]
) -> tuple[list[Node], tuple[tuple[Stretch, int], ...]]:
    """Return the first `size` of the nodes that are left, and the stretches of the others."""
    nodes, stretches = waiting[:size], list(backlog)
    if len(waiting) > size:
        stretches.append((Stretch(waiting[size:], [] if stretches else outputs), 0))
    while stretches and len(nodes) < size:
        stretch, start = stretches.pop()
        end = start + size - len(nodes)
        nodes += stretch.nodes[start:end]
        if end < len(stretch.nodes):
            stretches.append((stretch, end))
    return nodes, tuple(stretches)


def _read_later(values: list[Value], stretches: Sequence[tuple[Stretch, int]]) -> list[Value]:
    read: set[Value] = set()
    for stretch, start in stretches:
        last_reads = stretch.last_reads
        read.update([value for value in values if last_reads.get(value, -1) >= start])
    return [value for value in values if value in read]


def _with_parked(
    parked: tuple[dict[Value, Type], ...], new: dict[Value, Type]
) -> tuple[dict[Value, Type], ...]:
    """Add a dict, and merge the last ones until each is over twice as large as the next."""
    while parked and len(parked[-1]) <= 2 * len(new):
        parked, new = parked[:-1], parked[-1] | new
    return (*parked, new) if new else parked

"""Which nodes become one step."""

from dataclasses import dataclass, field

from interp.ir.graph import Graph, Node, Value
from interp.lowering.rules import Rule, Rules
from interp.passes.journal import note_fusion

_ONE_STEP = "one step"
_MAX_NODES = 32
_MAX_OPERANDS = 16


@dataclass(eq=False)
class Group:
    """Nodes of one shape, of which only the last has its result stored.

    All are elementwise but for at most one anchor, whose epilogue the others become.
    """

    members: list[tuple[Node, Rule | None]] = field(default_factory=list)
    """Last first."""
    operands: set[Value] = field(default_factory=set)
    anchor: Node | None = None

    @property
    def result(self) -> Value:
        return self.members[0][0].outputs[0]

    @property
    def is_open(self) -> bool:
        """Whether its last node is elementwise, and so can take others in."""
        _, rule = self.members[0]
        return rule is not None and rule.kind == "elementwise"

    def objection(self, node: Node, rule: Rule, users: list[Node]) -> str | None:
        """Why a node that is elementwise or an anchor cannot join."""
        if self.anchor and (self.anchor in users or rule.kind == "anchor"):
            return "the step has a product, convolution or pool already"
        if node.outputs[0].tensor.shape != self.result.tensor.shape:
            return "its result is broadcast to a larger shape"
        if (
            len(self.members) >= _MAX_NODES
            or len(self.operands) + len(node.operands) > _MAX_OPERANDS
        ):
            return "the step has as many nodes as one can take"
        return None

    def add(self, node: Node, rule: Rule | None) -> None:
        self.members.append((node, rule))
        self.operands = self.operands.difference(node.outputs).union(node.operands)
        if rule and rule.kind == "anchor":
            self.anchor = node


def fuse(graph: Graph, rules: Rules) -> list[Group]:
    """A node joins the group that holds all of its users. Groups come in running order."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    groups: list[Group] = []
    group_of: dict[Node, Group] = {}
    for node in reversed(graph.nodes):
        rule, users = rules.find(node), consumers[node.outputs[0]]
        readers = list(dict.fromkeys(group_of[user] for user in users))
        if rule and _joins(node, rule, users, readers, is_output=node.outputs[0] in outputs):
            group = readers[0]
        else:
            groups.append(group := Group())
        group.add(node, rule)
        group_of[node] = group
    groups.reverse()
    for group in groups:
        if len(group.members) > 1:
            note_fusion(_ONE_STEP, (node for node, _ in reversed(group.members)))
    return groups


def _joins(
    node: Node, rule: Rule, users: list[Node], readers: list[Group], *, is_output: bool
) -> bool:
    if rule.kind == "plain" or not any(group.is_open for group in readers):
        return False
    objection: str | None
    if is_output:
        objection = "its result is an output"
    elif len(readers) > 1:
        objection = "several steps read its result"
    else:
        objection = readers[0].objection(node, rule, users)
    if objection and not set(users) <= {group.anchor for group in readers}:
        note_fusion(_ONE_STEP, (node, *users), objection)
    return objection is None

"""Which nodes become one step."""

from dataclasses import dataclass, field

from interp.ir.graph import Graph, Node, Value
from interp.lowering.rules import Rule, Rules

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

    def admits(self, node: Node, rule: Rule | None, users: list[Node]) -> bool:
        _, last_rule = self.members[0]
        if not (rule and last_rule and last_rule.kind == "elementwise") or self.anchor in users:
            return False
        return (
            (rule.kind == "elementwise" or (rule.kind == "anchor" and self.anchor is None))
            and node.outputs[0].tensor.shape == self.result.tensor.shape
            and len(self.members) < _MAX_NODES
            and len(self.operands) + len(node.operands) <= _MAX_OPERANDS
        )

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
        group, *others = {group_of[user] for user in users} or [None]
        if others or not group or node.outputs[0] in outputs or not group.admits(node, rule, users):
            groups.append(group := Group())
        group.add(node, rule)
        group_of[node] = group
    return groups[::-1]

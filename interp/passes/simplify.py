"""One sweep that types a graph, folds constants, merges duplicates and expands operators."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from interp.ir.dims import symbols_of
from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.guards import Guards
from interp.ir.types import MAX_TRACKED, UNKNOWN, TensorType, Type, Undetermined
from interp.ops.operator import Operator
from interp.ops.semantics import (
    as_list,
    has_inferred_shapes,
    infer_contents,
    infer_types,
    require_results,
    with_label,
)
from interp.ops.tensor import Tensor, symbolic_constant
from interp.support.errors import Error


def is_fully_known(type_: Type) -> bool:
    """Whether the type gives a value's contents, as numbers or as dims."""
    if not isinstance(type_, TensorType):
        return False
    entries = type_.symbolic
    return type_.value is not None or (entries is not None and None not in list(entries.flat))


@dataclass
class Simplifier:
    """Builds typed nodes for the user's nodes, which are fed to it in running order."""

    keeps: Callable[[Node], bool]
    conditions: Guards
    _results: dict[Hashable, list[Value]] = field(default_factory=dict)
    _constants: dict[Hashable, Value] = field(default_factory=dict)
    _values: set[Value] = field(default_factory=set)

    def value(self, type_: Type) -> Value:
        """A new value of this type. Equal small constants are one value."""
        if not (isinstance(type_, TensorType) and is_fully_known(type_)):
            value = Value(type=type_)
        elif (key := _contents(type_)) in self._constants:
            value = self._constants[key]
        else:
            value = symbolic_constant(type_) if type_.value is None else Value(type=type_)
            self._constants[key] = value
        self._values.add(value)
        return value

    def add(self, node: Node, inputs: list[Value | None]) -> list[Value] | None:
        """The results of `node` on typed `inputs`; None if their shapes depend on data."""
        try:
            types = [value.type if value else None for value in inputs]
            known = len(self.conditions.found)
            results = infer_types(node.op, types)
            if results is None or self._needs_data(known):
                return None
            require_results(node, len(results))
            results = infer_contents(node.op, types, results[: len(node.outputs)], fold=True)
            return self._add(node.op, inputs, results[: len(node.outputs)], node.labels)
        except Undetermined:
            return None
        except Error as error:
            raise with_label(node.label, error) from error

    def _needs_data(self, known: int) -> bool:
        """Withdraw any new requirements on sizes that no run can tell beforehand."""
        found, sizes = self.conditions.found, self.conditions.sizes or {}
        recent = list(found)[known:] if len(found) > known else []
        unbound = [each for each in recent if not symbols_of([each.dim]).issubset(sizes)]
        for condition in unbound:
            del found[condition]
        return bool(unbound)

    def _add(
        self, op: Operator, inputs: list[Value | None], types: list[Type], labels: tuple[str, ...]
    ) -> list[Value]:
        if all(map(is_fully_known, types)):
            return [self.value(type_) for type_ in types]
        key = op.key(), len(types), *inputs
        if key not in self._results or op.is_random:
            node = Node(op, inputs, [Value(type=type_) for type_ in types], origins=labels)
            if not has_inferred_shapes(node):
                raise Undetermined
            results = self._rewrite(node, op.simplify) if op.defines("simplify") else None
            if results is None and op.defines("expand") and not self.keeps(node):
                results = self._rewrite(node, op.expand)
            self._results[key] = results or node.outputs
            self._values.update(self._results[key])
        return self._results[key]

    def _rewrite(self, node: Node, rule: Callable[..., object]) -> list[Value] | None:
        """What `rule` makes of the node, simplified in turn; None if that loses a shape."""
        known = len(self.conditions.found)
        try:
            made = rule(*(value and Tensor(value) for value in node.inputs))
            if made is None:
                return None
            results = self._adopt(
                [t.value for t in as_list(made)[: len(node.outputs)]], node.labels
            )
        except Undetermined:
            results = None
        return None if self._needs_data(known) else results

    def _adopt(self, outputs: Sequence[Value], labels: tuple[str, ...]) -> list[Value]:
        adopted: dict[Value, Value] = {}

        def find(value: Value) -> Value:
            return value if value in self._values else adopted.get(value) or self.value(value.type)

        for node in nodes_behind(outputs, self._values):
            types = [value.type for value in node.outputs]
            if UNKNOWN in types:
                raise Undetermined
            results = self._add(node.op, [v and find(v) for v in node.inputs], types, labels)
            adopted.update(zip(node.outputs, results, strict=True))
        return [find(value) for value in outputs]


def _contents(type_: TensorType) -> Hashable:
    array = type_.symbolic if type_.value is None else type_.value
    assert array is not None
    if array.size > MAX_TRACKED:
        return id(array)
    return type_, tuple(array.flat) if array.dtype == object else array.tobytes()

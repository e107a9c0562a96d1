"""The graph that a Paddle program is translated into.

Values are typed, since translations ask for ranks and dtypes. The types are removed at the end,
since later stages infer them for other sizes.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import TypeAlias

from interp.formats.source import LodOrigin
from interp.ir.dims import symbol, symbols_of, unknown_dim
from interp.ir.dtypes import Array, is_float
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, SequenceType, TensorType, Type, is_known
from interp.ops.layout.reshape import Identity
from interp.ops.layout.sizes import Dims
from interp.ops.paddle.rules import Choice, Rules
from interp.ops.semantics import as_list, with_label
from interp.support.errors import ModelError
from interp.support.limits import RANK

from .arguments import bind
from .context import Context
from .lod import lod_source, propagate_lod
from .program import Block, Forward, Operation, Program
from .registry import find_translation
from .scope import Scope

AddBlock: TypeAlias = Callable[["GraphBuilder", Block, Scope], None]


class GraphBuilder:
    def __init__(self, program: Program, parameters: dict[str, Array], rules: Choice) -> None:
        self.program, self._rules = program, rules
        self.weights = {Value.of(array, name): array for name, array in parameters.items()}
        self.outermost = Scope(values={weight.name: weight for weight in self.weights})
        self.typed: set[Value] = set()
        """The values whose types are removed at the end: results and inputs of subgraphs."""

    def graph(self, add_block: AddBlock) -> Graph:
        main, scope = self.program.main, self.outermost
        inputs = [Value(name) for name in dict.fromkeys(main.arguments)]
        for value in inputs:
            value.type = self.working_type(self.declared_type(value.name), value.name)
            if value.type == UNKNOWN:
                raise ModelError(f'does not declare its input "{value.name}" as a tensor')
            scope.values[value.name], scope.lods[value] = value, LodOrigin(value.name)
        for weight, array in self.weights.items():
            if is_float(array.dtype):  # What is folded now could not be trained or looked at.
                weight.type = weight.tensor.without_contents()
        add_block(self, main, scope)
        try:
            outputs = [scope.find(name) for name in main.results]
        except ModelError as error:
            raise with_label("an output of the model", error) from error
        for weight, array in self.weights.items():
            weight.type = TensorType.of(array)
        for value in self.typed:
            value.type = UNKNOWN
        for value in inputs:
            value.type = self.declared_type(value.name)
        graph = Graph([*inputs, *scope.offsets.values()], scope.nodes, outputs)
        _make_names_unique(graph, [*inputs, *outputs, *self.weights])
        return graph

    def declared_type(self, name: str) -> Type:
        """Return a variable's stored type, in which an unknown size of axis 2 is `name_2`."""
        if (stored := self.program.types.get(name)) is None:
            return UNKNOWN
        if stored.is_array:
            return SequenceType(TensorType(stored.dtype, None))
        RANK.require(len(stored.dims))
        sizes = enumerate(stored.dims)
        return TensorType(stored.dtype, [d if d >= 0 else symbol(f"{name}_{i}") for i, d in sizes])

    def working_type(self, type_: Type, name: str) -> Type:
        """Return the type that translations see. An unknown rank is taken from the file.

        A symbol stands for 1 or more, and what is folded here must hold for empty tensors too. So
        each open size becomes a new symbol less 1.
        """
        if not is_known(type_) and isinstance(stored := self.declared_type(name), TensorType):
            dtype = type_.dtype if isinstance(type_, TensorType) else stored.dtype
            type_ = TensorType(dtype, [unknown_dim() for _ in stored.shape])
        if not isinstance(type_, TensorType) or not symbols_of(type_.dims or ()):
            return type_
        return type_.with_shape(d if isinstance(d, int) else unknown_dim() - 1 for d in type_.shape)

    def place(self, operation: Operation, value: Value, scope: Scope) -> None:
        """Add the new nodes behind `value` to the graph."""
        for node in nodes_behind([value], self.typed):
            assert not isinstance(node.op, Dims), f"{operation.name} must read sizes with Shape"
            node.origins = (operation.label,)
            scope.nodes.append(node)
            self.typed.update(node.outputs)

    def results_of(self, operation: Operation, scope: Scope) -> dict[str, list[Value]]:
        """Run an operation's translation, and return its results by slot, not yet placed."""
        translation = find_translation(self.program.format, operation.name)
        assert translation
        first = operation.outputs.get(translation.outputs[0] if translation.outputs else "0", ())
        stored = [self.program.types.get(name) for name in first]
        rules = Rules(self._rules, self.program.version, stored[0] if stored else None)
        context = Context(operation, stored, rules, scope, self.weights)
        try:
            returned = translation.function(**bind(translation, context))
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ModelError(f"has malformed inputs or attributes: {error}") from error
        results = returned if isinstance(returned, tuple) else (returned,)
        pairs = zip(translation.outputs or map(str, count()), results, strict=False)
        return {slot: [y.value for y in as_list(ys)] for slot, ys in pairs if ys is not None}

    def add_operation(self, operation: Operation, scope: Scope) -> None:
        results = self.results_of(operation, scope)
        found = {name: scope.find(name) for name in operation.reads if scope.has(name)}
        scope.history[operation.name.removesuffix("_")].append(Forward(operation, found))
        source = scope.find(name) if (name := lod_source(operation)) and scope.has(name) else None
        # A side output that is also an input, such as a running mean, stays as it is.
        scope.values.update(dict.fromkeys(set(operation.writes).difference(operation.reads)))
        for slot, values in results.items():
            if slot in operation.outputs:
                propagate_lod(operation, source, values, scope)
                self.define(operation, operation.outputs[slot], values, scope)

    def define(
        self, operation: Operation, names: list[str], results: Sequence[Value], scope: Scope
    ) -> None:
        """Give each result its name, through an Identity if it has one already."""
        if len(names) != len(results):
            raise ModelError(f"has {len(names)} outputs, but gives {len(results)}")
        for name, result in zip(names, results, strict=True):
            value = Value(type=result.type) if result.name else result
            if result.name and result.constant is None:
                Node(Identity(), [result], [value])
                scope.lods[value] = scope.lods.get(result)
            self.place(operation, value, scope)
            value.name, value.type = name, self.working_type(value.type, name)
            scope.values[name] = value


def _make_names_unique(graph: Graph, preferred: list[Value]) -> None:
    """Rename a variable's earlier values `name@1`, `name@2`, ... The last keeps its name."""
    values = list(graph.values())
    keepers = {value.name: value for value in (*values, *reversed(preferred))}
    earlier = Counter[str]()
    for value in values:
        if value.name and keepers[value.name] is not value:
            earlier[value.name] += 1
            value.name = f"{value.name}@{earlier[value.name]}"

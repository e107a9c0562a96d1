"""A Paddle program as a graph.

Values have types while they are translated, since translations ask for ranks and dtypes. Later
stages infer them afresh for other sizes, so they are taken off at the end.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count

from interp.formats.source import LodOrigin
from interp.ir.dims import symbol, symbols_of, unknown_dim
from interp.ir.dtypes import Array, is_float
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, SequenceType, TensorType, Type, Undetermined, is_known
from interp.ops.layout.reshape import Identity
from interp.ops.layout.sizes import Dims
from interp.ops.paddle.rules import Choice, Rules
from interp.ops.semantics import as_list, blame
from interp.ops.unreadable import Unreadable, is_tolerant
from interp.support.errors import Error, ModelError, ShapeError, UnsupportedError
from interp.support.limits import RANK

from .arguments import bind
from .context import Context
from .control import CONTROL
from .custom import find_custom, translate_custom
from .lod import lod_source, shares_lod
from .pairing import SUFFIX
from .program import Block, Format, Forward, Operation, Program
from .scope import Scope
from .table import find_translation


def require_known(format_: Format, counts: Counter[str]) -> None:
    """Name all unknown operators at once, before any work is spent on the model."""
    if is_tolerant():
        return
    unknown = [n for n in counts if n not in CONTROL and not find_translation(format_, n)]
    if unknown := [n for n in unknown if not (find_custom(n) or _is_gradient(format_, n))]:
        listed = ", ".join(f"{name} ({counts[name]}×)" for name in sorted(unknown))
        raise UnsupportedError(f"uses Paddle operators that interp does not know: {listed}")


def _is_gradient(format_: Format, name: str) -> bool:
    return name.endswith(SUFFIX) and bool(find_translation(format_, name.removesuffix(SUFFIX)))


class Translator:
    def __init__(self, program: Program, parameters: dict[str, Array], rules: Choice) -> None:
        self._program, self._rules = program, rules
        self.weights = {Value.of(array, name): array for name, array in parameters.items()}
        self.outermost = Scope(values={weight.name: weight for weight in self.weights})
        self._typed: set[Value] = set()
        """The results of the nodes so far, and the inputs of subgraphs."""

    def graph(self) -> Graph:
        main, scope = self._program.main, self.outermost
        inputs = [Value(name) for name in dict.fromkeys(main.arguments)]
        for value in inputs:
            value.type = self.working_type(self.declared_type(value.name), value.name)
            if value.type == UNKNOWN:
                raise ModelError(f'does not declare its input "{value.name}" as a tensor')
            scope.values[value.name], scope.lods[value] = value, LodOrigin(value.name)
        for weight, array in self.weights.items():
            if is_float(array.dtype):  # What is folded now could not be trained or looked at.
                weight.type = weight.tensor.without_contents()
        self.add_block(main, scope)
        try:
            outputs = [scope.find(name) for name in main.results]
        except ModelError as error:
            raise blame("an output of the model", error) from error
        for weight, array in self.weights.items():
            weight.type = TensorType.of(array)
        for value in self._typed:
            value.type = UNKNOWN
        for value in inputs:
            value.type = self.declared_type(value.name)
        graph = Graph([*inputs, *scope.offsets.values()], scope.nodes, outputs)
        _make_names_unique(graph, [*inputs, *outputs, *self.weights])
        return graph

    def declared_type(self, name: str) -> Type:
        """A variable's stored type, in which an unknown size of axis 2 is called `name_2`."""
        if (stored := self._program.types.get(name)) is None:
            return UNKNOWN
        if stored.is_array:
            return SequenceType(TensorType(stored.dtype, None))
        RANK.require(len(stored.dims))
        sizes = enumerate(stored.dims)
        return TensorType(stored.dtype, [d if d >= 0 else symbol(f"{name}_{i}") for i, d in sizes])

    def working_type(self, type_: Type, name: str) -> Type:
        """The type that translations see. Where inference cannot tell a rank, the file's is taken.

        A symbol stands for 1 or more, and what is folded here must hold for empty tensors too. So
        each open size becomes a new symbol less 1.
        """
        if not is_known(type_) and isinstance(stored := self.declared_type(name), TensorType):
            dtype = type_.dtype if isinstance(type_, TensorType) else stored.dtype
            type_ = TensorType(dtype, [unknown_dim() for _ in stored.shape])
        if not isinstance(type_, TensorType) or not symbols_of(type_.dims or ()):
            return type_
        return type_.with_shape(d if isinstance(d, int) else unknown_dim() - 1 for d in type_.shape)

    def add_block(self, block: Block, scope: Scope) -> None:
        for operation in block.operations:
            try:
                self._add_operation(operation, scope)
            except Error as error:
                if not is_tolerant():
                    raise blame(operation.label, error) from error
                self._add_unreadable(operation, error, scope)

    def _add_operation(self, operation: Operation, scope: Scope) -> None:
        try:
            if operation.name in CONTROL:
                results = CONTROL[operation.name](self, operation, scope)
                self._define(operation, operation.writes, results, scope)
            elif find_translation(self._program.format, operation.name):
                self._translate(operation, scope)
            elif _is_gradient(self._program.format, operation.name):
                from .gradients import translate_gradient

                grads = translate_gradient(self, operation, scope, self._program.format)
                self._define(operation, list(grads), list(grads.values()), scope)
            elif find_custom(operation.name):
                self._define(operation, operation.writes, translate_custom(operation, scope), scope)
            else:
                raise UnsupportedError(f"needs the unknown operator {operation.name}")
        except Undetermined as error:
            problem = "needs the rank of a tensor, which only the run can tell"
            raise UnsupportedError(problem) from error
        except ShapeError as error:  # The symbols of `working_type` mean nothing to a user.
            raise ShapeError(re.sub(r"\?\d+(-1)?", "?", str(error))) from error

    def _add_unreadable(self, operation: Operation, error: Error, scope: Scope) -> None:
        names = operation.writes or [""]
        op = Unreadable(error=error, declared=tuple(map(self.declared_type, names)))
        inputs = [scope.find(name) for name in operation.reads if scope.has(name)]
        self._define(operation, names, Node(op, inputs, [Value() for _ in names]).outputs, scope)

    def place(self, operation: Operation, value: Value, scope: Scope) -> None:
        """Add the new nodes behind `value` to the graph."""
        for node in nodes_behind([value], self._typed):
            assert not isinstance(node.op, Dims), f"{operation.name} must read sizes with Shape"
            node.origins = (operation.label,)
            scope.nodes.append(node)
            self._typed.update(node.outputs)

    def forget_types(self, values: Sequence[Value]) -> None:
        """Have the types of these values taken off at the end."""
        self._typed.update(values)

    def results_of(self, operation: Operation, scope: Scope) -> dict[str, list[Value]]:
        """What its translation gives, by slot. The nodes are not placed yet."""
        translation = find_translation(self._program.format, operation.name)
        assert translation
        first = operation.outputs.get(translation.outputs[0] if translation.outputs else "0", ())
        stored = [self._program.types.get(name) for name in first]
        rules = Rules(self._rules, self._program.version, stored[0] if stored else None)
        context = Context(operation, stored, rules, scope, self.weights)
        try:
            returned = translation.function(**bind(translation, context))
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ModelError(f"has malformed inputs or attributes: {error}") from error
        results = returned if isinstance(returned, tuple) else (returned,)
        pairs = zip(translation.outputs or map(str, count()), results, strict=False)
        return {slot: [y.value for y in as_list(ys)] for slot, ys in pairs if ys is not None}

    def _translate(self, operation: Operation, scope: Scope) -> None:
        results = self.results_of(operation, scope)
        found = {name: scope.find(name) for name in operation.reads if scope.has(name)}
        scope.history[operation.name.removesuffix("_")].append(Forward(operation, found))
        source = scope.find(name) if (name := lod_source(operation)) and scope.has(name) else None
        # A side output that is also an input, such as a running mean, stays as it is.
        scope.values.update(dict.fromkeys(set(operation.writes).difference(operation.reads)))
        for slot, values in results.items():
            if slot in operation.outputs:
                _pass_lod(operation, source, values, scope)
                self._define(operation, operation.outputs[slot], values, scope)

    def _define(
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


def _pass_lod(
    operation: Operation, source: Value | None, results: list[Value], scope: Scope
) -> None:
    if source and (origin := scope.lods.get(source)) and isinstance(source.type, TensorType):
        for value in results:
            if (
                not value.name
                and isinstance(value.type, TensorType)
                and shares_lod(operation, source.type, value.type)
            ):
                scope.lods.setdefault(value, origin)


def _make_names_unique(graph: Graph, preferred: list[Value]) -> None:
    """The last value of a variable keeps its name. Those before are `name@1`, `name@2`, ..."""
    values = list(graph.values())
    keepers = {value.name: value for value in (*values, *reversed(preferred))}
    earlier = Counter[str]()
    for value in values:
        if value.name and keepers[value.name] is not value:
            earlier[value.name] += 1
            value.name = f"{value.name}@{earlier[value.name]}"

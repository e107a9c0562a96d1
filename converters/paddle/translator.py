"""A Paddle program as a graph.

Values have types while they are translated, since translations ask for ranks and dtypes. Later
stages infer them afresh for other sizes, so they are taken off at the end.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from interp.ir.dims import Dim, symbol, unknown_dim
from interp.ir.dtypes import Array, is_float
from interp.ir.errors import Error, ModelError, UnsupportedError
from interp.ir.graph import Graph, Node, Value, nodes_behind
from interp.ir.types import UNKNOWN, TensorType, Undetermined, is_known
from interp.ops.layout.reshape import Identity
from interp.ops.layout.sizes import Dims
from interp.ops.semantics import as_list, blame
from interp.ops.tensor import Tensor

from .arguments import bind
from .context import Context
from .lod import Lods
from .program import Block, Operation, Program
from .rules import Choice, Rules
from .scope import Scope
from .table import find_translation

CONTROL: dict[str, Any] = {}


def require_known(program: Program) -> None:
    """Name all unknown operators at once, before any work is spent on the model."""
    counts = Counter(operation.name for operation in program.main.walk())
    unknown = [n for n in counts if n not in CONTROL and not find_translation(program.format, n)]
    if unknown:
        listed = ", ".join(f"{name} ({counts[name]}×)" for name in sorted(unknown))
        raise UnsupportedError(f"uses Paddle operators that interp does not know: {listed}")


class Translator:
    def __init__(self, program: Program, parameters: dict[str, Array], rules: Choice) -> None:
        self._program, self._rules = program, rules
        self.weights = {Value.of(array, name): array for name, array in parameters.items()}
        self.lods = Lods()
        self._named: dict[str, list[Value]] = {}
        self._placed: set[Value] = set()

    def graph(self) -> Graph:
        main = self._program.main
        inputs = [Value(name, self.declared_type(name)) for name in main.arguments]
        for weight, array in self.weights.items():
            if is_float(array.dtype):  # What is folded now could not be trained or looked at.
                weight.type = weight.tensor.without_contents()
        scope = Scope(values={value.name: value for value in (*self.weights, *inputs)})
        self.add_block(main, scope)
        try:
            outputs = [scope.find(name) for name in main.results]
        except ModelError as error:
            raise blame("an output of the model", error) from error
        for weight, array in self.weights.items():
            weight.type = TensorType.of(array)
        for value in self._placed:
            value.type = UNKNOWN
        self._make_names_unique({value.name for value in (*self.weights, *inputs)})
        return Graph(inputs, scope.nodes, outputs)

    def declared_type(self, name: str) -> TensorType:
        """A variable's stored type, in which an unknown size of axis 2 is called `name_2`."""
        if name not in self._program.types:
            raise ModelError(f'does not declare "{name}" as a tensor')
        dtype, sizes = self._program.types[name]
        dims: list[Dim] = [d if d >= 0 else symbol(f"{name}_{i}") for i, d in enumerate(sizes)]
        return TensorType(dtype, dims)

    def add_block(self, block: Block, scope: Scope) -> None:
        for operation in block.operations:
            try:
                self._add(operation, scope)
            except Undetermined as error:
                problem = "needs the rank of a tensor, which only the run can tell"
                raise UnsupportedError(f"{operation.label}: {problem}") from error
            except Error as error:
                raise blame(operation.label, error) from error

    def _add(self, operation: Operation, scope: Scope) -> None:
        translation = find_translation(self._program.format, operation.name)
        assert translation
        slots = translation.outputs or [str(position) for position in range(len(operation.outputs))]
        stored = [self._program.types.get(n) for n in operation.outputs.get(slots[0], ())]
        rules = Rules(self._rules, self._program.version, stored[0] if stored else None)
        context = Context(operation, stored, rules, self.lods, self.weights)
        arguments = bind(translation, context, lambda name: Tensor(scope.find(name)))
        try:
            returned = translation.function(**arguments)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ModelError(f"has malformed inputs or attributes: {error}") from error
        scope.values.update(dict.fromkeys(operation.writes))
        results = returned if isinstance(returned, tuple) else (returned,)
        for slot, result in zip(slots, results, strict=False):
            if result is not None and slot in operation.outputs:
                self.define(operation, operation.outputs[slot], as_list(result), scope)

    def define(
        self, operation: Operation, names: list[str], results: Sequence[Tensor], scope: Scope
    ) -> None:
        """Add the nodes behind `results` to the graph, and give the results their names."""
        if len(names) != len(results):
            raise ModelError(f"has {len(names)} outputs, but gives {len(results)}")
        for name, result in zip(names, results, strict=True):
            value = result.value
            if value.name:
                copy = Value(type=value.type)
                if value.constant is None:
                    Node(Identity(), [value], [copy])
                value = copy
            self.place(operation, value, scope)
            if not is_known(value.type) and (stored := self._program.types.get(name)):
                value.type = TensorType(stored.dtype, [unknown_dim() for _ in stored.dims])
            value.name, scope.values[name] = name, value
            self._named.setdefault(name, []).append(value)

    def place(self, operation: Operation, value: Value, scope: Scope) -> None:
        for node in nodes_behind([value], self._placed):
            assert not isinstance(node.op, Dims), f"{operation.name} must read sizes with Shape"
            node.origins = (operation.label,)
            scope.nodes.append(node)
            self._placed.update(node.outputs)

    def _make_names_unique(self, reserved: set[str]) -> None:
        """The last value of a variable keeps its name. Those before are `name@1`, `name@2`, ..."""
        for name, values in self._named.items():
            for number, value in enumerate(values if name in reserved else values[:-1], start=1):
                value.name = f"{name}@{number}"

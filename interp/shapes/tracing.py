"""Tracing: a Python function of `Tensor`s as nodes of a graph, which hold for all sizes."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from interp.ir.graph import Node, Value, nodes_behind
from interp.ir.types import Type, Undetermined, without_contents
from interp.ops.layout.reshape import Identity
from interp.ops.semantics import with_label
from interp.ops.tensor import Operand, Tensor, as_tensor
from interp.shapes.sizes import SizeEmitter
from interp.support.errors import Error, ModelError, UnsupportedError


class Trace:
    def __init__(self, label: str) -> None:
        self._label = label
        self._sizes = SizeEmitter(may_be_empty=False)
        self._originals: dict[Value, Value] = {}

    def tensor(self, value: Value, type_: Type | None = None) -> Tensor:
        """Return a tensor for `value`, without contents, so that a weight is never folded."""
        placeholder = self._sizes.placeholder(Value(type=without_contents(type_ or value.type)))
        self._originals[placeholder] = value
        return Tensor(placeholder)

    def nodes(
        self, function: Callable[[], Mapping[str, Operand]]
    ) -> tuple[list[Node], list[Value]]:
        """Call `function`, and return the nodes that compute its results, and those results."""
        try:
            results = {name: self._value(result) for name, result in function().items()}
            self._sizes.replace_constants(list(results.values()))
        except Undetermined as error:
            problem = "needs a type or a size that only the run can tell"
            raise UnsupportedError(f"{self._label} {problem}") from error
        except Error as error:
            raise with_label(self._label, error) from error
        named = [Node(Identity(), [value], [Value(name)]) for name, value in results.items()]
        traced = nodes_behind(node.outputs[0] for node in named)
        copies = dict(self._originals)
        for value in (value for node in traced for value in node.operands):
            if not value.producer and value not in copies:
                copies[value] = self._constant(value)
        return copy_nodes(traced, copies), [copies[node.outputs[0]] for node in named]

    def _value(self, result: Operand) -> Value:
        try:
            return as_tensor(result).value
        except TypeError:
            raise ModelError(f"must return tensors, not {type(result).__name__}") from None

    def _constant(self, value: Value) -> Value:
        """Copy a constant, since the array is the caller's and a model never changes."""
        if value.constant is None:
            raise ModelError(f"{self._label} uses a Tensor of another graph")
        return Value.of(frozen_copy(value.constant))


def frozen_copy(array: object) -> np.ndarray:
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def copy_nodes(nodes: Iterable[Node], copies: dict[Value, Value]) -> list[Node]:
    """Copy nodes so that they read `copies` of their inputs. Add their results to `copies`."""
    copied = []
    for node in nodes:
        inputs = [value and copies.get(value, value) for value in node.inputs]
        copies.update((value, Value(value.name)) for value in node.outputs)
        outputs = [copies[value] for value in node.outputs]
        copied.append(Node(node.op, inputs, outputs, node.name, node.origins))
    return copied

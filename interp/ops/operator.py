"""The base of all operators. `docs/adding-an-operator.md` shows how to write one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import numpy as np

from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.types import Data, TensorType, Type, lazy_type_of
from interp.ops.semantics import MAX_PROPAGATED, as_list, check_inputs, evaluate
from interp.ops.tensor import Operand, Tensor, apply

InferBody: TypeAlias = Callable[[Graph, Sequence[Type]], list[Type]]
RunBody: TypeAlias = Callable[[Graph, Sequence[Data]], list[Data]]


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class _Attributes:
    """A base class that turns annotations into keyword-only, frozen attributes.

    Real dataclasses would do, but making hundreds of them adds a quarter second to every start.
    """

    attribute_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        own = [k for k, hint in inspect.get_annotations(cls).items() if "ClassVar" not in str(hint)]
        inherited = [k for base in cls.__bases__ for k in getattr(base, "attribute_names", ())]
        cls.attribute_names = tuple(dict.fromkeys([*inherited, *own]))

    def __init__(self, **attributes: object) -> None:
        if unknown := attributes and attributes.keys() - self.attribute_names:
            raise TypeError(f"{type(self).__name__} has no attribute {', '.join(unknown)}")
        self.__dict__.update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")


class Operator(_Attributes):
    """An operator with its attributes, which subclasses declare as annotations.

    A subclass defines `infer` and `eval`, or `expand`, which supplies whichever of them is missing.
    Each takes the node's inputs in order, and returns one result or a tuple or list of them.

    The loader fills in two attributes for operators that declare them: `outputs`, the number of
    outputs that the node has, and `captured`, the number of trailing inputs that its subgraphs read
    from the enclosing graph. Each subgraph takes those as its own trailing inputs.
    """

    name: ClassVar[str]
    domain: ClassVar[str] = ""
    host_only: ClassVar[bool] = False
    """Whether `eval` needs NumPy itself, and so cannot run on CuPy arrays."""
    piecewise_constant: ClassVar[bool] = False
    """Whether the gradient is zero wherever it exists."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def infer(self, *inputs: Any, **stage: Any) -> Any:
        """Check the inputs' types, and return those of the outputs. This is the shape rule.

        An operator with subgraphs is also handed `infer`, an `InferBody`.
        """
        tensors = [t and Tensor(Value(type=without_large_contents(t))) for t in inputs]
        return [result.value.type for result in as_list(self.expand(*tensors))]

    def eval(self, *inputs: Any, **stage: Any) -> Any:
        """Compute the results on arrays. This is the definition.

        It may rely on all that `infer` checks, and never writes to an input. Several results are a
        tuple, since a list is a sequence. An operator with subgraphs also gets `run`, a `RunBody`.
        """
        return tuple(_run(self.expansion_for(inputs), [x for x in inputs if x is not None]))

    def expansion_for(self, inputs: Sequence[Data]) -> Graph:
        """Return the expansion for this data, as a graph of the inputs that are present."""
        tensors = [None if x is None else Tensor(Value(type=lazy_type_of(x))) for x in inputs]
        results = [result.value for result in as_list(self.expand(*tensors))]
        return Graph([t.value for t in tensors if t is not None], nodes_behind(results), results)

    def expand(self, *inputs: Any, **stage: Any) -> Any:
        """Write the same computation in other operators, with `Tensor`. This is the expansion."""
        raise NotImplementedError

    def grad(self, *outputs_and_inputs: Any, **stage: Any) -> Any:
        """Return each input's gradient, given `Outputs` and the inputs. This is the gradient rule.

        A gradient may be left broadcast, and None stands for zeros. Inputs after the last one
        returned are not differentiable. Without a rule, the expansion is differentiated. An
        operator with subgraphs also gets `differentiate`, a `Differentiate`, and untyped tensors.
        """
        raise NotImplementedError

    def decompose(self, *inputs: Any, **stage: Any) -> Any:
        """Return an expansion that serves only the gradient, and may hold subgraphs.

        Its tensors have no types: see `interp.ops.control.tracing`.
        """
        raise NotImplementedError

    def simplify(self, *inputs: Any, **stage: Any) -> Any:
        """Return exactly the same results by cheaper nodes, or None."""
        return None

    def track(self, *inputs: Any, **stage: Any) -> Array | list[Array] | None:
        """Return each result's `TensorType.entries`, from the inputs' types (data propagation)."""
        return None

    def check_attributes(self) -> None:
        """Refuse attributes that contradict each other. The loader calls it once."""

    @property
    def is_random(self) -> bool:
        """Whether two evaluations on equal inputs may differ. Such nodes are never folded."""
        bodies = self.bodies
        return bool(bodies) and any(node.op.is_random for body in bodies for node in body.nodes)

    def is_nondeterministic(self, inputs: Sequence[Value | None]) -> bool:
        """Return whether a second run on these inputs may differ, ignoring any subgraphs."""
        return False

    @classmethod
    def defines(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Operator, method)

    @property
    def bodies(self) -> list[Graph]:
        given = self.__dict__
        return [value for value in given.values() if isinstance(value, Graph)] if given else []

    def set_attributes(self) -> dict[str, Any]:
        """Return the attributes that were given, not those left at their defaults."""
        return {k: self.__dict__[k] for k in self.attribute_names if k in self.__dict__}

    def replace(self, **changes: object) -> Self:
        return type(self)(**self.set_attributes() | changes)

    def key(self) -> Hashable:
        """Return a key that is equal for operators which compute the same."""
        return type(self), *[_hashable(getattr(self, name)) for name in self.attribute_names]

    def __call__(self, *inputs: Operand | None) -> Tensor:
        """Add a node to a graph, and return its first result. `apply` returns them all."""
        return apply(self, *inputs)[0]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.set_attributes().items())})"


def _run(graph: Graph, inputs: Sequence[Data]) -> list[Data]:
    """Run an expansion, or a subgraph of one. The gradient of a recurrence has such subgraphs."""
    known: dict[Value, Data] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        data = [value and known.get(value, value.constant) for value in node.inputs]
        check_inputs(node, data)
        known.update(zip(node.outputs, evaluate(node.op, data, _run), strict=False))
    return [known.get(value, value.constant) for value in graph.outputs]


def without_large_contents(type_: Type) -> Type:
    """Drop a large constant's contents, so that tracing for shapes does not compute on weights."""
    if isinstance(type_, TensorType) and type_.value is not None:
        return type_ if type_.value.size <= MAX_PROPAGATED else type_.without_contents()
    return type_


def _hashable(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value.hex() if isinstance(value, float) else value

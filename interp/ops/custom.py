"""The operators that users define. `interp.custom_op` makes a subclass for each definition."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from interp.ir.dims import Dim, Expr, is_data_dependent, symbol_name, unknown_dim
from interp.ir.dtypes import Array
from interp.ir.graph import Graph, Value, nodes_behind
from interp.ir.types import TensorType, read_only
from interp.ops.gradients import Outputs
from interp.ops.literals import as_dtype
from interp.ops.operator import Operator
from interp.ops.random.base import random_nodes, unseeded_nodes
from interp.ops.registry import custom_operators, qualified_name
from interp.ops.rules import types_of
from interp.ops.semantics import as_list
from interp.ops.tensor import Tensor, apply, as_tensor
from interp.ops.user_functions import UserFunction
from interp.support.errors import ModelError

_NUMERIC = np.ndarray | np.generic | int | float


class CustomOperator(Operator):
    _forward: ClassVar[UserFunction]
    _backward: ClassVar[UserFunction]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the operator by name, with the module that defines it."""
        key, module = qualified_name(self.domain, self.name), self._forward.module
        if (current := custom_operators().get(key)) and not self._is_defined_as(current):
            raise ModelError(f"{key} was defined again since the model was loaded: load it again")
        return _unpickle, (key, module, self.set_attributes(), self.defines("grad"))

    def _is_defined_as(self, cls: type[Operator]) -> bool:
        """Return whether `cls` has the same code, as it does if a plugin was run twice."""
        return all(
            getattr(getattr(self, name, None), "code", None)
            == getattr(getattr(cls, name, None), "code", None)
            for name in ("_forward", "_backward")
        )

    @classmethod
    def user_functions(cls) -> list[UserFunction]:
        names = "_forward", "_shapes", "_backward"
        return [getattr(cls, name) for name in names if hasattr(cls, name)]

    def _call(self, function: UserFunction, *arguments: object) -> Any:
        return function(arguments, self._forward.defaults | self.set_attributes())

    def _backward_arguments(self, out: Outputs, inputs: Sequence[Tensor | None]) -> list[Any]:
        """Return every output and then its gradient, including outputs that the node omits."""
        values, grads = list(out.values), out.grads
        if len(as_list(self.infer(*types_of(*inputs)))) > len(values):
            values += apply(self, *inputs)[len(values) :]
            grads += [value.zeros_like() for value in values[len(grads) :]]
        return [*values, *grads]

    def _gradients(self, inputs: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        padded = self._forward.padded(inputs)
        grads = as_list(self._call(self._backward, *padded, *rest))
        if not len(inputs) <= len(grads) <= len(padded):
            raise ModelError(
                f"{self._backward.label} must return a gradient or None for each of "
                f"{len(padded)} inputs, but returns {len(grads)}"
            )
        checked = (None if g is None else _result(g, self._backward) for g in grads)
        return list(checked)[: len(inputs)]


def _unpickle(key: str, module: str, attributes: dict[str, Any], has_backward: bool) -> Operator:
    if key not in custom_operators():
        with suppress(ImportError):
            import_module(module)
    if key not in custom_operators():
        raise ModelError(f"{key} is not defined in this process: put it in a module that imports")
    if (cls := custom_operators()[key]).defines("grad") != has_backward:
        raise ModelError(f"{key} has a backward function in only one of the two processes")
    return cls(**attributes)


class TensorOperator(CustomOperator):
    """A custom operator whose function, written with `Tensor`, is its expansion."""

    def __init__(self, **attributes: object) -> None:
        super().__init__(**attributes)
        self.__dict__["_draws"] = set()
        """The kinds of random node seen in traces: seeded, unseeded."""

    @property
    def is_random(self) -> bool:
        # Only a trace can tell, and inference makes one before any node is folded or merged.
        return bool(self.__dict__["_draws"])

    def is_nondeterministic(self, inputs: Sequence[Value | None]) -> bool:
        return "unseeded" in self.__dict__["_draws"]

    def expand(self, *inputs: Tensor | None) -> list[Tensor]:
        results = as_list(self._call(self._forward, *inputs)) or [None]
        tensors = [as_tensor(_result(result, self._forward)) for result in results]
        nodes = nodes_behind((y.value for y in tensors), {x.value for x in inputs if x is not None})
        if random := random_nodes(Graph([], nodes, [])):
            self.__dict__["_draws"].add("unseeded" if unseeded_nodes(random) else "seeded")
        return tensors

    def by_backward(self, out: Outputs, *inputs: Tensor | None) -> tuple[Tensor | None, ...]:
        grads = self._gradients(inputs, self._backward_arguments(out, inputs))
        pairs = zip(inputs, grads, strict=True)
        return tuple(None if x is None or grad is None else x.like(grad) for x, grad in pairs)


class ArrayOperator(CustomOperator):
    """A custom operator on arrays. Its results are checked, since native code trusts shapes."""

    host_only = True
    _shapes: ClassVar[UserFunction]

    def infer(self, *inputs: TensorType | None) -> list[TensorType]:
        declared = self._call(self._shapes, *inputs)
        is_several = isinstance(declared, tuple | list) and declared and not _is_pair(declared)
        return [self._type(each) for each in (declared if is_several else [declared])]

    def _type(self, declared: Any) -> TensorType:
        if isinstance(declared, TensorType):
            return declared
        if not (
            _is_pair(declared) and all(isinstance(d, Dim | np.integer | None) for d in declared[1])
        ):
            raise ModelError(f"{self._shapes.label} must return (dtype, shape), not {declared!r}")
        return TensorType(
            as_dtype(declared[0]), (unknown_dim() if d is None else d for d in declared[1])
        )

    def eval(self, *inputs: Array | None) -> tuple[Array, ...]:
        types = self.infer(*types_of(*inputs))
        results = as_list(self._call(self._forward, *map(read_only, inputs)))
        if len(results) != len(types):
            raise ModelError(
                f"{self._forward.label} returns {len(results)} results, "
                f"but its shape rule gives {len(types)}"
            )
        pairs = zip(results, types, strict=True)
        return tuple(_checked_copy(result, type_, self._forward) for result, type_ in pairs)

    def by_backward(self, out: Outputs, *inputs: Tensor | None) -> tuple[Tensor | None, ...]:
        op = ArrayBackward(op=self, arity=len(inputs), wanted=tuple(out.wanted))
        grads = apply(op, *inputs, *self._backward_arguments(out, inputs))
        return tuple(map(dict(zip(out.wanted, grads, strict=True)).get, range(len(inputs))))


class ArrayBackward(Operator):
    """The backward function of an `ArrayOperator`, which cannot be differentiated again."""

    domain = "interp"
    host_only = True

    op: ArrayOperator
    arity: int
    wanted: tuple[int, ...]

    def infer(self, *operands: TensorType | None) -> list[TensorType | None]:
        return [operands[index] for index in self.wanted]

    def eval(self, *operands: Array) -> tuple[Array, ...]:
        given = list(map(read_only, operands))
        grads = self.op._gradients(given[: self.arity], given[self.arity :])
        return tuple(
            np.zeros_like(x)
            if grad is None
            else _checked_copy(grad, TensorType.of(x), self.op._backward)
            for x, grad in ((operands[index], grads[index]) for index in self.wanted)
        )


def with_inputs_of(function: UserFunction, method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `method` in the signature of `function`, from which its arity is read."""

    def rule(self: Operator, *inputs: Any) -> Any:
        return method(self, *inputs)

    rule.__signature__ = function.as_rule  # type: ignore[attr-defined]
    return rule


def _is_pair(declared: object) -> bool:
    match declared:
        case (dtype, tuple() | list()):
            return not isinstance(dtype, TensorType | tuple | list)
    return False


def _result(result: Any, function: UserFunction) -> Any:
    if not isinstance(result, Tensor | Expr | _NUMERIC):
        raise ModelError(f"{function.label} must return tensors, not {type(result).__name__}")
    return result


def _checked_copy(result: object, type_: TensorType, function: UserFunction) -> Array:
    """Check a result's type, and copy it, since the function may write to the array again."""
    array = np.array(_result(result, function), order="C")
    fits = (array.dtype, array.ndim) == (type_.dtype, type_.rank) and all(
        dim == size or is_data_dependent(symbol_name(dim) or "")
        for dim, size in zip(type_.shape, array.shape, strict=True)
    )
    if not fits:
        raise ModelError(
            f"{function.label} returns {TensorType.of(array)}, but must return {type_}"
        )
    return array

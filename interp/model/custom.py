"""`custom_op`: a Python function as an operator that model files can name."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from interp.ir.graph import Node, Value
from interp.ops.attributes import operator_from_python
from interp.ops.custom import ArrayOperator, CustomOperator, TensorOperator, with_inputs_of
from interp.ops.registry import define_custom, find_operator
from interp.ops.semantics import check_arity, check_inputs, evaluate, with_label
from interp.ops.tensor import Tensor, apply, as_tensor, matched
from interp.ops.user_functions import UserFunction
from interp.support.errors import Error, ModelError

_Function = TypeVar("_Function", bound=Callable[..., Any])

_RESERVED_DOMAINS = ("ai.onnx", "interp")
_RESERVED_ATTRIBUTES = {"name", "domain", "outputs", "captured", "by_backward"}


def custom_op(
    name: str, *, shapes: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], CustomOp]:
    """Define the operator `domain::Type` by a function of `Tensor`s.

    Positional parameters are inputs, and keyword-only ones are attributes. With `shapes`, the
    function takes and gives NumPy arrays, and `shapes` gives the `(dtype, shape)` of each result
    from the inputs' types.
    """
    parts = re.fullmatch(r"([^:\s]+)::([^:\s]+)", name) if isinstance(name, str) else None
    if not parts or parts[1] in _RESERVED_DOMAINS:
        raise ModelError(
            f'a custom operator needs a name in a domain of its own, as in "example::Scale", '
            f"but has {name!r}"
        )

    def define(function: Callable[..., Any]) -> CustomOp:
        forward = UserFunction(function, name)
        members = {"domain": parts[1], "_forward": forward, **_attributes(forward)}
        if shapes is None:
            members["expand"] = with_inputs_of(forward, TensorOperator.expand)
        else:
            members["infer"] = with_inputs_of(forward, ArrayOperator.infer)
            members["_shapes"] = UserFunction(shapes, f"the shape rule of {name}")
        cls = type(parts[2], (TensorOperator if shapes is None else ArrayOperator,), members)
        define_custom(cls)
        return CustomOp(name, cls, function)

    return define


def _attributes(forward: UserFunction) -> dict[str, Any]:
    """Return the class's attributes. Optional ones are None, so the function's defaults apply."""
    for name in forward.attributes:
        if name in _RESERVED_ATTRIBUTES or name.startswith("_") or hasattr(CustomOperator, name):
            raise ModelError(f"{forward.label} cannot have an attribute called {name}")
    return {"__annotations__": forward.attribute_types, **dict.fromkeys(forward.defaults)}


class CustomOp:
    """A function under `custom_op`. It takes `Tensor`s or arrays, and returns the same."""

    def __init__(self, name: str, cls: type[CustomOperator], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name, self._class = name, cls

    def backward(self, function: _Function) -> _Function:
        """Set the gradient: `(*inputs, *outputs, *output_grads)` to one, or None, per input."""
        old, backward = self._class, UserFunction(function, f"the backward of {self.name}")
        if unknown := sorted(backward.attributes.keys() - old.attribute_names):
            raise ModelError(f"{backward.label} takes {', '.join(unknown)}, which it does not have")
        # A new class, so that models which are loaded already keep theirs.
        members = {"_backward": backward, "grad": old.by_backward}  # type: ignore[attr-defined]
        self._class = type(old.name, (old,), members)
        if find_operator(self.name) is old:
            define_custom(self._class)
        return function

    def __call__(self, *inputs: Any, **attributes: object) -> Any:
        try:
            op = operator_from_python(self._class, attributes)
            if any(isinstance(x, Tensor) for x in inputs):
                results: list[Any] = apply(op, *_as_tensors(inputs))
            else:
                results = _on_arrays(op, _as_tensors(inputs))
        except Error as error:
            raise (
                error if self.name in str(error) else with_label(self.name, error)
            ) from error.__cause__
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        return f"<custom operator {self.name}>"


def _as_tensors(inputs: tuple[Any, ...]) -> list[Tensor | None]:
    """Convert inputs to tensors. A Python float takes the dtype of the first tensor or array."""
    typed = [as_tensor(x) for x in inputs if isinstance(x, Tensor | np.ndarray)]
    return [
        None if x is None else matched(*typed[:1], x)[-1] if type(x) is float else as_tensor(x)
        for x in inputs
    ]


def _on_arrays(op: CustomOperator, inputs: list[Tensor | None]) -> list[Any]:
    values = [None if x is None else x.value for x in inputs]
    check_arity(op, [value is not None for value in values])
    arrays = [value and value.constant for value in values]
    check_inputs(Node(op, values, [Value()]), arrays)
    return [np.array(result) for result in evaluate(op, arrays)]

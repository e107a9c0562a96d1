"""Users' functions: their signatures and their errors."""

import inspect
import numbers
import traceback
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from interp.ir.dtypes import DType
from interp.ir.guards import may_assume
from interp.ir.types import TensorType, Undetermined, bound_symbols
from interp.ops.tensor import Tensor
from interp.support.errors import Error, ModelError

_PACKAGE = Path(__file__).parent.parent


class UserFunction:
    """A user's function. Positional parameters are inputs, and keyword-only ones attributes."""

    def __init__(self, function: Callable[..., Any], label: str) -> None:
        self.function, self.label = function, label
        self.module: str = getattr(function, "__module__", None) or "__main__"
        self.code: object = getattr(function, "__code__", function)
        """A value that is equal for two functions from the same source."""
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise ModelError(f"{label} must be a Python function, not {function!r}") from None
        with suppress(NameError):  # Annotations may name what only a type checker imports.
            signature = inspect.signature(function, eval_str=True)
        every = signature.parameters.values()
        self._inputs = [p for p in every if p.kind < Parameter.KEYWORD_ONLY]
        self._takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in every)
        self.attributes = {p.name: p for p in every if p.kind is Parameter.KEYWORD_ONLY}
        self.defaults = {
            k: p.default for k, p in self.attributes.items() if p.default is not p.empty
        }

    @property
    def as_rule(self) -> inspect.Signature:
        """The signature of a method that takes the same inputs."""
        inputs = [
            p.replace(annotation="Tensor", kind=max(p.kind, Parameter.POSITIONAL_OR_KEYWORD))
            for p in self._inputs
        ]
        return inspect.Signature([Parameter("_operator", Parameter.POSITIONAL_ONLY), *inputs])

    @property
    def attribute_types(self) -> dict[str, Any]:
        return {name: _attribute_type(p) for name, p in self.attributes.items()}

    def padded(self, inputs: Sequence[object]) -> list[object]:
        rest = self._inputs[len(inputs) :]
        return [*inputs, *(p.default for p in rest if p.kind is not Parameter.VAR_POSITIONAL)]

    def __call__(self, arguments: Sequence[object], settings: Mapping[str, object]) -> Any:
        keywords = {k: v for k, v in settings.items() if self._takes_any or k in self.attributes}
        try:
            return self.function(*arguments, **keywords)
        except (Error, Undetermined, MemoryError):
            raise
        except Exception as error:
            # `math.sqrt(x.shape[0])` and the like work once sizes are numbers. A plan answers the
            # error by trying those, and shape inference leaves the matter to the run.
            if isinstance(error, TypeError) and any(map(_has_symbols, arguments)):  # noqa: SIM102
                if not may_assume():
                    raise Undetermined from error
            raise ModelError(f"{self.label} {failure(error)}") from error


def failure(error: BaseException) -> str:
    """Describe `error`, with its line in the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = (f for f in frames if not Path(f.filename).is_relative_to(_PACKAGE))
    own = next((f for f in outside if "importlib" not in f.filename), None)
    place = f" ({Path(own.filename).name}, line {own.lineno})" if own else ""
    return f"raised {type(error).__name__}{place}: {error}".removesuffix(": ")


def _has_symbols(argument: object) -> bool:
    type_ = argument.value.type if isinstance(argument, Tensor) else argument
    return isinstance(type_, TensorType) and bool(bound_symbols(type_))


def _attribute_type(parameter: Parameter) -> Any:
    """Return the type that a file must give: the annotation's, or else the default's."""
    if parameter.annotation is not parameter.empty:
        return _checkable(parameter.annotation)
    kind = type(parameter.default)
    return numbers.Real if kind is int else _checkable(kind)  # `factor=2` does not rule out 2.5.


def _checkable(hint: Any) -> Any:
    kind, options = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        first, *others = (option for option in options if option is not types.NoneType)
        return object if others else _checkable(first)
    if kind in (tuple, list, Sequence):
        is_uniform = len(set(options) - {...}) == 1
        return types.GenericAlias(tuple, (_checkable(options[0]) if is_uniform else object, ...))
    if kind is np.dtype or issubclass(kind if isinstance(kind, type) else object, np.dtype):
        return DType
    if kind is Literal:
        return hint
    return kind if kind in (bool, int, float, str, np.ndarray) else object

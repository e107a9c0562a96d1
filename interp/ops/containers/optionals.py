"""Optionals. At run time one is the value itself, or None."""

import numpy as np

from interp.ir.dtypes import BOOL, Array
from interp.ir.types import Data, OptionalType, TensorType, Type, without_contents
from interp.ops.gradients import Outputs
from interp.ops.operator import Operator
from interp.ops.registry import operator
from interp.ops.tensor import Tensor
from interp.support.errors import InputError, ModelError


@operator
class Optional(Operator):
    type: object = None
    """The element's `Type`, for an optional that is made empty."""

    def infer(self, x: Type | None = None) -> OptionalType:
        element = self.type if x is None else x
        if not isinstance(element, Type):
            raise ModelError("needs an input or the attribute type")
        if isinstance(element, OptionalType):
            return element
        return OptionalType(without_contents(element))

    def eval(self, x: Data = None) -> Data:
        return x

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        is_optional = isinstance(x.value.type, OptionalType)
        return out.grad if is_optional else OptionalGetElement()(out.grad)


@operator
class OptionalHasElement(Operator):
    piecewise_constant = True

    def infer(self, x: Type | None = None) -> TensorType:
        return TensorType(BOOL, ())

    def eval(self, x: Data = None) -> Array:
        return np.array(x is not None)

    def track(self, x: Type | None = None) -> Array | None:
        return None if isinstance(x, OptionalType) else np.array(int(x is not None), object)


@operator
class OptionalGetElement(Operator):
    def infer(self, x: Type) -> Type:
        return x.element if isinstance(x, OptionalType) else x

    def eval(self, x: Data) -> Data:
        if x is None:
            raise InputError("the optional is empty")
        return x

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return Optional()(out.grad) if isinstance(x.value.type, OptionalType) else out.grad

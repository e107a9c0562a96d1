"""Sums, products, quotients and extremes."""

import operator as python
from functools import reduce

import numpy as np

from interp.ir.dims import Dim, maximum, minimum
from interp.ir.dtypes import Array, finite_range, is_float, is_integer
from interp.ir.guards import assume_at_least
from interp.ir.types import TensorType
from interp.ops.arrays import in_float32, widen
from interp.ops.elementwise.base import Binary, Elementwise, Unary, is_all, track_each
from interp.ops.elementwise.functions import Log, Round, Sign
from interp.ops.gradients import Outputs
from interp.ops.registry import operator
from interp.ops.rules import broadcast_shapes, require_number, require_single, same_dtype
from interp.ops.tensor import Tensor, where
from interp.support.errors import InputError


def _unchanged(a: Tensor, b: Tensor, neutral: float, *, commutes: bool = False) -> Tensor | None:
    """Return `a` if `b` is the neutral element and does not enlarge it."""
    if is_all(b.constant, neutral) and b.rank <= a.rank:
        return a
    return _unchanged(b, a, neutral) if commutes else None


@operator
class Add(Binary):
    def eval(self, a: Array, b: Array) -> Array:
        return a + b

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return out.grad, out.grad

    def simplify(self, a: Tensor, b: Tensor) -> Tensor | None:
        # For floats, adding 0 is not the identity: it turns -0.0 into 0.0.
        return _unchanged(a, b, 0, commutes=True) if is_integer(a.dtype) else None

    def track(self, a: TensorType, b: TensorType) -> Array:
        return track_each(python.add, a, b)


@operator
class Sub(Binary):
    def eval(self, a: Array, b: Array) -> Array:
        return a - b

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return out.grad, -out.grad

    def track(self, a: TensorType, b: TensorType) -> Array:
        return track_each(python.sub, a, b)


@operator
class Mul(Binary):
    def eval(self, a: Array, b: Array) -> Array:
        return a * b

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return out.grad * b, out.grad * a

    def simplify(self, a: Tensor, b: Tensor) -> Tensor | None:
        return _unchanged(a, b, 1, commutes=True)

    def track(self, a: TensorType, b: TensorType) -> Array:
        return track_each(python.mul, a, b)


def _require_divisor(a: Array, b: Array) -> None:
    if a.size and not b.all():
        raise InputError("divides an integer by zero")


def _divides_as_python(a: Dim, b: Dim) -> bool:
    return assume_at_least(a, 0) and assume_at_least(b, 1)


@operator
class Div(Binary):
    """Division. Integers truncate; dividing one by 0 is an error, and the least by -1 wraps."""

    def eval(self, a: Array, b: Array) -> Array:
        if not is_integer(a.dtype):
            return a / b
        _require_divisor(a, b)
        return (a - np.fmod(a, b)) // b

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        da = out.grad / b
        return da, -da * out.value

    def simplify(self, a: Tensor, b: Tensor) -> Tensor | None:
        return _unchanged(a, b, 1)

    def track(self, a: TensorType, b: TensorType) -> Array:
        return track_each(lambda a, b: a // b if _divides_as_python(a, b) else None, a, b)


@operator
class Mod(Binary):
    """The remainder, with the divisor's sign, or with `fmod` the dividend's."""

    fmod: bool = False

    @in_float32
    def eval(self, a: Array, b: Array) -> Array:
        if is_integer(a.dtype):
            _require_divisor(a, b)
        return np.fmod(a, b) if self.fmod else np.mod(a, b)

    def grad(self, out: Outputs, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return out.grad, -out.grad * Round()((a - out.value) / b)

    def track(self, a: TensorType, b: TensorType) -> Array:
        return track_each(lambda a, b: a % b if _divides_as_python(a, b) else None, a, b)


def _float_power(base: Array, exponent: Array) -> Array:
    """Compute C's `pow`. For some shapes NumPy takes a square root, which differs at -0 and -∞."""
    if is_float(base.dtype) and (is_root := exponent == 0.5).any():
        base = np.where(is_root & ((base == 0) | np.isinf(base)), abs(base), base)
    return np.power(base, exponent)


@operator
class Pow(Elementwise):
    """A power, in the dtype of the base."""

    def infer(self, base: TensorType, exponent: TensorType) -> TensorType:
        require_number(base, "the base")
        require_number(exponent, "the exponent")
        return base.with_shape(broadcast_shapes(base.shape, exponent.shape))

    def eval(self, base: Array, exponent: Array) -> Array:
        if not (is_integer(base.dtype) and is_integer(exponent.dtype)):
            return _float_power(widen(base), widen(exponent)).astype(base.dtype, copy=False)
        if ((base == 0) & (exponent < 0)).any():
            raise InputError("raises the integer 0 to a negative power")
        # Only 1 and -1 have negative powers that are not truncated to 0, and parity decides those.
        times = np.where(exponent < 0, exponent & 1, exponent).astype(np.uint64)
        wrapped = np.power(base.astype(np.uint64), times)
        return np.where((exponent < 0) & (abs(base) != 1), 0, wrapped).astype(base.dtype)

    def grad(self, out: Outputs, base: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
        # x⁰ and 0ʸ are flat, where the formulas have 0 · ∞.
        dy, x = out.grad.widened(), base.widened()
        power = exponent.astype(x.dtype)
        flat = power.equals(0)
        if not is_all(flat.constant, False):
            flat = flat & x.equals(0)
        slope = power * x ** where(flat, 0, power - 1)
        return dy * slope, dy * out.value.widened() * Log()(where(x.equals(0), 1, x))

    def simplify(self, base: Tensor, exponent: Tensor) -> Tensor | None:
        return _unchanged(base, exponent, 1)


@operator
class Neg(Unary):
    def eval(self, x: Array) -> Array:
        return -x

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return -out.grad

    def track(self, x: TensorType) -> Array:
        return track_each(python.neg, x)


@operator
class Abs(Unary):
    def eval(self, x: Array) -> Array:
        return abs(x)

    def grad(self, out: Outputs, x: Tensor) -> Tensor:
        return out.grad * Sign()(x)

    def track(self, x: TensorType) -> Array:
        return track_each(lambda dim: maximum(dim, -dim), x)


class Variadic(Elementwise):
    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        require_number(first)
        shape = broadcast_shapes(first.shape, *(x.shape for x in rest))
        return TensorType(same_dtype(first, *rest), shape)


def _split_among_ties(grad: Tensor, beaten: list[Tensor]) -> tuple[Tensor, ...]:
    share = grad / reduce(python.add, ((~lost).astype(grad.dtype) for lost in beaten))
    return tuple(where(lost, 0, share) for lost in beaten)


@operator
class Max(Variadic):
    def eval(self, *inputs: Array) -> Array:
        return reduce(np.maximum, inputs)

    def grad(self, out: Outputs, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _split_among_ties(out.grad, [x < out.value for x in inputs])

    def track(self, *inputs: TensorType) -> Array:
        return track_each(lambda *dims: reduce(maximum, dims), *inputs)


@operator
class Min(Variadic):
    def eval(self, *inputs: Array) -> Array:
        return reduce(np.minimum, inputs)

    def grad(self, out: Outputs, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _split_among_ties(out.grad, [x > out.value for x in inputs])

    def track(self, *inputs: TensorType) -> Array:
        return track_each(lambda *dims: reduce(minimum, dims), *inputs)


@operator
class Sum(Variadic):
    def expand(self, *inputs: Tensor) -> Tensor:
        return reduce(python.add, (x.widened() for x in inputs)).astype(inputs[0].dtype)


@operator
class Mean(Variadic):
    def expand(self, *inputs: Tensor) -> Tensor:
        return (Sum()(*(x.widened() for x in inputs)) / len(inputs)).astype(inputs[0].dtype)


@operator
class Clip(Elementwise):
    """A clamp. If the bounds cross, `high` wins. A missing one is the dtype's finite limit."""

    def infer(
        self, x: TensorType, low: TensorType | None = None, high: TensorType | None = None
    ) -> TensorType:
        require_number(x)
        same_dtype(x, low, high)
        for bound in filter(None, (low, high)):
            require_single(bound, "a bound")
        return x

    def expand(self, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
        if is_float(x.dtype):
            low, high = _bounds(x, low, high)
        if low is not None:
            x = Max()(x, low.reshape())
        return x if high is None else Min()(x, high.reshape())

    def grad(self, out: Outputs, x: Tensor, *bounds: Tensor | None) -> tuple[Tensor, ...]:
        # An element that equals a bound keeps its whole gradient.
        low, high = _bounds(x, *bounds)
        dy, below, above = out.grad, x < low, Max()(x, low) > high
        return where(below | above, 0, dy), where(below & ~above, dy, 0), where(above, dy, 0)

    def track(
        self, x: TensorType, low: TensorType | None = None, high: TensorType | None = None
    ) -> Array | None:
        for extreme, bound in ((Max(), low), (Min(), high)):
            if bound is not None:
                x = TensorType(x.dtype, x.dims, symbolic=extreme.track(x, bound).reshape(x.dims))
        return x.entries


def _bounds(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> list[Tensor]:
    pairs = zip((low, high), finite_range(x.dtype), strict=True)
    return [x.like(limit) if bound is None else bound.reshape() for bound, limit in pairs]

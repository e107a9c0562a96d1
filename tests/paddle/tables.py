"""What the tables under `cases/` are written with. It needs Paddle, as they do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import paddle

OLD, NEW = "2.6.2", "3.3.1"


class Input(NamedTuple):
    array: np.ndarray
    declared: list
    """The shape in the model, with -1 for a size that is left open."""
    lod: list


class Case(NamedTuple):
    build: Callable
    runs: list
    is_layer: bool
    only: str | None
    options: dict
    twin: Callable | None = None
    """A program that computes the same, for an operator that Paddle writes but no longer runs."""


def case(build, *inputs, also=(), only=None, **options):
    """A static program: `build` takes a variable for each input, and returns one or several.

    `also` holds the inputs of further runs, and `only` names the one version that has the case.
    The options are the tolerances `rtol` and `atol`, `paddle_rules`, and `refused`, a pattern of
    the error that interp gives instead of Paddle's result.
    """
    return Case(build, [inputs, *also], False, only, options)


def layer(make, *inputs, **options):
    """As `case`, for the `paddle.nn.Layer` that `make` returns, which `paddle.jit.save` exports."""
    return case(make, *inputs, **options)._replace(is_layer=True)


def legacy(op, inputs, outputs="Out", *, also=(), options=None, **attributes):
    """A case of one operator of the `.pdmodel` format. `inputs` maps slots to inputs or lists."""
    slots = {slot: x if isinstance(x, list) else [x] for slot, x in inputs.items()}

    def build(*variables):
        remaining = iter(variables)
        given = {slot: [next(remaining) for _ in items] for slot, items in slots.items()}
        return append_op(op, given, outputs, **attributes)

    flat = [x for items in slots.values() for x in items]
    return case(build, *flat, also=also, only=OLD, **options or {})


def append_op(op, inputs, outputs="Out", **attributes):
    """Add an operator of the `.pdmodel` format, and return its results.

    `outputs` names slots, a slot once for each variable in it. One with `_` before it is left out
    of the results.
    """
    block = paddle.static.default_main_program().current_block()
    slots, results = {}, []
    for slot in outputs.split():
        variable = block.create_var(name=paddle.utils.unique_name.generate(op), dtype="float32")
        slots.setdefault(slot.lstrip("_"), []).append(variable)
        if not slot.startswith("_"):
            results.append(variable)
    block.append_op(type=op, inputs=inputs, outputs=slots, attrs=attributes)
    return results if len(results) > 1 else results[0]


def given(values, dtype=None, *, free=(), lod=()):
    """An input with these values, whose sizes are left open along the axes in `free`."""
    array = np.array(values, dtype)
    if dtype is None and array.dtype == np.float64:
        array = array.astype(np.float32)
    declared = [-1 if axis in free else size for axis, size in enumerate(array.shape)]
    return Input(array, declared, list(lod))


def normal(*shape, seed=0, dtype="float32", lod=()):
    """A random input. A negative size is left open in the model, and its magnitude is fed."""
    return _drawn(shape, seed, dtype, lod, lambda rng, sizes: rng.standard_normal(sizes))


def uniform(low, high, *shape, seed=0, dtype="float32", lod=()):
    return _drawn(shape, seed, dtype, lod, lambda rng, sizes: rng.uniform(low, high, sizes))


def integers(low, high, *shape, seed=0, dtype="int64", lod=()):
    return _drawn(shape, seed, dtype, lod, lambda rng, sizes: rng.integers(low, high, sizes))


def _drawn(shape, seed, dtype, lod, draw):
    sizes = [abs(size) for size in shape]
    values = np.asarray(draw(np.random.default_rng([seed, *sizes]), sizes))
    if values.dtype.kind == "f":
        values = values.astype(np.float16)  # Few digits compress well.
    return given(values, dtype, free=[axis for axis, size in enumerate(shape) if size < 0], lod=lod)


def weight(*shape, seed=1, low=-1, high=1):
    """A parameter of the program that is being built."""
    values = paddle.nn.initializer.Assign(uniform(low, high, *shape, seed=seed).array)
    return paddle.static.create_parameter(list(shape), "float32", default_initializer=values)

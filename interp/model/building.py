"""`build`: a Python function of `Tensor`s as a `Model`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from interp.formats.source import Source
from interp.ir.dims import Dim
from interp.ir.graph import Graph, Value
from interp.ir.types import UNKNOWN, TensorType
from interp.model.inputs import convert_input
from interp.model.interface import as_dim
from interp.model.model import Model
from interp.ops.literals import as_dtype
from interp.ops.registry import qualified_name
from interp.ops.tensor import Operand
from interp.shapes.tracing import Trace, frozen_copy
from interp.support.errors import InputError, ModelError

InputTypes: TypeAlias = Mapping[str, tuple[DTypeLike, Sequence[Dim | str]]]


def build(
    function: Callable[..., Any],
    inputs: InputTypes,
    weights: Mapping[str, ArrayLike] | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    optimize: bool = True,
) -> Model:
    """Build a model by tracing `function`, which is called once, with a `Tensor` for each name.

    Each input is given as `(dtype, shape)`, where a size is a number or a symbol's name. The
    function returns a dict of the outputs by name, or one tensor, which is then called "output".
    """
    if not (callable(function) and isinstance(weights, Mapping | None)):
        raise InputError("build takes a function, and dicts of its inputs and weights by name")
    declared = declare_inputs(inputs)
    stored = [_weight(name, array) for name, array in (weights or {}).items()]
    trace = Trace(getattr(function, "__name__", "the function"))
    given = [*declared, *stored]
    nodes, outputs = trace.nodes(
        lambda: _by_name(function(**{value.name: trace.tensor(value) for value in given}))
    )
    require_distinct_names([*given, *outputs])
    source = Source(
        Graph(declared, nodes, outputs),
        "python",
        output_hints=[UNKNOWN] * len(outputs),
        operator_counts=Counter(qualified_name(node.op.domain, node.op.name) for node in nodes),
        weights=stored,
    )
    return Model(source, device, threads, optimize=optimize)


def declare_inputs(types: InputTypes) -> list[Value]:
    if not isinstance(types, Mapping):
        raise InputError(f"inputs are declared in a dict by name, not a {type(types).__name__}")
    return [Value(name, _input_type(name, given)) for name, given in types.items()]


def require_distinct_names(values: Sequence[Value]) -> None:
    for name, count in Counter(value.name for value in values).items():
        if count > 1 or not (name and isinstance(name, str)):
            raise ModelError(f"each value needs a name of its own, which {name!r} is not")


def _input_type(name: str, given: object) -> TensorType:
    match given:
        case (dtype, [*shape]):
            try:
                return TensorType(as_dtype(dtype), map(as_dim, shape))
            except InputError as error:
                raise InputError(f'the input "{name}" {error}') from error
    raise InputError(
        f'the input "{name}" needs a dtype and a shape, as in ("float32", ["batch", 3]), '
        f"but has {given!r}"
    )


def _weight(name: str, given: ArrayLike) -> Value:
    try:
        return Value.of(frozen_copy(convert_input(frozen_copy(given), UNKNOWN)), name)
    except (InputError, ValueError) as error:
        raise InputError(f'the weight "{name}" is not an array: {error}') from error


def _by_name(results: Any) -> Mapping[str, Operand]:
    if isinstance(results, tuple | list) or (isinstance(results, Mapping) and not results):
        raise ModelError("must return one tensor, or a dict of them by name")
    return results if isinstance(results, Mapping) else {"output": results}

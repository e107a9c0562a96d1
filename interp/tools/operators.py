"""The operators that a model file may use, read from the registry."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from interp.autodiff.reverse import has_gradient
from interp.backends import native_operators
from interp.formats.converters import converter
from interp.ops.operator import Operator
from interp.ops.registry import find_operator
from interp.support.errors import UnsupportedError

Gradient: TypeAlias = Literal["rule", "expansion", "zero"]


@dataclass(frozen=True)
class OperatorInfo:
    name: str
    domain: str
    opsets: list[int]
    """The opsets in which its definition changed. Each holds until the next."""
    native: bool
    expansion: bool
    """Whether it is written in other operators, whose kernels it can run on."""
    gradient: Gradient | None


def list_operators(device: str = "cpu", containing: Sequence[str] = ()) -> list[OperatorInfo]:
    """List all operators by domain and name, or those whose names contain one of some words."""
    native = native_operators(device)
    operators = []
    for key, opsets in converter("onnx").known_opsets().items():
        if containing and not any(word.lower() in key.lower() for word in containing):
            continue
        domain, _, name = key.rpartition("::")
        cls = find_operator(key)
        expansion = cls.defines("expand") if cls else key != "Constant"
        gradient = _gradient_of(cls) if cls else "expansion" if expansion else None
        operators.append(
            OperatorInfo(name, domain or "ai.onnx", opsets, key in native, expansion, gradient)
        )
    if not operators:
        raise UnsupportedError(f"no operator's name contains {' or '.join(containing)}")
    return sorted(operators, key=lambda info: (info.domain, info.name))


def _gradient_of(cls: type[Operator]) -> Gradient | None:
    if not has_gradient(cls):
        return None
    return "rule" if cls.defines("grad") else "zero" if cls.piecewise_constant else "expansion"


def as_rows(operators: Iterable[OperatorInfo]) -> list[tuple[str, ...]]:
    return [("operator", "domain", "opsets", "native", "expansion", "gradient")] + [
        (
            info.name,
            info.domain,
            ", ".join(map(str, info.opsets)),
            *("yes" if has else "-" for has in (info.native, info.expansion)),
            info.gradient or "-",
        )
        for info in operators
    ]


def as_markdown(operators: Iterable[OperatorInfo]) -> str:
    heading, *rows = as_rows(operators)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))

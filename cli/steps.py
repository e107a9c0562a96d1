"""The nodes of a run, as `--trace` and `--check-finite` print them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .terminal import one_line, show

if TYPE_CHECKING:
    from interp.model.stepping import Step
    from interp.tools.debugging.finite import NonFinite


def show_steps(steps: Iterable[Step]) -> None:
    """Print each node as it runs, so that all before a failure is seen."""
    show(_line("min", "max", "mean", "non-finite", "node"))
    for step in steps:
        for name, found in describe_step(step, "outputs")["outputs"].items():
            numbers = (_number(found[key]) for key in ("min", "max", "mean"))
            node = f"{'  ' * len(step.path)}{step}"
            result = "" if step.label.endswith(f'producing "{name}"') else f'"{name}" '
            show(_line(*numbers, f"{found['non_finite']:,}", f"{node}: {result}{found['type']}"))
    show()


def _line(*cells: str) -> str:
    return one_line("  ".join([*(cell.rjust(10) for cell in cells[:-1]), cells[-1]]))


def _number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def describe_step(step: Step, *roles: str) -> dict[str, Any]:
    from interp.tools.summary import describe_range

    values = {
        role: {k: describe_range(x) for k, x in getattr(step, role).items()} for role in roles
    }
    path = [frame._asdict() for frame in step.path]
    return {
        "label": step.label,
        "operator": step.operator,
        "name": step.name,
        "path": path,
        **values,
    }


def describe_finding(found: NonFinite) -> dict[str, Any]:
    steps = {"step": found.step, "becomes_nan": found.becomes_nan}
    described = {k: step and describe_step(step, "inputs", "outputs") for k, step in steps.items()}
    return vars(found) | described | {"message": str(found)}

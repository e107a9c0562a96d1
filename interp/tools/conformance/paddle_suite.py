"""The cases of `paddle_table`, each as a `.pdmodel` with fixed sizes and with open ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from interp.formats.converters import converter
from interp.model.loading import load
from interp.ops.paddle.rules import Stored
from interp.support.errors import ShapeError

from .cases import Case
from .compare import agrees, differences
from .engines import Settings
from .paddle_table import Refusal, Row, all_rows

_RTOL, _ATOL = 1e-5, 1e-6


@dataclass(frozen=True)
class RuleCase(Case):
    row: Row

    def operator(self) -> str:
        return self.row.operator


def suite_cases(name: str) -> list[Case]:
    return [RuleCase(name, f"{row.operator}_{row.name}", row) for row in all_rows()]


def failures(row: Row, settings: Settings) -> Iterator[str]:
    for open_sizes in (False, True):
        if not isinstance(row.expected, Refusal):
            yield from _differences(row.expected, *_answer(row, settings, open_sizes=open_sizes))
            continue
        try:
            _answer(row, settings, open_sizes=open_sizes)
        except ShapeError as error:
            # Open sizes leave a range open too, so only the refusal itself is asked of them.
            words = (row.operator, *(() if open_sizes else row.expected.words))
            yield from (f"the error lacks {w!r}: {error}" for w in words if w not in str(error))
        else:
            yield "is accepted, but must be refused"


def program_of(row: Row, *, open_sizes: bool = False, **options: Any) -> bytes:
    inputs = {
        slot: Stored(x.dtype, (-1,) * len(x.shape) if open_sizes else x.shape)
        for slot, x in feeds_of(row).items()
    }
    outputs = {"Y" if row.operator == "unstack" else "Out": [f"y{i}" for i in range(row.outputs)]}
    write = converter("paddle").write_operation
    return write(row.operator, inputs, outputs, row.attributes, **options)


def feeds_of(row: Row) -> dict[str, Any]:
    return dict(zip("XY", row.inputs, strict=False))


def _answer(row: Row, settings: Settings, *, open_sizes: bool) -> tuple[list[Any], list[Any]]:
    """The results, and their types as inference gives them."""
    program, feeds = program_of(row, open_sizes=open_sizes), feeds_of(row)
    model = load(
        program,
        settings.device,
        settings.threads,
        optimize=settings.optimize,
        paddle_rules="classic",
    )
    results = model.run(feeds)
    inferred = model.infer_shapes({name: x.shape for name, x in feeds.items()})
    return list(results.values()), [inferred[name].type for name in results]


def _differences(expected: list[Any], results: list[Any], inferred: list[Any]) -> Iterator[str]:
    for wanted, result, type_ in zip(expected, results, inferred, strict=True):
        yield from differences(np.asarray(result), np.asarray(wanted), _RTOL, _ATOL)
        if (lod := getattr(result, "lod", None)) != (wanted_lod := getattr(wanted, "lod", None)):
            yield f"has the LoD {lod}, not {wanted_lod}"
        if not agrees(type_, np.asarray(wanted)):
            yield f"is inferred as {type_}"

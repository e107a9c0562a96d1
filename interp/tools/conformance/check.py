"""One case, run and judged."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from interp.ir.types import type_of
from interp.support.errors import Error

from .cases import Case, FolderCase
from .compare import agrees, differences, is_complete
from .engines import Engine, Settings
from .gradients import gradient_report
from .onnx_data import fed_inputs, read_values, with_constants
from .paddle_suite import RuleCase, failures

_MAX_MESSAGE = 400


@dataclass(frozen=True)
class Verdict:
    failure: str | None = None
    unknown_dims: bool = False
    """Shape inference left a dim of an output open."""


def check_case(case: Case, engine: Engine, settings: Settings) -> Verdict:
    try:
        if isinstance(case, RuleCase):
            return Verdict(next(failures(case.row, settings), None))
        assert isinstance(case, FolderCase)
        model = onnx.load(case.model)
        verdicts = [
            _check_gradients(model, folder, settings)
            if settings.gradients
            else _check(case, model, folder, engine, settings.constants)
            for folder in case.data_sets()
        ]
    except Exception as error:  # Whatever an engine raises is the failure of this case.
        return Verdict(" ".join(f"{type(error).__name__}: {error}".split())[:_MAX_MESSAGE])
    if not verdicts:
        return Verdict("there is no test_data_set_0")
    return max(verdicts, key=lambda verdict: (verdict.failure is not None, verdict.unknown_dims))


def _check_gradients(model: onnx.ModelProto, folder: Path, settings: Settings) -> Verdict:
    report = gradient_report(model, read_values(folder, "input", fed_inputs(model.graph)), settings)
    return Verdict(next((str(each) for each in report.findings if not each.passed), None))


def _check(
    case: FolderCase, model: onnx.ModelProto, folder: Path, engine: Engine, constants: bool
) -> Verdict:
    inputs = read_values(folder, "input", fed_inputs(model.graph))
    expected = read_values(folder, "output", model.graph.output)
    if not expected:
        raise Error(f"{folder.name} has no output_0.pb")
    answer = engine.answer(*(with_constants(model, inputs) if constants else (model, inputs)))
    names = [output.name for output in model.graph.output]
    if len(answer.outputs) != len(names):
        return Verdict(f"there are {len(answer.outputs)} outputs, not {len(names)}")
    for name, real in expected.items():
        index = names.index(name)
        for difference in differences(answer.outputs[index], real, *case.tolerances()):
            return Verdict(f'"{name}" {difference}')
        if answer.inferred and not agrees(answer.inferred[index], real):
            return Verdict(f'"{name}" is {type_of(real)}, but inferred {answer.inferred[index]}')
    return Verdict(unknown_dims=not all(map(is_complete, answer.inferred or ())))

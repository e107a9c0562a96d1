"""Which files make up a model."""

import os
import re
from pathlib import Path

from interp.support.errors import ModelError

_OLD_PROGRAM = "__model__"
_OLD_PARAMETERS = ("__params__", "params")
_JSON = re.compile(rb'[\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*"|[ -~\s]{0,256}"base_code"')
_PIR = re.compile(rb'"(base_code|program)"\s*:\s*\{')


def is_json(data: bytes) -> bool:
    """Return whether `data` is JSON, in UTF-8 or UTF-16, with or without a byte order mark."""
    return bool(_JSON.match(data))


def file_with_prefix(prefix: Path) -> Path | None:
    """Return the program saved under `prefix`, or else its weights, for reading to refuse."""
    if program := _program_with_prefix(prefix):
        return program
    weights = (Path(f"{prefix}{suffix}") for suffix in (".pdiparams", ".pdparams"))
    return next(filter(os.path.isfile, weights), None)


def files_in(folder: Path) -> list[Path]:
    """Return one file for each model in a folder."""
    if os.path.isfile(folder / _OLD_PROGRAM):  # noqa: PTH113 - unlike Path's, it never raises.
        return [folder / _OLD_PROGRAM]
    prefixes = sorted({path.with_suffix("") for path in folder.glob("*.*")})
    programs = list(filter(None, map(_program_with_prefix, prefixes)))
    return programs or list(filter(None, map(file_with_prefix, prefixes)))


def program_beside(parameters: Path) -> Path:
    if program := _program_with_prefix(parameters.with_suffix("")):
        return program
    if (old := parameters.with_name(_OLD_PROGRAM)).is_file():
        return old
    stem = parameters.stem
    raise ModelError(
        f"holds parameters, but their program is missing: {stem}.pdmodel or {stem}.json"
    )


def parameter_file_name(program: Path) -> str:
    return _OLD_PARAMETERS[0] if program.name == _OLD_PROGRAM else f"{program.stem}.pdiparams"


def parameters_in(folder: Path, program: Path | None) -> str | None:
    """Return the file of all parameters, which may be missing. None if each has its own.

    A program that is given as bytes has no name, and takes the only such file.
    """
    if program and program.name != _OLD_PROGRAM:
        return parameter_file_name(program)
    names = [] if program else sorted(path.name for path in folder.glob("*.pdiparams"))
    if len(names) > 1:
        raise ModelError(f"could have its parameters in any of {', '.join(names)}")
    return next((n for n in (*names, *_OLD_PARAMETERS) if os.path.lexists(folder / n)), None)


def _program_with_prefix(prefix: Path) -> Path | None:
    """Return the program saved under `prefix`. Like Paddle, prefer PIR if both formats exist."""
    newer, older = Path(f"{prefix}.json"), Path(f"{prefix}.pdmodel")
    if os.path.isfile(newer) and os.access(newer, os.R_OK):  # noqa: PTH113
        with newer.open("rb") as file:
            if _PIR.search(file.read(256).replace(b"\0", b"")):
                return newer
    return older if os.path.isfile(older) else None  # noqa: PTH113

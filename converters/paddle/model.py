"""Whole Paddle models."""

from collections import Counter
from pathlib import Path

from interp.formats.folder import ModelFolder
from interp.formats.source import Source
from interp.ir.dtypes import Array
from interp.ops.paddle.rules import Choice
from interp.support.errors import Error, ModelError
from interp.support.limits import NODES

from .builder import GraphBuilder
from .desc import read_desc
from .files import is_json, parameter_file_name, parameters_in, program_beside
from .parameters import PICKLE, is_pickle, is_record, read_parameters
from .pir import read_pir
from .program import Program
from .translator import add_block, require_known


def read_model(source: Path | bytes, folder: Path | None = None, rules: Choice = "auto") -> Source:
    """Read a program of either format, and the parameters that lie beside it."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            source = program_beside(source) if is_record(file.read(4)) else source
    program = _read_program(source.read_bytes() if isinstance(source, Path) else source)
    if not program.main.results:
        raise ModelError("has no fetch operators: export the model for inference")
    counts = Counter(operation.name for operation in program.main.walk())
    NODES.require(counts.total())
    require_known(program.format, counts)
    builder = GraphBuilder(program, _parameters(source, folder, program), rules)
    graph, scope = builder.graph(add_block), builder.outermost
    version = "3" if program.format == "pir" else ".".join(map(str, program.version))
    return Source(
        graph,
        "paddle",
        output_hints=list(map(builder.declared_type, program.main.results)),
        operator_counts=counts,
        weights=list(builder.weights),
        metadata={"producer": f"PaddlePaddle {version}"},
        lods={value.name: origin for value, origin in scope.lods.items() if origin and value.name},
        offsets={value.name: origin for origin, value in scope.offsets.items()},
    )


def external_files(path: Path) -> list[str]:
    """Return the file of a program's parameters. For a damaged program, return none."""
    try:
        program = _read_program(path.read_bytes())
    except Error:
        return []
    return [parameter_file_name(path)] if program.parameters else []


def _read_program(data: bytes) -> Program:
    if is_pickle(data):
        raise ModelError(PICKLE)
    if is_record(data):
        raise ModelError("holds parameters, and no program")
    return read_pir(data) if is_json(data) else read_desc(data)


def _parameters(source: Path | bytes, named: Path | None, program: Program) -> dict[str, Array]:
    if not program.parameters:
        return {}
    if not (folder := ModelFolder.of(source, named)):
        raise ModelError(
            "keeps its parameters in another file, so it must be loaded from its path, "
            "or with folder="
        )
    types = {name: program.types[name] for name in program.parameters}
    if combined := parameters_in(folder.path, source if isinstance(source, Path) else None):
        return read_parameters(folder, combined, types)
    return {name: read_parameters(folder, name, {name: types[name]})[name] for name in types}

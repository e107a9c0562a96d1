"""The onnx package's suites, cached as folders where it ships none."""

import atexit
import json
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from interp.support.folders import cache_folder

from .onnx_data import fed_inputs, write_data_set

_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


def suite_folder(name: str) -> Path | None:
    """Return the folder of a suite's cases, or None if the installed onnx lacks it."""
    if name in _WRITERS:
        return _cached(f"onnx-{onnx.__version__}-{name}", _WRITERS[name])
    return _DATA / name if (_DATA / name).is_dir() else None


def _cached(name: str, write: Callable[[Path], None]) -> Path:
    """Return a cache folder, which appears whole by a rename. In a race, the first writer wins."""
    folder = cache_folder() / "conformance" / name
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=folder.parent))
    except OSError:
        scratch = Path(tempfile.mkdtemp())
        folder = scratch / name
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    draft = scratch / "draft"
    write(draft)
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    return folder


def _write_node_cases(root: Path) -> None:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # The generators overflow on purpose.
        cases = load_model_tests(kind="node")
    for case in cases:
        assert case.model and case.data_sets
        folder = _start_case(root / case.name, case.model, {"rtol": case.rtol, "atol": case.atol})
        for index, (inputs, outputs) in enumerate(case.data_sets):
            write_data_set(folder / f"test_data_set_{index}", case.model.graph, inputs, outputs)


def _write_light_models(root: Path) -> None:
    # Their stored outputs are those for a ramp from 0 to 1.
    for path in (_DATA / "light").glob("light_*.onnx"):
        name, model = path.stem.replace("light_", "test_"), onnx.load(path)
        settings = json.loads((_DATA / "real" / name / "data.json").read_bytes())
        folder = _start_case(root / name, model, {key: settings[key] for key in ("rtol", "atol")})
        inputs = [_ramp(declared) for declared in fed_inputs(model.graph)]
        outputs = [onnx.load_tensor(p) for p in sorted(path.parent.glob(f"{path.stem}_output_*"))]
        write_data_set(folder / "test_data_set_0", model.graph, inputs, outputs)


def _ramp(declared: onnx.ValueInfoProto) -> object:
    shape = [dim.dim_value or 1 for dim in declared.type.tensor_type.shape.dim]
    return np.linspace(0, 1, math.prod(shape), endpoint=False, dtype=np.float32).reshape(shape)


def _start_case(folder: Path, model: onnx.ModelProto, tolerances: dict[str, float]) -> Path:
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "data.json").write_text(json.dumps(tolerances))
    return folder


_WRITERS = {"node": _write_node_cases, "light": _write_light_models}

"""Our kernels and declarations against NVIDIA's own compiler and headers, which need no GPU."""

import ctypes
import re
import sys
from functools import cache
from itertools import chain
from pathlib import Path

import pytest

import interp
from interp.backends import cuda_device
from interp.backends.cuda.codegen import compiler
from interp.backends.cuda.codegen.compiler import SOURCE_FILES, Compiler
from interp.backends.cuda.codegen.structs import ENTRY
from interp.backends.cuda.conv import cudnn
from interp.backends.cuda.gemm import cublas
from tests.cuda.cases import FAMILIES
from tests.cuda.checks import loaded

pytestmark = pytest.mark.cuda
_compiler = cache(Compiler)


def _sources(machine, monkeypatch, make):
    """Return the code of the kernels that a model needs."""
    found = []
    monkeypatch.setattr(machine, "runs_work", False)
    device, (proto, feeds) = cuda_device("cuda"), make()
    load = device.function
    with monkeypatch.context() as patch:
        patch.setattr(device, "cudnn", None)
        patch.setattr(device, "function", lambda source: found.append(source) or load(source))
        loaded(proto, "cuda").run(feeds)
    return found


@pytest.mark.stand_in
@pytest.mark.parametrize("family", FAMILIES)
def test_each_kernel_compiles_for_turing_ampere_and_hopper(machine, monkeypatch, family):
    """A family is compiled as one file, which halves the time. Its first kernel is unchanged."""
    from tests.cuda.stand_in.builds import set_apart

    needed = [_sources(machine, monkeypatch, make) for make in FAMILIES[family]]
    assert all(needed)
    first, *others = dict.fromkeys(chain(*needed))
    text = "".join([first, *map(set_apart, others)])
    entries = re.findall(r"__launch_bounds__\(\d+\) (\w+)", text)
    assert entries[0] == ENTRY and len(set(entries)) == 1 + len(others)
    for capability in ("75", "80", "90"):
        code = _compiler(capability)(text)
        assert code.startswith(b"\x7fELF") and all(name.encode() in code for name in entries)


@pytest.mark.stand_in
def test_the_cases_leave_out_no_kernel(machine, monkeypatch):
    text = "".join(chain(*(_sources(machine, monkeypatch, each[0]) for each in FAMILIES.values())))
    own = "".join(path.read_text("utf-8") for path in SOURCE_FILES if path.suffix == ".cu")
    structs = re.split(r"(?m)^(?:template .*)?struct ", own)[1:]
    offered = {s.split()[0] for s in structs if re.search(r"void (run|store)\(|N> load\(", s)}
    assert len(offered) > 10
    assert {name for name in offered if f"{name}<" not in text} == set()


def test_an_error_of_the_compiler_comes_with_its_log():
    with pytest.raises(interp.DeviceError, match=r'(?s)COMPILATION.*"nonsense" is undefined'):
        _compiler("80")("__global__ void kernel() { nonsense(); }")


def _headers(*patterns):
    """Return the text of headers from NVIDIA's wheels, without comments."""
    paths = [
        path
        for pattern in patterns
        for folder in sys.path
        for path in Path(folder).glob(f"nvidia/*/include/{pattern}")
    ]
    if not all(any(path.match(pattern) for path in paths) for pattern in patterns):
        pytest.skip(f"{patterns[0]} is not installed")
    text = "".join(path.read_text("utf-8", "replace") for path in paths)
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def _kind(parameter):
    if re.search(r"[*\[]|Handle_t|Descriptor_t|Stream_t|nvrtcProgram", parameter):
        return "*"
    return "size" if "size_t" in parameter else "long" if "long long" in parameter else "int"


@pytest.mark.parametrize(
    ("module", "headers"),
    [
        (compiler, ["nvrtc.h"]),
        (cublas, ["cublas_api.h", "library_types.h"]),
        (cudnn, ["cudnn_cnn.h", "cudnn_ops.h", "cudnn_graph.h"]),
    ],
    ids=["nvrtc", "cublas", "cudnn"],
)
def test_signatures_and_constants_are_those_of_the_headers(module, headers):
    text = _headers(*headers)
    for function, signature in module.SIGNATURES.items():
        parameters = re.search(rf"\b{function}\((.*?)\)", text, re.DOTALL)[1].split(",")
        assert " ".join(map(_kind, parameters)) == signature, function
    for name in filter(re.compile("CU(DA|BLAS|DNN)_").match, vars(module)):
        assert int(re.search(rf"\b{name}\s*=\s*(-?\d+)", text)[1]) == getattr(module, name), name


@pytest.mark.parametrize(
    "direction", [cudnn.FORWARD, cudnn.BACKWARD_DATA, cudnn.BACKWARD_FILTER], ids=lambda d: d.name
)
def test_cudnn_takes_its_operands_and_numbers_its_algorithms_as_we_do(direction):
    text, short = _headers("cudnn_cnn.h", "cudnn_ops.h"), direction.name.replace("Forward", "Fwd")
    short = short.replace("Backward", "Bwd")
    parameters = re.search(rf"cudnnConvolution{direction.name}\((.*?)\)", text, re.DOTALL)[1]
    assert re.findall(r"void \*d?([xwy])\b", parameters) == [
        "xwy"[role] for role in direction.roles
    ]
    listed = re.search(rf"{{([^{{}}]*)}}\s*cudnnConvolution{short}Algo_t", text)[1]
    names = {int(number): name for name, number in re.findall(r"ALGO_(\w+)\s*=\s*(\d+)", listed)}
    assert all(re.fullmatch(r"\w*GEMM|\d", names[number]) for number in direction.algorithms)
    fields = re.search(rf"{{([^{{}}]*)}}\s*cudnnConvolution{short}AlgoPerf_t", text)[1]
    assert re.findall(r"(\w+)(?:\[3\])?;", fields) == [
        name for name, _ in cudnn.Performance._fields_
    ]
    assert ctypes.sizeof(cudnn.Performance) == 48

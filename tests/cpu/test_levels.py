"""Which processor code is made for, and that code can be made for the others."""

from dataclasses import replace

import llvmlite.binding as llvm
import pytest

import interp
from interp.backends.cpu.codegen import compiler, elf
from interp.backends.cpu.codegen.compiler import object_code
from interp.backends.cpu.codegen.emit import Microkernel
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.codegen.kernel import Kernel
from interp.backends.cpu.codegen.loader import address_of
from interp.backends.cpu.elementwise import tiling as sweeps
from interp.backends.cpu.launch import table
from interp.backends.cpu.prebuild import catalogue
from interp.backends.cpu.target import LEVELS, Processor, baseline_processor
from tests.cpu.native import Native
from tests.cpu.sketch import quarters, text_model
from tests.helpers import assert_close

AVX512 = Processor(LEVELS["avx512"], "x86_64-unknown-linux-gnu", LEVELS["avx512"].baseline)
NEON = Processor(LEVELS["neon"], "aarch64-unknown-linux-gnu", LEVELS["neon"].baseline)
ELF_MACHINES = {AVX512: 62, NEON: 183}

_BODY = """c = Conv<pads=[1, 1, 1, 1]>(x, w); g = Gelu(c); d = Conv<group=64>(g, taps);
    m = MaxPool<kernel_shape=[2, 2]>(d); a = AveragePool<kernel_shape=[2, 2]>(m);
    across = ReduceMax(a, last); along = ReduceMean(a, second); n = LayerNormalization(a, one);
    t = Transpose<perm=[0, 1, 3, 2]>(n); s = MatMul(n, t); p = Softmax(s); o = Add(p, n);
    l = LogSoftmax(o); b = Less(l, along); e = Exp(l); h = Where(b, e, across); y = Cast<to=7>(h)"""
MODEL = text_model(
    "float[n, 3, 7, 7] x",
    _BODY,
    w=quarters(64, 3, 3, 3),
    taps=quarters(64, 1, 2, 2),
    last=[-1],
    second=[1],
    one=quarters(4),
)
"""It uses every kind of microkernel that the main kernels call."""


def _microkernels(level, monkeypatch, model=MODEL, feeds=None):
    """Those that a model is lowered to, for the vectors and tiles of `level`."""
    found = {}

    def recording(function, target):
        found[function] = None
        return address_of(function, host_processor() if isinstance(function, Kernel) else target)

    monkeypatch.setattr(table, "address_of", recording)
    Native(model, replace(host_processor(), level=level))(feeds or {"x": quarters(2, 3, 7, 7)})
    return [function for function in found if isinstance(function, Microkernel)]


def _assert_compiles(function, target):
    llvm.initialize_all_targets()
    try:
        llvm.Target.from_triple(target.triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot make code for {target.triple}")
    code = object_code(function, target, "entry_of_the_test")
    assert code.startswith(b"\x7fELF")
    assert code[18] == ELF_MACHINES[target]
    assert b"entry_of_the_test" in code


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.level.name)
def test_microkernels_compile(target, monkeypatch):
    microkernels = _microkernels(target.level, monkeypatch)
    names = """gemmmicrokernel depthwisemicrokernel formula transposition reducealong reduceacross
        softmax logsoftmax normalize"""
    assert {microkernel.name for microkernel in microkernels} >= set(names.split())
    for microkernel in microkernels:
        _assert_compiles(microkernel, target)


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.level.name)
def test_microkernels_of_convolutions_compile(target, monkeypatch):
    body = """a = Conv<pads=[9, 9, 9, 9]>(x, w); b = Conv(a, square); c = Conv(b, single);
        d = CumSum(c, last); y = ScatterND(d, first, d)"""
    weights = {"w": (32, 3, 3, 3), "square": (32, 32, 3, 3), "single": (1, 32, 3, 3)}
    constants = {name: quarters(*shape) + 0.1 for name, shape in weights.items()}
    model = text_model("float[2, 3, 7, 7] x", body, last=-1, first=[[1], [0]], **constants)
    microkernels = _microkernels(target.level, monkeypatch, model)
    names = "interleave transform accuracycheck directfallback narrowmicrokernel"
    names += " epilogueformula runningsum scatterrows"
    assert {microkernel.name for microkernel in microkernels} >= set(names.split())
    for microkernel in microkernels:
        _assert_compiles(microkernel, target)


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.level.name)
def test_microkernels_of_attention_gradients_compile(target, monkeypatch):
    proto = text_model("float[1, 2, 7, 9] x", "y = Attention<is_causal=1, softcap=2.0>(x, x, x)")
    feeds = dict.fromkeys(("x", "y@grad"), quarters(1, 2, 7, 9))
    microkernels = _microkernels(
        target.level, monkeypatch, interp.load(proto).gradient(["y"]), feeds
    )
    names = "rescaledsum backwardpreprocess softmaxgradient inplaceadd"
    assert {microkernel.name for microkernel in microkernels} >= set(names.split())
    for microkernel in microkernels:
        _assert_compiles(microkernel, target)


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.level.name)
def test_microkernels_of_transformers_compile(target, monkeypatch):
    body = """p = MatMul(x, w); a = Attention(p, p, p, m); y = Relu(a); n = Cast<to=7>(m);
        z = ReduceSum(n); u, v = Split<axis=1, num_outputs=2>(zipped)"""
    inputs = "float[1, 2, s, 9] x, float[s, s] m, float[300, 2] zipped"
    model = text_model(inputs, body, "y z u v", w=quarters(9, 21))
    monkeypatch.setattr(sweeps, "_STREAMED_BYTES", 1)
    feeds = {"x": quarters(1, 2, 7, 9), "m": quarters(7, 7), "zipped": quarters(300, 2)}
    microkernels = _microkernels(target.level, monkeypatch, model, feeds)
    names = """gemvmicrokernel keydots blocksoftmax valuesums partialmerge stridedgemm absmax
        onlinesoftmax softmaxdivision maskbounds streaming rowprefetch reduceintegers
        deinterleave"""
    assert {microkernel.name for microkernel in microkernels} >= set(names.split())
    for microkernel in microkernels:
        _assert_compiles(microkernel, target)


@pytest.mark.skipif(
    not host_processor().triple.startswith("x86_64"), reason="numba targets the host"
)
def test_kernels_compile_for_avx512(monkeypatch):
    if elf.IS_NATIVE:
        monkeypatch.setattr(compiler, "load", lambda _: pytest.fail("it takes LLVM to link them"))
    found = catalogue.kernels()
    assert {"gemm", "blockwise", "run_steps"} <= {kernel.name for kernel in found}
    target = baseline_processor(LEVELS["avx512"], host_processor().triple)
    assert all(address_of(kernel, target) for kernel in found)  # Loading it runs none of it.


def test_the_host_gets_its_highest_level(monkeypatch):
    monkeypatch.delenv("INTERP_CPU", raising=False)
    features = host_processor().features.split(",")
    usable = (level for level in LEVELS.values() if all(f"+{f}" in features for f in level.needs))
    assert host_processor().level == next(usable)


def test_a_lower_level_is_honoured(monkeypatch):
    proto = text_model("float[n, 9] x", "p = MatMul(x, w); y = Floor(p)", w=quarters(9, 21))
    feeds, used = {"x": quarters(7, 9)}, set()
    monkeypatch.setenv("INTERP_CPU", " Portable")
    monkeypatch.setattr(table, "address_of", lambda f, t: used.add(t.level) or address_of(f, t))
    actual, expected = (interp.load(proto, optimize=on).run(feeds)["y"] for on in (True, False))
    assert_close(actual, expected, rtol=0, atol=0)
    assert used == {LEVELS["portable"]}


@pytest.mark.parametrize("name", ["avx3", "neon" if "x86" in host_processor().triple else "avx2"])
def test_a_level_that_cannot_run_is_refused(name, monkeypatch):
    monkeypatch.setenv("INTERP_CPU", name)
    with pytest.raises(interp.DeviceError, match=f"INTERP_CPU is '{name}'.* runs only .*portable"):
        interp.load(MODEL).run({"x": quarters(1, 3, 7, 7)})

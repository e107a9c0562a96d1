"""Code for processors that may not be at hand: it compiles, and to the intended instructions."""

import re
from dataclasses import replace

import numpy as np
import pytest

from interp.backends.cpu.codegen import compiler
from interp.backends.cpu.codegen.host import host_processor
from interp.backends.cpu.elementwise.block import OperandLayout
from interp.backends.cpu.elementwise.formula import Formula
from interp.backends.cpu.quantized import dot_products as dots
from interp.backends.cpu.quantized.dot_products import DotMicrokernel
from interp.backends.cpu.quantized.nbits.activations import BlockQuantizer
from interp.backends.cpu.quantized.nbits.embedding import ColumnDequantizer
from interp.backends.cpu.quantized.nbits.float_gemm import Dequantizer, NBitsGemv
from interp.backends.cpu.quantized.nbits.int8_microkernel import Int8Microkernel
from interp.backends.cpu.quantized.nbits.panels import PANEL_VECTORS, PanelFormat
from interp.backends.cpu.reduce.reduction import MinMax
from interp.backends.cpu.target import LEVELS, MAX_MR, Processor, feature_list
from interp.ir.dtypes import FLOAT16, FLOAT32
from interp.program.expressions import Term
from tests.cpu.native import Native
from tests.cpu.test_levels import AVX512, NEON
from tests.helpers import node_model

AVX2 = Processor(LEVELS["avx2"], AVX512.triple, LEVELS["avx2"].baseline)


def _assembly(microkernel, target):
    try:
        compiler.new_machine(target.triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot make code for {target.triple}")
    return compiler.assembly(microkernel, target, "entry")


def _dot_assembly(dot, target, feature):
    target = replace(target, features=feature_list([feature]))
    assert dot.is_supported(target)
    return _assembly(DotMicrokernel(target.level.tile_vectors, dot=dot), target)


@pytest.mark.parametrize(
    ("dot", "target", "feature", "instruction"),
    [
        (dots.SHORTS, AVX512, "avx512vnni", r"vpdpwssd\s+%zmm"),
        (dots.SHORTS, AVX512, "avx512bw", r"vpmaddwd\s+%zmm"),
        (dots.SHORTS, AVX2, "avxvnni", r"\{vex\}\s+vpdpwssd\s+%ymm"),
        (dots.SHORTS, AVX2, "avx2", r"vpmaddwd\s+%ymm"),
        (dots.BFLOAT16S, AVX512, "avx512bf16", r"vdpbf16ps\s+%zmm"),
        (dots.SIGNED_BYTES, NEON, "dotprod", r"sdot\s+v\d+\.4s"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_microkernel_uses_its_instruction(dot, target, feature, instruction):
    uses = re.findall(instruction, _dot_assembly(dot, target, feature))
    assert len(uses) >= MAX_MR * target.level.tile_vectors


@pytest.mark.parametrize(
    ("dot", "target", "feature", "instruction"),
    [
        (dots.BYTES, AVX512, "avx512vnni", "vpdpbusd"),
        (dots.BYTES, AVX2, "avxvnni", "vpdpbusd"),
        (dots.SMALL_BYTES, AVX512, "avx512bw", "vpmaddubsw"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_the_unsigned_operand_is_the_input(dot, target, feature, instruction):
    """The unsigned operand is the instruction's middle one, and the input is what is broadcast."""
    text = _dot_assembly(dot, target, feature)
    found = re.findall(rf"broadcast\w+\s+\S.*, (%[yz]mm\d+)\n.*{instruction}\s+(.*)", text)
    roles = [uses.split(", ")[-2] == x for x, uses in found if x in uses.split(", ")[:-1]]
    assert roles
    assert all(roles)


@pytest.mark.parametrize("dot", [dots.BYTES, dots.SHORTS], ids=lambda dot: dot.name)
@pytest.mark.parametrize(
    ("target", "cpu", "feature"),
    [(AVX512, "sapphirerapids", "avx512vnni"), (AVX2, "alderlake", "avxvnni")],
    ids=["avx512", "avx2"],
)
def test_vnni_is_not_split_up(dot, target, cpu, feature):
    assert "vpmadd" not in _dot_assembly(dot, replace(target, cpu=cpu), feature)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("target", "features", "instruction"),
    [
        (AVX512, ["avx512vnni"], r"vpdpbusd\s.*%zmm"),
        (AVX512, [], r"vpmaddubsw\s.*%zmm"),
        (AVX2, ["avxvnni"], r"\{vex\}\s+vpdpbusd\s.*%ymm"),
        (AVX2, [], r"vpmaddubsw\s.*%ymm"),
        (NEON, ["dotprod"], r"sdot\s+v\d+\.4s"),
        (NEON, [], r"mla\s+v\d+\.8h"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_int8_activations_use_the_best_instruction(target, features, instruction, bits):
    target = replace(target, features=feature_list([*target.level.needs, *features]))
    panels = PanelFormat(bits, 32, PANEL_VECTORS * target.lanes)
    microkernel = Int8Microkernel.best_for(target, panels)
    uses = re.findall(instruction, _assembly(microkernel, target))
    assert len(uses) >= microkernel.mr * PANEL_VECTORS


@pytest.mark.skipif(not host_processor().has("sse2"), reason="it is an x86 instruction")
def test_the_oldest_x86_multiplies_shorts_exactly():
    a, b = np.full((3, 9), 255, np.uint8), np.full((9, 5), -128, np.int8)
    proto, feeds = node_model("MatMulInteger", [a, b], constants=[1])
    (y,) = Native(proto, replace(host_processor(), level=LEVELS["portable"]))(feeds)
    assert (y == 9 * 255 * -128).all()


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.level.name)
def test_other_microkernels_compile(target):
    """They may call no function of a compiler's own library, which a process need not have."""
    row, result = OperandLayout(FLOAT32, "adjacent"), OperandLayout(FLOAT32, "repeated")
    chain = ["FromFloat16", "Sin", "Atan", "Pow", "Modulus", "ToFloat16"]
    terms = [
        Term(name, FLOAT16 if name == "ToFloat16" else FLOAT32, (i,) * (1 + (name in chain[3:5])))
        for i, name in enumerate(chain)
    ]
    formula = Formula((OperandLayout(FLOAT16, "adjacent"),) * 2, tuple(terms))
    panels = PanelFormat(4, 32, PANEL_VECTORS * target.lanes, "float16", "int8")
    readers = NBitsGemv(panels), Dequantizer(panels), ColumnDequantizer(panels)
    readers += BlockQuantizer(4, 32), Int8Microkernel.best_for(target, panels)
    for microkernel in (formula, MinMax((result, result, row)), *readers):
        text = _assembly(microkernel, target)
        assert "entry:" in text
        called = re.findall(r"(?:\scallq\s+\*?|\sbl\s+|:abs_g0_nc:)([a-z_]\w*)", text)
        assert set(called) <= {"memset"}

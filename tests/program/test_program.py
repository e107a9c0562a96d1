"""A program is plain data: it prints, compares, and survives a trip through bytes."""

import dataclasses
import json
import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import interp
from interp.backends import native_operators
from interp.backends.cpu.backend import CpuBackend
from interp.backends.cpu.gemm import packing
from interp.ops.control.tracing import Deferred
from interp.ops.nn import linear_attention
from interp.ops.nn.cells import RNN
from interp.ops.operator import Operator
from interp.ops.registry import all_operators, qualified_name
from interp.program.calls import Call, function_named
from interp.program.printer import show_program
from interp.program.program import Program
from interp.program.steps import DefinitionStep, StepInfo
from interp.runtime.linking import Executable
from interp.support.errors import FormatError
from interp.support.progress import on_compile
from models import digits
from tests.cpu.sketch import text_model
from tests.helpers import f32, i64, node_model, normal
from tests.program.lowered import lowered, run
from tests.program.remote import run_remotely

IMAGE = {"x": normal(2, 32, 20, 20)}
LAYER = text_model("float[n, 4] x", "p = MatMul(x, w); y = Relu(p)", w=normal(4, 8))
ROWS = {"x": normal(3, 4)}


def _image_model(body, **constants):
    return text_model("float[n, 32, h, w] x", body, **constants), IMAGE


def _node(op, *inputs, **attributes):
    return node_model(op, inputs, constants=range(1, len(inputs)), symbolic=True, **attributes)


def _bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


MODELS = {
    "direct": _image_model("c = Conv<strides=[2, 2]>(x, k); y = Gelu(c)", k=normal(8, 32, 1, 1)),
    "winograd": _image_model("c = Conv(x, k); y = Relu(c)", k=normal(32, 32, 3, 3)),
    "depthwise": _image_model("y = Conv<group=32>(x, k)", k=normal(32, 1, 3, 3)),
    "pool": _image_model("y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)"),
    "resize": _image_model('y = Resize<mode="linear">(x, , s)', s=f32([1, 1, 1.5, 2])),
    "attention": _image_model("y = Attention<is_causal=1>(x, x, x)"),
    "definition": _image_model('t = Einsum<equation="abcc->ab">(x); y = Acosh(t)'),
    "strings": _image_model("t = Cast<to=8>(x); y = StringConcat(t, s)", s=np.array(["é"], object)),
    "gather": _node("GatherElements", normal(3, 4), i64([[0, 2]]), axis=1),
    "recurrence": _node("GRU", normal(5, 2, 3), normal(1, 12, 3), normal(1, 12, 4), hidden_size=4),
    "integers": _node("MatMulInteger", _bytes(5, 9), _bytes(9, 7), np.uint8(3), np.uint8(100)),
    "bfloat16": _node("Add", *[normal(3, 20).astype(ml_dtypes.bfloat16)] * 2),
    "4 bits": _node(
        "com.microsoft::MatMulNBits",
        *(normal(3, 32), _bytes(8, 1, 16), normal(8)),
        K=32,
        N=8,
        block_size=32,
    ),
}


def _bits(arrays):
    return [y.tolist() if y.dtype == object else y.tobytes() for y in arrays]


@pytest.mark.parametrize(("proto", "feeds"), MODELS.values(), ids=MODELS)
def test_a_program_survives_a_trip_through_bytes(proto, feeds):
    program, sizes = lowered(proto, feeds)
    copy = Program.from_bytes(data := program.to_bytes())
    assert (copy, copy.to_bytes(), show_program(copy)) == (program, data, show_program(program))
    assert _bits(run(copy, sizes, feeds)) == _bits(interp.load(proto).run(feeds).values())


@pytest.mark.parametrize(("proto", "feeds"), MODELS.values(), ids=MODELS)
def test_lowering_gives_the_same_program_each_time(proto, feeds):
    assert lowered(proto, feeds)[0] == lowered(proto, feeds)[0]


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("p = MatMul(x, w); y = Relu(p)", normal(4, 8, seed=1)),
        ("p = MatMul(x, w); y = Abs(p)", normal(4, 8)),
    ],
    ids=["another weight", "another epilogue"],
)
def test_programs_that_differ_are_unequal(body, weights):
    other = text_model("float[n, 4] x", body, w=weights)
    assert lowered(other, ROWS)[0] != lowered(LAYER, ROWS)[0]


def test_lowering_compiles_and_packs_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("interp.backends.cpu.codegen.loader._addresses", {})
    monkeypatch.setattr(packing, "aligned_bytes", lambda _: pytest.fail("weights were packed"))
    compiled = []
    with on_compile(compiled.append):
        program, _ = lowered(LAYER, ROWS)
    assert (compiled, len(program.steps)) == ([], 1)


def test_a_step_says_what_it_reads_and_writes():
    program, _ = lowered(LAYER, ROWS)
    (step,), ((weights, recipe),) = program.steps, program.contents.items()
    assert [view.buffer for view in step.reads] == [*program.inputs, weights]
    assert [view.buffer for view in step.writes] == [program.outputs[0].buffer]
    assert np.array_equal(recipe.arguments[0], normal(4, 8))
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.reads = ()


def test_the_text_of_a_program():
    body = "[fc] p = MatMul(x, w); [act] r = Relu(p); [turn] t = Transpose(r); [top] y = Acosh(t)"
    model = interp.load(text_model("float[n, 4] x", body, w=normal(4, 8)))
    product, definition = interp.inspect(model).text("lowered").splitlines()
    assert product.startswith(
        "t0@0: float32[n, 8] = matmul(x: float32[n, 4], panels(float32[4, 8],"
    )
    assert product.endswith(') -> Relu(acc)  # MatMul "fc" + Relu "act"')
    read = "t0@0: float32[8, n] by [4, 32]"
    assert definition == f'g0: float32[8, n] = definition Acosh({read})  # Acosh "top"'


def test_a_definition_that_holds_functions_survives():
    """The gradient of a recurrence's step is traced from a method, with a direction bound to it."""
    cell = RNN(hidden_size=1)
    for function in partial(cell._scan_body, 0), linear_attention._scan_body:
        step = DefinitionStep(StepInfo(None, ()), Deferred(function=function), (), ())
        program = Program(None, (), (step,), (), {}, {})
        assert Program.from_bytes(program.to_bytes()) == program


def test_a_program_keeps_the_names_of_its_unnamed_sizes():
    program, sizes = lowered(text_model("float[?, 4] x", "y = Neg(x)"), ROWS)
    (y,) = run(Program.from_bytes(program.to_bytes()), sizes, ROWS)
    assert np.array_equal(y, -ROWS["x"])


def test_each_rule_is_for_an_operator():
    def keys(cls):
        return {qualified_name(cls.domain, cls.name)}.union(*map(keys, cls.__subclasses__()))

    all_operators()
    assert native_operators() | native_operators("cuda") <= set().union(
        *map(keys, Operator.__subclasses__())
    )


def test_a_program_links_only_for_its_target():
    program, _ = lowered(LAYER, ROWS)
    other = dataclasses.replace(program.target, threads=program.target.threads + 1)
    with pytest.raises(interp.DeviceError, match="lowered for another"):
        Executable(program, CpuBackend(other))


def test_damaged_bytes_are_refused():
    data = lowered(LAYER, ROWS)[0].to_bytes()
    for damaged in (
        b"",
        data[:40],
        data[:-200],
        pickle.dumps([1]),
        data.replace(b"Buffer", b"x")[1:],
    ):
        with pytest.raises(FormatError, match="not a whole program"):
            Program.from_bytes(damaged)


@pytest.mark.parametrize(
    "name", ["os:system", "interp.support.files:Path", "interp.model.model:Model"]
)
def test_bytes_can_name_only_records(name):
    start, table = lowered(LAYER, ROWS)[0].to_bytes()[:16], json.dumps([name, [0, 0], 1]).encode()
    with pytest.raises(FormatError, match="not one of its records"):
        Program.from_bytes(start + len(table).to_bytes(8, "little") + table)


def test_a_call_can_name_only_marked_functions():
    with pytest.raises(AssertionError, match="not marked"):
        Call.of(lambda: 0)
    with pytest.raises(KeyError):
        function_named("interp.model.loading:load")


def test_one_process_lowers_with_no_compiler_and_another_links():
    model, feeds = interp.load(digits.MODEL), {"image": np.load(digits.SAMPLE)}
    results, programs, modules = run_remotely(digits.MODEL, feeds, model.backend.target)
    assert (programs, modules & {"numba", "llvmlite"}) == (1, set())
    assert _bits(results.values()) == _bits(model.run(feeds).values())

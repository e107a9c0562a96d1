"""The verifier refuses each kind of broken program."""

from dataclasses import replace

import numpy as np
import pytest

import interp
from interp.backends.cpu.builder import Builder
from interp.ir.dtypes import FLOAT32, INT32
from interp.program.verifier import VerificationError, is_verifying, verify, verify_extents
from interp.program.view import Buffer
from tests.cpu.sketch import text_model
from tests.helpers import normal
from tests.program.lowered import lowered

FEEDS = {"x": normal(6, 8)}
CHAIN = "a = Softmax(x); b = MatMul(a, w); c = MatMul(b, w); y = MatMul(c, w)"


@pytest.fixture
def chain():
    """A program of four steps, whose temporaries take turns in two slots, and its sizes."""
    return lowered(text_model("float[n, 8] x", CHAIN, w=normal(8, 8)), FEEDS)


def _changed(program, number, **fields):
    steps = list(program.steps)
    steps[number] = replace(steps[number], **fields)
    return replace(program, steps=tuple(steps))


def test_the_tests_verify_every_program(chain):
    program, sizes = chain
    assert is_verifying()
    verify(program)
    verify_extents(program, sizes)


@pytest.mark.parametrize("last", ["Greater(s, limit)", "Cast<to=7>(s)", "Cast<to=10>(s)"])
def test_an_epilogue_that_is_stored_in_its_anchors_dtype(monkeypatch, last):
    """With this fault, ConvTranspose stored a comparison's result in a buffer of float32."""
    body = f"c = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w); s = Add(c, z); y = {last}"
    inputs, constants = "float[1, 8, 4, 4] x, float[1, 8, 8, 8] z", {"w": normal(8, 8, 4, 4)}
    proto = text_model(inputs, body, limit=np.float32(0.1), **constants)
    feeds = {"x": normal(1, 8, 4, 4), "z": normal(1, 8, 8, 8)}
    interp.load(proto).run(feeds)

    def for_the_anchor(build, views):
        return build.empty_for(build.group.anchor.outputs[0], like=views)

    monkeypatch.setattr(Builder, "result_like", for_the_anchor)
    with pytest.raises(VerificationError, match=r"ConvTranspose.* stores \w+ as float32"):
        interp.load(proto).run(feeds)


def test_a_view_of_another_dtype_than_its_buffer(chain):
    program, _ = chain
    (view,) = program.steps[0].writes
    with pytest.raises(VerificationError, match=r"softmax.* takes float32 for int32"):
        verify(_changed(program, 0, writes=(replace(view, dtype=INT32),)))


def test_a_read_before_the_write(chain):
    program, _ = chain
    first, second, *others = program.steps
    with pytest.raises(VerificationError, match=r"matmul.* reads what nothing wrote"):
        verify(replace(program, steps=(second, first, *others)))


@pytest.mark.parametrize("number", [0, 3], ids=["a temporary", "an output"])
def test_a_buffer_that_is_written_only_in_part(chain, number):
    program, sizes = chain
    (view,) = program.steps[number].writes
    broken = _changed(program, number, writes=(view.narrowed(-1, 0, 7),))
    verify(broken)
    with pytest.raises(VerificationError, match="reads elements that nothing wrote"):
        verify_extents(broken, sizes)


@pytest.mark.parametrize(("shift", "bytes_"), [(4, "4 to 196"), (-4, "-4 to 188")])
def test_a_view_that_leaves_its_buffer(chain, shift, bytes_):
    program, sizes = chain
    (view,) = program.steps[0].reads
    with pytest.raises(VerificationError, match=f"takes bytes {bytes_} of a buffer of 192"):
        verify_extents(_changed(program, 0, reads=(replace(view, offset=shift),)), sizes)


def test_live_buffers_that_share_a_slot(chain):
    program, _ = chain
    with pytest.raises(VerificationError, match="overwrites a buffer that is still needed"):
        verify(replace(program, slots=dict.fromkeys(program.slots, 0)))


def test_an_update_in_place_must_read_where_it_writes():
    proto = text_model("float[8, 8] x", "a = Softmax(x); b = Softmax(a); y = ReduceMax(b)")
    program, _ = lowered(proto, {"x": normal(8, 8)})
    assert set(program.slots.values()) == {0}
    (view,) = program.steps[1].reads
    with pytest.raises(VerificationError, match="overwrites a buffer that is still needed"):
        verify(_changed(program, 1, reads=(view.moved(0, 1),)))


def test_a_write_to_an_input(chain):
    program, _ = chain
    with pytest.raises(VerificationError, match="writes to a given buffer"):
        verify(_changed(program, 0, writes=(*program.steps[0].writes, *program.steps[0].reads)))


def test_an_operand_that_a_step_does_not_list(chain):
    with pytest.raises(VerificationError, match="has an unlisted operand"):
        verify(_changed(chain[0], 1, reads=()))


def test_an_output_that_nothing_writes(chain):
    program, _ = chain
    stray = replace(program.outputs[0], buffer=Buffer("computed", FLOAT32))
    with pytest.raises(VerificationError, match="an output is never written"):
        verify(replace(program, outputs=(stray,)))


def test_a_closure_among_the_arguments(chain):
    with pytest.raises(VerificationError, match="only plain data"):
        verify(_changed(chain[0], 0, tasks=lambda sizes: 1))

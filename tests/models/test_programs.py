"""Real models are lowered with no compiler, and their programs run in another process."""

import pytest

import interp
from models.catalogue import CATALOGUE
from models.inputs import images, phonemes, sentences
from tests.program.remote import run_remotely

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("name", "feeds", "segments"),
    [("resnet50", images(1), 1), ("minilm", sentences(2, 16), 1), ("piper", phonemes(), 2)],
    ids=["resnet50", "minilm", "piper"],
)
def test_a_program_in_bytes_gives_the_same_bits_elsewhere(name, feeds, segments):
    model = interp.load(path := CATALOGUE[name].path())
    results, programs, modules = run_remotely(path, feeds, model.backend.target)
    assert not modules & {"numba", "llvmlite"}
    assert programs >= segments
    expected = model.run(feeds)
    assert {k: y.tobytes() for k, y in results.items()} == {
        k: y.tobytes() for k, y in expected.items()
    }

import numpy as np
import pytest

import interp
from models.agreement import TOLERANCE, relative_error
from models.catalogue import CATALOGUE
from models.inputs import audio_chunk, phonemes
from tests.models.engines import checked_run, oracle, ours

pytestmark = pytest.mark.models


@pytest.mark.parametrize(("repeats", "optimize"), [(1, True), (3, True), (4, True), (1, False)])
def test_piper_speaks(repeats, optimize):
    sound = checked_run("piper", phonemes(repeats), optimize)["output"]
    assert sound.size > 10_000 * repeats
    assert sound.std() > 0.01


def listen(run):
    """The probability of speech and the state, after each chunk of a second of sound."""
    probabilities, states = [], [None]
    for index in range(32):
        outputs = run(audio_chunk(index, states[-1]))
        probabilities.append(outputs["output"])
        states.append(outputs["stateN"])
    return np.stack(probabilities), states[1:]


@pytest.mark.parametrize("optimize", [True, False])
def test_silero_vad_carries_its_state(optimize):
    expected, expected_states = listen(oracle("silero-vad"))
    assert expected.min() < 0.2 < 0.5 < expected.max(), "the sound must exercise the model"
    actual, states = listen(ours("silero-vad", optimize))
    assert relative_error(actual, expected) < TOLERANCE
    assert max(map(relative_error, states, expected_states)) < TOLERANCE


def test_a_stream_of_silero_vad_equals_a_loop_that_carries_the_state():
    model = interp.load(CATALOGUE["silero-vad"].path())
    expected, states = listen(model.run)
    stream = model.stream(state={"state": "stateN"})
    chunks = [audio_chunk(index) for index in range(len(expected))]
    for feeds in chunks:
        del feeds["state"]
    for _ in range(2):
        actual = [stream.run(feeds)["output"] for feeds in chunks]
        np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_array_equal(stream.state["state"], states[-1], strict=True)
        stream.reset()


def test_silero_vad_takes_its_other_branch_at_8_khz():
    feeds = audio_chunk(8)
    checked_run("silero-vad", feeds | {"input": feeds["input"][:, ::2], "sr": np.array(8000)})

"""Each case that was recorded from Paddle, as ONNX in ONNX Runtime."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import interp
from tests.helpers import ort_model
from tests.paddle.test_recorded import RECORDINGS, assert_recorded, load
from tests.saving import checked_save

ACCEPTED = {"-".join(key): r for key, r in RECORDINGS.items() if not r.options.get("refused")}


def run_saved(saved, feeds):
    """ONNX Runtime lacks some float64 kernels. interp stands in for it there."""
    try:
        return ort_model(saved, feeds)
    except NoKernel:
        assert any(x.dtype == np.float64 for x in feeds.values())
        return interp.load(saved, optimize=False).run(feeds).values()


@pytest.mark.parametrize("recording", ACCEPTED.values(), ids=ACCEPTED)
def test_a_converted_case_gives_what_paddle_gave(recording, tmp_path):
    model = load(recording, tmp_path)
    if model.source.offsets:
        with pytest.raises(interp.UnsupportedError, match=r'the LoD of "\w+": ONNX has none'):
            model.save(tmp_path / "saved.onnx")
        return
    saved = checked_save(model, tmp_path)
    for inputs, outputs in recording.runs:
        assert_recorded(run_saved(saved, {x.name: x.array for x in inputs}), outputs, recording)

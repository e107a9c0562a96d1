"""Replay what real Paddle computed. `record.py` says how the recordings are made."""

import pytest

import interp
from interp.ir.dims import Expr
from tests.helpers import assert_close
from tests.paddle.archives import FORMATS, all_recordings

RECORDINGS = all_recordings()
each_recording = pytest.mark.parametrize(
    "recording",
    RECORDINGS.values(),
    ids=[f"{family}-{name}-{FORMATS[version]}" for family, name, version in RECORDINGS],
)


def load(recording, folder, **options):
    rules = recording.options.get("paddle_rules", "auto")
    return interp.load(recording.write_model(folder), paddle_rules=rules, **options)


def feeds_of(inputs):
    return {x.name: interp.LoDArray(x.array, x.lod) if x.lod else x.array for x in inputs}


def assert_recorded(results, outputs, recording):
    tolerances = {key: recording.options[key] for key in {"rtol", "atol"} & set(recording.options)}
    assert_close(list(results), [output.array for output in outputs], **tolerances)


def replay(model, recording):
    names, inferred = [info.name for info in model.outputs], model.infer_shapes()
    for inputs, outputs in recording.runs:
        results = model.run(feeds_of(inputs)).values()
        lods = [[list(level) for level in getattr(result, "lod", [])] for result in results]
        arrays = [result.data if hasattr(result, "lod") else result for result in results]
        assert_recorded(arrays, outputs, recording)
        assert lods == [output.lod for output in outputs]
        for name, output in zip(names, outputs, strict=True):
            info = inferred[name]
            assert info.dtype in (None, output.array.dtype)
            if info.shape is not None:
                pairs = zip(info.shape, output.array.shape, strict=True)
                assert all(isinstance(dim, Expr) or dim == size for dim, size in pairs), info


@each_recording
@pytest.mark.parametrize("optimize", [False, True], ids=["plain", "optimised"])
def test_a_case_gives_what_paddle_gave(recording, optimize, tmp_path):
    if pattern := recording.options.get("refused"):
        with pytest.raises(interp.Error, match=pattern):
            replay(load(recording, tmp_path, optimize=optimize), recording)
    else:
        replay(load(recording, tmp_path, optimize=optimize), recording)

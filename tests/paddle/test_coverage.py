"""Each translation is checked against real Paddle, and the recordings stay small."""

import pytest

from interp.converters.paddle.desc import read_desc
from interp.converters.paddle.pir import read_pir
from interp.converters.paddle.registry import all_translations
from tests.paddle.archives import FOLDER, all_recordings

READERS = {"desc": ("model.pdmodel", read_desc), "pir": ("model.json", read_pir)}
GPU_ONLY = {"sync_batch_norm"}
"""Paddle has no CPU kernel to record these from."""


@pytest.mark.parametrize("format_", READERS)
def test_each_translated_operator_has_a_recorded_case(format_):
    file, read = READERS[format_]
    programs = [
        read(recording.model[file])
        for recording in all_recordings().values()
        if file in recording.model and "refused" not in recording.options
    ]
    recorded = {op.name.removesuffix("_") for program in programs for op in program.main.walk()}
    translated = {name.removesuffix("_") for kind, name in all_translations() if kind == format_}
    assert sorted(translated - recorded - GPU_ONLY) == []


def test_the_recordings_stay_small():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 1_500_000

"""Recorded models, given data or attributes that Paddle refuses too."""

import json

import numpy as np
import pytest

import interp
from tests.helpers import i64, normal
from tests.paddle.archives import all_recordings

RECORDINGS = all_recordings()


def run(folder, family, name, attributes=(), optimize=True, **feeds):
    """The first run of a case, with other inputs, or other values for the attributes named."""
    recording = RECORDINGS[family, name, "3.3.1"]
    program = json.loads(recording.model["model.json"])
    for op in program["program"]["regions"][0]["blocks"][0]["ops"]:
        for attribute in op["A"] if op["#"] != "p" else ():
            if attribute["N"] in attributes:
                attribute["AT"]["D"] = attributes[attribute["N"]]
    changed = recording._replace(
        model=recording.model | {"model.json": json.dumps(program).encode()}
    )
    model = interp.load(changed.write_model(folder), optimize=optimize)
    return model.run({x.name: x.array for x in recording.runs[0][0]} | feeds)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("family", "name", "feeds", "message"),
    [
        ("indexing", "embedding", {"x0": i64([[5]])}, "index 5"),
        ("indexing", "gather", {"x1": i64([9])}, "index 9"),
        ("indexing", "scatter", {"x1": i64([0, 1])}, "scatter"),
        ("ordering", "top_k_tensor", {"x1": np.int32([6])}, "topk"),
        ("interpolation", "size_tensor", {"x1": np.int32([-2, 3])}, "bilinear_interp"),
        ("pooling", "divisor", {"x0": normal(1, 2, 0, 4)}, "pool2d"),
        ("rearranging", "expand_tensor", {"x1": np.int32([3, 5, 2])}, "expand"),
        ("strided", "set_tensor", {"x1": normal(3, 4)}, "set_value"),
        ("boxes", "yolo_box", {"x1": np.int32([[8, 8]] * 3)}, "yolo_box"),
        ("sampling", "roi_align", {"x2": np.int32([1, 1])}, "batch index 2"),
        ("suppression", "multiclass", {"x1": normal(3, 3, 5)}, "multiclass_nms3"),
        ("suppression", "matrix", {"x1": normal(3, 3, 5)}, "matrix_nms"),
    ],
)
def test_bad_data_is_refused(family, name, feeds, message, optimize, tmp_path):
    with pytest.raises(interp.Error, match=message):
        run(tmp_path, family, name, optimize=optimize, **feeds)


@pytest.mark.parametrize(
    ("family", "name", "attributes", "message"),
    [
        ("pooling", "divisor", {"pooling_type": "lp"}, "pooling_type='lp'"),
        ("pooling", "divisor", {"data_format": "CHWN"}, "data_format='CHWN'"),
        ("interpolation", "fixed_shape", {"align_mode": 2}, "align_mode=2"),
        ("interpolation", "fixed_shape", {"out_h": -1}, "bilinear_interp"),
        ("padding", "image", {"mode": "mirror"}, "mode='mirror'"),
        ("norms", "group", {"groups": 3}, "group_norm"),
        ("norms", "rms", {"quant_scale": 2.0}, "quant_scale"),
        ("rearranging", "channel_shuffle", {"groups": 0}, "channel_shuffle"),
        ("rearranging", "channel_shuffle", {"groups": 4}, "channel_shuffle"),
        ("rearranging", "pixel_unshuffle", {"downscale_factor": 4}, "pixel_unshuffle"),
        ("ordering", "argsort", {"axis": 3}, "argsort"),
        ("boxes", "yolo_box", {"class_num": 3}, "yolo_box"),
        ("boxes", "decode", {"code_type": "corners"}, "code_type='corners'"),
    ],
)
def test_a_bad_attribute_is_refused(family, name, attributes, message, tmp_path):
    with pytest.raises(interp.Error, match=message):
        run(tmp_path, family, name, attributes)


def test_a_count_that_is_stored_as_a_bool_is_that_number(tmp_path):
    results = [run(tmp_path, "layers", "output-size", {"groups": one}) for one in (1, True)]
    np.testing.assert_equal(*results)

import numpy as np
import onnx
import pytest

import interp
from models.digits import MODEL, SAMPLE, SAMPLE_DIGIT
from tests.helpers import assert_close, ort_model, run_model

DRAWINGS = {
    0: "...##... ..####.. ..#..#.. ..#..##. ..#..##. ..#..#.. ..####.. ...##...",
    1: "...##... ...##... ..###... ...##... ...##... ...##... ...##... ...##...",
    4: "....#... ...##... ..##.... .##..#.. .######. ....##.. ....#... ....#...",
}


def test_is_small_and_convolutional():
    assert MODEL.stat().st_size < 200_000
    assert "Conv" in {node.op_type for node in onnx.load(MODEL).graph.node}


@pytest.mark.parametrize("optimize", [True, False])
def test_classifies_its_sample(optimize):
    outputs = interp.load(MODEL, optimize=optimize).run({"image": np.load(SAMPLE)})
    assert outputs["digit"].tolist() == [SAMPLE_DIGIT]
    assert outputs["probabilities"][0, SAMPLE_DIGIT] > 0.9


def test_classifies_digits_from_outside_its_data():
    images = [
        [[16 * (cell == "#") for cell in row] for row in drawing.split()]
        for drawing in DRAWINGS.values()
    ]
    assert interp.load(MODEL).run({"image": images})["digit"].tolist() == list(DRAWINGS)


@pytest.mark.parametrize("batch", [1, 37])
def test_matches_onnxruntime(batch):
    proto = onnx.load(MODEL)
    feeds = {"image": np.random.default_rng(0).uniform(0, 16, (batch, 8, 8)).astype(np.float32)}
    assert_close(run_model(proto, feeds), ort_model(proto, feeds))

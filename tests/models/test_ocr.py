from itertools import groupby

import numpy as np
import onnx
import pytest

from models.catalogue import CATALOGUE
from models.inputs import PAGE, text_lines, text_page, turned_words
from tests.models.engines import checked_run

pytestmark = [pytest.mark.models, pytest.mark.parametrize("optimize", [True, False])]


@pytest.mark.parametrize("size", [(320, 640), (224, 352)])
def test_detector_finds_each_line(size, optimize):
    (heat,) = checked_run("ocr-det", text_page(*size), optimize).values()
    rows_with_text = (heat[0, 0] > 0.5).any(axis=1)
    assert sum(has_text for has_text, _ in groupby(rows_with_text)) == len(PAGE)


def test_classifier_tells_upright_from_upside_down(optimize):
    (probabilities,) = checked_run("ocr-cls", turned_words(), optimize).values()
    assert probabilities.argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize(("lines", "width"), [(PAGE, 512), (("interp",), 120)])
def test_recogniser_reads_the_text(lines, width, optimize):
    (probabilities,) = checked_run("ocr-rec", text_lines(lines, width), optimize).values()
    metadata = {
        item.key: item.value for item in onnx.load(CATALOGUE["ocr-rec"].path()).metadata_props
    }
    alphabet = np.array(["", *metadata["character"].splitlines(), " "])  # The first is CTC's blank.
    read = ["".join(key for key, _ in groupby(row)) for row in alphabet[probabilities.argmax(-1)]]
    assert [line.strip() for line in read] == list(lines)

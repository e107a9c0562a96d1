"""Real models, saved as ONNX and run in ONNX Runtime."""

import onnx
import pytest

import interp
from benchmarks.engines import load_onnxruntime
from models.catalogue import CATALOGUE
from models.inputs import text_lines, text_page, turned_words
from tests.models.engines import assert_agree, oracle

pytestmark = pytest.mark.models

PADDLE_RUNS = {
    "ocr-det-paddle": lambda: [text_page(), text_page(224, 352)],
    "ocr-rec-paddle": lambda: [text_lines(), text_lines(("interp",), 120)],
    "ocr-cls-paddle": lambda: [turned_words()],
}


def converted(model, folder, **options):
    saved = model.save(folder / "saved.onnx", **options)
    onnx.checker.check_model(saved.file, full_check=True)
    assert saved.opsets[""] <= max(18, model.source.opsets.get("", 0))
    return load_onnxruntime(saved.file, threads=1)


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in PADDLE_RUNS])
def test_an_onnx_model_gives_what_it_gave(name, tmp_path):
    entry = CATALOGUE[name]
    run = converted(interp.load(entry.path()), tmp_path, external_data=True)
    feeds = entry.inputs()
    assert_agree(run(feeds), oracle(name)(feeds))


@pytest.mark.parametrize("name", PADDLE_RUNS)
def test_a_paddle_model_gives_what_interp_gives(name, tmp_path):
    model = interp.load(CATALOGUE[name].path(), optimize=False)
    run = converted(model, tmp_path)
    for feeds in PADDLE_RUNS[name]():
        assert_agree(run(feeds), model.run(feeds))

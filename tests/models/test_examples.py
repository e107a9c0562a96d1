"""The examples, run as their docstrings say."""

import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

import interp
from models.catalogue import CATALOGUE
from models.inputs import PAGE, text_lines

pytestmark = pytest.mark.models
EXAMPLES = Path(__file__).parents[2] / "examples"


def _printed(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_embeddings_rank_by_meaning():
    lines = _printed("embed_sentences.py", "A cat sleeps.", "Prices rose.", "The kitten naps.")
    ranked = [line.split(maxsplit=1)[1] for line in lines.splitlines()]
    assert ranked == ["A cat sleeps.", "The kitten naps.", "Prices rose."]


def test_a_paddle_model_reads_a_line(tmp_path):
    characters = interp.load(CATALOGUE["ocr-rec"].path()).source.metadata["character"]
    (tmp_path / "keys.txt").write_text(characters, encoding="utf-8")
    Image.fromarray(((text_lines()["x"][0, 0] + 1) * 127.5).astype("u1")).save(tmp_path / "a.png")
    files = CATALOGUE["ocr-rec-paddle"].path(), tmp_path / "keys.txt", tmp_path / "a.png"
    assert _printed("read_text.py", *files).strip() == PAGE[0]


@pytest.mark.slow
def test_a_language_model_counts_on(tmp_path):
    (tmp_path / "model.onnx").symlink_to(CATALOGUE["distilgpt2"].path())
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(hf_hub_download("distilbert/distilgpt2", name))
    assert _printed("generate_text.py", tmp_path, "1, 2, 3, 4, 5, 6,").startswith(" 7, 8, 9, 10,")

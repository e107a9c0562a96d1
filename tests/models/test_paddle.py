"""Whole Paddle models against `paddle.inference`.

Each version of Paddle is installed into the models' cache on first use, unless INTERP_PADDLE_2 or
INTERP_PADDLE_3 names the Python of an environment that has it.
"""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import interp
from models.agreement import TOLERANCE, relative_error
from models.catalogue import CATALOGUE
from models.inputs import PAGE, text_lines, text_page, turned_words
from models.sources import cached
from tests.helpers import normal

pytestmark = pytest.mark.models

REQUIREMENTS = {2: ["paddlepaddle==2.6.2", "numpy<2"], 3: ["paddlepaddle==3.3.1"]}
IMAGES, STEPS = [(1, 3, 224, 224), (2, 3, 96, 128)], [(1, 7, 32), (3, 20, 32)]
FAMILIES = {
    **dict.fromkeys(("resnet18", "mobilenet_v2", "mobilenet_v3_small"), IMAGES),
    **dict.fromkeys(("squeezenet1_1", "densenet121"), IMAGES),
    "shufflenet_v2_x0_25": [(1, 3, 224, 224), (2, 3, 224, 224)],
    **dict.fromkeys(("transformer", "lstm"), STEPS),
}
OCR_INPUTS = {
    "det": lambda: [text_page(320, 640), text_page(224, 352), text_page(96, 480)],
    "rec": lambda: [text_lines(PAGE, 512), text_lines(("interp",), 120), text_lines(PAGE, 333)],
    "cls": lambda: [turned_words(), text_lines(PAGE, 100), text_lines(("interp",), 320)],
}


@cache
def python_of(version):
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
        subprocess.run([*pip, "install", "-q", "setuptools", *REQUIREMENTS[version]], check=True)

    given = os.environ.get(f"INTERP_PADDLE_{version}")
    return given or cached(f"paddle{version}-environment", install) / "bin" / "python"


def ask_paddle(version, *arguments):
    script = Path(__file__).with_name("paddle_oracle.py")
    subprocess.run([python_of(version), script, *arguments], check=True, timeout=1200)


def assert_matches_paddle(version, prefix, calls, folder):
    jobs = [[prefix, folder / f"in{i}.npz", folder / f"out{i}.npz"] for i in range(len(calls))]
    for feeds, (_, source, _) in zip(calls, jobs, strict=True):
        np.savez(source, **feeds)
    ask_paddle(version, "infer", json.dumps(jobs, default=str))
    for optimize in (True, False):
        model = interp.load(prefix, optimize=optimize)
        for feeds, (_, _, target) in zip(calls, jobs, strict=True):
            with np.load(target) as expected:
                pairs = zip(model.run(feeds).values(), expected.values(), strict=True)
                assert max(relative_error(*pair) for pair in pairs) < TOLERANCE


@pytest.mark.parametrize("name", OCR_INPUTS)
def test_pp_ocr_matches_paddle(name, tmp_path):
    prefix = CATALOGUE[f"ocr-{name}-paddle"].path() / "inference"
    assert_matches_paddle(2, prefix, OCR_INPUTS[name](), tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("version", REQUIREMENTS, ids=["pdmodel", "json"])
def test_a_family_matches_paddle(version, family, tmp_path):
    exports = cached(f"paddle{version}-families", lambda path: ask_paddle(version, "export", path))
    calls = [{"x": normal(*shape)} for shape in FAMILIES[family]]
    assert_matches_paddle(version, exports / family / "model", calls, tmp_path)

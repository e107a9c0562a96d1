"""Models in other processes."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import interp
from models import digits
from tests.cpu.sketch import text_model

FEEDS = {"image": np.load(digits.SAMPLE)}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_model_that_has_run_keeps_its_settings_and_results(protocol):
    model = interp.load(digits.MODEL, threads=3)
    expected = model.run(FEEDS)
    copy = pickle.loads(pickle.dumps(model, protocol))
    assert (copy.settings, copy.outputs) == (model.settings, model.outputs)
    np.testing.assert_equal(copy.run(FEEDS), expected)


def test_a_model_runs_in_a_process_that_never_saw_its_file():
    model = interp.load(digits.MODEL.read_bytes())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(model.run, FEEDS).result()["digit"].tolist() == [digits.SAMPLE_DIGIT]


def test_a_result_cannot_change_the_copys_weights():
    model = interp.load(text_model("float x", "y = Identity(w)", w=np.float32([1])), optimize=False)
    copy = pickle.loads(pickle.dumps(model, 4))
    copy.run({"x": 0})["y"][0] = 9
    assert copy.run({"x": 0})["y"] == 1


def test_a_long_chain_and_its_gradient_need_no_recursion():
    body = "; ".join(f"v{i + 1} = Neg(v{i})" for i in range(2001))
    model = interp.load(text_model("float v0", body, "v2001"), optimize=False).gradient(["v2001"])
    results = pickle.loads(pickle.dumps(model)).run({"v0": 2, "v2001@grad": 1})
    assert results == {"v2001": -2, "v0@grad": -1}


def test_a_custom_operator_travels_by_its_module(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import interp\n@interp.custom_op('pickled::Scale')\n"
        "def scale(x, *, by=2.0): return x * by\n"
    )
    build = "interp.build(lambda x: mine.scale(x, by=3.0), {'x': ('float32', [])})"
    dump = f"import interp, mine, pickle; pickle.dump({build}, open('m', 'wb'))"
    run = "import pickle; assert pickle.load(open('m', 'rb')).run({'x': 2})['output'] == 6"
    for script in (dump, run):
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with pytest.raises(interp.ModelError, match="pickled::Scale is not defined in this process"):
        pickle.loads((tmp_path / "m").read_bytes())

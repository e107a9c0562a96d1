import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from models.catalogue import CATALOGUE
from models.inputs import images, sentences
from tests.models.engines import assert_agree, oracle

pytestmark = pytest.mark.models

COMMAND = Path(sysconfig.get_path("scripts"), "interp")


@pytest.mark.parametrize(
    ("name", "feeds"),
    [("resnet50", images()), ("minilm", sentences(1, 16)), ("minilm", sentences(3, 41))],
)
def test_run_gives_onnxruntimes_outputs(name, feeds, tmp_path):
    arguments = [COMMAND, "run", CATALOGUE[name].path(), "-o", "out.npz"]
    for key, array in feeds.items():
        np.save(tmp_path / key, array)
        arguments += ["-i", f"{key}={key}.npy"]
    subprocess.run(arguments, cwd=tmp_path, check=True, timeout=300)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_agree(dict(outputs), oracle(name)(feeds))

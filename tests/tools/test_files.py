import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interp
from interp.support.files import atomic_write, require_writable
from interp.tools.writing.results import ResultsFile
from tests.helpers import f32


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_link_is_written_through_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    require_writable(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_bytes)
        with atomic_write(pipe) as file:
            file.write(b"data")
    assert (received.result(), pipe.is_fifo()) == (b"data", True)


def test_maps_are_stored_as_keys_and_values(tmp_path):
    values = {
        "map": {1: "a"},
        "table": [{"cat": 0.25, "dog": 0.75}, {"cat": 1.0, "dog": 0.0}],
        "ragged": [{1: 2.0}, {3: 4.0}],
        "absent": None,
    }
    ResultsFile(tmp_path / "out.npz").write(values)
    with np.load(tmp_path / "out.npz") as archive:
        assert {name: array.tolist() for name, array in archive.items()} == {
            "map/keys": [1],
            "map/values": ["a"],
            "table/keys": ["cat", "dog"],
            "table/values": [[0.25, 0.75], [1, 0]],
            "ragged/0/keys": [1],
            "ragged/0/values": [2],
            "ragged/1/keys": [3],
            "ragged/1/values": [4],
            "absent": [],
        }


def test_no_output_hides_another(tmp_path):
    with pytest.raises(interp.Error, match='two arrays would be called "y/0"'):
        ResultsFile(tmp_path / "out.npz").write({"y": [f32(1)], "y/0": f32(2)})
    assert not list(tmp_path.iterdir())

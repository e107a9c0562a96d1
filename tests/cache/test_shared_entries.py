"""Processes and threads fill the cache together, and share its weights."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.support import disk_cache
from interp.support.file_mapping import mapping_of
from interp.tools.caching import clear_cache
from tests.cache.models import IDS, expected, lookup_model
from tests.cpu.processes import words_of
from tests.cpu.sketch import quarters

_SERVE = """
import interp.model.loading, interp.backends.cpu.backend, interp.converters.onnx
print(flush=True), input()
model = interp.load(path)
print(model.run({"ids": [3, 200, 17]})["y"].sum(), flush=True), input()
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def _resident_weights(process):
    """The resident KiB of each file of weights that a process has mapped, by its inode."""
    found = {}
    for line in Path(f"/proc/{process}/smaps").read_text().splitlines():
        if not (words := line.split())[0].endswith(":"):
            inode = int(words[4]) if "/cache/weights/" in line else None
        elif inode and words[0] == "Rss:":
            found[inode] = found.get(inode, 0) + int(words[1])
    return found


@ON_LINUX
def test_processes_that_start_together_map_the_same_files_and_hold_no_original(bench):
    w = quarters(128, 4100)
    bench.save(lookup_model(w=w, b=np.float32([0])))
    servers = [bench.spawn(_SERVE) for _ in range(4)]
    try:
        for server in servers:
            server.stdout.readline()
        for server in servers:
            print(file=server.stdin, flush=True)
        sums = {server.stdout.readline().strip() for server in servers}
        held = [_resident_weights(server.pid) for server in servers]
    finally:
        for server in servers:
            server.communicate("\n", timeout=60)
    assert sums == {str(expected(w=w, b=np.float32([0])).sum())}
    files = {path.stat().st_ino: path.stat().st_size for path in bench.files("weights/*")}
    (original,) = (inode for inode, size in files.items() if size == w.nbytes)
    for each in held:
        assert (each.keys(), each[original]) == (files.keys(), 0)
        assert max(each.values()) >= w.nbytes >> 10
    assert len(bench.files()) == 6


def test_a_model_holds_no_private_copy_of_its_large_weights(bench):
    for _ in range(2):
        model = interp.load(bench.path)
        model.run(IDS)
        (request,) = model._requests._items.values()
        constants = request.plan._specialisations[0].executable.constants.values()
        arrays = [*constants, *(weight.constant for weight in model.source.weights)]
        assert [mapping_of(x) is not None for x in arrays if x.nbytes > 1000] == [True] * 4


@ON_LINUX
def test_a_dropped_model_unmaps_its_files(bench):
    before = _resident_weights(os.getpid()).keys()
    for is_warm in (False, True):
        bench.check(is_warm=is_warm)
        assert _resident_weights(os.getpid()).keys() <= before


def test_the_first_writer_of_some_weights_keeps_its_file(bench):
    assert disk_cache.write_file("weights", "w.interp", [b"first"], replace=False)
    assert disk_cache.write_file("weights", "w.interp", [b"later"], replace=False)
    assert [path.read_bytes() for path in bench.files()] == [b"first"]


def test_a_file_system_without_hard_links(bench, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    bench.check(is_warm=False)
    bench.check(is_warm=True)


def test_threads_that_load_and_run_while_the_cache_is_cleared(bench):
    shared = interp.load(bench.path)

    def work(turn):
        if turn % 5 == 4:
            clear_cache()
        model = shared if turn % 2 else interp.load(bench.path)
        return model.run(IDS, ["y", "eh"[turn % 3 % 2]])["y"]

    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(work, range(60)):
            np.testing.assert_array_equal(result, expected())
    bench.check(is_warm=None)
    bench.check(is_warm=True)


@pytest.mark.parametrize("writes", [2, 5])
def test_a_process_that_is_killed_while_it_writes(bench, writes):
    script = """
import os, signal
from interp.support import disk_cache
left, opener = [*range(int(sys.argv[2]))], disk_cache._for_owner
def dying(path, flags):
    descriptor = opener(path, flags)
    if os.path.basename(os.path.dirname(path)) != "kernels" and not left.pop():
        os.write(descriptor, b"half")
        os.kill(os.getpid(), signal.SIGKILL)
    return descriptor
disk_cache._for_owner = dying
interp.load(path).run({"ids": [1, 2]})
"""
    with bench.spawn(script, writes) as process:
        assert process.wait(120) == -signal.SIGKILL
    (partial,) = bench.files("[pw]*/*.partial")
    os.utime(partial, (earlier := time.time() - 7200, earlier))
    script = "print(interp.load(path).run({'ids': [3, 200, 17]})['y'].sum())"
    assert words_of(bench.spawn(script)) == [str(expected().sum())]
    assert not partial.exists()

"""A cache that is damaged, foreign, full or unwritable costs only time."""

import errno
import os
import shutil
import stat
import sys
import time

import numpy as np
import pytest

import interp
from interp.support import disk_cache
from tests.cache.models import IDS, expected, lookup_model, weights
from tests.cpu.processes import words_of

FILES = 6
"""The seed, the graph, the program, and the table, the matrix and its packed form."""


def _flip(path):
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(status.st_size * 2 // 3)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0x41]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _become_folder(path):
    path.unlink()
    path.mkdir()


def _become_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGES = {
    "deleted": os.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "longer": lambda path: path.write_bytes(path.read_bytes() + b"more"),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "one byte": _flip,
    "writable by others": lambda path: path.chmod(0o666),
    "pipe": _become_pipe,
}


def _check_all_uses(model):
    np.testing.assert_array_equal(model.run(IDS)["y"], expected())
    np.testing.assert_array_equal(model.run(IDS, ["h"])["h"], expected() - weights()["b"])
    for name, array in weights().items():
        np.testing.assert_array_equal(model.find(name).constant, array)


@pytest.mark.parametrize("index", [*range(FILES), slice(None), slice(-3, None)], ids=str)
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_made_again(bench, damage, index):
    bench.check(is_warm=False)
    files = bench.files()
    assert len(files) == FILES
    for path in files[index] if isinstance(index, slice) else [files[index]]:
        damage(path)
    _check_all_uses(interp.load(bench.path))
    bench.check(is_warm=None)
    bench.check(is_warm=True)
    assert not bench.files("*/*.partial")


@pytest.mark.parametrize("index", range(FILES))
def test_a_file_that_cannot_be_replaced(bench, index):
    bench.check(is_warm=False)
    _become_folder(bench.files()[index])
    _check_all_uses(interp.load(bench.path))
    assert not bench.files("*/*.partial")


@pytest.mark.parametrize("kind", ["programs", "weights"])
def test_files_under_each_others_names(bench, kind):
    bench.check(is_warm=False)
    bench.save(lookup_model(**weights(1)))
    bench.check(is_warm=False, **weights(1))
    files = sorted(bench.files(f"{kind}/*.interp"), key=lambda path: path.stat().st_size)
    for path, other in zip(files, reversed([path.read_bytes() for path in files]), strict=True):
        path.write_bytes(other)
    bench.check(is_warm=False, **weights(1))
    bench.save(lookup_model())
    bench.check(is_warm=False)


def _original(bench, name):
    (path,) = (p for p in bench.files("weights/*") if p.read_bytes() == weights()[name].tobytes())
    return path


def test_a_warm_run_does_not_read_the_weights_that_it_has_packed(bench):
    bench.check(is_warm=False)
    _flip(_original(bench, "w"))
    bench.check(is_warm=True)


@pytest.mark.parametrize("damage", [_flip, DAMAGES["empty"]], ids=["one byte", "empty"])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.skipif(sys.platform != "linux", reason="the handler of SIGBUS is Linux's")
def test_weights_that_are_damaged_under_a_model_are_mended_before_a_plan(bench, damage, is_warm):
    if is_warm:
        bench.start()
    model = interp.load(bench.path)
    model.run(IDS, ["e"])
    time.sleep(0.02)  # A file's times go by ticks.
    damage(_original(bench, "w"))
    _check_all_uses(model)
    bench.check(is_warm=True)


def test_damaged_weights_whose_file_has_changed_too_are_an_error(bench):
    bench.check(is_warm=False)
    model = interp.load(bench.path)
    _flip(_original(bench, "w"))
    bench.save(lookup_model(**weights(1)))
    for _ in range(2):
        with pytest.raises(interp.ModelError, match="Load the model again"):
            model.run(IDS, ["h"])


@pytest.mark.skipif(sys.platform != "linux", reason="the handler of SIGBUS is Linux's")
def test_weights_that_are_cut_short_under_a_run_are_an_error_and_no_crash(bench):
    model = interp.load(bench.path)
    model.run(IDS)
    for path in bench.files("weights/*"):
        os.truncate(path, 0)
    with pytest.raises(interp.ModelError, match="Load the model again"):
        model.run(IDS)
    bench.check(is_warm=False)


def test_the_cache_is_its_owners_alone(bench):
    umask = os.umask(0)
    try:
        bench.check(is_warm=False)
    finally:
        os.umask(umask)
    paths = [bench.cache, *bench.cache.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


@pytest.mark.parametrize("kind", ["programs", "weights"])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(bench, kind):
    bench.check(is_warm=False)
    (bench.cache / kind).chmod(0o777)
    files = bench.files(f"{kind}/*")
    bench.check(is_warm=False)
    bench.save(lookup_model(**weights(1)))
    bench.check(is_warm=False, **weights(1))
    assert bench.files(f"{kind}/*") == files


def test_a_folder_that_cannot_be_made(bench):
    bench.cache.touch()
    for _ in range(2):
        bench.check(is_warm=False)


def _refuse(number):
    def opener(path, flags):
        raise OSError(number, os.strerror(number))

    return opener


def test_a_read_only_cache_serves_what_it_holds(bench, monkeypatch):
    bench.check(is_warm=False)
    monkeypatch.setattr(disk_cache, "_for_owner", _refuse(errno.EROFS))
    bench.check(is_warm=True)
    _check_all_uses(interp.load(bench.path))
    assert len(bench.files()) == FILES


@pytest.mark.parametrize("writes", range(FILES))
def test_a_disk_that_fills_up_after_some_files(bench, monkeypatch, writes):
    openers = iter([disk_cache._for_owner] * writes)
    full = _refuse(errno.ENOSPC)
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "_make_room", lambda kind, *_: kind != "kernels")
        patch.setattr(
            disk_cache, "_for_owner", lambda path, how: next(openers, full)(path, flags=how)
        )
        for _ in range(2):
            bench.check(is_warm=False)
    assert len(bench.files()) == writes
    bench.check(is_warm=False)
    bench.check(is_warm=True)


def test_a_disk_that_fills_up_within_a_file(bench):
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
print(interp.load(path).run({"ids": [3, 200, 17]})["y"].sum())
"""
    assert words_of(bench.spawn(script)) == [str(expected().sum())]
    assert [path.name for path in bench.files()] == ["seed"]


def _small_disk(bench, monkeypatch, total, taken):
    """Make the cache lie on a disk of `total` bytes, of which others have `taken` some."""
    usage = shutil.disk_usage(bench.path)

    def free():
        return total - taken - sum(file.size for file in disk_cache.cached_files())

    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=total, free=free()))
    return free


def _run_models(bench, seeds):
    for seed in seeds:
        bench.save(lookup_model(**weights(seed)))
        bench.check(is_warm=False, **weights(seed))
        yield seed
        for path in bench.files():  # Files that are written within a tick look equally old.
            os.utime(path, (when := path.stat().st_mtime - 1, when))


def test_a_tenth_of_the_disk_stays_free(bench, monkeypatch):
    free = _small_disk(bench, monkeypatch, total=10_000_000, taken=8_000_000)
    for seed in _run_models(bench, range(6)):
        assert free() >= 1_000_000
        bench.check(is_warm=True, **weights(seed))


@pytest.mark.parametrize("taken", [8_600_000, 9_500_000])
def test_nothing_is_evicted_for_what_would_not_fit_anyway(bench, monkeypatch, taken):
    bench.check(is_warm=False)
    _small_disk(bench, monkeypatch, total=10_000_000, taken=taken)
    assert list(_run_models(bench, [1]))
    bench.save(lookup_model())
    bench.check(is_warm=True)


def test_the_bound_holds_and_the_oldest_models_go(bench, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_SIZE", "1_000_000")
    for _ in _run_models(bench, range(6)):
        assert sum(path.stat().st_size for path in bench.files("*/*.*")) <= 1_000_000
    for seed, is_warm in (5, True), (4, True), (0, False):
        bench.save(lookup_model(**weights(seed)))
        bench.check(is_warm=is_warm, **weights(seed))


def test_a_model_that_keeps_being_used_stays(bench, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_SIZE", "1_000_000")
    bench.check(is_warm=False)
    for _ in _run_models(bench, range(1, 7)):
        bench.save(lookup_model())
        bench.check(is_warm=True)


def test_a_model_does_not_evict_old_files_that_it_takes_over(bench, monkeypatch):
    monkeypatch.setenv("INTERP_CACHE_SIZE", "720_000")
    assert list(_run_models(bench, [0, 1]))
    changes = {"w": weights(2)["w"]}  # The table is that of the oldest model.
    bench.save(lookup_model(**changes))
    bench.check(is_warm=False, **changes)
    bench.check(is_warm=True, **changes)


def test_a_cache_that_is_deleted_before_the_first_run(bench):
    model = interp.load(bench.path)
    shutil.rmtree(bench.cache)
    np.testing.assert_array_equal(model.run(IDS)["y"], expected())
    assert len(bench.files("weights/*")) == 3


@pytest.mark.parametrize("bound", [0, 300_000])
def test_a_model_above_the_bound_is_not_stored(bench, monkeypatch, bound):
    monkeypatch.setenv("INTERP_CACHE_SIZE", str(bound))
    for _ in range(2):
        bench.check(is_warm=False)
    assert bench.files("[pw]*/*.*") == []


def test_only_the_caches_own_files_are_evicted(bench, monkeypatch):
    (bench.cache / "weights").mkdir(0o700, parents=True)
    (mine := bench.cache / "weights" / "yolo.weights").write_bytes(bytes(2_000_000))
    monkeypatch.setenv("INTERP_CACHE_SIZE", "500_000")
    assert list(_run_models(bench, range(3)))
    assert mine.stat().st_size == 2_000_000

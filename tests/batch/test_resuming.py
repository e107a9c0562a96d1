import shutil
import signal
import subprocess
import sys

import pytest

import interp
from tests.batch.jobs import COMMAND, TABLE, assert_each_row_once, load, token_rows, write_job

ROWS = token_rows(300)
PRIVATE_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]
STALLING = """
import os, sys, time
import interp

def stalling(descriptor, calls=[]):
    calls.append(descriptor)
    if len(calls) == 5:
        print("a part is written, and not yet named", flush=True)
        time.sleep(60)

os.fsync = stalling
interp.run_batch(interp.load(sys.argv[1], threads=1), *sys.argv[2:], part_size=30)
"""


@pytest.fixture
def job(tmp_path):
    return [*write_job(tmp_path, ROWS), tmp_path / "out"]


def test_a_killed_job_resumes_and_a_second_job_is_kept_out_until_then(job):
    _, source, out = job
    with subprocess.Popen([sys.executable, "-c", STALLING, *job], stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline()
            with pytest.raises(interp.Error, match="another job is writing"):
                interp.run_batch(load(), source, out, overwrite=True)
        finally:
            first.send_signal(signal.SIGKILL)
    assert_each_row_once(out, ROWS[:90])
    report = interp.run_batch(load(), source, out, batch_size=7)
    assert (report.resumed, report.done) == (90, 300)
    assert_each_row_once(out, ROWS)
    assert not [*out.glob(".interp-*")]


def test_a_full_disk_stops_the_job_and_it_resumes(job, tmp_path):
    if not shutil.which("unshare") or subprocess.call([*PRIVATE_MOUNTS, "true"]):
        pytest.skip("a small disk needs a mount namespace")
    model, source, out = job
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=32k none disk || exit
        "$@"; status=$?; cp -R disk/out .; exit $status"""
    command = [*COMMAND, model, source, "-o", "disk/out", "--part-size", "30", "--threads", "1"]
    stopped = subprocess.run(
        [*PRIVATE_MOUNTS, "sh", "-c", script, "-", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert stopped.returncode == 1
    [message] = stopped.stderr.splitlines()
    assert "No space left on device. Finished parts are kept" in message
    assert 0 < interp.run_batch(load(), source, out).resumed < 300
    assert_each_row_once(out, ROWS)


def test_only_parts_that_are_lost_or_damaged_are_made_again(job):
    _, source, out = job
    interp.run_batch(load(), source, out, part_size=40)
    (out / "part-00000002.parquet").unlink()
    (out / "part-00000005.parquet").write_bytes(b"PAR1")
    seen = []
    interp.run_batch(load(), source, out, progress=seen.append)
    assert [report.done for report in seen] == [220, 260, 300]
    assert_each_row_once(out, ROWS)


def test_other_results_are_never_added_to(job, tmp_path):
    _, source, out = job
    interp.run_batch(load(), source, out)
    with pytest.raises(interp.Error, match="another model"):
        interp.run_batch(load(table=TABLE + (TABLE[7, 7] == TABLE)), source, out)
    with pytest.raises(interp.Error, match="other options: id was None, but is ids"):
        interp.run_batch(load(), source, out, id_column="ids")
    write_job(tmp_path, ROWS)
    assert interp.run_batch(load(), source, out).resumed == 300
    write_job(tmp_path, ROWS[::-1])
    with pytest.raises(interp.Error, match="the source has changed"):
        interp.run_batch(load(), source, out)
    assert_each_row_once(out, ROWS)
    interp.run_batch(load(), source, out, overwrite=True)
    assert_each_row_once(out, ROWS[::-1])


def test_a_source_that_changes_during_the_job_stops_it(job, tmp_path):
    with pytest.raises(interp.InputError, match="has changed while the job ran"):
        interp.run_batch(load(), *job[1:], progress=lambda _: write_job(tmp_path, ROWS[1:]))


def test_nothing_is_written_among_other_files(job, tmp_path):
    for out, message in [(tmp_path, "holds other files"), (job[0], "is a file")]:
        with pytest.raises(interp.Error, match=message):
            interp.run_batch(load(), job[1], out, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "m.onnx"]

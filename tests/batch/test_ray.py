"""Those with the mark `ray` start a real one: `make test-ray` runs them."""

import json
import re
import shutil
import socket
import subprocess
import tempfile

import onnx
import pytest

import interp
from interp.tools.batch.ray_cluster import local_cluster
from interp.tools.batch.ray_engine import pool_for
from tests.batch.jobs import COMMAND, assert_each_row_once, load, results, token_rows, write_job

ROWS = token_rows(400)
WATCHED = "g (int64[n,t] ids) => (float[n,t,8] y) { e = Gather(table, ids) y = test.Watch(e) }"
PLUGIN = '''
import os, signal, time
from pathlib import Path
import interp

@interp.custom_op("test::Watch", shapes=lambda x: x)
def watch(x):
    """Workers wait for each other. Once two parts are done, one of them is killed."""
    folder = Path(os.environ["WATCHED"])
    if "RAY_RAYLET_PID" in os.environ:
        (folder / f"worker-{os.getpid()}").touch()
        while len([*folder.glob("worker-*")]) < 2:
            time.sleep(0.05)
        time.sleep(0.02)
        if len([*folder.glob("ray/part-*")]) >= 2:
            try:
                (folder / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
    return x
'''
TRACING = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg,bind"]


@pytest.fixture(scope="module")
def isolated():
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.fail(f"Ray is not started beside {', '.join(others)}: use `make test-ray`")
    # Not under pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_worker_niceness", "0")  # Or workers starve on a busy machine.
        yield


@pytest.fixture(scope="module")
def killed_midway(isolated, tmp_path_factory):
    """The folder of a job that ran on a Ray of its own, and on the local engine."""
    folder = tmp_path_factory.mktemp("job")
    job = write_job(folder, [*ROWS, [999], None], WATCHED)
    model = onnx.load(job[0])
    model.opset_import.add(domain="test", version=1)
    onnx.save(model, job[0])
    (folder / "watch.py").write_text(PLUGIN)
    command = ["env", f"WATCHED={folder}", *COMMAND, *job, "--plugin", "watch.py", "--json"]
    tracing = [*TRACING, "-o", "calls"] if shutil.which("strace") else []
    on_ray = [*tracing, *command, "-o", "ray", "--engine", "ray", "--workers", "2"]
    for arguments in [*command, "-o", "local"], [*on_ray, "--part-size", "20"]:
        done = subprocess.run(arguments, cwd=folder, capture_output=True, timeout=300, check=False)
        assert done.stdout.startswith(b"{"), done
        assert (done.returncode, json.loads(done.stdout)["failed"]) == (1, 2)
    return folder


@pytest.mark.ray
def test_two_workers_give_the_local_results_though_one_is_killed(killed_midway):
    assert (killed_midway / "killed").exists()
    assert results(killed_midway / "ray") == results(killed_midway / "local")


@pytest.mark.ray
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_ray_of_our_own_tries_no_address_but_loopback(killed_midway):
    calls = [x for x in (killed_midway / "calls").read_text().splitlines() if "bind(" not in x]
    tried = re.findall(r'htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', "\n".join(calls))
    assert tried
    assert {address for _, address in tried} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in dict(tried)


@pytest.mark.ray
def test_a_running_ray_is_joined_and_left_running(isolated, tmp_path):
    model, source = write_job(tmp_path, ROWS)
    with local_cluster(num_cpus=2):
        import ray

        address = ray.get_runtime_context().gcs_address
        options = ["-o", tmp_path / "out", "--engine", "ray", "--address", address]
        subprocess.run([*COMMAND, model, source, *options], timeout=300, check=True)
        assert_each_row_once(tmp_path / "out", ROWS)

        def change(_):
            write_job(tmp_path, ROWS[::-1])

        with pytest.raises(interp.Error, match=r"^\S+: has changed while the job ran$"):
            interp.run_batch(load(), source, tmp_path / "other", engine="ray", progress=change)
        assert ray.is_initialized()


@pytest.mark.parametrize(
    ("nodes", "workers", "threads", "expected"),
    [
        ([16], None, None, (4, 4)),
        ([2, 2, 0], None, None, (2, 2)),
        ([8, 4], 3, None, (3, 4)),
        ([8], None, 2, (4, 2)),
        ([1], 2, None, (2, 0.5)),
    ],
)
def test_workers_share_the_cpus(nodes, workers, threads, expected):
    assert pool_for(nodes, workers, threads) == expected


def test_a_pool_that_could_never_start_is_refused():
    with pytest.raises(interp.DeviceError, match="too few for 1 worker"):
        pool_for([2, 2], None, 4)

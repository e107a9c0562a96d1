"""The pool of workers, and threads that share models."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import interp
from interp.backends.cpu.launch import step_loop
from interp.backends.cpu.launch.thread_pool import POOL
from tests.cpu.processes import start, words_of
from tests.cpu.sketch import quarters, text_model
from tests.cpu.threaded import run_threaded, watching_the_pool

_BODY = """e = Gather(table, ids); p = MatMul(e, w); r = Add(p, e);
    n = LayerNormalization(r, scale); t = Transpose(n); s = MatMul(n, t); a = Softmax(s);
    y = MatMul(a, n)"""
MODEL = text_model(
    "int64[n] ids", _BODY, table=quarters(50, 96), w=quarters(96, 96), scale=quarters(96) / 4
)
LENGTHS = (1, 7, 64, 200, 450)


def _run(model, length):
    return model.run({"ids": np.arange(length) % 50})["y"].tobytes()


@pytest.fixture(scope="module")
def expected():
    model = interp.load(MODEL, threads=1)
    return {length: _run(model, length) for length in LENGTHS}


def test_many_threads_share_a_model_from_its_first_run_on(expected):
    model, lengths = interp.load(MODEL, threads=3), LENGTHS * 40
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(lambda length: _run(model, length), lengths))
    assert results == [expected[length] for length in lengths]
    assert run_threaded(_run, model, LENGTHS[-1]) == expected[LENGTHS[-1]]


def test_eight_threads_of_a_thousand_calls_get_the_bits_that_one_gets():
    """There are more shapes than a model keeps, so threads also meet in binding and evicting."""
    lengths = range(1, 81)
    alone, model = interp.load(MODEL, threads=1), interp.load(MODEL, threads=2)
    expected = {length: _run(alone, length) for length in lengths}

    def wrong_results(seed):
        chosen = random.Random(seed).choices(lengths, k=1000)
        return sum(_run(model, length) != expected[length] for length in chosen)

    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(wrong_results, range(8))) == [0] * 8
    assert run_threaded(_run, model, lengths[-1]) == expected[lengths[-1]]


def test_models_with_different_thread_counts_take_turns_at_the_pool(expected):
    """A worker that is still awake must not join a run that has no scratch memory for it."""
    models = [interp.load(MODEL, threads=threads) for threads in (9, 2, 1, 5, 3)]
    for length in LENGTHS * 10:
        assert {_run(model, length) for model in models} == {expected[length]}
    assert [watching_the_pool(_run, model, 450)[1] for model in models] == [1, 1, 0, 1, 1]


def test_every_task_of_many_short_steps_is_done_once():
    """Each step adds to its input in place, so a task that is lost or repeated shows."""
    body = "; ".join(f"a{i} = Add(v{i}, one); v{i + 1} = Transpose(a{i})" for i in range(200))
    proto = text_model("float[n, n] v0", body, "v200", one=1.0)
    for threads in (2, 3, 7):
        model = interp.load(proto, threads=threads)
        for size in (130, 190, 300) * 5:
            feeds = {"v0": np.zeros((size, size), np.float32)}
            assert (run_threaded(model.run, feeds)["v200"] == 200).all()


def test_a_caller_that_finds_the_pool_in_use_works_alone(expected):
    POOL._queue[step_loop._BUSY] = 1
    try:
        assert watching_the_pool(_run, interp.load(MODEL, threads=4), 200) == (expected[200], False)
    finally:
        POOL._queue[step_loop._BUSY] = 0


def test_an_error_in_one_thread_spoils_no_other_run(expected):
    model = interp.load(MODEL, threads=3)

    def call(turn):
        if turn % 2:
            return _run(model, 450) == expected[450]
        with pytest.raises(interp.InputError, match="index 50"):
            model.run({"ids": np.minimum(np.arange(450), 50)})
        return True

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(60)))


def test_all_models_share_the_workers():
    _run(interp.load(MODEL, threads=4), 450)
    count = threading.active_count()
    for threads in (4, 3, 2):
        _run(interp.load(MODEL, threads=threads), 450)
    assert threading.active_count() == count


def test_workers_start_only_when_there_is_work_for_them():
    script = "for n in (10, 300_000): run(n); print(threading.active_count())"
    assert words_of(start(script)) == ["1", "3"]


def test_the_first_run_that_needs_workers_compiles_nothing():
    script = """
from interp.backends.cpu.codegen.loader import _addresses
run(10); loaded = len(_addresses); run(); print(len(_addresses) - loaded)
"""
    assert words_of(start(script)) == ["0"]


_KEEP_BUSY = """
def keep_busy():
    while True:
        run()
run(); threading.Thread(target=keep_busy, daemon=True).start()
"""
_STOP_IN_PLANNING = """
run(); plan._planning.acquire()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "before", ["run()", _KEEP_BUSY, _STOP_IN_PLANNING], ids=["after", "during runs", "in planning"]
)
def test_a_forked_child_gets_workers_of_its_own(before):
    script = """
import signal
for size in range(400_000, 400_010):
    if not (child := os.fork()):
        signal.alarm(100)
        run(size)
        os._exit(threading.active_count())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    run()
"""
    assert words_of(start(before + script)) == ["3"] * 10


@pytest.mark.parametrize("script", ["run()", _KEEP_BUSY], ids=["spinning", "at work"])
def test_python_exits_while_workers_are_in_native_code(script):
    assert words_of(start(script + "\nrun(); print('done')")) == ["done"]

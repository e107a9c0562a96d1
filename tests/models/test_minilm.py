from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import interp
from benchmarks.workloads import WORKLOADS
from interp.support.progress import on_compile
from models.inputs import sentences
from tests.models.engines import checked_run, ours

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("batch", "length"), [(1, 16), (8, 128), (1, 1), (5, 1), (2, 7), (3, 65), (33, 5), (1, 512)]
)
def test_any_batch_and_length(batch, length):
    checked_run("minilm", sentences(batch, length))


def test_without_optimisation():
    checked_run("minilm", sentences(2, 19), optimize=False)


def test_a_row_of_padding_alone():
    feeds = sentences(2, 9)
    feeds["attention_mask"][1] = 0
    checked_run("minilm", feeds)


def test_a_sentence_longer_than_the_position_table_is_an_error():
    with pytest.raises(interp.Error, match="513"):
        ours("minilm")(sentences(1, 513))


def compiled_by_each_call():
    workload = WORKLOADS["minilm-200-shapes"]
    calls, kernels = [], []
    with on_compile(kernels.append):
        model = interp.load(workload.model())
        for feeds in (workload.first(), *workload.series()):
            model.run(feeds)
            calls.append(kernels.copy())
            kernels.clear()
    return calls


def test_new_shapes_compile_nothing(monkeypatch, tmp_path):
    """In a fresh process with an empty cache, where no kernel is at hand from other tests."""
    monkeypatch.setenv("INTERP_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        first, *later = process.submit(compiled_by_each_call).result()
    assert first
    assert later == [[]] * 200

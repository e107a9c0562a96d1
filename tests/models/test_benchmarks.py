"""The benchmark's machinery, on models that need no download."""

import numpy as np
import onnx

from benchmarks.flops import count_flops
from benchmarks.measure import Settings, measure
from benchmarks.peak import measure_peak
from benchmarks.report import describe_setup, describe_workload, markdown
from benchmarks.workloads import WORKLOADS, Workload
from models import digits
from tests.helpers import node_model, normal

SETTINGS = Settings(["interp", "onnxruntime"], threads=1, rounds=2, round_seconds=0.01)


def sample(batch=1):
    return {"image": np.load(digits.SAMPLE).repeat(batch, axis=0)}


def saved(folder, op, *inputs, **attributes):
    proto, feeds = node_model(op, inputs, **attributes)
    onnx.save(proto, folder / "model.onnx")
    return folder / "model.onnx", feeds


def test_every_engine_gets_every_round_and_a_row():
    results = measure(Workload(lambda: digits.MODEL, sample), SETTINGS)
    assert [len(result.rounds) for result in results.values()] == [2, 2]
    ours, theirs = records = describe_workload(
        "digits", "onnxruntime", results, flops=1000, peak=1e9
    )
    assert ours["ratio"] == ours["seconds"] / theirs["seconds"]
    assert 10 < ours["peak_memory"] / 2**20 < 1000
    rows = markdown(describe_setup(SETTINGS, 1e9), records).splitlines()
    assert rows[-1].startswith("| digits | onnxruntime |")


def test_a_series_is_timed_as_a_whole():
    workload = Workload(lambda: digits.MODEL, sample, lambda: [sample(2), sample(3)])
    (result,) = measure(workload, Settings(["onnxruntime"], threads=1, rounds=3)).values()
    assert (result.problem, len(result.rounds)) == (None, 3)


def test_wrong_outputs_get_no_time(tmp_path):
    path, feeds = saved(tmp_path, "RandomNormalLike", normal(100), opset=21)
    (result,) = measure(Workload(lambda: path, lambda: feeds), Settings(["interp"], 1, 1)).values()
    assert '"y0" has a relative error' in result.problem
    assert result.seconds is None


def test_flops_add_up_over_calls(tmp_path):
    path, feeds = saved(tmp_path, "MatMul", normal(2, 3), normal(3, 4))
    assert count_flops(path, [feeds] * 3) == 3 * 2 * (2 * 3 * 4)


def test_the_peak_is_one_that_a_core_can_have():
    assert 1e9 < measure_peak(threads=1) < 1e12


def test_each_of_the_200_shapes_is_new():
    workload = WORKLOADS["minilm-200-shapes"]
    shapes = {feeds["input_ids"].shape for feeds in (workload.first(), *workload.series())}
    assert len(shapes) == 201

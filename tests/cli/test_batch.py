from pathlib import Path

import pytest

from tests.batch.jobs import results

SUM = "g (float[n,2] x, float s) => (float[n,2] y) { y = Add(x, s) }"
JOB = "batch", "m.onnx", "in.csv", "-o", "out", "--column", "x=b,a", "--id", "key", "-i", "s=10"


def test_a_bad_row_shows_in_the_exit_status_also_after_a_resume(shell):
    shell.model(SUM)
    Path("in.csv").write_text("key,a,b\np,1,2\nq,oops,4\n")
    result = shell(*JOB, status=1)
    assert result.stdout.startswith("2 rows are in out (")
    assert "row 1, id q: line 3, column \"a\": holds 'oops'" in result.stderr
    assert results("out")["y"] == [[12, 11], None]
    found = shell.json(*JOB, status=1)
    assert (found["resumed"], found["failed"], found["first_failures"][0]["id"]) == (2, 1, "q")
    Path("in.csv").write_text("key,a,b\np,1,2\nq,3,4\n")
    assert "--overwrite" in shell.error(*JOB)
    assert shell.json(*JOB, "--overwrite")["failed"] == 0


@pytest.mark.parametrize("option", [("--workers", 2), ("--column", "a"), ("--batch-size", 0)])
def test_wrong_usage(shell, option):
    shell.model(SUM)
    assert option[0] in shell.error(*JOB, *option, status=2)


def test_a_glob_without_quotes_and_a_file_for_the_results(shell):
    shell.model(SUM)
    assert "in quotes" in shell.error(*JOB, "other.csv", status=2)
    assert "a folder of Parquet" in shell.error(*JOB, "-o", "out.csv")

"""A small job with rows of several lengths, and what it must give."""

import sys

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq

import interp
from tests.helpers import normal, parse_model

TABLE = normal(50, 8)
EMBED = "g (int64[n,t] ids) => (float[n,t,8] y) { y = Gather(table, ids) }"
COMMAND = [sys.executable, "-m", "interp.cli", "batch"]


def load(text=EMBED, **constants):
    return interp.load(parse_model(text, **constants or {"table": TABLE}), threads=1)


def token_rows(count):
    random = np.random.default_rng(0)
    return [random.integers(0, 50, random.integers(1, 5)).tolist() for _ in range(count)]


def write_job(folder, rows, text=EMBED):
    """The model and the source, as a command takes them."""
    onnx.save(parse_model(text, table=TABLE), folder / "m.onnx")
    keys = [f"k{i}" for i in range(len(rows))]
    pq.write_table(pa.table({"id": keys, "ids": rows}), folder / "in.parquet", row_group_size=70)
    return [str(folder / "m.onnx"), str(folder / "in.parquet")]


def results(folder):
    return pq.read_table(folder).to_pydict()


def assert_each_row_once(folder, rows):
    found = results(folder)
    assert found["row"] == list(range(len(rows)))
    assert found["id"] == [f"k{i}" for i in range(len(rows))]
    assert found["y"] == [TABLE[row].tolist() for row in rows]

"""A job that interp left half done, before its parts recorded their provenance, ends whole."""

import hashlib
import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import interp
from tests.batch.jobs import results
from tests.helpers import parse_model

MODELS = {
    "apart": ("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }", "de729bef97b961f4"),
    "one by one": (
        "g (float[1,2] x) => (float[1,2] y) { y = Softmax<axis=0>(x) }",
        "c7ea2f04d04ae2b9",
    ),
    "mixing": (
        "g (float[n,2] x) => (float[n,2] y) { m = ReduceMax(x)  y = Div(x, m) }",
        "ae0f0d910ec68e1d",
    ),
    "int8": (
        """g (float[n,2] x) => (float[n,2] y) {
            c, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(c, s, z) }""",
        "c16c6b50cb616536",
    ),
    "loop": (
        """g (float[1,2] x) => (float[1,2] y) { n = Constant<value_int=2>()
            y = Loop<body = b (int64[1] i, bool go, float[] v) => (bool on, float[] w) {
                on = Identity(go)  w = Add(v, v) }>(n, , x) }""",
        "ae104f868442f8c4",
    ),
    "pixels": ("g (float[n,1,2,2] x) => (float[n,4] y) { y = Flatten(x) }", "8365beb6f51d32e7"),
}
"""The models, each with the digest that the earlier version gave it."""
ROWS = np.arange(100, 116, dtype=np.float32).reshape(8, 2) / 4
PART = 2


class StopError(Exception):
    pass


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(name):
    return interp.load(parse_model(MODELS[name][0]), optimize=False)


def of_tables(*paths):
    digests = (hashlib.sha256(Path(path).read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def of_folder(folder, names):
    stats = ((name, Path(folder, name).stat()) for name in names)
    text = "".join(f"{name}\0{stat.st_size} {stat.st_mtime_ns}\0" for name, stat in stats)
    return hashlib.sha256(text.encode()).hexdigest()


def leave_job(name, source_digest, rows, ids=None, resize=()):
    """Write `rows` into the folder `out` as that version did, a batch to a part."""
    time.sleep(0.02)  # Files' times are coarse.
    Path("out").mkdir()
    Path("out/.lock").touch()
    note = {"model": MODELS[name][1], "source": source_digest, "outputs": ["y"], "columns": {}}
    note |= {"id": None, "inputs": {}, "precision": "float32", "mean": [], "std": []}
    note |= {"resize": resize, "bgr": False, "part_size": PART}
    Path("out/_job.json").write_text(json.dumps(note, indent=1))
    model, size = load(name), 1 if name in ("one by one", "loop") else PART
    ys = [y for i in range(0, len(rows), size) for y in model.run({"x": rows[i : i + size]})["y"]]
    for part in range(len(rows) // PART):
        span = slice(part * PART, (part + 1) * PART)
        positions = range(len(rows))[span]
        columns = {"row": positions, "id": ids[span] if ids else positions, "y": ys[span]}
        table = pa.table(columns | {"error": pa.nulls(PART, pa.string())})
        pq.write_table(
            table.replace_schema_metadata({"interp": "[0, []]"}),
            f"out/part-{part:08}.parquet",
            write_statistics=["row", "id"],
            use_dictionary=False,
            compression="none",
        )


def write_table(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": [*rows]}), path)


def resume(name, source, **options):
    """Return how many rows were kept, and what the user was told, once all rows are right."""
    report = interp.run_batch(load(name), source, "out", **options)
    interp.run_batch(load(name), source, "fresh", batch_size=1, **options)
    assert results("out") == results("fresh")
    assert interp.run_batch(load(name), source, "out", **options).resumed == report.rows
    return report.resumed, [note for note in report.notes if "computed again" in note]


@pytest.mark.parametrize("name", ["apart", "one by one"])
def test_parts_whose_rows_were_independent_are_left_as_they_are(name):
    write_table("t.parquet", ROWS)
    leave_job(name, of_tables("t.parquet"), ROWS[:4])
    before = Path("out/part-00000001.parquet").stat()
    assert resume(name, "t.parquet") == (4, [])
    assert os.path.samestat(before, Path("out/part-00000001.parquet").stat())


@pytest.mark.parametrize("name", ["mixing", "int8"])
def test_parts_that_neighbours_may_have_changed_are_computed_again_also_in_two_goes(name):
    def stop(report):
        if report.done:
            raise StopError

    write_table("t.parquet", ROWS)
    leave_job(name, of_tables("t.parquet"), ROWS[:6])
    before = results("out")["y"]
    with pytest.raises(StopError):
        interp.run_batch(load(name), "t.parquet", "out", progress=stop)
    between = results("out")["y"]
    assert between[:2] != before[:2]
    assert between[2:] == before[2:]
    kept, [note] = resume(name, "t.parquet")
    assert kept == 2
    assert note.startswith("2 finished parts are computed again: an earlier interp may have let")


def test_a_model_whose_loop_is_now_read_otherwise_is_still_the_same_model():
    write_table("t.parquet", ROWS)
    leave_job("loop", of_tables("t.parquet"), ROWS[:4])
    assert resume("loop", "t.parquet")[0] == 0


def test_another_job_is_still_refused_and_its_folder_untouched():
    write_table("t.parquet", ROWS)
    leave_job("apart", of_tables("t.parquet"), ROWS[:4])
    note = Path("out/_job.json").read_text()
    with pytest.raises(interp.Error, match="another model"):
        interp.run_batch(load("mixing"), "t.parquet", "out")
    write_table("t.parquet", -ROWS)
    with pytest.raises(interp.Error, match="the source has changed"):
        interp.run_batch(load("apart"), "t.parquet", "out")
    assert Path("out/_job.json").read_text() == note


def test_rows_that_came_twice_from_a_temporary_folder_come_once():
    tables = {"in/A.parquet": ROWS[:3], "in/_temporary/0/p.parquet": ROWS, "in/p.parquet": ROWS[3:]}
    for path, rows in tables.items():
        write_table(path, rows)
    leave_job("apart", of_tables(*tables), np.concatenate([*tables.values()])[:12])
    kept, [note] = resume("apart", "in")
    assert (kept, len(results("out")["y"])) == (2, 8)
    assert note.endswith("read the rows differently")


def test_a_part_is_kept_only_if_its_files_are_older_than_the_job():
    for i, row in enumerate(ROWS):
        np.save(f"{i}.npy", row)
    Path("t.csv").write_text("x\n" + "".join(f"{i}.npy\n" for i in range(8)))
    leave_job("apart", of_tables("t.csv"), ROWS[:6])
    np.save("3.npy", ROWS[0])
    assert resume("apart", "t.csv")[0] == 4


def test_a_header_of_numbers_that_was_a_row_is_one_no_more():
    Path("t.csv").write_text("0,1\n" + "".join(f"{a},{b}\n" for a, b in ROWS.tolist()))
    leave_job("apart", of_tables("t.csv"), np.concatenate([np.float32([[0, 1]]), ROWS[:5]]))
    assert resume("apart", "t.csv")[0] == 0
    assert results("out")["y"] == (-ROWS).tolist()


def test_only_the_images_that_were_cropped_or_scaled_otherwise_are_read_again():
    Path("in").mkdir()
    names = ["a.png", "b.png", "c.png", "d.png", "e.png", "f.tif", "g.png", "h.png"]
    widths, rows = [2, 3, 4, 5, 2, 2, 2, 2], []
    for name, width in zip(names, widths, strict=True):
        dtype, white = {"f": (np.int32, 65535), "g": (np.uint16, 65535)}.get(name[0], ("B", 255))
        pixels = np.arange(2 * width, dtype=dtype).reshape(2, width)
        Image.fromarray(pixels).save(f"in/{name}")
        rows.append(pixels[None, :, (width - 2) // 2 :][..., :2].astype(np.float32) / white)
    leave_job("pixels", of_folder("in", names), np.stack(rows), names, resize=[2])
    kept, [note] = resume("pixels", "in", resize=2)
    assert (kept, note[:16]) == (4, "2 finished parts")

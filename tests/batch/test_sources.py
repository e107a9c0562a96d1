import io
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import interp
from interp.tools.batch.job import run_locally
from tests.batch.jobs import TABLE, assert_each_row_once, load, results, token_rows, write_job
from tests.helpers import f32

NEGATE = "g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }"
PICTURE = "g (uint8[n,h,w,3] x) => (uint8[n,h,w,3] y) { y = Identity(x) }"
X = f32([[1.5, 2], [3, 4], [5, 6]])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, source, **options):
        if isinstance(source, dict):
            pq.write_table(pa.table(source), source := "in.parquet")
        model = load(model) if isinstance(model, str) else model
        run.report = interp.run_batch(model, source, "out", overwrite=True, **options)
        return results("out")

    return run


def png(shade):
    file = io.BytesIO()
    Image.new("L", (1, 1), shade).save(file, "PNG")
    return file.getvalue()


def test_rows_of_equal_length_share_a_run_and_keep_their_order(run, tmp_path, monkeypatch):
    rows, model, shapes = token_rows(200), load(), []
    plain = model.run
    monkeypatch.setattr(model, "run", lambda x, y: shapes.append(x["ids"].shape) or plain(x, y))
    run(model, write_job(tmp_path, rows)[1], batch_size=16)
    assert_each_row_once("out", rows)
    assert max(shapes)[0] == 16
    assert len(shapes) <= 24


def test_bad_rows_are_recorded_and_the_rest_go_on(run):
    rows = [[1, 2], None, [3, None], [4, 999], [5, 6], [7, 8.5], []]
    found = run(load(), {"id": [7, 7, None, 1, 2, 3, 4], "ids": rows}, part_size=2)
    assert found["id"] == [7, 7, None, 1, 2, 3, 4]
    assert found["y"] == [TABLE[1:3].tolist(), None, None, None, TABLE[5:7].tolist(), None, []]
    for row, cause in {1: "null", 2: "null in a list", 3: "999", 5: "8.5"}.items():
        assert cause in found["error"][row]
    assert [failure.row for failure in run.report.first_failures] == [1, 2, 3, 5]
    assert (run.report.failed, found["error"][4]) == (4, None)


def test_a_row_that_fails_inside_the_run_does_not_fail_its_batch(run):
    found = run(load(), {"ids": [[999 if i in (9, 20) else i] for i in range(40)]})
    assert [i for i, error in enumerate(found["error"]) if error] == [9, 20]
    assert found["y"][21] == TABLE[[21]].tolist()


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"x": X.tolist(), "other": ["a", "b", "c"]}, {}),
        ({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}, {}),
        ({"x": pa.array(X.tolist(), pa.list_(pa.float32(), 2))}, {}),
        ({"x": pa.array(X.tolist(), pa.large_list(pa.float64()))}, {}),
        ({"x": ["[1.5, 2]", "[3, 4]", "[5, 6]"]}, {}),
        ({"features": X.tolist()}, {}),
        ({"x": X[:, 0], "y": [2, 4, 6], "id": [0, 1, 2]}, {}),
        ({"b": X[:, 1], "a": X[:, 0], "c": [0, 0, 0]}, {"columns": {"x": ["a", "b"]}}),
        ({"key": [0, 1, 2], "a": X[:, 0], "b": X[:, 1]}, {"id_column": "key"}),
        ({"c": [0, 0, 0], "a": X[:, 0], "b": X[:, 1]}, {"columns": {"x": "a..b"}}),
    ],
)
def test_the_ways_in_which_a_table_holds_an_input(run, table, options):
    found = run(NEGATE, table, **options)
    assert (found["id"], found["y"]) == ([0, 1, 2], (-X).tolist())


@pytest.mark.parametrize(
    ("source", "first_id"),
    [
        *[("a.npz", "p"), ("b.npz", 0), ("f.npy", 0), ("a.csv", "007"), ("b.csv", 0)],
        *[("rows", "0.npy"), ("rows/*.npy", "0.npy"), ("shards", 0)],
    ],
)
def test_every_kind_of_source_also_in_a_pickled_job(run, tmp_path, monkeypatch, source, first_id):
    def as_a_worker(job, *rest, plain=run_locally):
        plain(pickle.loads(pickle.dumps(job)), *rest)

    monkeypatch.setattr("interp.tools.batch.job.run_locally", as_a_worker)
    np.savez("a.npz", x=X, id=["p", "q", "r"])
    np.savez_compressed("b.npz", X.astype(">f8"))
    np.save("f.npy", np.asfortranarray(X))
    (tmp_path / "a.csv").write_text("\ufeffExport\n\nID;a;b\n007;1,5;2\n\n8;3;4\n9;5;6\n")
    (tmp_path / "b.csv").write_text("1.5,2\n3,4\n5,6\n")
    for folder in ("rows", "shards"):
        (tmp_path / folder).mkdir()
    for i, row in enumerate(X):
        np.save(f"rows/{i}.npy", row[None] if i else row)
        pq.write_table(pa.table({"x": [row]}), f"shards/{i}.parquet")
    found = run(NEGATE, source, part_size=2)
    assert found["y"] == (-X).tolist()
    assert found["id"][0] == first_id


def test_lists_of_a_fixed_size_are_read_from_any_row(run, tmp_path):
    rows = np.arange(140.0).reshape(70, 2).tolist()
    table = {"x": pa.array([*rows, None, [1, 2]], pa.list_(pa.float32(), 2))}
    run(NEGATE, table, part_size=5)
    (tmp_path / "out" / "part-00000001.parquet").unlink()
    interp.run_batch(load(NEGATE), "in.parquet", "out")
    assert results("out")["y"] == [*np.negative(rows).tolist(), None, [-1, -2]]


def test_a_csv_holds_lists_and_names_the_line_of_a_bad_row(run, tmp_path):
    (tmp_path / "a.csv").write_text('text,ids\nhi,"[1, 2]"\nyo,3\n?,a b\nshort\nok,4 5 6\n')
    found = run(load(), "a.csv")
    assert [y and len(y) for y in found["y"]] == [2, 1, None, None, 3]
    assert [error[:6] for error in found["error"][2:4]] == ["line 4", "line 5"]


def test_a_folder_of_images(run, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    files = {"b.png": png(2), "sub/a.PNG": png(3), "a.png": b"junk", ".c.png": b"", "n.csv": b""}
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    found = run(PICTURE, "in", resize=(2, 1))
    assert found["id"] == ["a.png", "b.png", "sub/a.PNG"]
    assert found["y"] == [None, [[[2] * 3] * 2], [[[3] * 3] * 2]]
    assert found["error"][0].startswith("a.png: is damaged")


@pytest.mark.parametrize("cell", ["p.png", png(9), {"bytes": png(9), "path": "gone.png"}])
def test_a_cell_holds_a_file_or_its_path(run, tmp_path, cell):
    (tmp_path / "p.png").write_bytes(png(9))
    assert run(PICTURE, {"image": [cell]})["y"] == [[[[9, 9, 9]]]]


@pytest.mark.parametrize(
    ("text", "size", "expected"),
    [
        ("(float[1,2] x) => (float[1,2] y) { y = Neg(x) }", 1, -X),
        ("(float[2,2] x) => (float[2,2] y) { y = Neg(x) }", 2, -X),
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", 1, -X),
        ("(float[t] x) => (float[t] y) { y = Neg(x) }", 1, -X),
        ("(float[] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", 1, X.sum(1)),
        ("(float[n,2] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", 1, X.sum(1)),
        ("(float[n,2] x) => (float[2,n] y) { y = Transpose(x) }", 32, X[..., None]),
        ("(float[n,2] x) => (float[n,2] y) { y = Softmax<axis=0>(x) }", 1, X / X),
        ("(float[n,2] x) => (float[n,2] y) { m = ReduceMax(x)  y = Div(x, m) }", 1, X / X[:, 1:]),
        ("(float[n,2] x) => (float16[n,2] y) { y = Cast<to=10>(x) }", 32, X),
        ("(float[n,2] x) => (int64[n] y) { y = ArgMax<axis=1, keepdims=0>(x) }", 32, f32([1] * 3)),
    ],
)
def test_rows_share_a_run_only_if_the_model_keeps_them_apart(run, text, size, expected):
    assert run(f"g {text}", {"x": X.tolist()})["y"] == expected.tolist()
    assert run.report.batch_size == size


def test_a_size_that_follows_from_those_of_a_row_does_not_keep_it_alone(run):
    text = "g (float[n,t] x) => (float[] y) { y = Resize(x, , scales) }"
    model = load(text, scales=f32([1, 1.3]))
    found = run(model, {"x": [[1] * 4, [2], [3] * 4]})
    assert (found["y"], run.report.batch_size) == ([[1] * 5, [2], [3] * 5], 32)


def test_a_size_that_depends_on_the_data_keeps_a_row_alone(run):
    text = "g (float[n,2] x) => (float[] y) { u = Unique<axis=1>(x)  y = Neg(u) }"
    assert run(text, {"x": [[1, 1], [1, 2]]})["y"] == [[-1], [-1, -2]]


def test_a_photo_that_cannot_be_read_is_not_lost_in_silence(run, tmp_path):
    (tmp_path / "a.png").write_bytes(png(1))
    (tmp_path / "b.HEIC").write_bytes(b"ftyp")
    assert run(PICTURE, tmp_path)["error"] == [
        None,
        "b.HEIC: is an image in a format that is not read: save it as PNG",
    ]


def test_labels_beside_the_numbers_are_skipped(run):
    assert run(NEGATE, {"a": [1], "kind": ["iris"], "b": [2.5]})["y"] == [[-1, -2.5]]


def test_outputs_that_are_not_plain_tensors(run):
    text = """g (float[n,2] x, string[n] word) => (seq(map(int64, float)) p, string[n] id) {
        p = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x)  id = Identity(word) }"""
    found = run(text, {"x": X.tolist(), "word": ["a", None, "c.png"]})
    assert found["p"] == [[(7, 1.5), (9, 2)], None, [(7, 5), (9, 6)]]
    assert (found["id_"], run.report.batch_size) == (["a", None, "c.png"], 32)


def test_a_rank_that_only_a_run_tells_is_that_of_the_first_rows(run):
    found = run("g (float[n,t] x) => (float[] y) { y = Squeeze(x) }", {"x": [[1, 2], [3], [4, 5]]})
    assert found["y"] == [[1, 2], None, [4, 5]]
    assert "has rank 0, but 1 in other rows" in found["error"][1]


def test_inputs_for_all_rows_and_chosen_outputs(run):
    text = """g (float[n,2] x, float[n,2] b, float s, float[n,2] z) => (float[n,4] y) {
        p = Mul(x, s)  both = Concat<axis=1>(p, b)  y = Concat<axis=1>(x, z) }"""
    found = run(text, {"x": X.tolist()}, inputs=["b=7,8", "s=2"], outputs=["bo*"])
    assert (found["both"][1], run.report.batch_size) == ([6, 8, 7, 8], 32)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"a": [1], "b": [1], "c": [1]}, {}, 'no column for the input "x", only "a", "b", "c"'),
        ({"a": [1]}, {"columns": {"x": "a,q"}}, 'has no column "q"'),
        ({"a": [1]}, {"columns": {"x": "a,a,a"}}, "gives 3 columns"),
        ({"a": [1]}, {"columns": {"y": "a"}}, 'there is no input "y"'),
        ({"x": []}, {}, "holds no rows"),
        ({"x": [1]}, {"batch_size": 0}, "batch_size must be a count"),
        ("none/*.png", {}, "no such file"),
        ("bad.parquet", {}, "is not a Parquet table"),
        ("bad.npz", {}, "is not a .npz"),
        ("pickle.npz", {}, "pickled objects"),
        ("uneven.npz", {}, "different numbers of rows"),
    ],
)
def test_a_source_that_cannot_serve_leaves_nothing_behind(run, tmp_path, source, options, message):
    for name in ("bad.parquet", "bad.npz"):
        (tmp_path / name).write_text("junk")
    np.savez("pickle.npz", x=np.array([{}]))
    np.savez("uneven.npz", x=X, id=[1])
    with pytest.raises(interp.InputError, match=message):
        run(NEGATE, source, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["parquet", "npy", "json"])
@pytest.mark.parametrize(
    ("source", "rows"),
    [("_in", [0, 1]), ("_in/**/*", [0, 1]), ("_in/_*/*/*", [2]), ("_in/_c*", [3])],
)
def test_names_that_start_with_an_underscore_or_a_dot_are_skipped(run, suffix, source, rows):
    for i, name in enumerate(["a", "b/a", "_temporary/0/a", "_c", "b/_a", "b/.a", "b/.d/a"]):
        path = Path(f"_in/{name}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == "parquet":
            pq.write_table(pa.table({"x": [[i, 0]]}), path)
        elif suffix == "npy":
            np.save(path, [i, 0])
        else:
            path.write_text(f"[{i}, 0]")
    assert run(NEGATE, source)["y"] == [[-i, 0] for i in rows]
    assert [note[:23] for note in run.report.notes] == ["3 files are passed over"] * (0 in rows)


def test_sound_of_another_rate_than_the_model_is_told_is_a_bad_row(run, tmp_path):
    for rate in (16000, 8000):
        soundfile.write(tmp_path / f"{rate}.wav", [0.5, 0.25], rate)
    text = "g (float[n,t] x, int64 sr) => (float[n,t] y) { y = Neg(x) }"
    found = run(text, tmp_path, inputs=["sr=16000"])
    assert found["y"] == [[-0.5, -0.25], None]
    assert "has 8,000 samples a second" in found["error"][1]

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.helpers import assert_close, f32, i64

DOUBLE = "g (float[batch,3] x) => (float[batch,3] y) { y = Add(x, x) }"
PRODUCT = "g (float[n,2] a, float[n,2] b) => (float[n,2] y) { p = Mul(a, b) y = Add(p, a) }"
X = f32([[1, 2, 3]])


def identity(shell, type_):
    return shell.model(f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}")


def saved(shell, *arguments):
    shell("run", *arguments, "-o", "out.npz")
    with np.load("out.npz", allow_pickle=False) as archive:
        return dict(archive)


def write_inputs():
    np.save("x.npy", X)
    np.save("other.npy", np.asfortranarray(X.astype(">f8")))
    np.savez("named.npz", x=X)
    np.savez_compressed("nameless.npz", X)
    np.savez("several.npz", x=X, label=1)
    onnx.save_tensor(numpy_helper.from_array(X), "x.pb")
    Path("list.json").write_text("[[1, 2.0, 3]]")
    Path("named.JSON").write_text('{"x": [[1, 2, 3]]}', "utf-16")
    Path("marked.json").write_text("[[1, 2, 3]]\r\n", "utf-8-sig")
    for name in ("a=b.npy", "no-suffix"):
        Path(name).write_bytes(Path("x.npy").read_bytes())


@pytest.mark.parametrize("prefix", ["", "x="])
@pytest.mark.parametrize(
    "source",
    [
        *("x.npy", "other.npy", "named.npz", "nameless.npz", "x.pb", "a=b.npy", "no-suffix"),
        *("list.json", "named.JSON", "marked.json"),
        *("[[1,2,3]]", "1,2,3", "1.0, 2., +3e0", '{"x": [[1, 2, 3]]}'),
    ],
)
def test_every_source_of_an_input(shell, prefix, source):
    write_inputs()
    assert_close(saved(shell, shell.model(DOUBLE), "-i", prefix + source)["y"], 2 * X)


def test_a_name_picks_from_an_archive_and_an_archive_may_hold_all_inputs(shell):
    write_inputs()
    assert_close(saved(shell, shell.model(DOUBLE), "-i", "x=several.npz")["y"], 2 * X)
    np.savez("both.npz", b=[[3, 4]], a=[[1, 2]])
    assert_close(saved(shell, shell.model(PRODUCT), "-i", "both.npz")["y"], f32([[4, 10]]))


@pytest.mark.parametrize("name", ["a=b", "/enc/in:0", "file", "allow_pickle", "0", "a b.npy", "é"])
def test_names_hold_any_character(shell, name):
    model = onnx.load(shell.model(DOUBLE))
    model.graph.input[0].name = name + "="
    model.graph.node[0].input[:] = [name + "="] * 2
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    onnx.save(model, "m.onnx")
    assert_close(saved(shell, "m.onnx", "-i", f"{name}==1,2,3")[name], 2 * X)


@pytest.mark.parametrize(
    ("type_", "given", "stored"),
    [
        ("float", "-inf", {"y": f32(-np.inf)}),
        ("float[n]", '[NaN, "Infinity", "1.5"]', {"y": f32([np.nan, np.inf, 1.5])}),
        ("int64[1,1]", "9007199254740993", {"y": i64([[2**53 + 1]])}),
        ("bool[n]", "True,false,1", {"y": np.array([True, False, True])}),
        ("complex64[n]", '["1+2j", 3]', {"y": np.array([1 + 2j, 3], np.complex64)}),
        ("string[n]", "a=1, m.onnx", {"y": np.array(["a=1, m.onnx"])}),
        ("string[n]", '["é", "NaN"]', {"y": np.array(["é", "NaN"])}),
        ("bfloat16[n]", "1.5,-2", {"y": f32([1.5, -2])}),
        ("float8e5m2[n]", "0.5,4", {"y": f32([0.5, 4])}),
        ("uint4[n]", "0,15", {"y": np.array([0, 15], np.int8)}),
        ("seq(float[n])", "[[1], [2, 3]]", {"y/0": f32([1]), "y/1": f32([2, 3])}),
        ("seq(float[n])", "[]", {"y": f32([])}),
        ("optional(float[n])", "[1]", {"y": f32([1])}),
    ],
)
def test_every_type_goes_in_and_comes_out_without_a_pickle(shell, type_, given, stored):
    arrays = saved(shell, identity(shell, type_), "-i", f"x={given}")
    assert list(arrays) == list(stored)
    assert_close(list(arrays.values()), list(stored.values()))
    assert shell("run", "m.onnx", "-i", f"x={given}").stdout.startswith("y: ")
    assert "values" in shell.json("run", "m.onnx", "-i", f"x={given}")["outputs"]["y"]


def test_a_map_input_takes_its_keys_from_text(shell):
    text = """g (map(int64, float) x) => (float[1,2] y) {
        y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [7, 9]>(x) }"""
    for given in ('{"9": 2.5}', 'x={"9": 2.5}', '{"x": {"9": 2.5}}'):
        assert_close(saved(shell, shell.model(text), "-i", given)["y"], f32([[0, 2.5]]))


def test_a_sequence_is_read_back_from_an_archive(shell):
    np.savez("in.npz", **{"x/1": [2, 3], "x/0": [1]})
    found = shell.json("run", identity(shell, "seq(float[n])"), "-i", "in.npz")
    assert found["outputs"]["y"]["values"] == [[1], [2, 3]]


def test_bfloat16_survives_numpy_saving_it_as_bytes(shell):
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert_close(saved(shell, identity(shell, "bfloat16[n]"), "-i", "x.npy")["y"], f32([1.5, -2]))


def test_json_is_strict_and_can_be_read_back(shell):
    found = shell.json("run", identity(shell, "float[n]"), "-i", "nan,-inf,1,3")["outputs"]["y"]
    assert found["values"] == ["NaN", "-Infinity", 1, 3]
    assert (found["dtype"], found["shape"], found["mean"], found["nan"]) == ("float32", [4], 2, 1)
    assert shell.json("run", "m.onnx", "-i", json.dumps(found["values"]))["outputs"]["y"] == found


def test_the_summary_is_short_and_ranks_scores(shell):
    np.save("x.npy", np.arange(1000)[None])
    assert shell("run", identity(shell, "float[1,n]"), "-i", "x.npy").stdout.splitlines() == [
        "y: float32[1, 1000]",
        "  [0, 1, 2, ..., 997, 998, 999]",
        "  min 0  max 999  mean 499.5",
        "  largest: [999] 999, [998] 998, [997] 997, [996] 996, [995] 995",
    ]


def test_without_any_input_all_are_generated_from_a_seed(shell):
    result = shell("run", shell.model(DOUBLE), "--dim", "batch=4")
    assert "x: float32[4, 3], so it is generated" in result.stderr
    first, again, other = (saved(shell, "m.onnx", "--seed", seed)["y"] for seed in (1, 1, 2))
    assert first.shape == (1, 3)
    assert first.tolist() == again.tolist() != other.tolist()


def test_generated_inputs_take_their_sizes_from_given_ones(shell):
    given = "-i", "a=[[1,2],[3,4],[5,6]]", "--generate"
    found = shell.json("run", shell.model(PRODUCT), *given, "--output", "b")
    assert (found["generated"], found["outputs"]["b"]["shape"]) == (["b"], [3, 2])


def test_a_failure_on_assumed_sizes_points_to_dim(shell):
    shell.model("g (float[1,k] x) => (float[1,2] y) { y = MatMul(x, w) }", w=f32([[1, 2]] * 3))
    assert "k: taken to be 1. Set with --dim" in shell.error("run", "m.onnx")


@pytest.mark.parametrize("options", [[], ["--no-optimize"], ["--threads", 1, "--device", "cpu"]])
def test_any_value_can_be_the_output(shell, options):
    arrays = saved(shell, shell.model(PRODUCT), "-ia=1,2", "-ib=3,4", "--output", "p", *options)
    assert list(arrays) == ["p"]
    assert_close(arrays["p"], f32([[3, 8]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "c=1,2"], 'there is no input "c". The model expects:\n  a: float32[n, 2]'),
        (["-i", "1,2"], "say which input this is"),
        (["-i", "a=1,2", "-i", "a=1,2"], '"a" is given twice'),
        (["-i", "a=1,2,3", "-i", "b=1,2"], "must have size 2 on axis 1"),
        (["-i", "a=missing.npy"], "missing.npy: there is no such file"),
        (["-i", "a=cat.xyz"], "names no file, and holds 'cat.xyz', which is not a number"),
        (["-i", "a=."], ".: cannot be read"),
        (["-i", "a=[[1,2]"], "at line 1, column 7, but found the end"),
        (["-i", "a=[[1,2],]"], "comma"),
        (["-i", "a=[[1,2]] // ones"], "remove the comment at line 1, column 9"),
        (["-i", "a=[[1,null]]"], "holds null"),
        (["-i", '{"a": 1, "a": 2}'], 'has the key "a" twice'),
        (["-i", 'a={"b": 1}'], 'has no "a", only "b"'),
        (["-i", "a=" + "[" * 900 + "]" * 900], "nested"),
        (["--dim", "batch=2"], 'no dim "batch". They have n.'),
        (["--dim", "n=2", "-i", "a=1,2"], '--dim n=2, but the input "a" has 1'),
        (["--dim", f"n={10**30}"], "too large to generate"),
        (["--output", "q"], 'the model has no value "q"'),
    ],
)
def test_bad_inputs_get_one_message(shell, arguments, message):
    assert message in shell.error("run", shell.model(PRODUCT), *arguments)


@pytest.mark.parametrize("name", ["x.npy", "named.npz", "x.pb", "list.json"])
def test_a_damaged_input_file_is_named(shell, name):
    write_inputs()
    content = Path(name).read_bytes()
    for damaged in (b"", content[:7], content[:-2], b"\xff" * 40):
        Path(name).write_bytes(damaged)
        assert f"Error: {name}: " in shell.error("run", shell.model(DOUBLE), "-i", name)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_nothing_is_unpickled(shell, save, name):
    save(name, np.array([Trap()]))
    assert "pickled objects" in shell.error("run", shell.model(DOUBLE), "-i", name)
    assert "unpickled" not in shell.files()


@pytest.mark.parametrize(("out", "cause"), [("no/out.npz", "does not exist"), (".", "a folder")])
def test_a_bad_output_path_is_noticed_before_the_model_is_read(shell, out, cause):
    assert cause in shell.error("run", "missing.onnx", "-o", out)


def test_a_failed_run_leaves_the_old_output(shell):
    Path("out.npz").write_text("old")
    shell.error("run", shell.model(DOUBLE), "-i", "1,2", "-o", "out.npz")
    assert (shell.files(), Path("out.npz").read_text()) == (["m.onnx", "out.npz"], "old")

MODEL = "g (float[n] x) => (float[n] y) { y = Add(x, x) }"


def test_a_number_of_runs(shell):
    found = shell.json("bench", shell.model(MODEL), "--runs", 5, "--dim", "n=7", "--threads", 1)
    assert (found["runs"], found["inputs"], found["threads"]) == (5, {"x": "float32[7]"}, 1)
    assert 0 < found["min_ms"] <= found["median_ms"] <= found["p90_ms"]
    assert found["peak_memory_bytes"] > 2**20


def test_a_length_of_time(shell):
    text = shell("bench", shell.model(MODEL), "--seconds", 0.05, "-i", "1,2").stdout
    rows = dict(map(str.strip, line.split("  ", 1)) for line in text.splitlines())
    assert rows["input x"] == "float32[2]"
    assert rows["median"].endswith(" ms")
    assert int(rows["warm runs"].replace(",", "")) >= 3

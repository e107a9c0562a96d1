import re
from itertools import combinations

import pytest

import interp
from interp.tools.report.page import Column, write_report
from tests.helpers import normal, parse_model
from tests.paddle.archives import FORMATS, archive_path, read_archive
from tests.report.pages import HOSTILE, chain, document_of, scoped_model


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def tree(items, number=0):
    item = items[number]
    inside = [tree(items, child) for child in item["children"]]
    return {item["title"]: inside} if inside else item["name"]


def test_nodes_are_grouped_by_name_scope(page):
    write_report(page, scoped_model(), title="m")
    scopes = [{"a": ["/net/a/fc", "/net/a/act"]}, {"b": ["/net/b/fc", "/net/b/leak"]}]
    assert tree(document_of(page)["items"]) == {"": ["x", {"net": scopes}, HOSTILE, "y"]}


def test_without_scopes_the_cuts_avoid_residual_connections(page):
    write_report(page, chain(3000), title="m")
    items = document_of(page)["items"]
    assert sum(item["kind"] == "node" for item in items) == 3000
    assert max(len(item["children"]) for item in items) <= 66
    ports = [len(item["layout"]["ports"]) for item in items[1:] if item["children"]]
    assert set(ports) == {2}


def test_boxes_do_not_overlap_and_edges_show_the_shapes_of_the_data(page):
    text = "g (float[n,4] x) => (y) { a = Relu(x) b = Neg(x) c = Abs(x) y = Sum(a, b, c) }"
    write_report(page, interp.load(parse_model(text)), title="m", inputs={"x": normal(3, 4)})
    items = document_of(page)["items"]
    layout, sizes = items[0]["layout"], [items[i]["size"] for i in items[0]["children"]]
    assert [edge["text"] for edge in layout["edges"]] == ["3×4"] * 7
    for (a, size_a), (b, size_b) in combinations(zip(layout["centres"], sizes, strict=True), 2):
        assert any(2 * abs(a[k] - b[k]) >= size_a[k] + size_b[k] for k in (0, 1))


def test_subgraphs_fold_into_their_node_and_keep_what_they_capture(page):
    text = """g (float[2] x, bool c) => (y) {
        [if] y = If(c) <then_branch = t () => (a) { [yes] a = Abs(x) },
                        else_branch = e () => (b) { [no] b = Neg(x) }>
    }"""
    write_report(page, interp.load(parse_model(text)), title="m")
    document = document_of(page)
    items = document["items"]
    branches = [{"then_branch": ["yes", "a"]}, {"else_branch": ["no", "b"]}]
    assert tree(items) == {"": ["x", "c", {"If": branches}, "y"]}
    (read,) = next(item["inputs"] for item in items if item["name"] == "yes")
    assert items[document["values"][read]["producer"]]["name"] == "x"


def test_the_page_needs_nothing_else_and_holds_names_as_text(page):
    columns = [Column(HOSTILE, {f'Neg "{HOSTILE}"': float("nan")}, "error")]
    write_report(page, scoped_model(), title=HOSTILE, columns=columns, facts={HOSTILE: "<!--"})
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"<b>|<!--|https?:|\bsrc=|\bhref=|@import", text)
    assert list(document_of(page)["columns"][0]["values"].values()) == ["NaN"]


def test_a_notebook_shows_a_summary():
    proto = parse_model("g (float[n,4] x) => (y) { y = MatMul(x, w) }", w=normal(4, 2))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = HOSTILE
    shown = interp.load(proto)._repr_html_()
    assert all(part in shown for part in ("&lt;/script&gt;&lt;b&gt;", "float32[n, 2]", "MatMul ×1"))
    assert HOSTILE not in shown


@pytest.mark.parametrize("version", FORMATS)
def test_every_kind_of_paddle_control_flow_is_drawn(version, page, tmp_path):
    for name, recording in read_archive(archive_path("control", version)).items():
        (folder := tmp_path / name).mkdir()
        interp.inspect(recording.write_model(folder)).report(page)
        assert document_of(page)["items"][0]["layout"]["edges"]


def test_a_node_without_a_scope_joins_those_around_it(page):
    text = """g (float[2] x) => (y) {
        ["/a/one"] p = Neg(x) [Abs_7] q = Abs(p) ["/a/two"] r = Neg(q) [Abs_9] y = Abs(r)
    }"""
    write_report(page, interp.load(parse_model(text)), title="m")
    inside = {"a": ["/a/one", "Abs_7", "/a/two"]}
    assert tree(document_of(page)["items"]) == {"": ["x", inside, "Abs_9", "y"]}

import pytest

import interp
from interp.tools.report.page import Column, write_report
from models.catalogue import CATALOGUE
from tests.helpers import parse_model
from tests.report.browser import Browser
from tests.report.pages import HOSTILE, chain, scoped_model

pytestmark = pytest.mark.browser

TIMES = {'MatMul "/net/a/fc"': 0.002, 'MatMul "/net/b/fc"': 0.01, 'Relu "/net/a/act"': 0.0005}
ERRORS = {'Relu "/net/a/act"': float("nan"), 'MatMul "/net/b/fc"': 1e-3}
OVERLAPS = """
    const boxes = [...document.querySelectorAll(".box:not(.open) > rect")]
        .map((rect) => rect.getBoundingClientRect());
    return boxes.filter((a) => boxes.some((b) =>
        a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom
    )).length;
"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


@pytest.fixture
def page(browser, tmp_path):
    columns = [Column("time", TIMES, "seconds"), Column("error", ERRORS, "error")]
    write_report(tmp_path / "r.html", scoped_model(), title=HOSTILE, columns=columns)
    browser.open(tmp_path / "r.html")
    return browser


def test_search_for_a_node_click_it_and_read_its_details(page):
    page.search("leak")
    page.one(".box.match").click()
    details = page.one("#details").text
    assert all(part in details for part in ("LeakyRelu", "/net/b/leak", "float32[2, 3]", "0.25"))


def test_a_name_with_markup_stays_text(page):
    page.search(HOSTILE)
    page.one("tbody tr").click()
    assert page.one("#details p.name").text == HOSTILE == page.driver.title
    assert page.all("b") == []
    page.all("#details dt a")[0].click()
    assert page.one("#details p.name").text == "/net/b/leak"


def test_groups_fold_and_a_search_unfolds_them(page):
    page.one("#fold").click()
    assert len(page.all(".box.node")) == 1
    page.one(".toggle").click()
    assert len(page.all(".box.folded")) == 2
    page.search("/net/a/fc", enter=True)
    assert page.texts(".box.selected text") == ["MatMul", "fc"]
    assert "2×8" in page.texts(".edge text")


def test_the_table_sorts(page):
    def names():
        return page.texts("td.name")[:3]

    assert names() == ["/net/b/fc", "/net/a/fc", "/net/a/act"]
    page.all("th")[2].click()
    assert names() == ["/net/a/act", "/net/a/fc", "/net/b/fc"]
    page.all("th")[3].click()
    assert names()[:2] == ["/net/a/act", "/net/b/fc"]
    page.one("#by-operator").click()
    assert page.texts("tbody tr:nth-child(2) td") == ["MatMul", "2", "12 ms", "1.0e-3"]


def test_the_colours_follow_the_chosen_column(page):
    def heat(name):
        page.search(name, enter=True)
        return page.one(".box.selected").get_dom_attribute("style").removeprefix("--heat: ")

    assert (heat("/net/b/fc"), heat("/net/a/fc")) == ("100%", "20%")
    page.all("#colour option")[1].click()
    assert (heat("/net/a/act"), heat("/net/a/fc")) == ("100%", "0%")


def test_problems_lead_to_their_nodes(browser, tmp_path):
    proto = parse_model("g (float[2] x) => (y) { [odd] y = Frob(x) }")
    interp.inspect(proto).report(tmp_path / "r.html")
    browser.open(tmp_path / "r.html")
    browser.one(".problem a").click()
    assert browser.texts(".box.faulty.selected text") == ["Frob", "odd"]


def test_the_table_grows_as_it_is_scrolled(browser, tmp_path):
    write_report(tmp_path / "r.html", chain(300), title="m", selected='Neg producing "b70"')
    browser.open(tmp_path / "r.html")
    assert (browser.one("#details p.name").text, len(browser.all("tbody tr"))) == ("b70", 100)
    browser.driver.execute_async_script("""
        const listing = document.getElementById("listing");
        listing.addEventListener("scroll", () => arguments[0]());
        listing.scrollTop = listing.scrollHeight;
    """)
    assert len(browser.all("tbody tr")) == 200


@pytest.mark.models
def test_a_large_model_draws_only_what_is_unfolded(browser, tmp_path):
    interp.inspect(CATALOGUE["piper"].path()).report(tmp_path / "r.html")
    browser.open(tmp_path / "r.html")
    assert len(browser.all(".box")) < 100
    for name in ("/dp/flows.7/Expand_13", "/dec/conv_post/Conv"):
        browser.search(name, enter=True)
        assert browser.one("#details p.name").text == name
    assert browser.driver.execute_script(OVERLAPS) == 0

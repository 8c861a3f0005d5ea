"""The offline report, in two browsers."""

from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import engine
from engine.views.viewer.report import html_report
from tests.browser.app import PATIENCE_S
from tests.browser.firefox import firefox_path, running_firefox
from tests.conftest import missing
from tests.modules.models import decoder
from tests.views.models import split_plan


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for name, plan in {
        "small": split_plan(),
        "large": engine.compile(engine.load(decoder(layers=8)), ["numpy"]),
    }.items():
        (folder / f"{name}.html").write_text(html_report(plan), encoding="utf-8")
    return folder


@pytest.fixture
def opened(browser, reports):
    expect.set_options(timeout=PATIENCE_S * 1000)
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)

    def open_report(name):
        page.goto((reports / f"{name}.html").as_uri())
        return page

    yield open_report
    page.close()
    assert errors == []


def test_both_reports_work_in_firefox(reports, tmp_path):
    with running_firefox(firefox_path() or missing("there is no Firefox on PATH"), tmp_path) as firefox:
        firefox.open(reports / "small.html")
        firefox.click('.node[data-key="@0"]')
        assert "Conv" in firefox.text('[data-panel="Timeline"] .bar.lit[data-key="@0"]')
        assert firefox.text(".inspector h3") == "@0 Conv"

        firefox.open(reports / "large.html")
        firefox.click('.node[data-key="R:model/layers.0"]')
        firefox.click(".inspector .buttons button")
        assert firefox.text(".place b") == "layers.0"
        assert firefox.errors == []


def test_a_report_is_linked_and_a_large_one_opens_its_modules(opened):
    page = opened("small")
    page.locator('.node[data-key="@0"]').click()
    expect(page.locator(".inspector h3")).to_contain_text("@0 Conv")
    expect(page.locator('[data-panel="Timeline"] .bar.lit')).to_have_attribute("data-key", "@0")

    page = opened("large")
    page.locator('.node[data-key="R:model/layers.0"]').dblclick()
    page.locator('.node[data-key="M:model/layers.0/attn"]').dblclick()
    page.locator(".node.operation", has_text="Softmax").click()
    expect(page.locator(".inspector .name")).to_contain_text("/model/layers.0/attn/Softmax")
    page.get_by_role("searchbox").fill("layers.6/attn/Softmax")
    page.get_by_role("option").first.click()
    expect(page.locator(".node.selected")).to_contain_text("Softmax")
    page.get_by_role("button", name="layers.6", exact=True).click()
    expect(page.locator(".place b")).to_have_text("layers.6")
    page.keyboard.press("Escape")
    expect(page.locator(".node.group.lit")).to_contain_text("×8")


def test_lifespans_are_labelled_and_terms_have_tooltips(opened):
    page = opened("small")
    page.get_by_role("tab", name="Lifespans").click()
    expect(page.locator('[data-panel="Lifespans"] .bar[data-key="%0"] text')).to_contain_text("%0")
    tooltip = page.locator(".inspector abbr", has_text="Permute").first.get_attribute("title")
    assert tooltip.startswith("A Permute copies a tensor")


def test_the_svg_has_the_colours_on_screen(opened):
    page = opened("small")

    def saved():
        with page.expect_download() as started:
            page.get_by_role("button", name="as SVG").click()
        svg = ElementTree.parse(started.value.path())
        assert len(svg.findall(".//{*}title")) == page.locator("svg.graph title").count()
        return started.value.suggested_filename, {shape.get("stroke") for shape in svg.findall(".//{*}rect")}

    npu, heat = "rgb(230, 159, 0)", "rgb(200, 55, 45)"
    name, strokes = saved()
    assert name.endswith("-lowered-by-backend.svg")
    assert (npu in strokes, heat in strokes) == (True, False)
    page.get_by_label("Colour by").select_option("time")
    name, strokes = saved()
    assert name.endswith("-lowered-by-time.svg")
    assert heat in strokes

"""Opening and closing modules, and the view that a link or a reload gives back."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.app import App
from tests.modules.models import decoder

PICTURE = """viewer => ({
  boxes: [...viewer.querySelectorAll(".node")]
    .map((node) => [node.dataset.key, node.className.baseVal, node.style.cssText]),
  places: [...viewer.querySelectorAll(".node, .bar.lit")].flatMap((node) => {
    const [box, panel] = [node, node.closest("svg")].map((element) => element.getBoundingClientRect());
    return [box.x - panel.x, box.y - panel.y, box.width];
  }),
  tabs: [...viewer.querySelectorAll(".slot[data-panel]")].map((slot) => slot.dataset.panel),
  inspected: viewer.querySelector(".inspector h3").textContent,
})"""


def crumb(app):
    return app.page.get_by_role("navigation", name="Open modules").locator("[aria-current]")


def test_modules_open_and_close_by_mouse_and_keyboard(app, tmp_path):
    onnx.save(decoder(layers=8), tmp_path / "decoder.onnx")
    app.open("Graph?model=diamond").upload(tmp_path / "decoder.onnx")
    run = app.node("R:model/layers.0")
    expect(run).to_contain_text("×8")
    app.settle().press("Zoom in")
    before = app.page.locator(".viewer").evaluate(PICTURE)["places"]

    run.dblclick()
    app.node("M:model/layers.0/attn").dblclick()
    expect(crumb(app)).to_have_text("attn")
    expect(app.page.locator(".node.operation", has_text="Softmax")).to_be_in_viewport()
    app.page.keyboard.press("ArrowRight")
    expect(app.page.locator('.frame[data-key="M:model/layers.1/attn"]')).to_be_visible()
    app.page.keyboard.press("Escape")
    expect(crumb(app)).to_have_text("layers.1")
    app.page.keyboard.press("Escape")
    expect(run).to_have_class(re.compile("visited"))
    run.hover()  # waits for the animation
    assert app.page.locator(".viewer").evaluate(PICTURE)["places"] == pytest.approx(before, abs=2)

    run.click()
    expect(app.inspector.locator("h3")).to_contain_text("×8")
    app.page.keyboard.press("Enter")
    app.page.get_by_role("group", name="Alike layers").get_by_text("5").click()
    app.page.locator('.frame[data-key="M:model/layers.5"]').click(position={"x": 4, "y": 4})
    app.inspector.get_by_role("button", name="All like it").click()
    expect(app.inspector).to_contain_text("Move all 8 like layers.5")
    app.inspector.get_by_title("Pin to numpy").click()
    expect(app.page.locator(".headline")).to_contain_text("pin all 8 like layers.5 to numpy")
    expect(crumb(app)).to_have_text("layers.5")
    app.page.get_by_role("navigation", name="Open modules").get_by_role("button").first.click()
    expect(run).to_contain_text("numpy")


def test_a_reload_and_a_copied_link_give_the_same_picture(app, browser):
    app.page.context.grant_permissions(["clipboard-read"])
    app.open("?model=transformer")
    app.node("R:layers.0").dblclick()
    expect(crumb(app)).to_have_text("layers.0–1 ×2")
    app.page.locator(".node.group:not(.outside)").first.click()
    expect(app.inspector).to_contain_text("like it")
    app.page.get_by_label("Colour by").select_option("time")
    app.page.get_by_label("critical path").check()
    app.press("Zoom in")
    app.press("Lifespans")
    app.panel("Lifespans").locator("svg").hover()
    app.page.mouse.wheel(0, -200)
    link = app.page.get_by_role("button", name="Copy link")
    link.hover()
    wanted = app.settle().page.locator(".viewer").evaluate(PICTURE)
    assert "Lifespans" in wanted["tabs"]
    link.click()

    other = App(browser, app.address)
    other.page.goto(app.page.evaluate("navigator.clipboard.readText()"))
    app.page.reload()
    for reader in (other, app):
        expect(reader.page.get_by_label("critical path")).to_be_checked()
        got = reader.settle().page.locator(".viewer").evaluate(PICTURE)
        assert got == {**wanted, "places": pytest.approx(wanted["places"], abs=2)}
    other.page.context.close()

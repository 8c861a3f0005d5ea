"""Other people's files, and other people on the same server."""

from PIL import Image
from playwright.sync_api import expect

from engine.common.progress import silent
from engine.measure.measuring import profiling_turn
from tests.browser.app import App
from tests.views.models import HOSTILE, hostile_model, hostile_type_model

PLANTED = '.planted, a[href*="planted"], img[src*="planted"], .katex'


def assert_all_is_text(app):
    assert app.page.locator(PLANTED).count() == 0
    assert not app.page.evaluate("window.planted")
    assert app.page.get_by_text("internal error").count() == 0


def test_hostile_names_are_plain_text_on_every_page(app, tmp_path):
    file = tmp_path / "**bold** <i class=planted>.onnx"
    file.write_bytes(hostile_model().SerializeToString())
    app.open("?model=mobilenet_int8")
    app.switch("npu")  # now the choice is numpy alone, and stays so
    app.upload(file)
    expect(app.page.locator(".headline")).to_contain_text(file.stem)
    app.press("Run")
    for name in HOSTILE:
        app.search(name)
        expect(app.inspector.locator(".name")).to_have_text(name)
    for name in ("Graph", "Schedule", "Memory", "ExecTime", "Tensors", "Compare", "Verify", "Model"):
        app.visit(name)
        assert_all_is_text(app)
    labels = app.page.get_by_test_id("stForm").get_by_test_id("stWidgetLabel")
    label = labels.first.inner_text().replace("\u2060", "")
    assert HOSTILE[0] in label
    assert HOSTILE[1] in label

    file.write_bytes(hostile_type_model().SerializeToString())
    app.visit("Overview")
    app.upload(file)
    expect(app.panel("Findings")).to_contain_text("On the fake backend")
    app.press("Run")
    expect(app.page.locator(".say.error")).to_contain_text(HOSTILE[0])
    assert_all_is_text(app)


def test_a_bad_file_gets_a_message_and_the_model_stays(app, tmp_path):
    (tmp_path / "broken.onnx").write_bytes(hostile_model().SerializeToString()[:90])
    app.open("?model=diamond").upload(tmp_path / "broken.onnx")
    expect(app.page.locator(".say.error")).to_contain_text("broken.onnx cannot be opened")
    app.page.get_by_role("textbox", name="Path").fill(str(tmp_path / "absent.onnx"))
    app.page.keyboard.press("Enter")
    expect(app.page.locator(".say.error")).to_contain_text("absent.onnx")
    expect(app.page.locator(".headline")).to_contain_text("Diamond")
    expect(app.node("@0")).to_be_visible()


def test_nobody_sees_anothers_pins_or_inputs(app, browser, tmp_path):
    app.open("?model=mobilenet_int8&select=@0")
    app.inspector.get_by_title("Pin to numpy").click()
    expect(app.node("@0")).to_contain_text("numpy")
    Image.new("RGB", (300, 200), "teal").save(tmp_path / "photo.png")
    app.visit("Tensors")
    app.page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(tmp_path / "photo.png")
    expect(app.page.locator(".say", has_text="photo.png")).to_contain_text("300×200")

    other = App(browser, app.address).open("?model=mobilenet_int8")
    expect(other.node("@0")).to_contain_text("npu")
    expect(other.figure("Last run")).to_have_count(0)
    other.page.context.close()


def test_measuring_waits_its_turn_and_can_be_cancelled(app, server, monkeypatch):
    monkeypatch.setenv("GLASSRUN_HOME", str(server[1].parent))
    app.open("?model=mobilenet_int8")
    with profiling_turn(silent):
        app.page.get_by_role("button", name="Measure").click()
        expect(app.page.get_by_text("Waiting for another")).to_be_visible()
        app.press("Cancel")
    expect(app.page.get_by_role("button", name="Measure")).to_be_enabled()
    expect(app.figure("Predicted")).to_contain_text("estimated")

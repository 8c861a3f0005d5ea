"""Nothing that a person chose is lost, and nobody else changes it."""

import io
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from engine.backends.described import parse_description
from engine.examples import EXAMPLES
from tests.browser.app import App, free_port, serving
from tests.workbench.people import TEXT

# Delays every message between the browser and the server, in both directions.
SLOW_NETWORK = """
window.WebSocket = class extends WebSocket {
  constructor(...parts) {
    super(...parts);
    this.addEventListener("message", (event) => {
      if (!event.isTrusted) return;
      event.stopImmediatePropagation();
      setTimeout(() => this.dispatchEvent(new MessageEvent("message", { data: event.data })), 300);
    });
  }
  send(data) { setTimeout(() => super.send(data), 300); }
};"""

# Holds the browser's messages from `stall()` until `flow()`, and then sends them all at once. `drip()` sends one.
STALLING_NETWORK = """
let held = null;
window.stall = () => { held = []; };
window.drip = () => held.shift()();
window.flow = () => { held.forEach((send) => send()); held = null; };
window.WebSocket = class extends WebSocket {
  send(data) { if (held) held.push(() => super.send(data)); else super.send(data); }
};"""


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def upload_in_page(app, name, data):
    app.page.get_by_test_id("stMain").locator("input[type=file]").first.set_input_files(file(name, data))


def headline(app):
    return app.page.locator(".headline")


def pin(app, key, backend):
    app.node(key).click()
    expect(app.inspector.locator("h3")).to_contain_text(key)
    app.inspector.get_by_title(f"Pin to {backend}").click()
    expect(headline(app)).to_contain_text(f"pin {key} to {backend}")


def expect_backends(app, *names):
    expect(app.settle().backends().locator('[aria-pressed="true"]')).to_have_text(list(names))


@pytest.fixture
def other(browser, app):
    """A second person."""
    reader = App(browser, app.address)
    yield reader
    reader.page.context.close()
    assert reader.problems == []


def test_work_survives_a_reload_back_a_second_tab_and_a_restart(browser, tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "streamlit", "run", "app.py", f"--server.port={port}", "--server.headless=true"]

    def expect_the_work(page):
        expect(page.locator(".headline")).to_contain_text("mine")
        expect(page.locator('.node[data-key="@0"]').first).to_contain_text("numpy")
        expect(page.get_by_role("complementary", name="Inspector")).to_contain_text("Pinned to numpy")
        expect(page.get_by_test_id("stSidebar")).to_contain_text("npu (edited)")

    with serving(command, port, tmp_path) as address:
        app = App(browser, address).open("?model=mobilenet_int8")
        app.panel("Findings").get_by_role("button", name="Apply").first.click()
        expect_backends(app, "numpy", "npu (edited)")
        app.page.reload()
        app.upload(file("mine.tflite", EXAMPLES["mobilenet_int8"].file()))  # at once, while the page still loads
        expect(headline(app)).to_contain_text("mine")
        app.visit("Model")
        app.visit("Overview")
        pin(app, "@0", "numpy")
        app.settle().page.go_back()
        expect(app.page).to_have_title("Model · Glassrun")
        app.settle().page.go_back()
        expect_the_work(app.page)
        app.settle().page.reload()
        expect_the_work(app.page)
        tab = app.page.context.new_page()
        tab.goto(address)
        expect_the_work(tab)
        tab.close()
    app.page.wait_for_selector('[data-test-connection-state]:not([data-test-connection-state="CONNECTED"])')
    with serving(command, port, tmp_path):
        app.page.wait_for_selector('[data-test-connection-state="CONNECTED"]')  # the open tab finds the new server
        app.settle().visit("Graph")
        app.visit("Overview")
        expect_the_work(app.page)
        app.choose("Open an example", "Diamond")
        app.press("Undo")
        expect(headline(app)).to_contain_text("mine")
        app.visit("Backends")
        app.press("Reset")
        expect_backends(app, "numpy", "npu")
        app.visit("Model")
        app.press("Forget")
        expect(app.page.get_by_role("alert")).to_contain_text("mine.tflite is not on this server")
        upload_in_page(app, "mine.tflite", EXAMPLES["mobilenet_int8"].file())
        expect(app.figure("Predicted")).to_be_visible()
        app.visit("Overview")
        expect(app.node("@0")).to_contain_text("numpy")
    app.page.context.close()
    assert "Traceback" not in (tmp_path / "server.log").read_text()


def test_a_link_is_a_copy_and_anothers_measuring_is_only_offered(app, other):
    app.page.context.grant_permissions(["clipboard-read"])
    app.open("Schedule?model=reflect_padding")
    app.switch("gpu")
    app.choose("Scheduler", "heft")
    app.press("Decisions")
    app.press("Next decision")
    app.press("Copy link")
    other.page.goto(link := app.page.evaluate("navigator.clipboard.readText()"))
    expect(other.page.get_by_role("spinbutton", name="Decision")).to_have_value("2")
    expect(other.inspector.locator("h3")).to_have_text(app.inspector.locator("h3").inner_text())
    before = app.predicted_us()

    other.settle().press("Measure")
    expect(headline(other)).to_contain_text("after: measure")
    app.press("Timeline")
    expect(app.page.get_by_text("newer measurements")).to_be_visible()
    assert app.predicted_us() == before
    app.press("Use the newer times")
    assert app.predicted_us() == other.predicted_us()
    expect(app.figure("Predicted")).to_contain_text("measured")
    other.press("Undo")
    assert other.predicted_us() == before

    app.choose("Scheduler", "delegate")
    other.page.goto(link)
    expect(other.page.get_by_role("combobox", name="Scheduler")).to_have_value("scheduler: heft")


def test_a_chip_keeps_its_typing_stays_on_and_is_undone(app):
    app.open("Backends?model=diamond")
    app.press("New")
    app.press("TOML")
    text = app.page.get_by_role("textbox", name="The description")
    text.fill(typed := "# my own\n" + text.input_value().replace("gflops = 100", "gflops = 250"))
    app.page.get_by_role("radio", name="Form").click()
    expect(app.page.get_by_label("Compute, GFLOP/s", exact=True)).to_have_value("250")
    app.choose("Operations that it runs", "Einsum")
    app.page.keyboard.press("Escape")
    app.page.get_by_label("Link latency, µs", exact=True).fill("7")
    app.press("Plan with it")
    expect(headline(app)).to_contain_text("describe chip")
    assert app.download("Download").decode() == typed.replace("link_us = 20", "link_us = 7") + "Einsum = {}\n"
    app.choose("Open an example", "Reflect padding")
    expect_backends(app, "numpy", "opencl", "chip")
    app.press("Undo")
    app.press("Undo")
    assert parse_description(app.download("Download")).rates.link_us == 20

    app.visit("ExecTime")
    app.press("Import and export")
    upload_in_page(app, "times.csv", b"backend,operation,size,us\ndla,Tanh,8,70\n")
    expect(app.settle().backends()).to_contain_text("dla")
    app.press("Undo")
    expect(app.page.get_by_test_id("stSidebar")).not_to_contain_text("dla")


def test_pins_survive_on_a_slow_network(app):
    app.page.add_init_script(SLOW_NETWORK)
    app.open("?model=mobilenet_int8")
    app.node("@0").click()
    app.inspector.get_by_role("button", name="Pin every Conv to").click()
    expect(headline(app)).to_contain_text("pin every Conv")
    pinned_to = "npu" if "to npu" in headline(app).inner_text() else "numpy"
    app.inspector.get_by_role("button", name="Unpin", exact=True).click()
    expect(headline(app)).to_contain_text("unpin @0")
    expect(app.inspector).not_to_contain_text("Pinned to")
    pin(app, "@0", "npu" if "numpy" in app.node("@0").text_content() else "numpy")

    sidebar = app.backends()
    for name in ("npu", "dsp", "gpu"):  # none waits for the answer to the one before
        sidebar.get_by_role("button", name=name, exact=True).click()
    expect(headline(app)).to_contain_text("gpu on")
    expect_backends(app, "numpy", "gpu", "dsp")
    sidebar.get_by_role("button", name="npu", exact=True).click()
    expect(headline(app)).to_contain_text("switch npu on")
    expect(app.inspector).to_contain_text("Pinned to")
    app.node("@1").click()
    expect(app.inspector.locator("h3")).to_contain_text("@1")
    expect(app.inspector).to_contain_text(f"Pinned to {pinned_to}")


def test_a_click_counts_when_the_next_reaches_the_server_with_it(app):
    app.page.add_init_script(STALLING_NETWORK)
    app.open("Memory?model=reflect_padding")
    app.switch("dsp")
    expect(headline(app)).to_contain_text("dsp on")
    for _ in range(4):  # the server's threads race, so one round could pass by luck
        for button, view in (("Undo", "Planners"), ("Redo", "Arenas")):
            app.page.evaluate("stall()")
            app.press(button)
            app.press(view)
            app.page.evaluate("flow()")
            expect(app.page.get_by_role("button", name=button, exact=True).first).to_be_disabled()
            app.settle()
    expect(headline(app)).to_contain_text("dsp on")


def test_a_click_sent_before_an_undo_is_drawn_does_not_bring_the_old_value_back(app):
    app.page.add_init_script(STALLING_NETWORK)
    app.open("Memory?model=reflect_padding")
    app.switch("dsp")
    expect(headline(app)).to_contain_text("dsp on")
    app.settle().page.evaluate("stall()")
    app.press("Undo")
    app.press("Planners")  # its message still reports the dsp as on
    app.page.evaluate("drip()")
    expect(headline(app)).not_to_contain_text("dsp")
    expect(app.page.locator('[data-test-script-state="notRunning"]')).to_be_attached()
    app.page.evaluate("flow()")
    expect(app.panel("Planners")).to_be_visible()
    expect(headline(app)).not_to_contain_text("dsp")


def test_what_is_typed_while_an_answer_is_on_its_way_stays(app):
    app.page.add_init_script(SLOW_NETWORK)
    app.open("Fit?model=mobilenet_int8")
    expect(app.page.get_by_text("The model needs an arena")).to_be_visible()
    fields = [app.page.get_by_role("textbox", name=name) for name in ("RAM", "Flash")]
    for field in fields:
        field.fill("2K")
        field.press("Enter")
        app.page.wait_for_timeout(400)  # the first value reaches the server before the second is typed
    expect(app.page.get_by_role("alert")).to_contain_text("2,048 of flash")
    assert [field.input_value() for field in fields] == ["2 KiB", "2 KiB"]


def test_a_closed_popover_sends_nothing_and_compare_shows_the_named_plan(app):
    app.open("Memory?model=reflect_padding")
    budget = app.page.get_by_role("textbox", name="Budget")
    budget.fill("90MB")
    budget.press("Enter")
    expect(app.page.get_by_role("alert")).to_contain_text("Budget takes a whole number of bytes")
    app.settle()
    budget.fill("90M")
    budget.press("Enter")
    expect(headline(app)).to_contain_text("set the budget")
    app.settle()  # until the page is drawn, the old field stands beside the new one
    expect(budget).to_have_value("90 MiB")
    app.press("Settings")
    app.page.get_by_text("Reorder operations").click()
    expect(headline(app)).to_contain_text("change the order")
    app.page.keyboard.press("Escape")
    app.press("Undo")
    app.press("Planners")
    expect(headline(app)).to_contain_text("set the budget")
    app.press("Redo")
    app.choose("Open an example", "int8 MobileNet")
    app.press("Arenas")
    expect(headline(app)).not_to_contain_text("change the order")
    expect(budget).to_have_value("")

    app.visit("Compare")
    for _ in range(2):
        app.switch("numpy")
        app.choose("Before", "as much as possible on numpy")
        expect(app.panel("Differences")).to_contain_text("and 0 lost")
        expect(app.panel("Differences")).not_to_contain_text(" 0 Permutes gained")
        app.press("Keep the present plan")
        expect(app.page.get_by_role("combobox", name="Before")).to_have_value("Before: the plan that you kept")
        expect(app.panel("Differences")).to_contain_text("0 Permutes gained and 0 lost")


def test_the_graph_is_edited_as_text_and_verify_goes_out_of_date(app):
    app.open("Model?model=diamond")
    text = app.page.get_by_role("textbox", name="The graph")
    text.fill(TEXT.replace("Erf", "Erff"))
    expect(app.page.locator('.wrong[data-number="3"]')).to_contain_text("Erf")
    app.settle().page.reload()
    expect(text).to_have_value(TEXT.replace("Erf", "Erff"))
    text.fill("input x: float32[1,3,8,8]\ny = Relu(x)\noutput y\n")
    text.press("Control+Enter")
    expect(app.page.get_by_text("y: float32[1,3,8,8]")).to_be_visible()

    app.visit("Verify")
    app.press("Verify")
    expect(app.panel("Against numpy")).to_contain_text("none holds a NaN")
    app.visit("Tensors")
    Image.fromarray(np.full((8, 8, 3), 255, np.uint8)).save(picture := io.BytesIO(), "png")
    upload_in_page(app, "white.png", picture.getvalue())
    expect(app.page.locator(".say", has_text="white.png")).to_be_visible()
    app.settle().press("Inputs")
    app.choose("pixels are", "255")
    expect(app.page.locator(".say", has_text="mean")).to_contain_text("255")
    app.page.keyboard.press("Escape")
    app.visit("Verify")
    expect(app.page.get_by_text("out of date")).to_be_visible()
    expect(app.panel("Against numpy")).to_have_count(0)

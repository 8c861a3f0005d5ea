import json

from playwright.sync_api import expect

import engine
from engine.backends.described import parse_description
from engine.views.viewer.report import html_report

HOSTILE = "</script><img src=x onerror=alert(1)>"


def test_a_chip_is_edited_in_the_form_and_the_two_plans_are_compared(app):
    app.open("Backends?model=reflect_padding")
    before = app.predicted_us()
    app.page.get_by_role("spinbutton", name="Link, GB/s").fill("0")
    app.press("Plan with it")
    expect(app.page.get_by_role("alert")).to_contain_text("link_gbps must be")
    app.page.get_by_role("spinbutton", name="Link, GB/s").fill("0.001")
    app.press("Plan with it")
    expect(app.figure("Permutes").locator("b")).to_have_text("0")
    assert app.predicted_us() > before
    assert parse_description(app.download("Download")).rates.link_gbps == 0.001

    app.visit("Compare")
    expect(app.panel("Differences")).to_contain_text("14 operations moved; 0 Permutes gained and 2 lost.")


def test_an_imported_table_gives_a_backend_to_plan_for(app):
    app.open("ExecTime?model=diamond")
    app.press("Import and export")
    table = {"acl_cl": {name: {"0": [[2048, 100]]} for name in ("ReLU", "Logistic", "Tanh", "Mul")}}
    file = {"name": "exec_time.json", "mimeType": "application/json", "buffer": json.dumps(table).encode()}
    app.page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(file)
    expect(app.page.get_by_text("Imported: acl_cl.")).to_be_visible()
    assert json.loads(app.download("onert's"))["acl_cl"] == table["acl_cl"]
    app.switch("acl_cl")
    app.visit("Overview")
    app.node("@0").click()
    expect(app.inspector).to_contain_text("100 µs")


def test_two_runs_are_compared_and_the_backends_verified(app):
    app.open("Compare?model=diamond")
    app.press("Two runs")
    app.press("Run")
    app.press("Run")
    expect(app.panel("Measured")).to_contain_text("whole run")
    app.visit("Verify")
    app.press("Verify")
    expect(app.panel("Against numpy")).to_contain_text("none holds a NaN")


def test_shapes_are_bound_in_a_form_and_a_saved_set_up_brings_them_back(app, tmp_path):
    def bind(shape):
        app.page.get_by_role("textbox", name="float32").fill(shape)
        app.press("Plan for these shapes")

    (tmp_path / "free.txt").write_text("input x: float32[n,4]\ny = Tanh(x)\noutput y\n")
    app.open("Model").upload(tmp_path / "free.txt")
    bind("7, 5, 1")
    expect(app.page.get_by_role("alert")).to_contain_text("cannot have the shape [7, 5, 1]")
    bind("7x4")
    expect(app.page.get_by_text("y: float32[7,4]")).to_be_visible()
    saved = app.download("Save the set-up")
    assert json.loads(saved)["shapes"] == {"x": [7, 4]}

    app.press("Undo")
    expect(app.page.get_by_text("y: float32[1,4]")).to_be_visible()
    file = {"name": "saved.json", "mimeType": "application/json", "buffer": saved}
    app.upload(file)
    expect(app.page.get_by_text("y: float32[7,4]")).to_be_visible()


def test_the_html_report_works_offline_and_keeps_names_as_text(app, tmp_path):
    net = engine.GraphBuilder(HOSTILE)
    graph = net.finish(net.op("Tanh", net.input("x", (4,)), name=HOSTILE))
    (tmp_path / "report.html").write_text(html_report(engine.compile(graph, ["gpu"])), encoding="utf-8")
    app.address = tmp_path.as_uri()
    app.page.context.set_offline(True)
    app.page.goto(f"{app.address}/report.html")
    app.node("@0").click()
    expect(app.inspector).to_contain_text("Why on gpu")
    expect(app.inspector).to_contain_text(HOSTILE)
    expect(app.page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    assert app.page.locator("img").count() == 0

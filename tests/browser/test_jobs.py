"""What people come for, from start to finish, by clicks alone."""

from playwright.sync_api import expect

from engine.examples import EXAMPLES
from engine.export.micro import measure_micro
from tests.conftest import missing


def test_load_measure_run_click_and_visit_every_page(app, opencl):
    app.open()
    expect(app.page.locator(".node.permute").first).to_be_visible()
    app.choose("Open an example", "Diamond")
    expect(app.figure("Predicted")).to_contain_text("estimated")
    app.press("Measure")
    expect(app.figure("Predicted")).not_to_contain_text("estimated")
    app.press("Run")
    expect(app.figure("Last run")).to_contain_text("measured")
    expect(app.panel("Timeline")).to_contain_text("measured")
    app.node("@0").click()
    expect(app.inspector).to_contain_text("last run")
    app.inspector.get_by_title("Pin to opencl").click()
    expect(app.node("@0")).to_contain_text("opencl")
    app.press("Kernel source")
    expect(app.page.get_by_role("dialog")).to_contain_text("kernel void")
    app.page.keyboard.press("Escape")
    app.press("Run")

    views = {
        "Graph": {"Partitions": "Partition 0"},
        "Schedule": {"Timeline": "no placement can beat", "Predicted and measured": "as predicted"},
        "Memory": {"Planners": "first-fit", "Trade-offs": "as planned", "Training": "no operation with weights"},
        "ExecTime": {"Table": "records", "Time against size": "interpolated", "Roofline": "GFLOP/s"},
        "Tensors": {None: "all finite"},
        **{name: {} for name in ("Backends", "Verify", "Compare", "Model", "Lessons", "Overview")},
    }
    for name, expected in views.items():
        app.visit(name)
        for view, words in expected.items():
            if view:
                app.press(view)
            expect(app.page.get_by_test_id("stMain").get_by_text(words).filter(visible=True).first).to_be_visible()
        expect(app.page.locator(".say.error")).to_have_count(0)
        if name != "Lessons":  # it is about no model, and offers none
            expect(app.page.get_by_role("combobox", name="Open an example")).to_have_value("Diamond")
    expect(app.inspector.locator("h3")).to_contain_text("@0")


def test_find_what_falls_back_apply_the_top_advice_and_see_the_latency_drop(app):
    app.open()
    app.choose("Open an example", "int8 MobileNet")
    findings = app.panel("Findings")
    findings.get_by_text("What falls back").click()
    findings.get_by_text("not reflect").click()
    expect(app.inspector.locator("h3")).to_contain_text("Pad")
    expect(app.inspector).to_contain_text("npu runs Pad with mode constant, not reflect")

    before = app.predicted_us()
    top = findings.locator(".lead")
    expect(top).to_contain_text("If npu ran reflect Pad")
    top.get_by_role("button").click()
    expect(app.figure("Predicted").locator("em.better")).to_be_visible()
    assert app.predicted_us() < before / 2
    expect(app.inspector).to_contain_text("Why on npu")

    app.press("Undo")
    expect(app.inspector).to_contain_text("Why on numpy")
    assert app.predicted_us() == before


def test_find_the_tensors_at_the_peak_and_download_a_file_with_a_smaller_arena(app, tmp_path):
    original = tmp_path / "mine.tflite"
    original.write_bytes(EXAMPLES["mobilenet_int8"].file())
    app.open().upload(original)
    expect(app.page.locator(".headline")).to_contain_text("mine")
    app.visit("Memory")
    app.panel("At the peak").locator("tbody[data-key]").first.click()
    expect(app.inspector).to_contain_text("offset")
    expect(app.page.locator('[data-panel$="arena"] .bar.lit')).to_have_count(1)

    app.visit("Fit")
    app.page.get_by_role("textbox", name="RAM").fill("1M")
    app.page.keyboard.press("Enter")
    app.press("Make it fit")
    copy = app.download("Download the model")
    before, after = measure_micro(original.read_bytes()), measure_micro(copy)
    if before is None:
        missing("tflite-micro is not installed")
    assert after.head < before.head

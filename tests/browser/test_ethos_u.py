from playwright.sync_api import expect

from engine.formats.tflite.parse import parse


def test_from_a_model_and_a_board_to_a_file_with_no_fallbacks(app):
    app.open("?model=keypoints_int8")
    findings = app.panel("Findings")
    findings.get_by_text("What falls back").click()
    expect(findings.get_by_text("unsupported scale-factor=16")).to_be_visible()
    expect(app.figure("Arenas")).to_contain_text("SRAM, by Vela")
    expect(findings.locator(".lead")).to_contain_text("your code must change")
    app.press("Apply")
    expect(findings.locator("summary", has_text="What falls back")).to_contain_text("nothing")
    app.press("Changed model")
    expect(app.page.get_by_test_id("stPopoverBody")).to_contain_text("Your code must compute what came after the cut")
    changed = parse(app.download("The changed model")).subgraphs[0]
    assert "CAST" not in [operator.type for operator in changed.operators]
    app.press("Compare with the original")
    expect(app.page).to_have_title("Compare · Glassrun")
    expect(app.inspector).to_contain_text("5 removed (1 QUANTIZE")

    app.visit("Backends")
    before = app.predicted_us()
    app.choose("System configuration", "Ethos_U55_Deep_Embedded")
    expect(app.panel("Vela")).to_contain_text("Ethos_U55_Deep_Embedded at 200 MHz")
    assert app.predicted_us() > before
    compiled = parse(app.download("Vela's file for the board"))
    assert [operator.type for operator in compiled.subgraphs[0].operators] == ["ethos-u"]

    app.visit("Schedule")
    app.press("Schedulers")
    expect(app.panel("Schedulers")).to_contain_text("Vela places the operations")
    expect(app.page.get_by_text("Include optimal")).to_have_count(0)

    app.visit("Memory")
    expect(app.panel("SRAM arena")).to_contain_text("by Vela")
    app.press("Trade-offs")
    expect(app.panel("Trade-offs")).to_contain_text("as planned")

    app.choose("Open an example", "Diamond")
    app.choose("Where will it run?", "Ethos-U85-256")
    expect(app.page.get_by_text("which compiles TFLite files").first).to_be_visible()

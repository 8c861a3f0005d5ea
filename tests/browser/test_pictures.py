"""The ExecTime chart and the top classes, and how the pages look in narrow windows."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.app import App
from tests.browser.audit import faults


def test_a_bar_of_the_exec_time_chart_selects_its_operation(app):
    app.open("ExecTime?model=mobilenet_int8")
    expect(app.page.get_by_text("✕ npu: refuses this one")).to_have_count(6)
    expect(app.page.get_by_role("button", name="Measure them")).to_be_enabled()
    app.page.locator(".barlayer .point path").first.click(force=True)  # Plotly's own layer takes the click
    expect(app.inspector.locator("h3")).to_contain_text("@5 Pad")


def test_a_classifier_shows_its_top_classes_and_a_new_scaling_runs_it_again(app, tmp_path):
    Image.new("RGB", (96, 96), "teal").save(tmp_path / "photo.png")
    (tmp_path / "animals.txt").write_text("\n".join(f"<b>animal {letter}" for letter in "abcdefghij"))
    app.open("Tensors?model=mobilenet_int8")
    app.page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(tmp_path / "photo.png")
    app.page.get_by_role("button", name="Labels").click()
    app.page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(tmp_path / "animals.txt")
    expect(app.page.locator(".ytick", has_text="<b>animal")).to_have_count(5)
    app.page.keyboard.press("Escape")
    app.page.get_by_role("button", name="Inputs").click()
    app.choose("A picture's pixels are", "scaled to 0..1")
    expect(app.page.locator(".say", has_text="photo.png")).to_contain_text("scaled to 0..1 and quantised")


def lasting_faults(app):
    """A chart follows a new window size only after a moment, so a fault must be seen several times."""
    for _ in range(10):
        if not (seen := faults(app.settle().page)):
            break
    return seen


@pytest.mark.parametrize(
    ("dark", "pages"), [(True, ("Overview", "Schedule", "Backends", "Lessons")), (False, ("Memory", "ExecTime", "Fit"))]
)
def test_nothing_is_cut_off_and_all_text_has_enough_contrast(browser, server, dark, pages):
    app = App(browser, server[0], dark).open("?model=mobilenet_int8&select=@0")
    for name in pages:
        app.visit(name)
        for width in (390, 1024):
            app.page.set_viewport_size({"width": width, "height": 768})
            assert lasting_faults(app) == [], (name, width)
    app.page.context.close()


def test_the_audit_finds_both_faults(app):
    app.page.set_content('<p style="color: #888">pale</p><p style="width: 9px; overflow: hidden">narrow</p>fine')
    assert sorted(faults(app.page)) == ['"narrow" is cut off', '"pale" has a contrast of 3.5']

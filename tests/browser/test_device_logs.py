from playwright.sync_api import expect

import engine
from engine.backends import resolve
from engine.backends.described import parse_description
from tests.timing.test_device_logs import log
from tests.timing.test_formats import file_types


def test_a_pasted_serial_log_is_imported_and_survives_a_refusal(app):
    events = [(type, 100) for type in file_types(engine.example("mobilenet_int8"))]
    app.open("ExecTime?model=mobilenet_int8")
    app.press("Import and export")
    app.page.get_by_label("Or paste its text").fill("\n".join(f"09:26:53.101 -> {line}" for line in log(events)))
    app.press("Import the text")
    expect(app.page.get_by_role("alert")).to_contain_text("Give its ticks per second")
    app.page.get_by_label("Timer ticks per second").fill("1000000")
    app.press("Import the text")
    expect(app.page.get_by_text(f"tflite-micro cover {len(events)} of {len(events)} operations")).to_be_visible()


def test_the_chip_form_shows_and_keeps_the_limits_that_it_has_no_field_for(app):
    app.open("Backends?model=mobilenet_int8")
    app.page.get_by_test_id("stMain").get_by_text("litert-gpu", exact=True).click()
    expect(app.page.get_by_text("its rates are placeholders")).to_be_visible()
    expect(app.page.get_by_test_id("stCode")).to_contain_text("max_partitions = 1")
    app.page.get_by_label("Link, GB/s", exact=True).fill("9")
    app.press("Plan with it")
    assert parse_description(app.download("Download")) == resolve("litert-gpu").replace(link_gbps=9)

from playwright.sync_api import expect

from tests.browser.app import App, serving_app
from tests.channel import machine_without_a_driver


def test_one_button_brings_opencl_and_keeps_the_reader_s_work(browser, opencl, tmp_path):
    with serving_app(tmp_path, **machine_without_a_driver(opencl, tmp_path)) as address:
        app = App(browser, address).open("Backends?model=diamond")
        app.switch("npu")
        app.press("This machine")
        reason = app.page.get_by_text("No OpenCL driver is installed")
        expect(reason).to_have_count(1)
        app.press("Install a driver")
        expect(app.page.get_by_text("after: add opencl")).to_be_visible()
        expect(reason).to_have_count(0)
        expect(app.page.get_by_text("(cpu, Portable Computing Language")).to_be_visible()
        app.press("Undo")
        expect(app.page.get_by_text("after: switch npu on")).to_be_visible()
        app.page.context.close()
    assert app.problems == []

"""What a newcomer sees."""

from playwright.sync_api import expect

from tests.browser.app import App, serving_app


def test_the_first_start_shows_one_answer_and_then_real_times_without_a_click(browser, opencl, tmp_path):
    with serving_app(tmp_path, GLASSRUN_AUTO_MEASURE="1") as address:
        app = App(browser, address)
        app.page.goto(address)
        lead = app.panel("Findings").locator(".lead")
        expect(lead).to_contain_text("With the scheduler 'best', the model takes")
        expect(app.figure("Predicted")).to_contain_text("measured", timeout=180_000)
        expect(lead).to_contain_text("measured")
        before = app.settle().predicted_us()
        app.press("Apply")
        expect(app.figure("Predicted").locator("em.better")).to_be_visible()
        assert app.predicted_us() < before

        app.choose("Where will it run?", "A fictional GPU")
        expect(app.page.get_by_test_id("stSidebar")).to_contain_text("On numpy and gpu.")
        app.press("Undo")
        expect(app.page.get_by_role("combobox", name="Where will it run?")).to_have_value("This computer")
        app.visit("Lessons")
        expect(app.page.get_by_text("Where will it run?")).to_have_count(0)
        app.page.context.close()
    assert app.problems == []

"""Totals by module and by alike operation, in the offline report."""

from playwright.sync_api import expect

import engine
from engine.views.viewer.report import html_report
from tests.modules.models import decoder


def test_a_sheet_switches_between_its_totals_and_remembers_the_choice(browser, tmp_path):
    plan = engine.compile(engine.load(decoder()), ["numpy"])
    (tmp_path / "report.html").write_text(html_report(plan), encoding="utf-8")
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator('[data-panel="Timeline"] [data-key="M:model/layers.2"]')).to_have_count(1)

    page.get_by_role("tab", name="Slowest").click()
    slowest = page.locator('[data-panel="Slowest"]')
    expect(slowest.get_by_role("row").filter(has_text="mlp/up")).to_contain_text("×4")
    slowest.get_by_role("button", name="Modules").click()
    page.get_by_role("tab", name="Permutes").click()
    page.get_by_role("tab", name="Slowest").click()
    expect(slowest.get_by_role("row").filter(has_text="layers.0–3")).to_contain_text("×4")
    expect(slowest).not_to_contain_text("mlp/up")
    page.close()
    assert errors == []

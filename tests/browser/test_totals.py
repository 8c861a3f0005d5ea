"""Totals by module and by alike operation, in the offline report."""

from playwright.sync_api import expect

import engine
from engine.views.viewer.report import html_report
from tests.modules.models import decoder


def test_a_sheet_switches_between_its_totals(browser, tmp_path):
    plan = engine.compile(engine.load(decoder()), ["numpy"])
    (tmp_path / "report.html").write_text(html_report(plan), encoding="utf-8")
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator('[data-panel="Timeline"] [data-key="M:model/layers.2"]')).to_have_count(1)

    slowest = page.locator('[data-panel="Findings"]')
    slowest.get_by_text("What takes longest").click()
    expect(slowest.get_by_role("row").filter(has_text="mlp/up")).to_contain_text("×4")
    slowest.get_by_role("button", name="Modules").click()
    expect(slowest.get_by_role("row").filter(has_text="layers.0–3")).to_contain_text("×4")
    expect(slowest.get_by_role("row").filter(has_text="mlp/up")).to_have_count(0)
    page.close()
    assert errors == []

"""`plan.widget()` in a real JupyterLab."""

import secrets
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.app import PATIENCE_S, ROOT, free_port, serving

FIRST_CELL = """\
import engine
plan = engine.compile(engine.example("reflect_padding"), ["numpy", "gpu"], engine.ExecTime())
view = plan.widget()
view"""
SECOND_CELL = 'print("pins", list(view.plan.options.pins.values()), "first", view.plan is plan)'
THIRD_CELL = 'print("faster", view.plan.predicted_us < plan.predicted_us)'


@pytest.fixture
def lab(browser, tmp_path):
    cells = list(map(nbformat.v4.new_code_cell, (FIRST_CELL, SECOND_CELL, THIRD_CELL)))
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "live.ipynb")
    port, token = free_port(), secrets.token_hex(16)
    options = [f"--port={port}", f"--IdentityProvider.token={token}", "--no-browser", "--allow-root"]
    offline = ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    folders["IPYTHONDIR"] = str(tmp_path / "ipython")
    command = [sys.executable, "-m", "jupyterlab", *options, *offline]
    with serving(command, port, tmp_path, tmp_path, PYTHONPATH=str(ROOT), **folders) as address:
        expect.set_options(timeout=PATIENCE_S * 1000)
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        page.set_default_timeout(PATIENCE_S * 1000)
        page.goto(f"{address}/doc/tree/live.ipynb?token={token}")
        expect(page.get_by_text("| Idle")).to_be_attached()
        yield page
        page.request.post(f"{address}/api/shutdown?token={token}")  # this ends the kernel too
        page.close()


def test_click_pin_undo_apply_advice_and_read_the_plan_in_the_next_cell(lab):
    def run(number):
        cell = lab.locator(".jp-CodeCell").nth(number)
        cell.locator(".cm-content").click()
        lab.keyboard.press("Control+Enter")
        return cell.locator(".jp-OutputArea")

    view = run(0)
    inspector, undo = view.get_by_role("complementary", name="Inspector"), view.get_by_role("button", name="Undo")
    view.locator(".node.operation").first.click()
    inspector.get_by_title("Pin to numpy").click()
    expect(undo).to_have_attribute("title", "Undo: pin @0 to numpy")
    expect(run(1)).to_have_text("pins ['numpy'] first False")

    undo.click()
    expect(undo).to_be_disabled()
    expect(run(1)).to_have_text("pins [] first True")

    view.get_by_role("button", name="Apply").first.click()
    expect(undo).to_be_enabled()
    expect(run(2)).to_have_text("faster True")

    view.get_by_role("searchbox").click()
    lab.keyboard.type("add")  # as shortcuts, these letters would insert a cell and delete one
    expect(view.get_by_role("searchbox")).to_have_value("add")
    expect(lab.locator(".jp-CodeCell")).to_have_count(3)

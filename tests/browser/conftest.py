import pytest
from playwright.sync_api import sync_playwright

from tests.browser.app import App, chromium, serving_app
from tests.conftest import missing


@pytest.fixture(scope="package")
def browser():
    if not chromium():
        missing("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium())


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    with serving_app(home) as address:
        yield address, home / "server.log"


@pytest.fixture
def app(browser, server):
    """Every test also checks that nothing went wrong on either side, and that no other host was asked for anything."""
    address, log = server
    logged_before = log.stat().st_size
    reader = App(browser, address)
    yield reader
    reader.page.context.close()
    assert reader.problems == []
    assert "Traceback" not in log.read_bytes()[logged_before:].decode(errors="replace")

"""The real app in a real browser, for tests, the benchmark and the manual's screenshots."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Locator, expect

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_S = 60
QUIET_MS = 200
# The headless shell opens a page much sooner, since it builds no window around it.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")

# True once no script has run and no progress bar has shown for a moment.
_SETTLED = """quiet => {
  const busy = !document.querySelector('[data-test-script-state="notRunning"] .brand')
    || document.querySelector('.st-key-progress, [data-testid="stSkeleton"]');
  if (busy || !window.quietSince) window.quietSince = performance.now();
  const settled = performance.now() - window.quietSince > quiet;
  if (settled) window.quietSince = 0;
  return settled;
}"""


def chromium() -> str | None:
    return next(filter(None, map(shutil.which, BROWSERS)), None)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command: list[str], port: int, home: Path, cwd: Path = ROOT, **variables: str) -> Iterator[str]:
    """Runs a server until the block ends, and gives its address. Its output goes to server.log in `home`."""
    with (home / "server.log").open("ab") as log:
        environment = {**os.environ, "GLASSRUN_HOME": str(home), "GLASSRUN_AUTO_MEASURE": "0", **variables}
        server = subprocess.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not _listening(port):
            assert server.poll() is None, (home / "server.log").read_text()
            assert time.monotonic() < deadline, "the server did not start"
            time.sleep(0.1)
        yield f"http://localhost:{port}"
    finally:
        server.kill()
        server.wait()


@contextmanager
def serving_app(home: Path, **variables: str) -> Iterator[str]:
    port = free_port()
    command = [sys.executable, "-m", "streamlit", "run", "app.py", f"--server.port={port}", "--server.headless=true"]
    with serving(command, port, home, ROOT, **variables) as address:
        yield address


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class App:
    """One reader, with a session of their own, at 1280×720."""

    def __init__(self, browser: Browser, address: str, dark: bool = False) -> None:
        expect.set_options(timeout=PATIENCE_S * 1000)
        self.address = address
        context = browser.new_context(viewport={"width": 1280, "height": 720}, color_scheme="dark" if dark else "light")
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.problems: list[str] = []  # script errors, and requests to other hosts
        self.page.on("pageerror", lambda error: self.problems.append(str(error.stack)))
        self.page.on("request", lambda request: self._check_host(request.url))
        self.inspector = self.page.get_by_role("complementary", name="Inspector")

    def open(self, path: str = "") -> "App":
        self.page.goto(f"{self.address}/{path}")
        return self.settle()

    def settle(self) -> "App":
        self.page.wait_for_function(_SETTLED, arg=QUIET_MS, polling=25)
        return self

    def visit(self, name: str) -> None:
        self.page.locator(".st-key-navigation a", has_text=name).click()
        expect(self.page).to_have_title(f"{name} · Glassrun")
        self.settle()

    def press(self, name: str) -> None:
        """A button, a pill or a tab."""
        found = [self.page.get_by_role(role, name=name, exact=True) for role in ("button", "radio", "tab")]
        found[0].or_(found[1]).or_(found[2]).first.click()
        self.settle()

    def choose(self, label: str, option: str) -> None:
        box = self.page.get_by_role("combobox", name=label)
        box.click()
        box.fill(option)  # a long list has only its first options in the page
        self.page.get_by_role("option", name=option).first.click()
        self.settle()

    def backends(self) -> Locator:
        """The sidebar's free choice of backends, which this opens."""
        if self.page.get_by_role("combobox", name="Where will it run?").input_value() != "Backends that I pick":
            self.choose("Where will it run?", "Backends that I pick")
        return self.page.get_by_test_id("stSidebar").get_by_test_id("stButtonGroup")

    def switch(self, backend: str) -> None:
        self.backends().get_by_role("button", name=backend, exact=True).click()
        self.settle()

    def upload(self, *files: Path) -> None:
        """A model."""
        self.page.locator('[data-testid="stSidebar"] input[type=file]').set_input_files(files)

    def download(self, name: str) -> bytes:
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=name).click()
        return started.value.path().read_bytes()

    def search(self, words: str) -> None:
        """And take the first match."""
        self.page.get_by_role("searchbox").fill(words)
        self.page.get_by_role("option").first.click()

    def panel(self, title: str) -> Locator:
        return self.page.locator(f'[data-panel="{title}"]')

    def node(self, key: str) -> Locator:
        return self.page.locator(f'.node[data-key="{key}"]').first

    def figure(self, name: str) -> Locator:
        """One of the headline's."""
        return self.page.locator(f'[data-figure="{name}"]')

    def predicted_us(self) -> float:
        amount, unit, *_ = self.figure("Predicted").locator("b").inner_text().replace(",", "").split()
        return float(amount) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit]

    def _check_host(self, url: str) -> None:
        if not re.match(rf"data:|blob:|{re.escape(self.address)}/", url):
            self.problems.append(f"a request to {url}")

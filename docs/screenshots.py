"""Retakes the pictures in docs/images from the real app: python -m docs.screenshots"""

import io
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.browser.app import App, chromium, serving_app
from tests.browser.test_fit_and_diff import damaged_pair

IMAGES = Path(__file__).with_name("images")


def shoot(app: App, name: str) -> None:
    app.page.mouse.move(100, 715)  # away from tooltips
    app.page.evaluate("document.activeElement.blur()")  # a button with the focus shows its tooltip too
    picture = Image.open(io.BytesIO(app.settle().page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        IMAGES / f"{name}.png", optimize=True
    )


def main() -> None:
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as home, serving_app(Path(home)) as address:
        browser = playwright.chromium.launch(executable_path=chromium())
        shoot(App(browser, address).open(), "overview")
        app = App(browser, address).open("Schedule?model=mobilenet_int8")
        app.choose("Scheduler", "delegate")
        shoot(app, "schedule")
        app.visit("Memory")
        shoot(app, "memory")
        app.visit("Fit")
        app.page.get_by_role("textbox", name="RAM").fill("72K")
        app.page.keyboard.press("Enter")
        app.press("Make it fit")
        app.page.get_by_text("What was changed").wait_for(timeout=120_000)
        shoot(app, "fit")

        original, damaged, verdict = damaged_pair(Path(home))
        app = App(browser, address).open("Compare?model=diamond")
        app.upload(original)
        app.press("Two models")
        app.page.locator(".st-key-second-model input[type=file]").set_input_files(damaged)
        app.inspector.get_by_text(verdict).wait_for()
        app.panel("Blame").get_by_text("Conv").first.click()
        shoot(app, "diff")

        app = App(browser, address, dark=True).open("Graph?model=branching_cnn&select=@3")
        app.press("Partitions")
        shoot(app, "graph")


if __name__ == "__main__":
    main()

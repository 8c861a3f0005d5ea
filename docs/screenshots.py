"""Retakes the pictures in docs/images from the real app: python -m docs.screenshots"""

import io
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.browser.app import App, chromium, serving_app

IMAGES = Path(__file__).with_name("images")


def shoot(app: App, name: str) -> None:
    app.page.mouse.move(100, 700)  # away from tooltips
    picture = Image.open(io.BytesIO(app.settle().page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        IMAGES / f"{name}.png", optimize=True
    )


def main() -> None:
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as home, serving_app(Path(home)) as address:
        browser = playwright.chromium.launch(executable_path=chromium())
        app = App(browser, address).open("Schedule?model=mobilenet_int8")
        app.choose("Scheduler", "delegate")
        shoot(app, "schedule")
        app.visit("Overview")
        app.panel("Findings").get_by_text("not reflect").first.click()
        shoot(app, "overview")
        app.visit("Memory")
        app.press("TFLite Micro")
        shoot(app, "memory")

        app = App(browser, address, dark=True).open("Graph?model=branching_cnn&select=@3")
        app.press("Partitions")
        shoot(app, "graph")


if __name__ == "__main__":
    main()

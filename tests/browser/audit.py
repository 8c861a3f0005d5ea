"""Checks of how a page looks: text that is cut off, and text with too little contrast."""

from pathlib import Path

from playwright.sync_api import Page

_SCRIPT = Path(__file__).with_name("audit.js").read_text(encoding="utf-8")


def faults(page: Page) -> list[str]:
    """A sentence for each visible text that is cut off, or has a contrast below WCAG's 4.5:1."""
    return page.evaluate(f"() => {{ {_SCRIPT.replace('export ', '')}; return faults(); }}")

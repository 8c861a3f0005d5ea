"""Formats values for views, and escapes a model's own text for Plotly and Markdown."""

import html
import re
from collections.abc import Callable, Iterable

from engine.ir import UNRANKED, Operand
from engine.timing.time import Source

MINUS = "−"


def exact_size(nbytes: int) -> str:
    return f"{nbytes:,} bytes"


def signed(change: float, write: Callable[[float], str]) -> str:
    return (MINUS if change < 0 else "+") + write(abs(change))


def sources(parts: Iterable[Source]) -> str:
    """Lists the sources of a sum of times, the most reliable first: `measured + described`."""
    present = set(parts)
    return " + ".join(source for source in Source if source in present)


def extents(operand: Operand) -> str:
    """Formats a shape as `1×3×224×224`."""
    if operand.shape == UNRANKED:
        return "any shape"
    return "×".join("?" if extent < 0 else str(extent) for extent in operand.shape) or "scalar"


def shortened(text: str, most: int) -> str:
    """Shortens text to one printable line. It cuts the middle, because generated names can differ at either end."""
    if len(text) > most:
        text = text[: most // 2] + "…" + text[len(text) - (most - 1) // 2 :]
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else " " for letter in text)


def for_plotly(text: str) -> str:
    """Plotly reads a subset of HTML, and `%{...}` in templates."""
    return html.escape(text, quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def for_markdown(text: str) -> str:
    """For widget labels. The word joiners keep Streamlit from finding links, icons and emoji in escaped text."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", re.sub(r"([:.@])", "\\1\u2060", shortened(text, 200)))

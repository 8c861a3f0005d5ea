"""The manual's pages, and the commands and Python examples in them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# The examples in the other pages are parts of Glassrun's own source.
USERS_PAGES = [page for page in PAGES if page.name not in ("architecture.md", "CONTRIBUTING.md")]
FILE_NAME = re.compile(r"[\w./-]*(\.(onnx|tflite|circle|json|csv|toml|ini|np[yz]|txt|log|png|jpg|wav|h)|/)")


def read(page):
    return page.read_text(encoding="utf-8")


def python_examples(page):
    return re.findall(r"^```python\n(.*?)^```", read(page), re.M | re.S)


def commands(page):
    """The arguments of each `glassrun` command, and the exit status that the page gives it."""
    text = read(page).replace("\\\n", " ")
    blocks = re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S) + re.findall(r"^ {4}(glassrun .*)", text, re.M)
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("glassrun ")]
    return [(shlex.split(line, comments=True)[1:], 1 if "# exits 1" in line else 0) for line in lines]


def is_missing_file(word):
    return bool(FILE_NAME.fullmatch(word)) and not Path(word).exists()


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.M | re.S)


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

"""Writes glossary.md from the glossary that the tooltips and lessons use: `python -m docs.glossary`."""

from pathlib import Path

from engine.common.glossary import GLOSSARY

PAGE = Path(__file__).with_suffix(".md")

INTRODUCTION = """\
# Glossary

The app's tooltips and lessons use these same definitions. To change one, edit `engine/common/glossary.py` and run
`python -m docs.glossary`.

| Term | Meaning |
|---|---|
"""


def page() -> str:
    return INTRODUCTION + "".join(f"| {term} | {GLOSSARY[term]} |\n" for term in sorted(GLOSSARY, key=str.lower))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

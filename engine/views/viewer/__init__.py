"""The viewer's ES modules and style, as text that a page can hold. viewer.js is the entry point."""

import re
from base64 import b64encode
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "viewer.css").read_text(encoding="utf-8")


@cache
def standalone_module(path: Path) -> str:
    """The module's source with each import turned into a data: URL, so it needs neither a server nor a bundler.

    "./x.js" is a file beside it, and "glassrun/viewer.js" is the viewer. Equal URLs load as one module.
    """

    def inline(match: re.Match[str]) -> str:
        imported = (path.parent if match["folder"] == "." else FOLDER) / match["name"]
        source = f"{standalone_module(imported)}//# sourceURL=glassrun/{imported.name}"  # names it in stack traces
        return f'from "data:text/javascript;base64,{b64encode(source.encode()).decode()}"'

    return re.sub(r'from "(?P<folder>\.|glassrun)/(?P<name>[\w-]+\.js)"', inline, path.read_text(encoding="utf-8"))

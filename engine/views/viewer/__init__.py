"""The viewer's ES modules and style, as text that a page can hold. viewer.js is the entry point."""

import re
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "viewer.css").read_text(encoding="utf-8")
_IMPORT = re.compile(r'^import (?P<names>{.*}) from "(?P<folder>\.|glassrun)/(?P<module>\w+)\.js";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:class|const|function) (\w+))", re.MULTILINE)


@cache
def standalone_module(path: Path) -> str:
    """The module's source after one copy of each module that it imports, so that it needs no server and no build.

    "./x.js" is a file beside it, and "glassrun/viewer.js" is the viewer.
    """
    modules: dict[str, str] = {}

    def linked(file: Path) -> str:
        def include(match: re.Match[str]) -> str:
            name = match["module"]
            if name not in modules:
                source = linked((file.parent if match["folder"] == "." else FOLDER) / f"{name}.js")
                exports = ", ".join(_EXPORT.findall(source))
                modules[name] = f"const ${name} = (() => {{\n{_EXPORT.sub('', source)}return {{ {exports} }};\n}})();\n"
            return f"const {match['names']} = ${name};"

        return _IMPORT.sub(include, file.read_text(encoding="utf-8"))

    entry = linked(path)
    return "".join(modules.values()) + entry

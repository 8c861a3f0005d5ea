"""Keeps the imports that an earlier release's manual showed working, after their modules have moved."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "engine.formats.text": "engine.frontend.text",
    "engine.passes.inference": "engine.shapes",
    "engine.runtime.micro": "engine.export.micro",
    "engine.runtime.reasons": "engine.reasons",
    "engine.runtime.tradeoffs": "engine.analysis.tradeoffs",
    "engine.runtime.training": "engine.analysis.training",
}


class MovedModules(MetaPathFinder, Loader):
    """Importing an old name gives the very module that has the new one."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if fullname == old or fullname.startswith(f"{old}."):
                return ModuleSpec(fullname, self, loader_state=new + fullname.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)

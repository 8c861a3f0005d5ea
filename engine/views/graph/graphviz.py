"""Runs Graphviz in a child process, under a time limit."""

import atexit
import json
from functools import lru_cache
from pathlib import Path
from threading import Lock

from engine.common.children import Child
from engine.errors import GlassrunError

# For the second attempt. Edges are straight and branches zigzag, but almost any graph is laid out quickly.
FAST_SETTINGS = "nslimit=0; mclimit=0.1; splines=line;"
CHILD = Path(__file__).with_name("layout_child.py")


class LayoutError(GlassrunError):
    """Graphviz could not lay a graph out."""


class Graphviz:
    """Starting a child takes longer than most layouts, so one that has answered is kept for the next request."""

    def __init__(self) -> None:
        self.idle: Child | None = None
        self._lock = Lock()

    def render(self, dot: str, format: str, time_limit: float) -> str:
        child = self._exchange(None)
        if child is None or not child.is_running:
            child = Child([CHILD])
        try:
            child.send(json.dumps([dot, format]).encode() + b"\n")
            reply = child.next_line(time_limit)
            if not reply.answered:
                raise LayoutError(
                    f"Graphviz could not lay the graph out: {reply.cause}. Draw a part of it, or export it as DOT."
                )
            child = self._exchange(child)
            return json.loads(reply.output)
        finally:
            if child:
                child.stop()

    def close(self) -> None:
        if child := self._exchange(None):
            child.stop()

    def _exchange(self, child: Child | None) -> Child | None:
        with self._lock:
            before, self.idle = self.idle, child
        return before


GRAPHVIZ = Graphviz()
atexit.register(GRAPHVIZ.close)


@lru_cache(maxsize=24)
def render(dot: str, format: str, time_limit: float) -> str:
    """Graphviz gets `time_limit` seconds, and then as many again at its lowest quality."""
    try:
        return GRAPHVIZ.render(dot, format, time_limit)
    except LayoutError:
        return GRAPHVIZ.render(dot.replace("{", "{" + FAST_SETTINGS, 1), format, time_limit)

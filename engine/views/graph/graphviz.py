"""Runs Graphviz in a child process, under a time limit."""

import atexit
import json
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import Lock, Timer
from time import monotonic

from engine.errors import GlassrunError

# For the second attempt. Edges are straight and branches zigzag, but almost any graph is laid out quickly.
FAST_SETTINGS = "nslimit=0; mclimit=0.1; splines=line;"
COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("layout_child.py"))]


class LayoutError(GlassrunError):
    """Graphviz could not lay a graph out."""


class Graphviz:
    """Starting a child takes longer than most layouts, so one that has answered is kept for the next request."""

    def __init__(self) -> None:
        self.idle: Popen[str] | None = None
        self._lock = Lock()

    def render(self, dot: str, format: str, time_limit: float) -> str:
        child = self._exchange(None)
        if child is None or child.poll() is not None:
            child = Popen(COMMAND, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True)
        try:
            output = _ask(child, json.dumps([dot, format]), time_limit)
            child = self._exchange(child)
            return output
        finally:
            _end(child)

    def close(self) -> None:
        _end(self._exchange(None))

    def _exchange(self, child: Popen[str] | None) -> Popen[str] | None:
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


def _ask(child: Popen[str], request: str, time_limit: float) -> str:
    assert child.stdout
    deadline, timer = monotonic() + time_limit, Timer(time_limit, child.kill)
    timer.start()
    try:
        with suppress(OSError):  # the child has ended, and its answer says why
            print(request, file=child.stdin, flush=True)
        line = child.stdout.readline()
    finally:
        timer.cancel()
    if monotonic() >= deadline:
        cause = f"it took over {time_limit:g} s"
    elif not line.endswith("\n"):
        cause = "it crashed"
    elif "error" in (answer := json.loads(line)):
        cause = answer["error"]
    else:
        return answer["output"]
    raise LayoutError(f"Graphviz could not lay the graph out: {cause}. Draw a part of it, or export it as DOT.")


def _end(child: Popen[str] | None) -> None:
    if child:
        child.kill()
        child.communicate()

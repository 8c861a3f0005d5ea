"""Drives a stock Firefox over WebDriver BiDi. Playwright needs a patched build, which Debian does not have."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from websockets.sync.client import ClientConnection, connect

from tests.browser.app import PATIENCE_S, free_port, serving


def firefox_path() -> str | None:
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def running_firefox(path: str, profile: Path) -> Iterator["Firefox"]:
    port = free_port()
    command = [path, "--headless", "--profile", str(profile), "--remote-debugging-port", str(port)]
    # The variable stops Firefox from reaching its vendor's services, as in Mozilla's own tests.
    with (
        serving(command, port, profile, profile, HOME=str(profile), MOZ_DISABLE_NONLOCAL_CONNECTIONS="1"),
        connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=PATIENCE_S) as socket,
    ):
        yield Firefox(socket)


class Firefox:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket, self._ids = socket, count()
        self.errors: list[str] = []
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._tab = self._ask("browsingContext.create", type="tab")["context"]
        self._ask("browsingContext.setViewport", context=self._tab, viewport={"width": 1280, "height": 720})

    def open(self, file: Path) -> None:
        self._ask("browsingContext.navigate", context=self._tab, url=file.as_uri(), wait="complete")

    def text(self, selector: str) -> str:
        """Waits for the element."""
        return self._evaluate(f"document.querySelector({json.dumps(selector)})?.textContent")["value"]

    def click(self, selector: str) -> None:
        element = {"sharedId": self._evaluate(f"document.querySelector({json.dumps(selector)})")["sharedId"]}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self._ask("input.performActions", context=self._tab, actions=[mouse])

    def _evaluate(self, expression: str) -> dict[str, Any]:
        deadline, target = time.monotonic() + PATIENCE_S, {"context": self._tab}
        while time.monotonic() < deadline:
            value = self._ask("script.evaluate", expression=expression, target=target, awaitPromise=False)["result"]
            if value["type"] not in ("null", "undefined"):
                return value
            time.sleep(0.05)
        raise TimeoutError(f"{expression} gives nothing. The page's errors: {self.errors}")

    def _ask(self, method: str, **parameters: Any) -> dict[str, Any]:
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(PATIENCE_S))).get("id") != number:
            if message.get("params", {}).get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

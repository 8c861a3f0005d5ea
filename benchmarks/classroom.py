"""Thirty people on one server at once, each pinning and undoing: python -m benchmarks.classroom [PEOPLE]

Each is a WebSocket that speaks Streamlit's protocol as a browser does, since thirty browsers would take the server's
cores. After every redraw, the address and the inspector must show that person's own model and pin.
"""

import json
import resource
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from threading import Barrier
from time import perf_counter
from typing import Any
from urllib.parse import parse_qs, urlencode

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.sync.client import ClientConnection, connect

import engine
from engine.workbench import links
from engine.workbench.person import Person
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource
from engine.workbench.view import View
from tests.browser.app import free_port, serving

EXAMPLES = ("branching_cnn", "residual_block", "reflect_padding", "small_unet", "squeezenet", "resnet50")
BACKENDS = ("numpy", "gpu")
ROUNDS = 3


class Attendee:
    def __init__(self, socket: ClientConnection, query: str) -> None:
        self.socket, self.query = socket, query
        self.elements: dict[str, Any] = {}

    def rerun(self, *widgets: WidgetState) -> float:
        """Seconds until the whole page has arrived."""
        message = BackMsg()
        message.rerun_script.query_string = self.query
        message.rerun_script.widget_states.widgets.extend(widgets)
        start = perf_counter()
        self.socket.send(message.SerializeToString())
        while True:
            reply = ForwardMsg.FromString(self.socket.recv(600, decode=False))
            if reply.HasField("page_info_changed"):
                self.query = reply.page_info_changed.query_string
            if (kind := reply.delta.new_element.WhichOneof("type")) in ("bidi_component", "button"):
                element = getattr(reply.delta.new_element, kind)
                self.elements[element.id.split("-", 2)[-1]] = element
            if reply.HasField("script_finished") and reply.script_finished == ForwardMsg.FINISHED_SUCCESSFULLY:
                return perf_counter() - start

    def until(self, expected: Setup, widget: WidgetState) -> float:
        """A plan that takes long comes with a later redraw, which a browser's progress bar would ask for."""
        before, seconds = self.setup, self.rerun(widget)
        while self.setup == before and seconds < 600:
            seconds += self.rerun()
        if self.setup != expected or ("Pinned to" in self.inspector) != bool(expected.pins):
            raise AssertionError(f"Expected {expected}, and got {self.setup}.")
        return seconds

    @property
    def setup(self) -> Setup | None:
        return links.from_link(parse_qs(self.query)["setup"][0]).setup

    @property
    def inspector(self) -> str:
        return json.loads(self.elements["inspector-workspace"].json)["sheet"]


def pin_button(sheet: Any) -> dict[str, Any] | None:
    if isinstance(sheet, dict) and sheet.get("text") == "Pin":
        return sheet
    parts = sheet.values() if isinstance(sheet, dict) else sheet if isinstance(sheet, list) else ()
    return next(filter(None, map(pin_button, parts)), None)


def attend(port: int, together: Barrier, setup: Setup, key: str) -> list[float]:
    query = urlencode({"setup": links.to_link(setup, View(), Person()), "select": key})
    address = f"ws://localhost:{port}/_stcore/stream"
    with connect(address, max_size=None, ping_interval=None, open_timeout=600, proxy=None) as socket:
        person, seconds = Attendee(socket, query), []
        person.rerun()
        together.wait(600)
        for number in range(1, ROUNDS + 1):
            button = pin_button(json.loads(person.inspector))
            assert button, f"{key} of {setup.model.example} cannot be pinned"
            viewer = person.elements["viewer-workspace"]
            event = {"number": number, "session": json.loads(viewer.json)["session"], "action": button["action"]}
            events = json.dumps({"events": [event]})
            click = WidgetState(id=viewer.id, json_value=events)
            seconds.append(person.until(setup.replace(pins={key: button["tip"].split()[2].strip(",.:")}), click))
            seconds.append(person.until(setup, WidgetState(id=person.elements["Undo"].id, trigger_value=True)))
        return seconds


def main() -> None:
    count, port = int(sys.argv[1]) if sys.argv[1:] else 30, free_port()
    people = []
    for position, name in enumerate(EXAMPLES):
        times = engine.compile(engine.example(name), BACKENDS).candidates.times
        keys = [str(index) for index, able in times.items() if len(able) > 1]
        for number in range(position, count, len(EXAMPLES)):
            # The time limit changes no plan here. It makes each person's set-up unlike all others.
            setup = Setup(ModelSource(example=name), backends=BACKENDS, time_limit=number + 1.0)
            people.append((setup, keys[number % len(keys)]))
    command = [sys.executable, "-m", "streamlit", "run", "app.py", f"--server.port={port}", "--server.headless=true"]
    together = Barrier(count)
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(count) as pool:
        with serving(command, port, Path(home)):
            seconds = [s for own in pool.map(lambda person: attend(port, together, *person), people) for s in own]
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{count} people made {len(seconds)} changes, and each saw only their own.")
    print(f"Redraw: median {median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    print(f"Server: {usage.ru_maxrss / 1024:.0f} MiB at its peak, {usage.ru_utime + usage.ru_stime:.0f} s of CPU")


if __name__ == "__main__":
    main()

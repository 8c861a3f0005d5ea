"""`plan.widget()`: the app's linked view in a notebook, on a workspace of its own."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from engine.plan.plan import Plan
from engine.reasons import Advice, Summary, advise, summarize
from engine.views.panels.findings import model_sheet
from engine.views.panels.headline import headline
from engine.views.panels.inspector import inspect
from engine.views.parts.sheets import Action, Enter, Replan, Sheet, ShowSource, ShowValues
from engine.views.parts.subject import Subject, is_huge
from engine.views.viewer import STYLE, standalone_module
from engine.views.viewer.scene import Canvas, Column, Slot, chart_slot, drawing, overview, scene_of, to_json
from engine.workbench.focus import Focus
from engine.workbench.jobs import message_for
from engine.workbench.workspace import Workspace

TRYING = "Trying changes…"
TOO_LARGE = "For a graph this large, call engine.reasons.advise(plan) to get advice."


class PlanWidget(anywidget.AnyWidget):
    """Click to inspect, pin, apply advice and undo. `plan` is the plan now shown; the first plan never changes."""

    _esm = standalone_module(Path(__file__).with_name("widget.js"))
    _style = traitlets.Unicode(STYLE + Path(__file__).with_name("widget.css").read_text("utf-8")).tag(sync=True)
    # These are JSON. They stand apart so that a click does not send the scene again.
    _scene, _drawing, _inspected, _status = (traitlets.Unicode().tag(sync=True) for _ in range(4))

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._space = Workspace.of(plan)
        self._findings: tuple[Plan, tuple[Advice, ...], Summary] | None = None
        self.on_msg(lambda _widget, event, _buffers: self._answer(event))
        self._redraw()

    @property
    def plan(self) -> Plan:
        return self._space.plan

    def undo(self) -> None:
        self._answer({"command": "undo"})

    def redo(self) -> None:
        self._answer({"command": "redo"})

    def __repr__(self) -> str:
        return f"<The live view of {self.plan!r}>"

    def _answer(self, event: dict[str, Any]) -> None:
        """An error in a widget's callback would reach only Jupyter's log, so it is shown above the view."""
        space = self._space
        space.error = None
        try:
            self._carry_out(event)
            space.wait()
            self._redraw()
        except Exception as error:
            space.error = message_for(error)
            self._send_status()

    def _carry_out(self, event: dict[str, Any]) -> None:
        space, (subject, focus) = self._space, self._looking()
        match event.get("command") or focus.react(event, subject):
            case "undo":
                space.undo()
            case "redo":
                space.redo()
            case "back":
                space.bodies = space.bodies[:-1]
            case Replan(what, changes):
                space.change(what, **changes)
            case Enter() as entry:
                space.enter(entry, focus)

    def _looking(self) -> tuple[Subject, Focus]:
        space = self._space
        if space.bodies:
            return Subject(space.bodies[-1].graph), space.bodies[-1].focus
        return space.subject, space.focus

    def _redraw(self) -> None:
        """A new plan is shown at once, and again with its advice, which takes longer."""
        plan = self.plan
        self._send_view()
        if not is_huge(plan.graph) and not (self._findings and self._findings[0] is plan):
            self._findings = plan, advise(plan), summarize(plan)
            self._send_view()

    def _send_view(self) -> None:
        space, plan, (subject, focus) = self._space, self.plan, self._looking()
        found = self._findings if self._findings and self._findings[0] is plan else None
        advice, summary = found[1:] if found else (TOO_LARGE if is_huge(plan.graph) else TRYING, None)

        detail, keep_offer = focus.detail, focus.offer
        title = space.bodies[-1].title if space.bodies else "Graph"
        charts = None if space.bodies else space.remembered(lambda: chart_slot(plan))

        def offer(action: Action) -> int:
            return False if isinstance(action, ShowSource | ShowValues) else keep_offer(action)

        def scene() -> str:
            columns = overview(plan, advice, charts) if charts else [Column([Slot([Canvas(title)])])]
            return to_json(scene_of(subject, columns), offer)

        def draw() -> str:
            return to_json(drawing(subject, detail, title))

        sheet = inspect(subject, focus.selection, detail=focus.detail)
        sheet = sheet or (Sheet("Inspector", []) if space.bodies else model_sheet(plan, summary))
        with self.hold_sync():
            self._scene = space.remembered(scene)
            self._drawing = space.remembered(draw)
            self._inspected = to_json({"selection": focus.selection, "sheet": sheet}, offer)
            self._send_status()

    def _send_status(self) -> None:
        space = self._space
        past, future = space.history.past, space.history.future
        messages = (space.error, space.notice, space.built.problem, *space.built.notes)
        status = {
            "metrics": list(headline(self.plan, space.plan_before)),
            "undo": past[-1].what if past else None,
            "redo": future[-1].what if future else None,
            "inBody": bool(space.bodies),
            "messages": [message for message in (*messages, *space.built.refused_pins.values()) if message],
        }
        self._status = to_json(status)

"""A tab of the app in Streamlit's own test driver: what is on its screen, and its controls."""

import re

from google.protobuf.text_format import MessageToString
from streamlit.runtime.state.common import TESTING_KEY
from streamlit.testing.v1 import AppTest
from streamlit.testing.v1.element_tree import Block, Widget

from pages.common.sidebar import ROOT, script

# What differs between two tabs that show the same: the names of widgets, files and buttons' actions.
IDS = re.compile(r'\b(id|form_id|url|deferred_file_id): "[^"]*"')
NUMBERS = re.compile(r'(session|stamp|version|action|link|visitor)\\*": ?(\\*"[^"]*"|[\d.]+)')
# The last run is timed again, and the change since the plan before is shown only right after it.
FLEETING = re.compile(r'<div data-figure=\\"Last run.*?</div>|<em class=.*?</em>')
HOW_A_VALUE_IS_SENT = re.compile(r"^(set_value|raw_values?|value): .*\n", re.M)


class Screen:
    def __init__(self, page, query):
        self.page, self.app = page, AppTest.from_file(str(ROOT / "app.py"), default_timeout=120)
        self.app.query_params.update(query)
        if page != "Overview":
            self.app.switch_page(str(script(page).relative_to(ROOT)))
        self.settle()

    @property
    def space(self):
        return self.app.session_state["workspace"]

    def settle(self):
        """Runs the page until its jobs have ended."""
        for _ in range(10):
            self.app.run()
            assert not self.app.exception
            waiting = [job for job, _ in self.space.jobs.values()] or self.space.analyses.values()
            for job in waiting:
                assert job.finished(120)
            if not any(element.type == "progress" for element in self.elements(self.app.main)):
                return self
        raise AssertionError(f"{self.page} starts new jobs for ever")

    def reloaded(self):
        return Screen(self.page, self.app.session_state["visitor"].own_address(self.space, self.page))

    @staticmethod
    def elements(block):
        return [node for node in block if not isinstance(node, Block)]

    def controls(self, block=None):
        widgets = (each for each in self.elements(block or self.app.main) if isinstance(each, Widget))
        return [widget for widget in widgets if not widget.disabled]

    def control(self, label):
        return next(control for control in self.controls() if control.label == label)

    def choose(self, control, labels):
        """By label, as a browser does. The driver would format the labels again."""
        self.app.session_state[TESTING_KEY][control.id] = str
        control.set_value(labels)

    @property
    def text(self):
        return "\n".join(element.proto.body for element in self.app.main.get("html"))

    def picture(self):
        """Every element but the link, with its content and its value."""
        drawn = []
        for element in [*self.elements(self.app.main), *self.controls(self.app.sidebar)]:
            content = MessageToString(element.proto, as_utf8=True)
            if isinstance(element, Widget):
                # A field that waits for its button is not bound to anything, and a reload clears it.
                is_bound = re.search(r"-\d+$", element.key or "") and element.type != "file_uploader"
                value = element.value if is_bound else None
                content = f"{HOW_A_VALUE_IS_SENT.sub('', content)}{value!r}"
            drawn.append(f"{element.type} {FLEETING.sub('', NUMBERS.sub('', IDS.sub('', content)))}")
        return drawn

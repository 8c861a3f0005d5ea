"""The backends compared tensor by tensor."""

import streamlit as st

from engine.common.notes import merged
from engine.common.progress import Progress
from engine.diffing.verify import Verification, verify
from engine.measure.measuring import profiling_turn
from engine.views.panels.verification import verification_sheet
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import Column, Slot, drawing
from pages.common.frame import answer, page
from pages.common.linked import linked
from pages.common.widgets import explain, row, say

ABOUT = (
    "Runs on each backend in turn, and names the first operation that differs from numpy or makes a NaN or infinity."
)

with page("Verify") as space:
    plan, detail = space.plan, space.focus.detail

    def work(progress: Progress) -> Verification:
        with profiling_turn(progress):  # it would spoil another reader's measurements
            return verify(plan.model, space.fed().arrays, plan.options.backends, progress)

    subject = (space.history.setup.plan_key, space.history.setup.inputs, space.history.setup.scaling)
    with row("center"):
        if st.button("Verify", type="primary"):
            if earlier := space.analyses.pop("verify", None):
                earlier.cancel()
            st.session_state["verified"] = subject
        explain("backend", "operation", "quantisation")
        notes = " ".join(merged(space.inputs.notes)) if space.inputs else "The inputs are random."
        say(f"{ABOUT} {notes}", "quiet")
    if st.session_state.get("verified", subject) != subject:
        say("The last result is out of date: the model, the set-up or the inputs have changed. Press Verify.", "notice")
    elif "verified" in st.session_state:
        space.analysis("verify", "Verifying", work)
        result = answer(space.analyses["verify"])
        if isinstance(result, str):
            say(result, "notice")
        else:
            linked(
                space,
                ("verify", space.analyses["verify"], detail),
                lambda: [
                    Column([Slot([verification_sheet(result)])], 1.7),
                    Column([Slot([drawing(Subject.of(plan), detail)])]),
                ],
            )

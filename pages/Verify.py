"""The backends compared tensor by tensor."""

import streamlit as st

from engine.common.notes import merged
from engine.common.progress import Progress
from engine.diffing.verify import Verification, verify
from engine.measure.measuring import profiling_turn
from engine.views.panels.verification import culprit_key, verification_sheet
from engine.views.viewer.scene import Canvas, Column, Slot
from engine.workbench.inputs import seeded_inputs
from pages.common.frame import answer, page
from pages.common.linked import below, linked, select
from pages.common.widgets import explain, row, say

ABOUT = (
    "Runs on each backend in turn, and names the first operation that differs from numpy or makes a NaN or infinity."
)
VERIFIED = "verified"  # the view keeps what was verified, so that a reload finds the result again
SELECTED_FOR = "culprit selected"  # it is selected once, and later clicks stand

with page("Verify") as space:
    plan, inputs = space.plan, space.inputs

    def work(progress: Progress) -> Verification:
        with profiling_turn(progress):  # it would spoil another reader's measurements
            return verify(plan.model, (inputs or seeded_inputs(plan.model)).arrays, plan.options.backends, progress)

    subject = space.history.setup.result_key
    with row("center"):
        if st.button("Verify", type="primary"):
            space.drop_analysis(space.analysis("Verifying", work))
            space.put(SELECTED_FOR, None)
            space.put(VERIFIED, subject, per_model=True)
        explain("backend", "operation", "quantisation")
        notes = " ".join(merged(inputs.notes)) if inputs else "The inputs are random."
        say(f"{ABOUT} {notes}", "quiet")
    if space.get(VERIFIED, subject) != subject:
        say("The last result is out of date: the model, the set-up or the inputs have changed. Press Verify.", "notice")
    elif space.get(VERIFIED, ""):
        result = answer(space.analysis("Verifying", work))
        if isinstance(result, str):
            say(result, "notice")
        else:
            say(result.blame or "Nothing goes wrong.", "error" if result.blame else "good")
            if (culprit := culprit_key(result, plan)) and space.get(SELECTED_FOR, "") != subject:
                select(space, culprit)
                space.put(SELECTED_FOR, subject, per_model=True)
            linked(
                space,
                lambda: [
                    Column([Slot([verification_sheet(result, plan)])], 1.7),
                    Column([Slot([Canvas()])]),
                ],
                below(165),
            )

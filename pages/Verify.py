"""The backends compared tensor by tensor."""

from functools import partial

import streamlit as st

from engine.common.notes import merged
from engine.common.progress import Progress
from engine.diffing.verify import Verification, verify
from engine.measure.measuring import profiling_turn
from engine.views.panels.verification import culprit_key, verification_sheet
from engine.views.viewer.scene import Canvas, Column, Slot
from pages.common.frame import answer, page
from pages.common.linked import below, linked, select
from pages.common.widgets import explain, row, say

ABOUT = (
    "Runs on each backend in turn, and names the first operation that differs from numpy or makes a NaN or infinity."
)
VERIFIED = "verified"  # the view keeps what was verified, so that a reload finds the result again

with page("Verify") as space:
    plan = space.plan

    def work(progress: Progress) -> Verification:
        with profiling_turn(progress):  # it would spoil another reader's measurements
            return verify(plan.model, space.fed().arrays, plan.options.backends, progress)

    subject = space.history.setup.result_key
    with row("center"):
        if st.button("Verify", type="primary"):
            if earlier := space.analyses.pop("verify", None):
                earlier.cancel()
            space.put(VERIFIED, subject, per_model=True)
        explain("backend", "operation", "quantisation")
        notes = " ".join(merged(space.inputs.notes)) if space.inputs else "The inputs are random."
        say(f"{ABOUT} {notes}", "quiet")
    if space.get(VERIFIED, subject) != subject:
        say("The last result is out of date: the model, the set-up or the inputs have changed. Press Verify.", "notice")
    elif space.get(VERIFIED, ""):
        space.analysis("verify", "Verifying", work)
        result = answer(space.analyses["verify"])
        if isinstance(result, str):
            say(result, "notice")
        else:
            say(result.blame or "Nothing goes wrong.", "error" if result.blame else "good")
            if culprit := culprit_key(result, plan):
                space.remembered(("culprit", space.analyses["verify"]), partial(select, space, culprit))
            linked(
                space,
                ("verify", space.analyses["verify"]),
                lambda: [
                    Column([Slot([verification_sheet(result, plan)])], 1.7),
                    Column([Slot([Canvas()])]),
                ],
                below(165),
            )

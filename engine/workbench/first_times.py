"""Measures the opening example in the background, so that a first visit soon shows real times."""

import os
from threading import Lock

from engine.common.progress import Progress
from engine.examples import DEFAULT
from engine.measure.profiler import profile
from engine.plan.compiling import compile
from engine.reasons.wording import sources_of
from engine.timing import ExecTime, Source
from engine.workbench.controls import first_setup, use_newer_times
from engine.workbench.jobs import Job
from engine.workbench.tables import machine_times
from engine.workbench.workspace import Workspace

SWITCH = "GLASSRUN_AUTO_MEASURE"  # 0 turns it off
STOPPED = "stopped the first measuring"

_measuring = Lock()  # a class that arrives together is measured for once


def first_measuring(space: Workspace) -> Job[ExecTime] | None:
    """It is an analysis, so it gives way to whatever the person asks for, and starts again afterwards."""
    plan, person = space.plan, space.person
    is_wanted = os.environ.get(SWITCH) != "0" and not person.get(STOPPED, False) and not person.own.declined
    if not is_wanted or space.built.setup.model.example != DEFAULT or Source.MEASURED in sources_of(plan):
        return None

    def work(progress: Progress) -> ExecTime:
        with _measuring:
            stored = machine_times()
            if Source.MEASURED in sources_of(compile(plan.model, times=stored)):
                return stored
            return profile(plan.model, progress=progress)

    return space.analysis("Measuring this computer", work)


def use_first_times(space: Workspace, job: Job[ExecTime]) -> None:
    """Only a plan that nobody has touched takes them. Any other is offered them, as it is all newer times."""
    if job.error:
        space.person.put(STOPPED, True)
        space.drop_analysis(job)
        if not job.cancelled:
            space.error = f"This computer could not be measured, so the times stay estimates. {job.error}"
        return
    history, fresh = space.latest, first_setup(space.setup.model).replace(measured=space.setup.measured)
    if not history.past and not history.future and history.setup == fresh:
        use_newer_times(space, "measure this computer", job.result)

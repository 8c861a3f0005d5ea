"""The set-ups that the present one can be compared with."""

from engine.backends import DEFAULT
from engine.backends.ethos_u import ACCELERATORS
from engine.backends.micro.backend import is_micro
from engine.workbench.history import History
from engine.workbench.setup import Setup

KEPT = "the plan that you kept"


def baselines(history: History, kept: Setup | None) -> dict[str, Setup]:
    """Each is of the present model, and has a name that says what it is."""
    setup, named = history.setup, {}
    if kept and kept.model == setup.model:
        named[KEPT] = kept
    earlier = [change.setup for change in history.past if change.setup.model == setup.model]
    if different := [other for other in earlier if other.plan_key != setup.plan_key]:
        named["the plan before the last change"] = different[-1]
        named["the oldest plan in the undo history"] = earlier[0]
    # A board takes all that it can under any scheduler, so it is off in the other backends' plans.
    others = [name for name in setup.backends if name not in ACCELERATORS and not is_micro(name)]
    for name in dict.fromkeys([DEFAULT, *setup.backends]):
        # A backend that is off would get only what the others refuse.
        everything = setup.with_backends([*others, name]).replace(scheduler=name, pins={}, budgets={})
        named[f"as much as possible on {name}"] = everything
    return named

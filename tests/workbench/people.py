"""Workspaces as the app makes them."""

from engine.timing import ExecTime
from engine.workbench.controls import first_setup
from engine.workbench.history import History
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import Workspace

TEXT = """input x: float32[n,8,16,16]
a = Conv(x, random[8,8,3,3], pads=[1,1,1,1])
b = Erf(a)
c = Conv(b, random[8,8,3,3])
d = Conv(c, random[8,8,3,3])
output d
"""


def opened(example=None, **source):
    return Workspace(History(first_setup(ModelSource(example=example, **source))))


def settled(space):
    space.wait()
    return space


def table(*rows):
    return ExecTime.load("\n".join(["backend,operation,size,us", *rows]).encode())


def essence(space):
    """All that a plan decided, and what it decided from."""
    plan = space.plan
    return plan.to_dict(), [backend.identity for backend in plan.options.backends], list(plan.options.times)

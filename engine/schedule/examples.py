"""A problem with published answers, for lessons."""

from engine.schedule.problem import Problem
from engine.schedule.textbook import textbook_problem

HEFT_PAPER_CREDIT = (
    "H. Topcuoglu, S. Hariri and M.-Y. Wu, "
    '"Performance-Effective and Low-Complexity Task Scheduling for Heterogeneous Computing", IEEE TPDS 13(3), 2002'
)

_PROCESSORS = ("P1", "P2", "P3")
# For each task: its time on each processor, and the cost of the edge to each successor.
_TASKS = {
    1: ((14, 16, 9), {2: 18, 3: 12, 4: 9, 5: 11, 6: 14}),
    2: ((13, 19, 18), {8: 19, 9: 16}),
    3: ((11, 13, 19), {7: 23}),
    4: ((13, 8, 17), {8: 27, 9: 23}),
    5: ((12, 13, 10), {9: 13}),
    6: ((13, 16, 9), {8: 15}),
    7: ((7, 15, 11), {10: 17}),
    8: ((5, 11, 14), {10: 11}),
    9: ((18, 12, 20), {10: 13}),
    10: ((21, 7, 16), {}),
}


def heft_paper() -> Problem:
    """The ten tasks of the HEFT paper. HEFT takes 80 and CPOP 86; the optimum is 73."""
    costs = {str(task): dict(zip(_PROCESSORS, times, strict=True)) for task, (times, _) in _TASKS.items()}
    edges = [(str(task), str(to), cost) for task, (_, onward) in _TASKS.items() for to, cost in onward.items()]
    return textbook_problem(_PROCESSORS, costs, edges)

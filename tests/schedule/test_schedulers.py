"""What sets each scheduler apart, on problems small enough to work out by hand."""

from dataclasses import replace

import pytest

from engine.errors import OptionError
from engine.schedule import SCHEDULERS, Problem, Processor, Task, Transfers, Value, schedule, violations

SERIAL = (Processor("cpu", "host", "cpu"), Processor("npu", "host", "npu"))


def link(us):
    return {("cpu", "npu"): us, ("npu", "cpu"): us}


def chain(costs, link_us, types="ABCDEFG"):
    """Costs are (cpu, npu), with None where it cannot run."""
    tasks = [
        Task(f"@{n}", {name: us for name, us in zip(("cpu", "npu"), pair, strict=True) if us is not None}, types[n])
        for n, pair in enumerate(costs)
    ]
    last = len(tasks) - 1
    values = [Value("in", None, (0,), link(link_us))]
    values += [Value(f"v{n}", n, () if n == last else (n + 1,), link(link_us), n == last) for n in range(len(tasks))]
    return Problem(SERIAL, tuple(tasks), tuple(values), Transfers.TASK)


def placed(problem, scheduler):
    return " ".join(slot.processor for slot in sorted(schedule(problem, scheduler).slots))


def test_each_scheduler_has_its_own_blind_spot():
    problem = chain([(9, 1), (9, 1), (1, 2), (9, 1), (2, None), (3, 1)], link_us=9)
    assert placed(problem, "delegate") == placed(problem, "npu") == "npu npu npu npu cpu npu"
    assert placed(problem, "fastest") == "npu npu cpu npu cpu npu"
    assert placed(problem, "heft") == "cpu cpu cpu cpu cpu cpu"
    assert placed(problem, "best") == placed(problem, "optimal") == "npu npu npu npu cpu cpu"
    assert schedule(problem).makespan == 9 + 5 + 9 + 5


def test_a_transfer_that_three_tasks_share_is_paid_once():
    tasks = tuple(Task(str(n), {"cpu": 5, "npu": 1}) for n in range(3))
    result = schedule(Problem(SERIAL, tasks, (Value("in", None, (0, 1, 2), link(10)),), Transfers.TASK))
    assert (result.makespan, len(result.transfers), result.optimal) == (13, 1, True)


@pytest.mark.parametrize("resource", ["host", "npu"])
def test_best_prefers_fewer_transfers_on_a_tie(resource):
    problem = replace(chain([(7, 1)], link_us=3), processors=(SERIAL[0], Processor("npu", resource, "npu")))
    assert schedule(problem, "npu").makespan == schedule(problem, "cpu").makespan
    assert placed(problem, "best") == "cpu"


def test_processors_overlap_only_if_they_have_resources_of_their_own():
    tasks = (Task("a", {"cpu": 10}), Task("b", {"npu": 10}))
    assert schedule(Problem(SERIAL, tasks, (), Transfers.TASK)).makespan == 20
    assert schedule(Problem((SERIAL[0], Processor("npu", "npu", "npu")), tasks, (), Transfers.TASK)).makespan == 10


def test_manual_goes_by_task_then_type_then_all_and_says_when_it_falls_back():
    problem = chain([(1, 1), (1, 1), (1, 1), (1, None)], 1, types="ABBA")
    assert placed(problem, "manual") == "cpu cpu cpu cpu"
    assert placed(problem, "manual:npu; B=cpu; 2=npu") == "npu cpu npu cpu"
    assert schedule(problem, "manual:@3=npu").steps[3].note == "fell back, because npu is no candidate for it"


@pytest.mark.parametrize("scheduler", [*SCHEDULERS, "cpu"])
def test_a_pin_holds(scheduler):
    problem = replace(chain([(1, 900), (1, 900), (1, 900)], 900), pins={1: "npu"})
    assert placed(problem, scheduler).split()[1] == "npu"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_long_chain_needs_no_recursion(scheduler):
    problem = chain([(2, 1)] * 1500, 1, types="A" * 1500)
    assert len(schedule(problem, scheduler).slots) == 1500


@pytest.mark.parametrize(
    ("changes", "scheduler", "message"),
    [
        ({}, "hefty", "no scheduler 'hefty'. Choose from best, .* cpu, npu"),
        ({}, "manual:A=tpu", "'A=tpu' names no backend"),
        ({}, "manual:7=npu", "'7=npu' names no task or type"),
        ({"pins": {1: "npu"}}, "heft", "@1 is pinned to npu, which cannot run it"),
        ({"tasks": (Task("x", {}),)}, "heft", "No processor can run task x"),
        ({"values": (Value("v", 1, (0,), {}),)}, "heft", "@0 comes before its input v"),
    ],
)
def test_mistakes_are_named(changes, scheduler, message):
    with pytest.raises(OptionError, match=message):
        schedule(replace(chain([(1, 1), (1, None)], 1), **changes), scheduler)


def changed_event(position, **changes):
    return lambda events: [event._replace(**changes) if n == position else event for n, event in enumerate(events)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        # The events are: in → npu 0-3, @0 on npu 3-5, v0 → cpu 5-8, @1 on cpu 8-9.
        (lambda events: events[:3], "task @1 runs 0 times"),
        (lambda events: events[1:], "value in is moved to [], but wanted in ['npu']"),
        (changed_event(3, processor="npu"), "task @1 is on npu, which cannot run it"),
        (changed_event(1, processor="cpu"), "task @0 is on cpu, but pinned to npu"),
        (changed_event(1, end=4), "task @0 takes 1, not its cost of 2"),
        (changed_event(2, end=6), "value v0 takes 1 to move, not its cost of 3"),
        (changed_event(2, start=4, end=7), "value v0 leaves npu before it is there"),
        (changed_event(2, start=4, end=7), "task @0 and the transfer of v0 overlap on host"),
        (changed_event(3, start=7, end=8), "task @1 comes before value v0 has arrived"),
        (changed_event(3, start=9, end=10), "the makespan is given as 9, but the last event ends at 10"),
    ],
)
def test_the_validator_names_the_broken_rule(damage, message):
    problem = replace(chain([(2, 2), (1, None)], 3), pins={0: "npu"})
    good = schedule(problem)
    assert violations(problem, good) == []
    assert message in violations(problem, replace(good, events=tuple(damage(good.events))))

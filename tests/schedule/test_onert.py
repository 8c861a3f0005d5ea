"""The scenarios of onert's own unit tests, and figures logged by onert 0.1.0."""

from itertools import pairwise

import pytest

import engine
from engine.schedule import Problem, Processor, Task, Transfers, Value, schedule, violations

EXECUTORS = ("linear", "dataflow", "parallel")
BACKENDS = ("cpu", "gpu", "npu")
OPERAND_BYTES = 268203 * 4
# Each operation, and those whose outputs it reads.
STRAIGHT = {"Add": [], "Sub": ["Add"], "Mul": ["Sub"]}
BRANCHED = {"Add": [], "Mul1": ["Add"], "Mul2": ["Mul1"], "FC1": ["Add"], "FC2": ["FC1"], "Sub": ["Mul2", "FC2"]}


def problem_of(reads, tasks, nbytes, backends, executor, permute_us=None):
    users = {name: tuple(n for n, inputs in enumerate(reads.values()) if name in inputs) for name in reads}
    return Problem(
        tuple(Processor(name, name if executor == "parallel" else "cpu", name) for name in backends),
        tuple(tasks),
        tuple(Value(name, n, users[name], {}, not users[name], nbytes[n]) for n, name in enumerate(reads)),
        Transfers.TASK,
        executor=executor,
        permute_lookup=lambda source, destination, size: permute_us,
    )


def placed(reads, times, default_us, executor, permute_us, scheduler="onert", unmeasured=()):
    """`times` and `unmeasured` go by (backend, type)."""
    tasks = []
    for name in reads:
        type = name.rstrip("12")
        costs = {backend: times.get((backend, type), default_us) for backend in BACKENDS}
        tasks.append(Task(name, costs, type, frozenset(b for b in BACKENDS if (b, type) in unmeasured)))
    problem = problem_of(reads, tasks, [OPERAND_BYTES] * len(reads), BACKENDS, executor, permute_us)
    result = schedule(problem, scheduler)
    assert violations(problem, result) == []
    return {tasks[slot.task].id: slot.processor for slot in result.slots}


def branched_times(gpu_us):
    return {("npu", type): 5000 for type in ("Add", "Sub", "Mul", "FC")} | {
        ("gpu", "Mul"): gpu_us,
        ("gpu", "FC"): gpu_us,
    }


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_straight_graph_follows_the_fastest_backend_until_permutes_are_dear(executor):
    times = {("cpu", "Add"): 1, ("gpu", "Sub"): 1, ("npu", "Mul"): 1}
    assert placed(STRAIGHT, times, 10000, executor, 1) == {"Add": "cpu", "Sub": "gpu", "Mul": "npu"}
    assert set(placed(STRAIGHT, times, 10000, executor, 100000).values()) == {"cpu"}


@pytest.mark.parametrize(
    ("executor", "gpu_us"), [("linear", 6000), ("dataflow", 6000), *((executor, 15001) for executor in EXECUTORS)]
)
def test_a_branched_graph_stays_on_the_npu(executor, gpu_us):
    assert set(placed(BRANCHED, branched_times(gpu_us), 10000, executor, 1000).values()) == {"npu"}


def test_branches_part_under_the_parallel_executor():
    on = placed(BRANCHED, branched_times(6000), 10000, "parallel", 1000)
    assert on["Add"] == on["Sub"] == "npu"
    assert {(on["Mul1"], on["Mul2"]), (on["FC1"], on["FC2"])} == {("npu", "npu"), ("gpu", "gpu")}


def test_profiling_draws_work_to_what_was_never_measured_and_then_provokes_permutes():
    times = {(backend, "Mul"): 100001 for backend in BACKENDS}
    unmeasured = {("cpu", "Sub"), ("npu", "Mul"), ("gpu", "FC")}
    on = placed(BRANCHED, times, 100000, "dataflow", None, "onert-profiling", unmeasured)
    assert [on[name] for name in ("Mul1", "Mul2", "FC1", "FC2", "Sub")] == ["npu", "npu", "gpu", "gpu", "cpu"]

    on = placed(BRANCHED, times, 100000, "dataflow", None, "onert-profiling")
    for path in (["Add", "Mul1", "Mul2", "Sub"], ["Add", "FC1", "FC2", "Sub"]):
        assert all(on[first] != on[second] for first, second in pairwise(path))


RANKS = [1263881, 1182076, 1161, 241, 171, 130, 5]
SCORES = {
    "linear": "cpu 1432, ruy 1714, cpu 900, cpu 90, cpu 40, ruy 22, cpu 5",
    "dataflow": "cpu 1432, ruy 2714, cpu 900, cpu 1090, cpu 40, cpu 30, cpu 5",
    "parallel": "ruy 1543, ruy 3217, cpu 4423, cpu 5604, cpu 5684, cpu 5744, cpu 5754",
}


def assert_as_logged(result, executor):
    steps = sorted(result.steps)
    assert [step.rank for step in steps] == RANKS
    chosen = [option for step in steps for option in step.candidates if option.processor == step.choice]
    assert ", ".join(f"{option.processor} {option.score}" for option in chosen) == SCORES[executor]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_ranks_and_scores_are_those_of_the_real_scheduler(executor):
    reads = {"0": [], "1": ["0"], "2": ["0"], "3": ["1", "2"], "4": ["3"], "5": ["4"], "6": ["5"]}
    times = [(1432, 1543), (2744, 1674), (900,), (50,), (40,), (30, 20), (5,)]
    tasks = [Task(str(n), dict(zip(("cpu", "ruy"), us, strict=False))) for n, us in enumerate(times)]
    problem = problem_of(reads, tasks, [8192] * 4 + [512, 40, 40], ("cpu", "ruy"), executor)
    assert_as_logged(schedule(problem, "onert"), executor)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_same_from_the_model_file_and_onerts_table(shared_data, executor):
    graph = engine.load(shared_data / "onert" / "model.tflite")
    times = engine.ExecTime.load(shared_data / "onert" / "exec_time_two_backends.json")
    plan = engine.compile(graph, ["cpu", "ruy"], times, "onert", executor, policy="debug")
    assert_as_logged(plan.placement.schedule, executor)
    assert [plan.lowered.backends[n].name for n in range(7)] == [s.split()[0] for s in SCORES[executor].split(", ")]

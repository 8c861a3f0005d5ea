"""Random problems, and an exhaustive search that shares no code with the schedulers."""

import random
from itertools import permutations, product

from engine.schedule import Problem, Processor, Task, Transfers, Value

# For each processor, its resource and its memory.
MACHINES = {
    "textbook": (Transfers.DELAY, ["aa", "bb", "cc"]),
    "serial, two memories": (Transfers.TASK, ["aa", "ab"]),
    "serial, shared memories": (Transfers.TASK, ["aa", "aa", "ac", "ac"]),
    "serial, three memories": (Transfers.TASK, ["aa", "ab", "ac"]),
    "parallel": (Transfers.TASK, ["aa", "bb"]),
    "parallel, shared cores": (Transfers.TASK, ["aa", "ab", "cc"]),
}


def random_problem(seed, machine, size, whole=False):
    chance = random.Random(seed)
    transfers, kinds = MACHINES[machine]
    processors = tuple(Processor(name, *kind) for name, kind in zip("abcd", kinds, strict=False))
    names = [processor.name for processor in processors]
    pairs = list(permutations(dict.fromkeys(processor.memory for processor in processors), 2))

    def time(most):
        return chance.randint(0, most) if whole else chance.uniform(0, most)

    def task(position):
        able = [name for name in names if chance.random() < 0.85] or [chance.choice(names)]
        return Task(f"t{position}", {name: time(20) for name in able})

    def value(position, producer):
        later = range(0 if producer is None else producer + 1, size)[:8]
        consumers = tuple(sorted(chance.sample(later, min(len(later), chance.randint(0, 3)))))
        if producer is not None and chance.random() < 0.1:
            return Value(f"v{position}", producer, consumers, {}, order_only=True)
        costs = {pair: time(10) for pair in pairs}
        return Value(f"v{position}", producer, consumers, costs, chance.random() < 0.3, chance.randint(1, 9999))

    tasks = tuple(map(task, range(size)))
    values = tuple(value(position, producer) for position, producer in enumerate([None, *range(size)]))
    pins = {n: chance.choice(list(tasks[n].costs)) for n in range(size) if chance.random() < 0.1}
    return Problem(processors, tasks, values, transfers, pins)


def brute_force(problem):
    """The least makespan over every assignment, and every order of its tasks and transfers."""
    options = [
        [p for p in problem.processors if p.name in task.costs and problem.pins.get(position, p.name) == p.name]
        for position, task in enumerate(problem.tasks)
    ]
    best = float("inf")
    for assignment in product(*options):
        jobs = jobs_of(problem, assignment)
        if len({resource for resource, _, _ in jobs.values()}) == 1:
            best = min(best, sum(time for _, time, _ in jobs.values()))
        else:
            best = _best_order(jobs, {}, {}, best)
    return best


def jobs_of(problem, assignment):
    """job -> (resource, time, the jobs it waits for)"""
    first = problem.processors[0]
    jobs = {n: (p.resource, problem.tasks[n].costs[p.name], set()) for n, p in enumerate(assignment)}
    for value in problem.values:
        source = first.memory if value.producer is None else assignment[value.producer].memory
        maker = {value.producer} - {None}
        readers = [(assignment[n].memory, jobs[n][2]) for n in value.consumers]
        for memory, waits in readers + [(first.memory, set())] * value.is_output:
            if memory == source or value.order_only:
                waits.update(maker)
            else:
                job = value.id, memory
                resource = first.resource if problem.transfers == Transfers.TASK else job
                jobs[job] = resource, value.costs[source, memory], maker
                waits.add(job)
    return jobs


def _best_order(jobs, ends, free, best):
    latest = max(ends.values(), default=0)
    if latest >= best or len(ends) == len(jobs):
        return min(best, latest)
    for job, (resource, time, waits) in jobs.items():
        if job not in ends and waits <= ends.keys():
            end = max([free.get(resource, 0), *map(ends.get, waits)]) + time
            best = _best_order(jobs, ends | {job: end}, free | {resource: end}, best)
            if resource == job:  # a pure delay holds nothing up, so it may as well start now
                break
    return best

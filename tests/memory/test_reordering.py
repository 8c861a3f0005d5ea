import random
from itertools import permutations

import pytest

from engine.memory import MemoryUse, reorder

SEVEN_SIZES = dict(enumerate([1568, 3136, 1568, 512, 512, 256, 256, 512]))
SEVEN_READS = [(0,), (1,), (2,), (1,), (3,), (4,), (5, 6)]


def peak_of(order, jobs, sizes, kept):
    """By counting what is alive at each step; None if the order is not valid."""
    step = {job: position for position, job in enumerate(order)}
    born = {tensor: step[position] for position, job in enumerate(jobs) for tensor in job.writes}
    last = dict(born)
    for position, job in enumerate(jobs):
        if any(at >= step[position] for at in [*(born.get(t, -1) for t in job.reads), *(step[j] for j in job.after)]):
            return None
        for tensor in job.reads:
            last[tensor] = max(last.get(tensor, 0), step[position])
    last |= dict.fromkeys(kept, len(jobs))
    return max(
        sum(sizes.get(tensor, 0) for tensor in last if born.get(tensor, 0) <= now <= last[tensor])
        - max((sizes[tensor] for tensor in jobs[job].overwrites if last[tensor] == now), default=0)
        for now, job in enumerate(order)
    )


def random_jobs(rng, count):
    sizes = {"input": rng.randint(1, 20)}
    jobs = []
    for position in range(count):
        reads = tuple(rng.choices([*sizes, "weights"], k=rng.randint(0, 3)))
        writes = tuple(f"{position}.{n}" for n in range(rng.choice([1, 1, 1, 2])))
        sizes |= {tensor: rng.randint(1, 20) for tensor in writes}
        overwrites = reads[:1] if len(writes) == 1 and reads[:1] != ("weights",) and rng.random() < 0.3 else ()
        if overwrites:
            sizes[writes[0]] = sizes[overwrites[0]]
        after = (rng.randrange(position),) if position and rng.random() < 0.1 else ()
        jobs.append(MemoryUse(reads, writes, after, overwrites))
    return jobs, sizes, {jobs[-1].writes[0], rng.choice(list(sizes))}


def test_the_published_seven_operations():
    jobs = [MemoryUse(reads, (position + 1,)) for position, reads in enumerate(SEVEN_READS)]
    found = reorder(jobs, SEVEN_SIZES, kept=[7])
    assert (found.before, found.peak, found.optimal) == (5216, 4960, True)
    assert [job + 1 for job in found.order] == [1, 4, 6, 2, 3, 5, 7]


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_brute_force(seed):
    rng = random.Random(seed)
    for _ in range(60):
        problem = random_jobs(rng, count := rng.randint(1, 6))
        peaks = [peak_of(order, *problem) for order in permutations(range(count))]
        found = reorder(*problem)
        assert found.before == peaks[0]
        assert found.peak == peak_of(found.order, *problem) == min(peak for peak in peaks if peak is not None)
        assert found.optimal


def test_an_order_that_cannot_be_bettered_is_kept():
    jobs = [MemoryUse(("x",), ("a",)), MemoryUse(("x",), ("b",)), MemoryUse(("a", "b"), ("y",))]
    assert reorder(jobs, dict.fromkeys("xaby", 4), ["y"]).order == (0, 1, 2)


def test_spent_work_gives_a_valid_order_and_claims_no_proof():
    problem = random_jobs(random.Random(1), 150)
    found = reorder(*problem, work=20_000)
    assert found.peak == peak_of(found.order, *problem) < found.before
    assert not found.optimal


def test_a_long_chain_of_blocks_is_solved_block_by_block():
    jobs, sizes = [], {(-1, 7): SEVEN_SIZES[0]}
    for block in range(300):
        jobs.append(MemoryUse(((block - 1, 7),), ((block, 0),)))
        jobs += [MemoryUse(tuple((block, t) for t in reads), ((block, n + 1),)) for n, reads in enumerate(SEVEN_READS)]
        sizes |= {(block, tensor): size for tensor, size in SEVEN_SIZES.items()}
    found = reorder(jobs, sizes, [(299, 7)], work=20_000)
    assert (found.before, found.peak, found.optimal) == (5216, 4960, True)


def test_no_jobs():
    assert reorder([], {}).order == ()

import random
from dataclasses import replace

import pytest

from engine.errors import LimitError, OptionError
from engine.memory import PLANNERS, Allocation, allocate, live_bytes, lower_bound, peak, violations
from engine.memory.liveness import sections
from tests.memory.problems import buffers_of, meet, placed_in_turn, random_buffers

GREEDY_LESSON = buffers_of((10, 0, 2), (20, 1, 3), (30, 2, 4), (40, 3, 5), (50, 0, 2))


def from_events(text):
    """`+id:size` claims and `-id` releases, as onert's tests write them."""
    events = text.split()
    claims = [(*event[1:].split(":"), step) for step, event in enumerate(events) if event[0] == "+"]
    ends = {event[1:]: step for step, event in enumerate(events) if event[0] == "-"}
    return buffers_of(*((int(size), step, ends.get(name, len(events))) for name, size, step in claims))


@pytest.mark.parametrize(
    ("planner", "buffers", "offsets", "size"),
    [
        ("bump", from_events("+0:10 +1:20 +2:30"), (0, 10, 30), 60),
        (
            "first-fit",
            from_events("+0:10 +1:20 +2:30 -0 +3:20 +4:5 +5:10 +6:5 -2 +7:35 +8:10 -4 +9:10 +10:10"),
            (0, 10, 30, 60, 0, 80, 5, 90, 30, 40, 50),
            125,
        ),
        (
            "wic",
            from_events("+0:20 +1:5 -0 +2:10 -1 +3:10 -2 +4:10 -3 +5:20 -4 +6:20 -5"),
            (0, 20, 0, 10, 20, 0, 20),
            40,
        ),
        ("tflite-micro", GREEDY_LESSON, (50, 70, 40, 0, 0), 90),
        ("tflite-micro", buffers_of((100, 0, 2), (50, 2, 4), (20, 1, 3)), (0, 0, 100), 120),
        # The dead block at 0 is too large for the third, and just right for the fourth.
        ("v1", buffers_of((10, 0, 1), (5, 0, 4), (8, 1, 3), (10, 2, 4), (3, 3, 4)), (0, 10, 15, 0, 15), 23),
    ],
)
def test_known_answers(planner, buffers, offsets, size):
    found = allocate(buffers, planner)
    assert (found.offsets, found.size) == (offsets, size)


def test_a_plan_knows_how_far_it_is_from_the_bound():
    greedy, best = allocate(GREEDY_LESSON, "tflite-micro"), allocate(GREEDY_LESSON)
    assert (greedy.lower_bound, greedy.excess, greedy.optimal) == (80, 0.125, False)
    assert (best.size, best.excess, best.optimal) == (80, 0, True)


@pytest.mark.parametrize(
    ("planner", "key", "tightest"),
    [
        ("first-fit", lambda buffer: buffer.lower, False),
        ("wic", lambda buffer: (-buffer.size, buffer.lower), False),
        ("tflite-micro", lambda buffer: (-buffer.size, -int(buffer.id)), False),
        ("best-fit", lambda buffer: -buffer.size, True),
    ],
)
def test_rules_equal_their_plain_statement(planner, key, tightest):
    chance = random.Random(planner)
    for _ in range(60):
        buffers = random_buffers(chance, chance.randint(1, 50), steps=chance.choice([2, 9, 40]))
        expected = placed_in_turn(sorted(buffers, key=key), tightest)
        assert allocate(buffers, planner).offsets == tuple(expected[buffer] for buffer in buffers)


@pytest.mark.parametrize("alignment", [1, 4, 7])
def test_every_planner_is_sound_and_none_beats_best(alignment):
    chance = random.Random(alignment)
    for _ in range(40):
        buffers = random_buffers(chance, chance.randint(0, 16))
        buffers[:1] = [replace(buffer, size=0) for buffer in buffers[:1]]
        plans = {planner: allocate(buffers, planner, alignment) for planner in PLANNERS}
        for plan in plans.values():
            assert violations(buffers, plan) == []
            assert plan.size >= plans["best"].size >= lower_bound(buffers, alignment) == plan.lower_bound
            assert not plan.optimal or plan.size == plans["best"].size


def test_the_bound_counts_padding():
    found = allocate(buffers_of((1, 0, 2), (17, 1, 3)), alignment=16)
    assert (found.size, found.lower_bound, found.optimal) == (48, 48, True)


def test_live_bytes_and_the_peak():
    assert live_bytes(GREEDY_LESSON) == [(0, 60), (1, 80), (2, 50), (3, 70), (4, 40), (5, 0)]
    found = peak(GREEDY_LESSON)
    assert (found.step, found.nbytes, [buffer.size for buffer in found.buffers]) == (1, 80, [50, 20, 10])


def test_sections_keep_who_meets_whom():
    buffers = random_buffers(random.Random(0), 60, steps=200)
    short = buffers_of(*((1, *interval) for interval in sections(buffers)))
    assert [meet(a, b) for a in buffers for b in buffers] == [meet(a, b) for a in short for b in short]


def test_the_validator_finds_an_overlap_exactly_when_there_is_one():
    chance, verdicts = random.Random(0), set()
    for _ in range(500):
        buffers = random_buffers(chance, 6)
        offsets = tuple(chance.randrange(50) for _ in buffers)
        pairs = [(a, b) for a in range(6) for b in range(a) if meet(buffers[a], buffers[b])]
        clash = any(-buffers[a].size < offsets[a] - offsets[b] < buffers[b].size for a, b in pairs)
        assert bool(violations(buffers, Allocation("random", offsets, 100, 0, False))) == clash
        verdicts.add(clash)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"offsets": (0, 4)}, "'1' (bytes [4, 12), steps [1, 3)) overlaps '0' (bytes [0, 8), steps [0, 2))"),
        ({"alignment": 16}, "is not aligned to 16"),
        ({"size": 15, "lower_bound": 0}, "is outside the arena of 15 bytes"),
        ({"offsets": (-8, 8)}, "is outside the arena"),
        ({"lower_bound": 17}, "below its lower bound"),
        ({"offsets": (0,)}, "1 offsets for 2 buffers"),
    ],
)
def test_the_validator_says_which_rule_broke(changes, words):
    buffers = buffers_of((8, 0, 2), (8, 1, 3))
    (found,) = violations(buffers, replace(allocate(buffers), **changes))
    assert words in found


@pytest.mark.parametrize(
    ("buffers", "options", "words"),
    [
        ([], {"planner": "WIC"}, "no planner 'WIC'. Choose from bump"),
        ([], {"alignment": 0}, "alignment is 0"),
        ([], {"capacity": -1}, "capacity is -1"),
        ([], {"time_limit": float("nan")}, "time limit is nan"),
        (buffers_of((-1, 0, 1)), {}, "'0' cannot be planned: its size, -1, is negative"),
        (buffers_of((1, 2, 2)), {}, r"upper \(2\) must be more than lower \(2\)"),
        (buffers_of((1.5, 0, 1)), {}, "must be whole numbers"),
    ],
)
def test_bad_arguments_are_named(buffers, options, words):
    with pytest.raises(OptionError, match=words):
        allocate(buffers, **options)


def test_sizes_that_would_overflow_are_refused():
    with pytest.raises(LimitError, match="sum of the buffers' sizes"):
        allocate(buffers_of((2**62, 0, 1), (2**62, 0, 1)))

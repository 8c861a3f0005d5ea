import random
from dataclasses import replace
from itertools import permutations

import pytest

from engine.errors import FileFormatError, OptionError
from engine.memory import PLANNERS, Arena, Buffer, Memory, allocate, lifespans, read_buffers, violations
from engine.memory.planners.best import by_rule
from engine.memory.planners.restarts import PackingSearch


def meet(a, b):
    return a.lower < b.upper and b.lower < a.upper


def problem(seed):
    """Up to six free buffers, among fixed ones that do not overlap."""
    chance, buffers = random.Random(seed), []
    for number in range(chance.randint(3, 8)):
        lower = chance.randrange(5)
        buffer = Buffer(str(number), chance.randint(1, 6), lower, lower + chance.randint(1, 3))
        at, met = chance.randrange(12), [each for each in buffers if meet(each, buffer)]
        if number < 2 or chance.random() < 0.2:
            tops = [each.fixed_offset + each.size for each in met if each.fixed_offset is not None]
            buffer = replace(buffer, fixed_offset=max([at, *tops]))
        buffers.append(buffer)
    return buffers


def smallest_by_trying_every_order(buffers):
    """Some optimum is what first fit gives, when it takes the buffers in the order of their offsets there."""
    fixed = [(each, each.fixed_offset) for each in buffers if each.fixed_offset is not None]
    sizes = []
    for order in permutations(each for each in buffers if each.fixed_offset is None):
        placed = list(fixed)
        for buffer in order:
            offset = 0
            for start, end in sorted((at, at + other.size) for other, at in placed if meet(other, buffer)):
                if start < offset + buffer.size:
                    offset = max(offset, end)
            placed.append((buffer, offset))
        sizes.append(max(at + each.size for each, at in placed))
    return min(sizes)


@pytest.mark.parametrize("planner", PLANNERS)
def test_every_planner_leaves_fixed_buffers_where_they_are(planner):
    for buffers in map(problem, range(40)):
        allocation = allocate(buffers, planner)
        assert violations(buffers, allocation) == []
        assert all(b.fixed_offset in (None, at) for b, at in zip(buffers, allocation.offsets, strict=True))


def test_the_search_finds_and_proves_the_optimum_around_fixed_buffers():
    for buffers in map(problem, range(150)):
        known = by_rule(buffers, "bump")
        search = PackingSearch(buffers, known, 0)
        while not known.settled(0):
            search.step(100_000)
        assert known.size == known.floor == smallest_by_trying_every_order(buffers)
        assert violations(buffers, replace(allocate(buffers), offsets=tuple(known.offsets))) == []


def test_the_validator_names_a_buffer_that_left_its_offset():
    moved = allocate([Buffer("a", 4, 0, 1)])
    assert violations([Buffer("a", 4, 0, 1, 8)], moved) == [
        "'a' (bytes [0, 4), steps [0, 1)) is not at its fixed offset, 8"
    ]


@pytest.mark.parametrize(("second", "cause"), [(4, "'b' .* overlaps 'a'"), (10, "'b' .* is not aligned to 4")])
def test_fixed_offsets_that_cannot_hold_are_refused_unless_they_are_trusted(second, cause):
    buffers = [Buffer("a", 8, 0, 2, 0), Buffer("b", 8, 1, 3, second)]
    with pytest.raises(OptionError, match=cause):
        allocate(buffers, alignment=4)
    assert allocate(buffers, "tflite-micro", 4, check_fixed=False).offsets == (0, second)


def test_a_row_with_an_offset_is_fixed_and_one_without_is_free():
    buffers = read_buffers(b"id,lower,upper,size,offset\na,0,2,4,6\nb,1,3,4,\n")
    assert allocate(buffers).offsets == (6, 0)
    with pytest.raises(FileFormatError, match="Line 2: its offset, -1, must be a whole number, 0 or more"):
        read_buffers(b"id,lower,upper,size,offset\na,0,2,4,-1\n")


def test_an_arena_that_another_laid_out_is_never_called_optimal():
    arena = Arena.laid_out_by("Vela", Memory("SRAM"), [Buffer("a", 8, 0, 1, 16, tensor=3)])
    assert (arena.nbytes, arena.fixed, arena.allocation.optimal, arena.tensor_offsets) == (24, True, False, {3: 16})


def test_inputs_live_from_the_start_and_outputs_to_the_end():
    spans = lifespans(["xa", "ayb", "bc"], inputs="xyu", outputs="a")
    assert spans == {"x": (0, 1), "y": (0, 2), "u": (0, 1), "a": (0, 3), "b": (1, 3), "c": (2, 3)}

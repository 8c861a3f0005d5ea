"""Small allocation problems, and oracles that are slow and plain."""

from itertools import permutations

from engine.memory import Buffer


def buffers_of(*triples):
    """From (size, lower, upper)."""
    return [Buffer(str(position), *triple) for position, triple in enumerate(triples)]


def random_buffers(chance, count, steps=8, largest=12):
    starts = [chance.randrange(steps) for _ in range(count)]
    return buffers_of(*((chance.randint(1, largest), start, start + chance.randint(1, steps // 2)) for start in starts))


def cut_from_a_block(chance, steps, capacity):
    """Buffers that fill `capacity` at every step with no gap, so that the optimum is known."""
    triples, floors = [], [0] * steps
    while (floor := min(floors)) < capacity:
        lower = upper = floors.index(floor)
        longest = chance.randint(1, steps // 2)
        while upper < steps and floors[upper] == floor and upper - lower < longest:
            upper += 1
        size = min(chance.randint(1, capacity // 3), capacity - floor)
        floors[lower:upper] = [floor + size] * (upper - lower)
        triples.append((size, lower, upper))
    chance.shuffle(triples)
    return buffers_of(*triples)


def meet(a, b):
    return a.lower < b.upper and b.lower < a.upper


def gaps_for(buffer, placed):
    """(offset, room) of each place that is large enough, among `placed`: pairs of a buffer and its offset."""
    taken = [(offset, offset + other.size) for other, offset in placed if meet(buffer, other)]
    for offset in sorted({0, *(end for _, end in taken)}):
        room = min((start - offset for start, end in taken if end > offset), default=float("inf"))
        if room >= buffer.size:
            yield offset, room


def placed_in_turn(buffers, tightest=False):
    placed = []
    for buffer in buffers:
        gaps = gaps_for(buffer, placed)
        placed.append((buffer, (min(gaps, key=lambda gap: gap[1]) if tightest else next(gaps))[0]))
    return dict(placed)


def brute_force(buffers):
    """Placing an optimum's buffers from the bottom up, each as low as it goes, gives an optimum again."""
    return min(
        max(offset + buffer.size for buffer, offset in placed_in_turn(order).items()) for order in permutations(buffers)
    )

"""Do the buffers fit a capacity? A depth-first search that builds the arena from the bottom up.

Each buffer has a lowest offset still open to it, `low`. The search takes a buffer with no room for a neighbour
beneath it, and *lays* it at its `low`, under all its neighbours. If that fails, one of them has to go beneath it
after all, so the buffer is *lifted* to the lowest top among them. The two cases cover every packing.

A section fails when the buffers that cannot start below some level are more than fit above it. Such a *conflict*
is a set of bounds that cannot all hold. It does three jobs: choices that tightened none of its bounds are undone
without trying their other case; only the neighbours in it count for a lift; and it is kept as a *nogood*, which
cuts off the same dead end when another path, or a later attempt, comes to it.

All of this runs both as plain Python and compiled by numba, so it keeps to loops over flat rows.
"""

from math import inf

from engine.memory.planners.state import Bounds, State

FITS, IMPOSSIBLE, UNDECIDED, OUT_OF_ROOM = range(4)
LAID = -1
BENEATH = -1  # in a reason, in place of a value: this neighbour was one of those that had to go beneath


def attempt(state: State, capacity: int, most_conflicts: int, most_work: int) -> int:
    """Search from the start, keeping only the nogoods. On FITS the offsets are in `state.low`."""
    _reset(state)
    headroom = len(state.trail.buffers) - 2 * len(state.size)
    mark = 0
    while most_conflicts >= 0 and state.work[0] < most_work:
        if max(state.trail.length[0] + state.frames.length[0], state.reasons.length[0]) > headroom:
            return OUT_OF_ROOM
        if _fixed_hold(state) and _sections_hold(state, capacity) and _nogoods_hold(state, capacity, mark):
            if state.urgency[1] == inf:
                return FITS
            mark = state.trail.length[0]
            _lay(state, _choose(state))
        elif _jump_back(state, capacity):
            mark = state.trail.length[0] - 1
            most_conflicts -= 1
        else:
            return IMPOSSIBLE
    return UNDECIDED


def _reset(state: State) -> None:
    for buffer in range(len(state.size)):
        state.low[buffer] = state.laid[buffer] = 0
        state.blame[buffer] = -1
    for entry in range(state.fixed.length[0]):
        state.low[state.fixed.buffers[entry]] = state.fixed.values[entry]
    state.trail.length[0] = state.frames.length[0] = state.reasons.length[0] = state.blamed.length[0] = 0
    state.stale[0], state.stale[1] = 0, len(state.floor)
    state.work[0] += 4 * len(state.size)


def _push(bounds: Bounds, buffer: int, value: int) -> None:
    top = bounds.length[0]
    bounds.buffers[top], bounds.values[top], bounds.length[0] = buffer, value, top + 1


def _touch(state: State, buffer: int) -> None:
    state.stale[0] = min(state.stale[0], state.lower[buffer])
    state.stale[1] = max(state.stale[1], state.upper[buffer])


def _raise(state: State, buffer: int, low: int) -> None:
    _push(state.trail, buffer, state.low[buffer])
    state.low[buffer] = low
    _touch(state, buffer)


def _open_frame(state: State, buffer: int, reason_start: int) -> None:
    frames, top = state.frames, state.frames.length[0]
    frames.buffers[top], frames.reason_starts[top] = buffer, reason_start
    frames.trail_lengths[top], frames.length[0] = state.trail.length[0], top + 1
    _touch(state, buffer)


def _lay(state: State, buffer: int) -> None:
    _open_frame(state, buffer, LAID)
    state.laid[buffer] = 1
    top = state.low[buffer] + state.size[buffer]
    starts, neighbours = state.neighbours
    for other in neighbours[starts[buffer] : starts[buffer + 1]]:
        if not state.laid[other] and state.low[other] < top:
            _raise(state, other, top)


def _choose(state: State) -> int:
    """A buffer on the floor of the most urgent section or, if a neighbour would fit beneath that, one further down."""
    urgency, low, size, laid = state.urgency, state.low, state.size, state.laid
    leaves, node = len(urgency) // 2, 1
    while node < leaves:
        node = 2 * node + (urgency[2 * node + 1] < urgency[2 * node])
    section = node - leaves
    starts, neighbours = state.neighbours
    while True:
        buffer = lowest = _highest_priority(state, section)
        state.work[0] += 32 + 2 * (starts[buffer + 1] - starts[buffer])
        for other in neighbours[starts[buffer] : starts[buffer + 1]]:
            if not laid[other] and low[other] + size[other] <= low[buffer] and low[other] < low[lowest]:
                lowest = other
        if lowest == buffer:
            return buffer
        section = state.lower[lowest]
        for later in range(section + 1, state.upper[lowest]):
            if state.slack[later] < state.slack[section]:
                section = later


def _highest_priority(state: State, section: int) -> int:
    starts, members = state.members
    chosen = -1
    for buffer in members[starts[section] : starts[section + 1]]:
        on_floor = not state.laid[buffer] and state.low[buffer] == state.floor[section]
        if on_floor and (chosen < 0 or state.priority[buffer] > state.priority[chosen]):
            chosen = buffer
    return chosen


def _fixed_hold(state: State) -> bool:
    """Whether each fixed buffer can still lie at its offset. On False, the conflict is in `blame`."""
    buffers, offsets, length = state.fixed
    state.work[0] += length[0]
    for entry in range(length[0]):
        if state.low[buffers[entry]] > offsets[entry]:
            _blame(state, buffers[entry], offsets[entry] + 1)
            return False
    return True


def _sections_hold(state: State, capacity: int) -> bool:
    """Check the stale sections, and rank them again. On False, the conflict is in `blame`."""
    low, size, laid, urgency, weights = state.low, state.size, state.laid, state.urgency, state.weights
    starts, members = state.members
    first, end, leaves = state.stale[0], state.stale[1], len(urgency) // 2
    for section in range(first, end):
        start, stop = starts[section], starts[section + 1]
        state.work[0] += 4 + stop - start
        for slot in range(start + 1, stop):  # an insertion sort, since few have moved
            buffer, place = members[slot], slot
            while place > start and low[members[place - 1]] < low[buffer]:
                members[place], members[place - 1] = members[place - 1], buffer
                place -= 1
        total = floor = choices = 0
        for slot in range(start, stop):
            buffer = members[slot]
            if not laid[buffer]:
                choices = choices + 1 if low[buffer] == floor else 1
                total, floor = total + size[buffer], low[buffer]
                if floor + total > capacity:
                    _blame_unlaid(state, start, slot + 1, capacity - total + 1)
                    return False
        state.floor[section], state.slack[section] = floor, capacity - floor - total
        rank = weights[0] * floor + weights[1] * state.slack[section] + choices
        urgency[leaves + section] = rank if total else inf
    left, right = leaves + first, leaves + end - 1
    while left > 1:
        left, right = left // 2, right // 2
        for node in range(left, right + 1):
            urgency[node] = min(urgency[2 * node], urgency[2 * node + 1])
    state.stale[0], state.stale[1] = len(state.floor), 0
    return True


def _blame_unlaid(state: State, start: int, stop: int, value: int) -> None:
    for buffer in state.members.items[start:stop]:
        if not state.laid[buffer]:
            _blame(state, buffer, value)


def _blame(state: State, buffer: int, value: int) -> None:
    """Add a bound to the conflict. A bound of 0 or less always holds, so it is skipped."""
    if value > max(state.blame[buffer], 0):
        if state.blame[buffer] < 0:
            _push(state.blamed, buffer, 0)
        state.blame[buffer] = value


def _jump_back(state: State, capacity: int) -> bool:
    """Undo choices up to the last laying that the conflict rests on, and lift that buffer. False if there is none."""
    frames, trail = state.frames, state.trail
    while frames.length[0]:
        frames.length[0] = top = frames.length[0] - 1
        buffer, mark, reason_start = frames.buffers[top], frames.trail_lengths[top], frames.reason_starts[top]
        culprit = -1
        for entry in range(mark, trail.length[0]):
            other = trail.buffers[entry]
            state.low[other] = trail.values[entry]
            _touch(state, other)
            if state.blame[other] > state.low[other]:
                culprit = other
        end, trail.length[0] = trail.length[0], mark
        state.work[0] += 8 + 4 * (end - mark)
        state.laid[buffer] = 0
        _touch(state, buffer)
        if reason_start != LAID:
            if culprit >= 0:
                _blame_reason(state, buffer, reason_start)
            state.reasons.length[0] = reason_start
        elif culprit >= 0:
            _learn(state, capacity, culprit)
            _lift(state, buffer, end)
            return True
    return False


def _lift(state: State, buffer: int, trail_end: int) -> None:
    """Laying the buffer (now undone) pushed some neighbours into the conflict, so one of them must go beneath it."""
    low, size, blame, reasons = state.low, state.size, state.blame, state.reasons
    reason_start, lowest_top = reasons.length[0], -1
    for other in state.trail.buffers[state.trail.length[0] : trail_end]:
        if blame[other] > low[other]:
            _blame(state, buffer, blame[other] - size[buffer])
            blame[other] = 0
            _push(reasons, other, BENEATH)
            top = low[other] + size[other]
            lowest_top = top if lowest_top < 0 else min(lowest_top, top)
    for other in state.blamed.buffers[: state.blamed.length[0]]:
        if blame[other] > 0:
            _push(reasons, other, blame[other])
        blame[other] = -1
    state.work[0] += 4 * state.blamed.length[0]
    state.blamed.length[0] = 0
    _open_frame(state, buffer, reason_start)
    _raise(state, buffer, lowest_top)


def _blame_reason(state: State, buffer: int, reason_start: int) -> None:
    """The conflict rests on a lift: put the lift's reason in its place."""
    reasons, level = state.reasons, state.blame[buffer]
    state.blame[buffer] = 0
    state.work[0] += 2 * (reasons.length[0] - reason_start)
    for entry in range(reason_start, reasons.length[0]):
        other, value = reasons.buffers[entry], reasons.values[entry]
        _blame(state, other, level - state.size[other] if value == BENEATH else value)


def _learn(state: State, capacity: int, watched: int) -> None:
    """Keep the conflict as a nogood. The bound on `watched` no longer holds."""
    nogoods, new = state.nogoods, state.nogoods.length[0]
    room = len(nogoods.bounds.buffers) - nogoods.bounds.length[0]
    if state.blamed.length[0] > room or new + 1 == len(nogoods.starts):
        for buffer in range(len(nogoods.chains)):  # start again
            nogoods.chains[buffer] = -1
        new = nogoods.bounds.length[0] = 0
    for buffer in state.blamed.buffers[: state.blamed.length[0]]:
        if state.blame[buffer] > 0:
            _push(nogoods.bounds, buffer, state.blame[buffer])
    nogoods.starts[new + 1], nogoods.capacities[new] = nogoods.bounds.length[0], capacity
    nogoods.length[0] = new + 1
    _watch(state, new, watched, state.blame[watched])


def _watch(state: State, nogood: int, buffer: int, value: int) -> None:
    nogoods = state.nogoods
    nogoods.watched_values[nogood] = value
    nogoods.next_in_chain[nogood], nogoods.chains[buffer] = nogoods.chains[buffer], nogood


def _nogoods_hold(state: State, capacity: int, mark: int) -> bool:
    """Visit the nogoods that watch a bound raised since `mark`. On False, the conflict is in `blame`."""
    nogoods, low = state.nogoods, state.low
    buffers, values, _ = nogoods.bounds
    for raised in state.trail.buffers[mark : state.trail.length[0]]:
        previous, nogood = -1, nogoods.chains[raised]
        while nogood >= 0:
            following = nogoods.next_in_chain[nogood]
            state.work[0] += 1
            if nogoods.watched_values[nogood] > low[raised] or nogoods.capacities[nogood] < capacity:
                previous, nogood = nogood, following
                continue
            start, stop = nogoods.starts[nogood], nogoods.starts[nogood + 1]
            entry = start
            while entry < stop and low[buffers[entry]] >= values[entry]:
                entry += 1
            state.work[0] += 2 + entry - start
            if entry == stop:
                for entry in range(start, stop):
                    _blame(state, buffers[entry], values[entry])
                return False
            if previous < 0:
                nogoods.chains[raised] = following
            else:
                nogoods.next_in_chain[previous] = following
            _watch(state, nogood, buffers[entry], values[entry])
            nogood = following
    return True

"""Pieces that several sentences share."""

from collections.abc import Sequence

from engine.common.quantities import duration
from engine.compiler.blueprint import Blueprint
from engine.timing import Source, Time

MOST_LISTED = 3
NO_CHANGE_US = 0.005  # a smaller change would be printed as zero


def sourced(time: Time) -> str:
    return f"{duration(time.us)}, {time.source}"


def sources_of(plan: Blueprint) -> tuple[Source, ...]:
    """Where a plan's times came from, the surest first."""
    used = {span.source for span in plan.timeline.values()}
    return tuple(source for source in Source if source in used)


def listed(items: Sequence[str]) -> str:
    """`a, b and c`, or `a, b, c and 9 more`."""
    if len(items) > MOST_LISTED + 1:
        items = [*items[:MOST_LISTED], f"{len(items) - MOST_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def effect(change_us: float, of_what: str = "") -> str:
    """A verb phrase for the change, to follow the word `would`."""
    if abs(change_us) < NO_CHANGE_US:
        return "make no difference" + (f" to the {of_what}" if of_what else "")
    return f"{'add' if change_us > 0 else 'save'} {duration(abs(change_us))}" + (f" of {of_what}" if of_what else "")

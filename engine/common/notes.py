"""Says once what holds for many names, such as those of a decoder's caches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

MOST_NAMED = 3
# A quoted name, or an operation's or an operand's index.
NAME = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")(?!\w)|[@%]\d+""")


def merged(notes: Iterable[str]) -> list[str]:
    """Notes that differ only in their first name become one, in the place of the first."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for note in notes:
        name = NAME.search(note)
        alike[NAME.sub("", note, count=1)][name[0] if name else ""] = note
    return [next(iter(found.values())) + likewise(list(found)[1:]) for found in alike.values()]


def likewise(names: Sequence[str]) -> str:
    """A sentence to append to a note that holds for these names too."""
    if len(names) > MOST_NAMED:
        return f" The same goes for {len(names):,} more, from {names[0]} to {names[-1]}."
    return f" The same goes for {' and '.join(names)}." if names else ""


def named_types(ports: Iterable[tuple[str, str]]) -> list[str]:
    """`name: type` for each input or output. Many of one type share a line."""
    alike = defaultdict(list)
    for name, type in ports:
        alike[type].append(name)
    lines = []
    for type, names in alike.items():
        shown = names if len(names) <= MOST_NAMED else [f"{names[0]} to {names[-1]} (×{len(names):,})"]
        lines += [f"{name}: {type}" for name in shown]
    return lines

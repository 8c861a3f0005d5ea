"""Notes to the user."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

MOST_NAMED = 3
# A quoted name, or an operation's or an operand's index.
NAME = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")(?!\w)|[@%]\d+""")


def merged(notes: Iterable[str]) -> list[str]:
    """Notes that differ only in their first name become one, in the place of the first."""
    names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for note in notes:
        name = NAME.search(note)
        if name:
            names[note[: name.start()], note[name.end() :]][name[0]] = None
        else:
            names[note, ""][""] = None
    return [f"{before}{one_of(list(found))}{after}" for (before, after), found in names.items()]


def named_types(ports: Iterable[tuple[str, str]]) -> list[str]:
    """`name: type` for each input or output. Many of one type, such as a decoder's caches, share a line."""
    names = defaultdict(list)
    for name, type in ports:
        names[type].append(name)
    return [
        f"{name}: {type}"
        for type, alike in names.items()
        for name in ([one_of(alike)] if len(alike) > MOST_NAMED else alike)
    ]


def one_of(names: Sequence[str]) -> str:
    """The first name, as the subject of a sentence that holds for the others too."""
    if len(names) <= MOST_NAMED:
        return f"{names[0]} (like {' and '.join(names[1:])})" if names[1:] else names[0]
    return f"{names[0]} (like {len(names) - 1:,} more, up to {names[-1]})"

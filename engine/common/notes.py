"""Notes to the user."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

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


def one_of(names: Sequence[str]) -> str:
    """The first name, as the subject of a sentence that holds for the others too."""
    if len(names) <= 3:
        return f"{names[0]} (like {' and '.join(names[1:])})" if names[1:] else names[0]
    return f"{names[0]} (like {len(names) - 1:,} more, up to {names[-1]})"

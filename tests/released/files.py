"""Each folder here holds files that the release of that commit wrote. They must open whole, so never write them again.

Glassrun writes no task files, so tasks.json is only a file that a release read.
"""

import json
from pathlib import Path

import pytest

FIRST, SECOND = RELEASES = [Path(__file__).with_name(commit) for commit in ("7fbd72e", "2821848")]
SENTENCES = {"reason", "assumptions", "rule", "notes", "changes", "unsure", "evidence"}  # their wording may change


def stored(path):
    return json.loads(path.read_text(encoding="utf-8"))


def assert_holds(now, released, reworded=(), tolerance=1e-6, place="$"):
    """Later releases may add keys, but may not drop any, nor change any but the `reworded`."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{place}.{key}"
            if key not in reworded:
                assert_holds(now[key], value, reworded, tolerance, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for position, value in enumerate(released):
            assert_holds(now[position], value, reworded, tolerance, f"{place}[{position}]")
    else:
        assert now == (pytest.approx(released, rel=tolerance) if isinstance(released, float) else released), place

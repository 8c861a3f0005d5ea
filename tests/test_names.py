import re
from collections import Counter
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    sources = [path.read_text("utf-8") for folder in ("engine", "pages") for path in (CHECKOUT / folder).rglob("*.py")]
    counts = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert counts["Arena"] == 1
    assert [name for name, count in counts.items() if count > 1] == []

import json
import math
from itertools import pairwise

import engine
from engine.export.chrome_trace import chrome_trace


def test_no_slice_overlaps_the_next_once_perfetto_has_rounded_them():
    plan = engine.compile(engine.example("transformer"), ["numpy"])
    events = [event for event in json.loads(json.dumps(chrome_trace(plan)))["traceEvents"] if event["ph"] == "X"]
    slices = [[math.floor(event[key] * 1000 + 0.5) for key in ("ts", "dur")] for event in events]  # as llround does
    assert len(slices) == len(plan.timeline)
    assert all(start + length == following for (start, length), (following, _) in pairwise(sorted(slices)))

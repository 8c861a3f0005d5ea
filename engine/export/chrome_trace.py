"""A Trace in Chrome's trace-event format, which Perfetto opens."""

from typing import Any

from engine.compiler.blueprint import Blueprint
from engine.runtime.trace import Trace

PREDICTED, MEASURED = 1, 2  # each is a process, with a thread for each backend


def chrome_trace(plan: Blueprint, trace: Trace | None = None) -> dict[str, Any]:
    """The plan's predicted timeline, and beside it a run's if one is given."""
    events: list[dict[str, Any]] = []
    threads: dict[tuple[int, str], int] = {}

    def name(kind: str, text: str, process: int, thread: int = 0) -> None:
        events.append({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": text}})

    def add(process: int, lane: str, label: str, start_us: float, end_us: float, **arguments: str) -> None:
        if (process, lane) not in threads:
            threads[process, lane] = len(threads) + 1
            name("thread_name", lane, process, len(threads))
        place = {"pid": process, "tid": threads[process, lane]}
        # Perfetto rounds `ts` and `dur` to nanoseconds separately, and drops a slice that then overlaps the next.
        start_ns, end_ns = round(start_us * 1000), round(end_us * 1000)
        times = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
        events.append({"ph": "X", "name": label, **place, **times, "args": arguments})

    lowered = plan.lowered
    name("process_name", "predicted", PREDICTED)
    for index, span in plan.timeline.items():
        details = {"name": plan.graph.operations[index].name, "time": str(span.source)}
        label = f"{index} {lowered.label(index)}"
        add(PREDICTED, lowered.backends[index].name, label, span.start_us, span.end_us, **details)
    if trace:
        name("process_name", "measured", MEASURED)
        for event in trace.events:
            lane = f"{event.backend} (emulated on the host)" if event.emulated else event.backend
            add(MEASURED, lane, f"{event.operation} {event.label}", event.start_us, event.end_us)
    return {"displayTimeUnit": "ms", "traceEvents": events}

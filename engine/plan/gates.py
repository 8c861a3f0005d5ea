"""Limits for CI on one plan. Each check yields the limits that are exceeded."""

import math
from collections.abc import Iterator

from engine.common.quantities import counted
from engine.compiler.blueprint import Blueprint
from engine.errors import OptionError
from engine.plan.evidence import latency_objections
from engine.timing import Source

MOST_NAMED = 3


def plan_failures(plan: Blueprint, max_latency_us: float | None, max_fallbacks: int | None) -> Iterator[str]:
    if max_latency_us is not None and math.isnan(max_latency_us):
        raise OptionError("--max-latency is not a number. Give it in microseconds.")
    if max_latency_us is not None and (objections := latency_objections(plan)):
        yield from (f"--max-latency cannot be checked. {objection}" for objection in objections)
    elif max_latency_us is not None and plan.predicted_us > max_latency_us:
        yield (
            f"--max-latency {max_latency_us:.10g} is exceeded: the latency is {plan.predicted_us:,.2f} µs, "
            f"predicted from {' + '.join(time_sources(plan))} times."
        )
    fallbacks = fallback_operations(plan)
    if max_fallbacks is not None and len(fallbacks) > max_fallbacks:
        named = [f"@{index} ({reason})" for index, reason in list(fallbacks.items())[:MOST_NAMED]]
        if len(fallbacks) > MOST_NAMED:
            named.append("…")
        count = counted(len(fallbacks), "fallback")
        yield f"--max-fallbacks {max_fallbacks} is exceeded: the plan has {count}: {'; '.join(named)}."


def require_reproducible(plan: Blueprint) -> None:
    """Raises OptionError if the plan could differ on another machine."""
    for backend in plan.options.backends:
        if not (backend.emulated or backend.on_host):
            raise OptionError(
                f"A gate gives the same answer on every machine, but {backend.name} is this machine's own device. "
                "Export its times with `glassrun times`, and give them with --times and --times-device."
            )
    if plan.options.scheduler == "optimal" and not plan.placement.schedule.optimal:
        raise OptionError(
            "A gate gives the same answer on every machine, but the scheduler `optimal` stopped at its time limit. "
            "Use the scheduler `best`."
        )


def time_sources(*plans: Blueprint) -> list[Source]:
    present = {span.source for plan in plans for span in plan.timeline.values()}
    return [source for source in Source if source in present]


def fallback_operations(plan: Blueprint) -> dict[int, str]:
    """The file's operations that run on a CPU because the other chosen backends refuse them, each with a reason."""
    reasons = {}
    for index, unit in plan.lowered.units.items():
        support = plan.candidates.units.support[index]
        if support.refusals and all(backend.is_cpu for backend in support.able):
            for member in unit.members:
                backend, refusal = next(iter((plan.candidates.refusals(member.index) or support.refusals).items()))
                reasons[member.operation.file_index] = f"{backend}: {refusal.reason}"
    return reasons

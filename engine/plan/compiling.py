"""The way through: from a graph and some choices to a Plan."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from engine.backends import BackendChoice, resolve_all
from engine.backends.choose import REAL, with_host_backends
from engine.backends.described import EXAMPLES
from engine.common.collector import collector_paused
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.budgets import check_budgets
from engine.compiler.arenas.reordering import leanest_order
from engine.compiler.candidates import Candidates, find_candidates
from engine.compiler.lowering import lower
from engine.compiler.options import VIEWS, Options
from engine.compiler.ordering import execution_order
from engine.compiler.pins import normalized
from engine.compiler.placement import place
from engine.compiler.simulation import operation_times, simulate
from engine.errors import OptionError
from engine.ir import Graph
from engine.plan.plan import Plan
from engine.timing import ExecTime, imported_backends, stored_times


def compile(
    graph: Graph,
    backends: Iterable[BackendChoice] | None = None,
    times: ExecTime | None = None,
    scheduler: str = "best",
    executor: str = "linear",
    planner: str = "best",
    *,
    pins: Mapping[int | str, str] | None = None,
    policy: str = "fusion",
    views: bool | Iterable[str] = True,
    reorder: bool = False,
    budgets: Mapping[str, int] | None = None,
    time_limit: float = 10.0,
) -> Plan:
    """Place, lower, order and allocate a graph. docs/python.md describes each argument.

    By default every real backend that works here is used, with the times stored for it and estimates for the rest.
    """
    if not isinstance(graph, Graph):
        raise OptionError(f"compile takes a Graph, not {type(graph).__name__}. Call engine.load or finish the builder.")
    if not isinstance(times, ExecTime | None):
        raise OptionError(
            f"times must be an ExecTime, not {type(times).__name__}. Use engine.profile or ExecTime.load."
        )
    imported = imported_backends(times) if times else {}
    chosen = resolve_all(_usual_backends(imported, scheduler) if backends is None else backends, imported)
    if times is None:
        times = stored_times(with_host_backends(chosen))
    options = Options(
        chosen, times, scheduler, executor, planner, policy=policy, reorder=reorder, time_limit=time_limit
    )
    return make_plan(graph, changed_options(options, {"pins": pins, "views": views, "budgets": budgets}))


def _usual_backends(imported: Iterable[str], scheduler: str) -> list[str]:
    """An imported table's own, or else this machine's; and the one that the scheduler is named after."""
    names = list(imported) or [backend.name for backend in resolve_all(None)]
    return [*names, scheduler] if scheduler in (*REAL, *EXAMPLES) else names


def changed_options(options: Options, changes: Mapping[str, Any]) -> Options:
    """`changes` are arguments of `compile`, in any form that it takes."""
    names = [field.name for field in fields(Options)]
    for name in changes:
        if name not in names:
            raise OptionError(f"A plan has no option {name!r}. Choose from {', '.join(names)}.")
    new = dict(changes)
    if "backends" in new:
        known = imported_backends(new.get("times", options.times)) | {b.name: b for b in options.backends}
        new["backends"] = resolve_all(new["backends"], known)
    if "pins" in new:
        new["pins"] = normalized(new["pins"] or {})
    if "views" in new:
        new["views"] = VIEWS if new["views"] is True else tuple(new["views"] or ())
    if "budgets" in new:
        new["budgets"] = dict(new["budgets"] or {})
    return replace(options, **new)


@collector_paused()
def make_plan(model: Graph, options: Options, earlier: Candidates | None = None) -> Plan:
    candidates = find_candidates(model, options, earlier)
    placement = place(candidates)
    lowered = lower(candidates.units, placement.backends, candidates.backends, model)
    times = operation_times(lowered, candidates)
    order = execution_order(lowered, candidates.units.graph, placement, times, options.executor)
    if options.reorder:
        linearized, memory = leanest_order(lowered, order, options)
    else:
        linearized = lowered.linearized(order)
        memory = plan_memory(linearized, options)
    check_budgets(linearized, memory, options)
    return Plan(model, candidates, placement, linearized, simulate(linearized, times, options.executor), memory)

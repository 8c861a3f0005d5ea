"""`compile`: from a graph and some choices to a Plan."""

from collections.abc import Iterable, Mapping

from engine.backends import BackendChoice, resolve_all
from engine.backends.choose import REAL, with_host_backends
from engine.backends.described import SHIPPED
from engine.common.own import name_of
from engine.compiler.blueprint import make_blueprint
from engine.compiler.options import Options
from engine.errors import OptionError
from engine.ir import Graph
from engine.memory.planners.own import PlannerFunction
from engine.plan.plan import Plan
from engine.schedule.own import SchedulerFunction
from engine.timing import ExecTime, imported_backends, stored_times


def compile(
    graph: Graph,
    backends: Iterable[BackendChoice] | None = None,
    times: ExecTime | None = None,
    scheduler: str | SchedulerFunction = "best",
    executor: str = "linear",
    planner: str | PlannerFunction = "best",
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
    chosen = resolve_all(_usual_backends(imported, name_of(scheduler)) if backends is None else backends, imported)
    if times is None:
        times = stored_times(with_host_backends(chosen))
    options = Options(chosen, times, policy=policy, reorder=reorder, time_limit=time_limit)
    changes = {
        "scheduler": scheduler,
        "executor": executor,
        "planner": planner,
        "pins": pins,
        "views": views,
        "budgets": budgets,
    }
    return Plan(make_blueprint(graph, options.changed(changes)))


def _usual_backends(imported: Iterable[str], scheduler: str) -> list[str]:
    """The imported table's backends, or else this machine's. A scheduler named after a backend adds that backend."""
    names = list(imported) or [backend.name for backend in resolve_all(None)]
    return [*names, scheduler] if scheduler in (*REAL, *SHIPPED) else names

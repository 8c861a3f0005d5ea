"""Saved plans: a set-up and the decisions found for it, in a file that reopens to the same plan.

Decisions are written in the indices of the model's own file, which no release renumbers. docs/python.md has the format.
"""

import json
from dataclasses import replace
from os import PathLike
from typing import Any

from engine.backends import Backend, resolve_all
from engine.backends.described import DescribedBackend, toml
from engine.errors import FileFormatError, GlassrunError, GraphError, OptionError
from engine.ir import Graph, OperandIndex, OperationIndex
from engine.memory import violations
from engine.passes import infer_shapes
from engine.runtime.arenas import Arena, plan_memory
from engine.runtime.candidates import Candidates, find_candidates
from engine.runtime.compiler import changed_options, make_plan
from engine.runtime.lowering import Lowered, lower
from engine.runtime.options import Options
from engine.runtime.placement import Placement, place
from engine.runtime.plan import Plan
from engine.runtime.simulation import operation_times, simulate
from engine.text import decode_text, read_file
from engine.timing import ExecTime, imported_backends

FORMAT = "glassrun-plan"
VERSION = 1

PLAIN_OPTIONS = ("scheduler", "executor", "planner", "policy", "views", "reorder", "budgets", "time_limit")
REPLANNED = (
    "The saved decisions do not fit the units and buffers that this version of Glassrun makes of the model, "
    "so the saved set-up was planned afresh. Save it again to keep the new plan."
)


class _Outdated(Exception):
    """The saved decisions are about other units or buffers than there are now."""


def plan_text(plan: Plan) -> str:
    model, options, lowered, schedule = plan.model, plan.options, plan.lowered, plan.placement.schedule
    inputs = (model.operands[index] for index in model.inputs)
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "model": {"name": model.name, "sha256": model.digest},
        "shapes": {operand.name: list(map(int, operand.shape)) for operand in inputs if not operand.dynamic},
        "backends": [b.to_dict() if isinstance(b, DescribedBackend) else b.name for b in options.backends],
        **{name: getattr(options, name) for name in PLAIN_OPTIONS},
        "pins": {f"@{key}" if isinstance(key, int) else key: backend for key, backend in options.pins.items()},
        "schedule": {"lower_bound": schedule.lower_bound, "optimal": schedule.optimal, "found_by": schedule.found_by},
        "steps": [list(_step(lowered, index)) for index in lowered.order],
        "arenas": {
            arena.backend.name: {
                "bytes": arena.nbytes,
                "optimal": arena.allocation.optimal,
                "offsets": _offsets(lowered, arena),
            }
            for arena in plan.memory.arenas
        },
        "times": options.times.to_dict(),
    }
    return json.dumps(saved, indent=1) + "\n"


def open_plan(source: str | PathLike[str] | bytes, graph: Graph) -> Plan:
    """The plan in a saved file, or in its bytes, for the model that it was made for."""
    name = "The file" if isinstance(source, bytes) else str(source)
    text = decode_text(source if isinstance(source, bytes) else read_file(source))
    try:
        saved = json.loads(text)
        _check_header(saved, graph, name)
        model, options = _with_shapes(graph, saved["shapes"]), _options(saved)
        try:
            return _restored(saved, model, options)
        except _Outdated:
            return make_plan(model.replace(notes=(*model.notes, REPLANNED)), options)
    except GlassrunError:
        raise
    except KeyError as error:
        raise FileFormatError(f"{name} is a damaged plan: it lacks the key {error}. Save it again.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise FileFormatError(f"{name} is not a saved plan, or a damaged one: {error}. Save it again.") from error


def _check_header(saved: Any, graph: Graph, name: str) -> None:
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise FileFormatError(f"{name} is not a saved plan. Make one with `plan.save` or `export --format plan`.")
    if saved["version"] > VERSION:
        raise FileFormatError(f"{name} has version {saved['version']}; this reads up to {VERSION}. Upgrade Glassrun.")
    if saved["model"]["sha256"] != graph.digest:
        raise OptionError(f"{name} is a plan for another model, {saved['model']['name']!r}. Open that one first.")


def _with_shapes(graph: Graph, saved: dict[str, list[int]]) -> Graph:
    shapes = {name: tuple(shape) for name, shape in saved.items()}
    current = {graph.operands[index].name: graph.operands[index].shape for index in graph.inputs}
    return graph if shapes.items() <= current.items() else infer_shapes(graph, shapes)


def _options(saved: dict[str, Any]) -> Options:
    times = ExecTime.from_dict(saved["times"])
    choices: list[str | Backend] = []
    for backend in saved["backends"]:
        if isinstance(backend, str) and backend.lower().endswith(".toml") and not times.knows(backend):
            raise ValueError("a description belongs inside it, not in a file that it names")
        choices.append(backend if isinstance(backend, str) else DescribedBackend(toml.from_dict(backend)))
    options = Options(resolve_all(choices, imported_backends(times)), times)
    return changed_options(options, {name: saved[name] for name in (*PLAIN_OPTIONS, "pins")})


def _restored(saved: dict[str, Any], model: Graph, options: Options) -> Plan:
    # No search is run again: its answer is in the file.
    quick = replace(options, planner="best" if options.planner == "optimal" else options.planner)
    candidates = find_candidates(model, options)
    placement = _placement(saved, candidates)
    lowered = lower(candidates.units, placement.backends, candidates.backends, model)

    steps = {_step(lowered, index): index for index in lowered.graph.operations}
    order = [steps.get(tuple(step)) for step in saved["steps"]]
    if len(order) != len(steps) or set(order) != set(steps.values()):
        raise _Outdated
    try:
        lowered = lowered.linearized(index for index in order if index is not None)
    except GraphError as error:
        raise _Outdated from error

    memory = plan_memory(lowered, quick)
    if saved["arenas"].keys() != {arena.backend.name for arena in memory.arenas}:
        raise _Outdated
    arenas = tuple(_arena(saved["arenas"][arena.backend.name], lowered, arena, options) for arena in memory.arenas)
    timeline = simulate(lowered, operation_times(lowered, candidates), options.executor)
    return Plan(model, candidates, placement, lowered, timeline, replace(memory, arenas=arenas))


def _placement(saved: dict[str, Any], candidates: Candidates) -> Placement:
    """The scheduler's own answer where it is still the saved one, since that comes with its steps."""
    options = candidates.options
    chosen = {OperationIndex(int(key[1:])): backend for key, backend in saved["steps"] if key.startswith("@")}
    if chosen.keys() != candidates.times.keys() or any(name not in candidates.times[i] for i, name in chosen.items()):
        raise _Outdated
    if options.scheduler != "optimal":
        placement = place(candidates)
        if {index: backend.name for index, backend in placement.backends.items()} == chosen:
            return placement
    wishes = ";".join(f"{index}={backend}" for index, backend in chosen.items())
    placement = place(replace(candidates, options=replace(options, scheduler=f"manual:{wishes}")))
    found = {key: saved["schedule"][key] for key in ("lower_bound", "optimal", "found_by")}
    return replace(placement, schedule=replace(placement.schedule, scheduler=options.scheduler, replay=tuple, **found))


def _arena(saved: dict[str, Any], lowered: Lowered, arena: Arena, options: Options) -> Arena:
    offsets = [saved["offsets"].get(str(_original(lowered, buffer.source))) for buffer in arena.buffers]
    if not all(type(number) is int for number in (*offsets, saved["bytes"])):
        raise _Outdated
    allocation = replace(
        arena.allocation, planner=options.planner, offsets=tuple(offsets), size=saved["bytes"], optimal=saved["optimal"]
    )
    buffers = tuple(replace(buffer, offset=offset) for buffer, offset in zip(arena.buffers, offsets, strict=True))
    restored = replace(arena, allocation=allocation, buffers=buffers)
    if violations(arena.problem, allocation) or _offsets(lowered, restored) != saved["offsets"]:
        raise _Outdated
    return restored


def _step(lowered: Lowered, index: OperationIndex) -> tuple[str, ...]:
    """An operation and its backend, or for a Permute the operand and where it goes."""
    if index in lowered.units:
        return str(index), lowered.backends[index].name
    operand, _, destination = lowered.ends(index)
    return str(operand.index), destination.name


def _offsets(lowered: Lowered, arena: Arena) -> dict[str, int]:
    return {
        str(_original(lowered, index)): buffer.offset + inside
        for buffer in arena.buffers
        for index, inside in buffer.operands.items()
    }


def _original(lowered: Lowered, index: OperandIndex) -> OperandIndex:
    """A Permute's output goes by the index of its input."""
    maker = lowered.graph.defs.get(index)
    return index if maker is None or maker in lowered.units else lowered.ends(maker)[0].index

"""Saves a plan's options and decisions as JSON, and opens the same plan from it. docs/python.md has the format.

Decisions refer to the indices in the model's own file, because these are the same in every release.
"""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from os import PathLike
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from engine.backends import Backend, resolve_all
from engine.backends.described import DescribedBackend, described_among, toml
from engine.backends.ethos_u import ethos_among, stored_chip
from engine.common.files import read_file
from engine.common.own import is_function_name
from engine.common.schema import parse_json, validate
from engine.common.text import decode_text
from engine.compiler.arenas.allocation import plan_memory
from engine.compiler.arenas.budgets import check_budgets
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.blueprint import Blueprint, make_blueprint, with_own_streaming
from engine.compiler.candidates import Candidates, find_candidates
from engine.compiler.lowering import Lowered, lower
from engine.compiler.options import Options
from engine.compiler.placement import Placement, place, placed_as
from engine.compiler.simulation import operation_times
from engine.errors import FileFormatError, GraphError, OptionError
from engine.inputs.checking import model_inputs
from engine.ir import Graph, OperandIndex, OperationIndex
from engine.memory import Arena, violations
from engine.plan.plan import Plan
from engine.shapes import infer_shapes
from engine.timing import ExecTime, imported_backends

FORMAT = "glassrun-plan"
VERSION = 1

PLAIN_OPTIONS = ("scheduler", "executor", "planner", "policy", "views", "reorder", "budgets", "time_limit")
REPLANNED = (
    "The saved decisions do not fit the units and buffers that this version of Glassrun makes of the model, "
    "so the saved set-up was planned afresh. Save it again to keep the new plan."
)
OWN_FUNCTIONS = (
    "This plan holds the decisions of {}. A saved plan holds no code, so any change to it is planned with best. "
    "Pass your function to replan to use it again."
)


class _Model(Struct):
    sha256: str
    name: str = ""


class _Schedule(Struct):
    lower_bound: float
    optimal: bool
    found_by: str


class _Arena(Struct):
    bytes: int
    optimal: bool
    offsets: dict[str, int]  # by operand


class _SavedPlan(Struct):
    version: Annotated[int, Meta(le=VERSION), str(VERSION)]
    model: _Model
    shapes: dict[str, list[int]]
    backends: list[str | dict[str, Any]]  # names, or descriptions in full
    scheduler: str
    executor: str
    planner: str
    policy: str
    views: list[str] | bool | None
    reorder: bool | int | None  # `compile` takes any truth value, and it is saved as given
    budgets: dict[str, float | int | None]
    time_limit: float | int
    pins: dict[str, str]
    schedule: _Schedule
    steps: list[Annotated[tuple[Annotated[str, Meta(pattern=r"^[@%]\d{1,9}$")], str], 'a pair like ["@3", "npu"]']]
    arenas: dict[str, _Arena]
    times: dict[str, Any]
    unbudgeted_us: float | None = None
    bounds: dict[str, int] = {}


class _Outdated(Exception):
    """The saved decisions are about other units or buffers than there are now."""


def plan_text(plan: Plan) -> str:
    """It holds the arenas that a run uses. Those that a device lays out follow from the model and the options."""
    memory = plan.session.memory
    model, options, lowered, schedule = plan.model, plan.options, plan.lowered, plan.placement.schedule
    inputs = model_inputs(model)
    descriptions = {backend.name: backend.to_dict() for backend in described_among(options.backends)}
    if chip := ethos_among(options.backends):
        descriptions[chip.name] = {"vela": asdict(chip)}
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "model": {"name": model.name, "sha256": model.digest},
        "shapes": {operand.name: list(map(int, operand.shape)) for operand in inputs if not operand.dynamic},
        **({"bounds": dict(model.bounds)} if model.bounds else {}),
        "backends": [descriptions.get(backend.name, backend.name) for backend in options.backends],
        **{name: getattr(options, name) for name in PLAIN_OPTIONS},
        # These differ from the options in an opened plan that a user's own function made.
        "scheduler": schedule.scheduler,
        "planner": next(
            filter(is_function_name, (arena.allocation.planner for arena in memory.arenas)), options.planner
        ),
        "pins": {f"@{key}" if isinstance(key, int) else key: backend for key, backend in options.pins.items()},
        "schedule": {"lower_bound": schedule.lower_bound, "optimal": schedule.optimal, "found_by": schedule.found_by},
        "steps": [list(_step(lowered, index)) for index in lowered.order],
        "arenas": {
            arena.memory.name: {
                "bytes": arena.nbytes,
                "optimal": arena.allocation.optimal,
                "offsets": _offsets(lowered, memory, arena),
            }
            for arena in memory.arenas
        },
        "unbudgeted_us": plan.unbudgeted_us,
        "times": options.times.to_dict(),
    }
    return json.dumps(saved, indent=1) + "\n"


def open_plan(source: str | PathLike[str] | bytes, graph: Graph) -> Plan:
    """The plan in a saved file, or in its bytes, for the model that it was made for."""
    name = "The file" if isinstance(source, bytes) else str(source)
    text = decode_text(read_file(source))
    try:
        data = parse_json(text)
    except FileFormatError as error:
        raise FileFormatError(f"{name} is not a saved plan, or a damaged one. {error}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FileFormatError(f"{name} is not a saved plan. Make one with `plan.save` or `export --format plan`.")
    if isinstance(version := data.get("version"), int | float) and version > VERSION:
        raise FileFormatError(f"{name} has version {version}; this reads up to {VERSION}. Upgrade Glassrun.")
    try:
        saved = validate(data, _SavedPlan, notes=True, strict=False)
        if saved.model.sha256 != graph.digest:
            raise OptionError(f"{name} is a plan for another model, {saved.model.name!r}. Open that one first.")
        model, options = _with_shapes(graph, saved.shapes, saved.bounds), _options(saved)
    except FileFormatError as error:
        raise FileFormatError(f"{name} is a damaged plan. {error} Save it again.") from None
    return Plan(_decided(saved, model, options))


def with_decisions(data: dict[str, Any], model: Graph, options: Options) -> Blueprint:
    """The decisions of a parsed file, for a caller that has made the model and the options itself."""
    return _decided(validate(data, _SavedPlan, notes=True, strict=False), model, options)


def _decided(saved: _SavedPlan, model: Graph, options: Options) -> Blueprint:
    own = [name for name in (saved.scheduler, saved.planner) if is_function_name(name)]
    noted = model.replace(notes=(*model.notes, OWN_FUNCTIONS.format(" and ".join(own)))) if own else model
    for joins in (True, False):  # plans from before 0.2.0 have no unit with two products
        with suppress(_Outdated):
            return _restored(saved, noted, options, joins)
    return make_blueprint(model.replace(notes=(*model.notes, REPLANNED)), options)


def _with_shapes(graph: Graph, saved: dict[str, list[int]], bounds: dict[str, int]) -> Graph:
    shapes = {name: tuple(shape) for name, shape in saved.items()}
    current = {operand.name: operand.shape for operand in model_inputs(graph)}
    same = shapes.items() <= current.items() and bounds == graph.bounds
    return graph if same else infer_shapes(graph, shapes, bounds)


def _options(saved: _SavedPlan) -> Options:
    times = ExecTime.from_dict(saved.times)
    choices: list[str | Backend] = []
    for backend in saved.backends:
        if isinstance(backend, str) and backend.lower().endswith(".toml") and not times.knows(backend):
            raise FileFormatError("A description belongs inside it, not in a file that it names.")
        if isinstance(backend, dict) and "vela" in backend:
            choices.append(stored_chip(backend["vela"]))
        else:
            choices.append(backend if isinstance(backend, str) else DescribedBackend(toml.from_saved_plan(backend)))
    options = Options(resolve_all(choices, imported_backends(times)), times)
    changes = {name: getattr(saved, name) for name in (*PLAIN_OPTIONS, "pins")}
    return options.changed(
        changes | {name: "best" for name in ("scheduler", "planner") if is_function_name(changes[name])}
    )


def _restored(saved: _SavedPlan, model: Graph, options: Options, joins: bool) -> Blueprint:
    candidates = find_candidates(model, options, joins=joins)
    if saved.unbudgeted_us is not None:
        candidates = candidates.with_default()
    check_budgets(options)
    placement = _placement(saved, candidates)
    lowered = lower(candidates.units, placement.backends, candidates.memories, model)

    steps = {_step(lowered, index): index for index in lowered.graph.operations}
    order = [steps.get(step) for step in saved.steps]
    if len(order) != len(steps) or set(order) != set(steps.values()):
        raise _Outdated
    try:
        lowered = lowered.linearized(index for index in order if index is not None)
    except GraphError as error:
        raise _Outdated from error

    # Unless the device lays them out, this only lists the buffers: the file has their offsets.
    memory = plan_memory(lowered, options.without_search(), candidates.device_memory)
    if not candidates.device_memory:
        if saved.arenas.keys() != {arena.memory.name for arena in memory.arenas}:
            raise _Outdated
        arenas = (
            _arena(saved.arenas[each.memory.name], lowered, memory, each, saved.planner) for each in memory.arenas
        )
        memory = replace(memory, arenas=tuple(arenas))
    times = operation_times(lowered, candidates)
    blueprint = Blueprint(model, candidates, placement, lowered, times, memory, saved.unbudgeted_us)
    return with_own_streaming(blueprint, blueprint)


def _placement(saved: _SavedPlan, candidates: Candidates) -> Placement:
    """Uses the scheduler's own placement if it equals the saved one, because only that has steps to replay."""
    saved_backends = dict(saved.steps)
    chosen = {index: saved_backends.get(str(index)) for index in candidates.times}
    if any(name not in candidates.times[index] for index, name in chosen.items()):
        raise _Outdated
    if saved.scheduler != "optimal" and not is_function_name(saved.scheduler) and saved.unbudgeted_us is None:
        placement = place(candidates)
        if {index: backend.name for index, backend in placement.backends.items()} == chosen:
            return placement
    placement = placed_as(candidates, chosen, **structs.asdict(saved.schedule))
    return replace(placement, schedule=replace(placement.schedule, scheduler=saved.scheduler))


def _arena(saved: _Arena, lowered: Lowered, memory: MemoryPlan, arena: Arena, planner: str) -> Arena:
    try:
        offsets = [saved.offsets[str(_original(lowered, OperandIndex(source)))] for source in arena.tensor_offsets]
    except KeyError:
        raise _Outdated from None
    allocation = replace(
        arena.allocation, planner=planner, offsets=tuple(offsets), size=saved.bytes, optimal=saved.optimal
    )
    restored = replace(arena, allocation=allocation)
    if violations(arena.buffers, allocation) or _offsets(lowered, memory, restored) != saved.offsets:
        raise _Outdated
    return restored


def _step(lowered: Lowered, index: OperationIndex) -> tuple[str, ...]:
    """An operation and its backend, or for a Permute the operand and where it goes."""
    if index in lowered.units:
        return str(index), lowered.backends[index].name
    operand, _, destination = lowered.ends(index)
    return str(operand.index), destination.memory


def _offsets(lowered: Lowered, memory: MemoryPlan, arena: Arena) -> dict[str, int]:
    return {str(_original(lowered, index)): offset for index, offset in memory.offsets_in(arena).items()}


def _original(lowered: Lowered, index: OperandIndex) -> OperandIndex:
    """A Permute's output is saved under the index of its input."""
    producer = lowered.graph.defs.get(index)
    return index if producer is None or producer in lowered.units else lowered.ends(producer)[0].index

"""From a Setup to its Plan, and from a Plan back to a Setup."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from engine.backends import DEFAULT, Backend, resolve
from engine.backends.choose import FALLBACKS
from engine.compiler.blueprint import Blueprint, make_blueprint
from engine.compiler.candidates import Candidates, find_candidates
from engine.compiler.options import Options
from engine.compiler.pins import resolve_pins
from engine.decoding.decoder import stage_graphs
from engine.errors import BackendError, OptionError
from engine.examples import DEFAULT as DEFAULT_EXAMPLE
from engine.ir import Graph
from engine.plan.plan import Plan
from engine.schedule import SCHEDULERS
from engine.shapes import infer_shapes
from engine.shapes.bounds import NEW_LENGTH, PAST_LENGTH
from engine.timing import ExecTime, Source, imported_backends
from engine.workbench.chips import backend_of
from engine.workbench.setup import PLAIN_OPTIONS, Setup, written_pins
from engine.workbench.sources import LoadedModel, ModelSource, load_model
from engine.workbench.tables import read_table
from engine.workbench.uploads import MissingFileError

Decide = Callable[[Graph, Options, Candidates | None], Blueprint]


@dataclass(frozen=True)
class Times:
    table: ExecTime
    backends: Mapping[str, Backend]  # those that are known only from it, or that a notebook gave as objects
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Built:
    """A set-up's plan, and the parts of it that the next set-up may share."""

    setup: Setup
    model: LoadedModel
    times: Times
    plan: Plan
    notes: tuple[str, ...] = field(default=())  # what the set-up asks for and this plan lacks
    refused_pins: Mapping[str, str] = field(default_factory=dict)  # why the plan does without each
    problem: str | None = None  # why the set-up has no plan. The other fields are then a stand-in's


def build(setup: Setup, earlier: Built | None = None, paths: bool = False, decide: Decide = make_blueprint) -> Built:
    """`earlier` only saves work. With `paths`, the set-up may name a file on this machine."""
    earlier = None if earlier is None or earlier.problem else earlier
    if earlier and earlier.setup.model == setup.model:
        model, same_shapes = earlier.model, _sizing(earlier.setup) == _sizing(setup)
    else:
        model, same_shapes = load_model(setup.model, paths), False
    if earlier and same_shapes:
        graph, candidates = earlier.plan.model, earlier.plan.candidates
    else:
        graph, candidates = _sized(model.graph, setup), None
    if earlier and (earlier.setup.measured, earlier.setup.imported) == (setup.measured, setup.imported):
        times = earlier.times
    else:
        times = _times(setup)

    notes = list(times.notes)
    options = _options(setup, graph, times, notes, earlier.plan.options if earlier else None)
    refused: dict[str, str] = {}
    if options.pins:
        candidates = find_candidates(graph, replace(options, pins={}), candidates)
        options, refused = _with_possible_pins(graph, candidates, options)
    notes += _other_machines(options)
    return Built(setup, model, times, Plan(decide(graph, options, candidates)), tuple(notes), refused)


def _sized(graph: Graph, setup: Setup) -> Graph:
    decoding = setup.decoding
    if decoding.plan:
        sizes = {} if decoding.held is None else {PAST_LENGTH: decoding.held}
        if sizes and decoding.plan == "decode":
            sizes[NEW_LENGTH] = 1
        return stage_graphs(graph, decoding.context, setup.policy, sizes)[decoding.plan]
    return infer_shapes(graph, setup.shapes, setup.bounds) if setup.shapes or setup.bounds else graph


def _sizing(setup: Setup) -> object:
    """All that `_sized` reads."""
    return (setup.decoding, setup.policy) if setup.decoding.plan else (setup.shapes, setup.bounds)


def stand_in(setup: Setup, problem: str) -> Built:
    return replace(build(Setup(ModelSource(example=DEFAULT_EXAMPLE))), setup=setup, problem=problem)


def with_options(setup: Setup, options: Options) -> Setup:
    """The set-up with these backends switched on, and these options, pins and budgets."""
    plain = msgspec.to_builtins({name: getattr(options, name) for name in PLAIN_OPTIONS})
    budgets = {memory: int(nbytes) for memory, nbytes in options.budgets.items() if nbytes is not None}
    return setup.with_backends(backend.name for backend in options.backends).replace(
        **plain | {"reorder": bool(options.reorder)}, pins=written_pins(options.pins), budgets=budgets
    )


def backend_named(name: str, setup: Setup, times: Times) -> Backend:
    if name in setup.chips:
        backend = backend_of(setup.chips[name])
        if backend.name != name:
            raise OptionError(f"Its description calls it {backend.name}.")
        return backend
    if name.lower().endswith(".toml") and name not in times.backends:
        raise OptionError("A description belongs inside the set-up, not in a file that it names.")
    return resolve(name, times.backends)


def _times(setup: Setup) -> Times:
    tables, notes = [], []
    for file, remedy in ((setup.measured, "Press Measure."), (setup.imported, "Import them again.")):
        try:
            tables += [read_table(file)] if file else []
        except MissingFileError as error:
            notes.append(f"{error} The plan does without those times. {remedy}")
    table = tables[0].merged(*tables[1:]) if tables else ExecTime()
    return Times(table, imported_backends(table), tuple(notes))


def _options(setup: Setup, graph: Graph, times: Times, notes: list[str], earlier: Options | None) -> Options:
    """Leaves out what names a backend that is off.

    A set-up holds no code. Only a notebook's plan has functions of the user's own, and hands them to the next plan.
    """
    backends = []
    for name in dict.fromkeys(setup.backends):
        try:
            backend = backend_named(name, setup, times)
            backend.require_model(graph)
            backends.append(backend)
        except (BackendError, OptionError) as error:
            notes.append(f"The plan does without {name}. {error}")
    backends = backends or [resolve(DEFAULT)]
    names = {*FALLBACKS, *(backend.name for backend in backends)}
    memories = {DEFAULT, *(backend.memory for backend in backends)}
    changes = {name: getattr(setup, name) for name in PLAIN_OPTIONS}
    options = Options(tuple(backends), times.table)
    if earlier:
        options = replace(options, own_scheduler=earlier.own_scheduler, own_planner=earlier.own_planner)
    is_function = callable(options.scheduler_named(setup.scheduler))
    if not is_function and setup.scheduler.partition(":")[0] not in (*SCHEDULERS, *names):
        changes["scheduler"] = "best"
        notes.append(f"{setup.scheduler} is off, so the scheduler is best until it is switched on again.")
    changes["pins"] = {key: backend for key, backend in setup.pins.items() if backend in names}
    changes["budgets"] = {memory: nbytes for memory, nbytes in setup.budgets.items() if memory in memories}
    return options.changed(changes)


def _with_possible_pins(graph: Graph, candidates: Candidates, options: Options) -> tuple[Options, dict[str, str]]:
    """An edit to a chip can leave a pin that it refuses. That pin waits, and the others hold."""

    def refusal(pins: Mapping[int | str, str]) -> str | None:
        try:
            resolve_pins(graph, candidates.unpinned, replace(options, pins=pins))
        except OptionError as error:
            return str(error).removesuffix(" Drop the pin.")
        return None

    if not refusal(options.pins):
        return options, {}
    causes = {key: refusal({key: backend}) for key, backend in options.pins.items()}
    possible = {key: backend for key, backend in options.pins.items() if not causes[key]}
    refused = {key: f"{cause} The plan does without this pin." for key, cause in causes.items() if cause}
    return replace(options, pins=possible), written_pins(refused)


def _other_machines(options: Options) -> Iterator[str]:
    for backend in options.backends:
        if not backend.emulated and options.times.knows(backend.name):
            own = (r for r in options.times if r.backend == backend.name and r.source is Source.MEASURED)
            device = next((record.device for record in own if not record.destination), "")
            if device and device != backend.identity:
                yield f"The times of {backend.name} were measured on another device or version: {device}."

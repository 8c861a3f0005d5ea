"""The options that several commands share, and the graph, plan and inputs that they give."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from typer import Argument, Option

import engine
from engine.cli.console import note
from engine.common.files import read_file
from engine.common.text import decode_text, parse_size
from engine.errors import OptionError

if TYPE_CHECKING:
    from engine import ExecTime, Graph, Plan
    from engine.backends import BackendChoice
    from engine.ir import Array

EXAMPLE_PREFIX = "example:"
VELA_PANEL = "Vela's options, for an Ethos-U"


def _home_expanded(path: str) -> str:
    return os.path.expanduser(path)


def _vela(help: str) -> Any:
    return Option(help=help, rich_help_panel=VELA_PANEL)


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        str, Argument(metavar="MODEL", help="An ONNX, TFLite or Circle file, or example:NAME.", callback=_home_expanded)
    ]
    shape: Annotated[list[str] | None, Option(metavar="NAME=1,3,224,224", help="Bind an input or a symbol.")] = None
    signature: Annotated[str | None, Option(help="Which of a TFLite file's signatures. Default: the first.")] = None
    backends: Annotated[
        str | None, Option(metavar="A,B", help="Names or .toml descriptions. Default: numpy, and opencl if it works.")
    ] = None
    bound: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Plan once for every size of a free dimension up to N.")
    ] = None

    @property
    def is_example(self) -> bool:
        return self.model.startswith(EXAMPLE_PREFIX)

    def load(self, with_shape_notes: bool = True) -> "Graph":
        from engine.backends.choose import REAL, availability
        from engine.shapes import ShapeNote, infer_shapes
        from engine.shapes.binding import parse_shape
        from engine.shapes.questions import parse_extent

        shapes = {name: parse_shape(name, text) for name, text in _pairs("--shape", self.shape)}
        bounds = {name: parse_extent(name, text) for name, text in _pairs("--bound", self.bound)}
        if self.is_example:
            graph = engine.example(self.model.removeprefix(EXAMPLE_PREFIX))
            graph = infer_shapes(graph, shapes, bounds) if shapes or bounds else graph
        else:
            graph = engine.load(self.model, shapes=shapes or None, signature=self.signature, bounds=bounds)
        note(text for text in graph.notes if with_shape_notes or not isinstance(text, ShapeNote))
        if self.backends is None:
            missing = [each for each in availability() if each.name in REAL and not each.usable]
            note(f"{each.name} cannot be used. {each.detail}" for each in missing)
        return graph


@dataclass(frozen=True)
class VelaOptions:
    system_config: Annotated[str | None, _vela("The board's clock and buses. Default: Vela's.")] = None
    memory_mode: Annotated[str | None, _vela("Which memory holds what. Default: Vela's.")] = None
    optimise: Annotated[str | None, _vela("Performance, the default, or Size.")] = None
    arena_cache_size: Annotated[str | None, _vela("The SRAM that Vela may use: 393216 or 384K.")] = None
    vela_config: Annotated[Path | None, _vela("Your board's .ini file.")] = None
    vela_time_limit: Annotated[float | None, _vela("Seconds that Vela may take. Default: 120.")] = None
    cpu_tensor_alignment: Annotated[int | None, _vela("Of the CPU's tensors, in bytes. Default: 16.")] = None
    force_symmetric_int_weights: Annotated[
        bool,
        Option(
            "--force-symmetric-int-weights",
            help="Take the zero points of signed weights as 0, which changes the outputs if they are not.",
            rich_help_panel=VELA_PANEL,
        ),
    ] = False

    def applied(self, backends: str | None) -> "str | list[BackendChoice] | None":
        """The chosen backends, with these settings for the Ethos-U among them."""
        from engine.backends.ethos_u import ACCELERATORS, EthosU
        from engine.backends.ethos_u.ini import BUNDLED_CONFIG

        own_config = self.vela_config if self.vela_config != Path(BUNDLED_CONFIG) else None
        settings: dict[str, Any] = {
            "system_config": self.system_config,
            "memory_mode": self.memory_mode,
            "optimise": self.optimise and self.optimise.capitalize(),
            "arena_cache_size": self.arena_cache_size and parse_size(self.arena_cache_size, "--arena-cache-size"),
            "config": own_config and decode_text(read_file(own_config)),
            "time_limit": self.vela_time_limit,
            "cpu_tensor_alignment": self.cpu_tensor_alignment,
            "force_symmetric_int_weights": self.force_symmetric_int_weights or None,
        }
        if not (given := {name: value for name, value in settings.items() if value is not None}):
            return backends
        names = [name.strip() for name in (backends or "").split(",") if name.strip()]
        if not any(name.lower() in ACCELERATORS for name in names):
            raise OptionError("Vela's options need an Ethos-U backend, such as ethos-u55-128. Name one, or drop them.")
        return [EthosU(name.lower(), **given) if name.lower() in ACCELERATORS else name for name in names]


@dataclass(frozen=True)
class PlanOptions(VelaOptions, ModelOptions):
    scheduler: Annotated[str, Option(help="best, optimal, heft, ..., or a backend's name.")] = "best"
    executor: Annotated[str, Option(help="linear, dataflow or parallel.")] = "linear"
    planner: Annotated[str, Option(help="best, optimal, best-fit, tflite-micro, ...")] = "best"
    pin: Annotated[
        list[str] | None,
        Option(metavar="WHAT=BACKEND", help="Pin an index, a type, or a module's path or node's name with *."),
    ] = None
    policy: Annotated[str, Option(help="fusion, or debug for the file's operations one by one.")] = "fusion"
    times: Annotated[list[Path] | None, Option(help="Plan with this table or profile too.")] = None
    times_device: Annotated[
        str | None, Option(metavar="NAME", help="The device that --times are from. Its backends become numpy@NAME, ...")
    ] = None
    ticks_per_second: Annotated[float | None, Option(help="The timer's rate in a TFLite Micro profile.")] = None
    views: Annotated[bool, Option(help="Let reshapes, elementwise operations and concats share bytes.")] = True
    reorder: Annotated[bool, Option("--reorder", help="Order the operations for the lowest peak of memory.")] = False
    budget: Annotated[list[str] | None, Option(metavar="BACKEND=BYTES", help="Limit an arena: 65536 or 64K.")] = None
    time_limit: Annotated[float, Option(help="Seconds that `optimal` may search.")] = 10.0
    saved: Annotated[Path | None, Option(help="Reopen this saved plan, in place of the options above.")] = None

    def compile(self, portable: bool = False, profiled: "Graph | None" = None) -> "Plan":
        """A `portable` plan takes nothing from this machine: neither its stored times, nor its choice of backends.

        `profiled` is the model that the profiles among the times were taken from, if that is another one.
        """
        from engine.backends import DEFAULT
        from engine.plan.imports import import_summary

        graph = (replace(self, backends=DEFAULT) if portable else self).load()
        if self.saved and self.budget:
            raise OptionError("--budget would not be checked, since a saved plan keeps its own. Drop one of the two.")
        if self.saved:
            plan = engine.open_plan(self.saved, graph)
            note(text for text in plan.model.notes if text not in graph.notes)
            return plan
        tables = self.tables(profiled or graph)
        plan = engine.compile(graph, **self.arguments(tables, portable))
        note(plan.options.times.notes)
        for path, table in zip(self.times or (), tables, strict=True):
            note(f"{path.name}: {text}" for text in import_summary(plan, table))
        return plan

    def tables(self, timed: "Graph") -> "list[ExecTime]":
        return [
            engine.ExecTime.load(path, graph=timed, backend=self.times_device, ticks_per_second=self.ticks_per_second)
            for path in self.times or ()
        ]

    def arguments(self, tables: "list[ExecTime]", portable: bool = False) -> dict[str, Any]:
        """The arguments of `compile`."""
        from engine.backends import DEFAULT
        from engine.timing import imported_backends

        times = engine.ExecTime().merged(*tables) if portable else _stored().merged(*tables) if tables else None
        backends = self.applied(self.backends)
        if portable and times is not None and backends is None:
            backends = [*(imported_backends(times) or [DEFAULT])]
        as_given = ("scheduler", "executor", "planner", "policy", "views", "reorder", "time_limit")
        return {name: getattr(self, name) for name in as_given} | {
            "backends": backends,
            "times": times,
            "pins": dict(_pairs("--pin", self.pin)),
            "budgets": {name: parse_size(text, "--budget") for name, text in _pairs("--budget", self.budget)},
        }


@dataclass(frozen=True)
class InputOptions:
    inputs: Annotated[
        list[Path] | None,
        Option(help="A .npz, .npy, .pb or image file; for diff, a folder too. Default: seeded random inputs."),
    ] = None
    scaling: Annotated[str | None, Option(help="How an image's pixels are scaled.")] = None
    seed: Annotated[int, Option(min=0, help="The seed of the random inputs.")] = 0

    def read(self, graph: "Graph") -> dict[str, "Array"]:
        from engine.inputs import read_inputs

        if not self.inputs:
            note([f"The inputs are random, from seed {self.seed}."])
            return engine.random_inputs(graph, self.seed)
        given = read_inputs(graph, self.inputs, self.scaling)
        note(given.notes)
        return given.arrays


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each group of options that a command takes, and hand the command the groups.

    A `~` at the start of any path is expanded.
    """
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation
        for name, p in own.items()
        if p.annotation in (ModelOptions, PlanOptions, VelaOptions, InputOptions)
    }

    @wraps(command)
    def call(**given: Any) -> None:
        given = {name: _expanded(value) for name, value in given.items()}
        filled = {name: group(**{f.name: given.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**filled, **given)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for group in groups.values() for parameter in inspect.signature(group).parameters.values()]
    vars(call)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    for group in groups.values():  # a field may have the name of one of the command's own parameters
        call.__annotations__ = call.__annotations__ | get_type_hints(group, include_extras=True)
    return call


def _stored() -> "ExecTime":
    from engine.backends.choose import resolve_all, with_host_backends
    from engine.timing import stored_times

    return stored_times(with_host_backends(resolve_all(None)))


def _pairs(flag: str, texts: Iterable[str] | None) -> Iterable[tuple[str, str]]:
    for text in texts or ():
        name, equals, value = text.rpartition("=")  # a tensor's name may hold "="
        if not equals or not name:
            raise OptionError(f"{flag} takes NAME=VALUE, not {text!r}. See --help.")
        yield name, value.strip()


def _expanded(value: Any) -> Any:
    """The shell leaves a `~` as it is inside quotes, and after `--option=`."""
    if isinstance(value, list):
        return list(map(_expanded, value))
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value

"""Everything that a person chose, as one immutable value. Every control is a function from Setup to Setup."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct, structs

from engine.backends import DEFAULT, resolve_all
from engine.compiler.options import VIEWS, Options
from engine.diffing.repair import TARGET_DB
from engine.examples import DEFAULT as OPENING_EXAMPLE
from engine.formats.tflite.editing import Change
from engine.shapes.bounds import MOST_BOUND
from engine.workbench.chips import Chip, chip_of
from engine.workbench.sources import ModelSource
from engine.workbench.uploads import File

# These examples demonstrate fallbacks, which need an accelerator.
SUGGESTED_BACKENDS = {
    "keypoints_int8": ("ethos-u55-128", "numpy"),
    "mobilenet_int8": ("numpy", "npu"),
    "reflect_padding": ("numpy", "gpu"),
}
UNFUSED = ("diamond",)  # fusion would reduce it to a single box
PLAIN_OPTIONS = ("scheduler", "executor", "planner", "policy", "views", "reorder", "time_limit")


class SecondModel(Struct, frozen=True, omit_defaults=True):
    """The model that Compare sets against the open one."""

    model: ModelSource | None = None
    is_a: bool = False  # otherwise the open model is A, the one before the change
    inputs: tuple[File, ...] = ()  # samples; without them, the inputs of a run
    target_sqnr: float = TARGET_DB  # of the repair


class Decoding(Struct, frozen=True, omit_defaults=True):
    """The choices for a language model."""

    plan: Literal["prefill", "decode"] | None = None  # the one that the pages show, in place of the model as loaded
    context: Annotated[int, Meta(ge=1, le=MOST_BOUND)] | None = None
    held: Annotated[int, Meta(ge=0)] | None = None  # the tokens in the cache, for which times are predicted


NO_SECOND, NO_DECODING = SecondModel(), Decoding()


class Setup(Struct, frozen=True, omit_defaults=True):
    """Pins, budgets and a scheduler that name a backend which is switched off stay here, and return with it."""

    model: ModelSource
    shapes: dict[str, tuple[int, ...]] = {}  # by input
    bounds: dict[str, int] = {}  # by dimension; `shapes` then has the sizes at which times are predicted
    decoding: Decoding = NO_DECODING
    backends: tuple[str, ...] = (DEFAULT,)  # those switched on, in the order in which `delegate` asks them
    chose_backends: bool = False  # until then, each model opens with the backends that suit it
    parked: tuple[str, ...] = ()  # switched off for an Ethos-U, and on again when it is cleared
    chips: dict[str, Chip] = {}  # by name, also those that are switched off
    imported: File | None = None  # a table of times
    measured: File | None = None  # this machine's stored times, as they were when this set-up took them
    scheduler: str = "best"
    executor: str = "linear"
    planner: str = "best"
    policy: str = "fusion"
    views: tuple[str, ...] = VIEWS
    reorder: bool = False
    time_limit: Annotated[float, Meta(gt=0)] = 10.0
    pins: dict[str, str] = {}  # by "@3" or by type
    budgets: dict[str, int] = {}  # by memory
    inputs: tuple[File, ...] = ()  # of a run; none for random ones
    scaling: str | None = None  # of a picture's pixels
    labels: File | None = None  # the names of the model's classes
    second: SecondModel = NO_SECOND
    kept: "Setup | None" = None  # the plan that Compare sets against this one
    changes: tuple[Change, ...] = ()  # the rewrites that advice made to the model
    original: ModelSource | None = None  # the model before the first of them

    def replace(self, **fields: Any) -> Self:
        return structs.replace(self, **fields)

    @property
    def planned(self) -> Self:
        """Only what decides the plan."""
        return self.replace(
            decoding=self.decoding if self.decoding.plan else NO_DECODING,
            chose_backends=False,
            parked=(),
            inputs=(),
            scaling=None,
            labels=None,
            second=NO_SECOND,
            kept=None,
            changes=(),
            original=None,
        )

    @property
    def plan_key(self) -> bytes:
        """Set-ups with the same key have the same plan."""
        return msgspec.json.encode(self.planned)

    @property
    def result_key(self) -> str:
        """Set-ups with the same key give the same tensors in a run."""
        return hashlib.sha256(self.plan_key + msgspec.json.encode((self.inputs, self.scaling))).hexdigest()[:16]

    def opening(self, model: ModelSource) -> "Setup":
        """Another model, with the same hardware: the chips, the times, and the backends if they were chosen.

        An example also ends a comparison with the person's own files, so that a link to it is just that.
        """
        is_private = self.second.inputs or (self.second.model and not self.second.model.example)
        return Setup(
            model,
            backends=self.backends if self.chose_backends else _suggested_backends(model),
            chose_backends=self.chose_backends,
            parked=self.parked,
            chips=self.chips,
            imported=self.imported,
            measured=self.measured,
            scheduler="delegate" if model.example == OPENING_EXAMPLE else "best",  # which leaves something to find
            policy="debug" if model.example in UNFUSED else "fusion",
            second=NO_SECOND if model.example and is_private else self.second,
        )

    def with_backends(self, names: Iterable[str]) -> Self:
        return self.replace(backends=tuple(dict.fromkeys(names)), chose_backends=True)

    def with_chip(self, name: str, chip: Chip) -> Self:
        """Adds or replaces a chip, and switches it on."""
        return self.replace(chips={**self.chips, name: chip}).with_backends([*self.backends, name])

    def with_decoding(self, **fields: Any) -> Self:
        return self.replace(decoding=structs.replace(self.decoding, **fields))

    def with_budget(self, memory: str, nbytes: int | None) -> Self:
        """None removes the budget. With 0, the memory may hold nothing."""
        others = {name: budget for name, budget in self.budgets.items() if name != memory}
        return self.replace(budgets=others if nbytes is None else others | {memory: nbytes})

    def resetting(self, name: str) -> Self:
        """Gives a built-in backend its own description or settings back."""
        return self.replace(chips={other: chip for other, chip in self.chips.items() if other != name})

    def deleting(self, name: str) -> Self:
        """Removes a chip, and all that names it."""
        return self.resetting(name).replace(
            backends=tuple(other for other in self.backends if other != name) or (DEFAULT,),
            parked=tuple(other for other in self.parked if other != name),
            pins={key: backend for key, backend in self.pins.items() if backend != name},
            budgets={memory: nbytes for memory, nbytes in self.budgets.items() if memory != name},
            scheduler="best" if self.scheduler == name else self.scheduler,
        )

    def renaming(self, old: str, new: str) -> Self:
        """Points the pins, the budget and the scheduler at a chip's new name. The caller adds the renamed chip."""

        def renamed(name: str) -> str:
            return new if name == old else name

        return self.resetting(old).replace(
            backends=tuple(map(renamed, self.backends)),
            parked=tuple(map(renamed, self.parked)),
            pins={key: renamed(backend) for key, backend in self.pins.items()},
            budgets={renamed(memory): nbytes for memory, nbytes in self.budgets.items()},
            scheduler=renamed(self.scheduler),
        )

    def changed(self, shown: Options, changes: Mapping[str, Any]) -> Self:
        """Applies arguments of `replan` that were made for the options `shown`. Only what differs is taken."""
        new, setup = shown.changed(changes), self
        gone = set(_names(shown.backends)) - set(_names(new.backends)) - {DEFAULT}
        if new.backends != shown.backends:
            edited = {b.name: chip for b in new.backends if b not in shown.backends and (chip := chip_of(b))}
            setup = self.replace(chips=self.chips | edited).with_backends(_names(new.backends))
        plain = {name: getattr(new, name) for name in PLAIN_OPTIONS if name in changes}
        if "backends" in changes and (shown.scheduler in gone or new.scheduler == shown.scheduler):
            plain.pop("scheduler", None)
        # What names a backend that is being switched off does not count as removed.
        pins = {key: backend for key, backend in written_pins(shown.pins).items() if backend not in gone}
        budgets = {memory: n for memory, n in shown.budgets.items() if not gone or memory in new.budgets}
        return setup.replace(
            **msgspec.to_builtins(plain),
            pins=_patched(self.pins, pins, written_pins(new.pins)),
            budgets=_patched(self.budgets, budgets, new.budgets),
        )


def _suggested_backends(model: ModelSource) -> tuple[str, ...]:
    if model.example and model.example in SUGGESTED_BACKENDS:
        return SUGGESTED_BACKENDS[model.example]
    real = _names(resolve_all(None))
    if model.example == OPENING_EXAMPLE and real == (DEFAULT,):  # without OpenCL, there would be nothing to place
        return (DEFAULT, "gpu")
    return real


def written_pins(pins: Mapping[int | str, str]) -> dict[str, str]:
    return {f"@{int(key)}" if isinstance(key, int) else key: backend for key, backend in pins.items()}


def _patched(values: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if key in after or key not in before}
    return kept | {key: value for key, value in after.items() if before.get(key) != value}


def _names(backends: Iterable[Any]) -> tuple[str, ...]:
    return tuple(backend.name for backend in backends)

"""What pinning whole modules would do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engine.common.quantities import counted
from engine.compiler.blueprint import Blueprint
from engine.compiler.pins import pin_keys
from engine.errors import BudgetError, OptionError
from engine.ir import OperationIndex
from engine.modules import Group, path_finder
from engine.modules.likeness import family, pattern_of
from engine.modules.paths import lineage
from engine.modules.patterns import NameIndex
from engine.reasons.wording import effect


@dataclass(frozen=True)
class ModuleMove:
    """Pinning some modules to one backend."""

    backend: str
    sentence: str
    movable: int  # of their units, those that the backend can run
    refused: int
    here: bool  # all that can run there is there already
    pinned: bool  # and is pinned there
    changes: dict[str, Any] | None = None  # for `Plan.replan`; None if the move cannot be made
    change_us: float | None = None  # in the whole model's latency, once `changes` are applied; None if not planned


def module_moves(plan: Blueprint, modules: Sequence[Group], replan: bool = True) -> list[ModuleMove]:
    """One for each of the plan's backends. `modules` may be `[module]`, `run.modules` or `plan.tree.alike(module)`.

    Each `change_us` comes from planning again with the pins. `replan=False` saves that time, and leaves them out.
    """
    units = [index for module in modules for index in module.members if index in plan.lowered.units]
    return [_move(plan, modules, units, name, replan) for name in plan.candidates.backends]


def module_pins(plan: Blueprint, modules: Sequence[Group], backend: str | None) -> dict[int | str, str]:
    """The plan's pins, with these modules pinned to the backend, or with None, without the pins inside them."""
    source, path_of, paths = plan.candidates.units.source, path_finder(plan.model), {module.path for module in modules}
    inside = {i for i, operation in source.operations.items() if not paths.isdisjoint(lineage(path_of(operation)))}
    keys = plan.candidates.pins.keys
    only_inside = {keys[i].key for i in inside if i in keys} - {pin.key for i, pin in keys.items() if i not in inside}
    pins = {key: name for key, name in plan.options.pins.items() if key not in only_inside}
    if backend is None:
        return pins
    for pattern in _keys(plan, sorted(paths), inside):
        pins.pop(pattern, None)  # of two patterns that are as long, the later wins
        pins[pattern] = backend
    # A pin that reaches beyond the modules may outrank theirs. An index outranks it in turn.
    for index, (key, _) in pin_keys(plan.model, source, plan.options.changed({"pins": pins})).items():
        able = plan.candidates.units.support[index].able
        if index in inside and pins[key] != backend and any(each.name == backend for each in able):
            pins[int(index)] = backend
    return pins


def _keys(plan: Blueprint, paths: Sequence[str], inside: set[OperationIndex]) -> list[str]:
    """One pattern, if it matches just these modules, or else each one's path."""
    source = plan.candidates.units.source
    if len(paths) > 1 and len(set(map(family, paths))) == 1:
        matches = NameIndex(plan.model, source).matches(pattern_of(paths))
        if matches and {*matches.in_modules, *matches.by_name} == inside:
            return [pattern_of(paths)]
    # With a slash before it, a module called `3` or `Conv` is not taken for an index or a type.
    operations = [*plan.model.operations.values(), *source.operations.values()]
    types = {each.type for each in operations} | {origin.type for each in operations for origin in each.origins}
    return [f"/{path}" if path.lstrip("@").isdecimal() or path in types else path or "*" for path in paths]


def _move(
    plan: Blueprint, modules: Sequence[Group], units: Sequence[OperationIndex], backend: str, replan: bool
) -> ModuleMove:
    movable = [index for index in units if backend in plan.candidates.times[index]]
    refused = len(units) - len(movable)
    if not movable:
        return ModuleMove(backend, f"{backend} runs none of its operations.", 0, refused, False, False)
    here = all(plan.lowered.backends[index].name == backend for index in movable)
    pinned = all(plan.candidates.unit_pins.get(index) == backend for index in movable)
    changes = {"pins": module_pins(plan, modules, backend)}
    share = f"{len(movable):,} of its {counted(len(units), 'operation')}" if refused else "all of its operations"
    sentence, change_us = f"{backend} {'runs' if here else 'can run'} {share}.", None
    if replan and not here:
        try:
            change_us = plan.replan(**changes).predicted_us - plan.predicted_us
        except (BudgetError, OptionError) as error:
            return ModuleMove(backend, f"{backend} cannot take it. {error}", len(movable), refused, False, False)
        sentence += f" Pinning it there would {effect(change_us)}."
    return ModuleMove(backend, sentence, len(movable), refused, here, pinned, changes, change_us)

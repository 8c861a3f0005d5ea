"""Resolves the user's pins, given by index, name, module or type, to a backend for each operation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from engine.backends import DEFAULT
from engine.compiler.options import Options
from engine.errors import OptionError
from engine.ir import Graph, Operation, OperationIndex
from engine.modules.patterns import NameIndex
from engine.partition.units import Units

EVERYTHING = "*"


class PinKey(NamedTuple):
    """The key of the pin that applies to an operation."""

    key: int | str
    of_module: bool = False


@dataclass(frozen=True)
class Pins:
    held: Mapping[OperationIndex, str]
    declined: Mapping[OperationIndex, str]  # why a pin could not hold, as a clause
    keys: Mapping[OperationIndex, PinKey] = field(default_factory=dict)

    def parts(self, units: Units) -> Mapping[OperationIndex, str]:
        """`held`, and no backend for the members that stay behind: a module takes only its own operations along."""
        leads = [index for index, pin in self.keys.items() if pin.of_module and index in self.held]
        members = (member for index in leads if index in units.by_index for member in units.by_index[index].members)
        return {**{member.index: "" for member in members}, **self.held}


def resolve_pins(model: Graph, units: Units, options: Options) -> Pins:
    """A pin by index must hold, except under the manual scheduler, which falls back.

    Any other pin takes the operations that its backend can run.
    """
    if not options.pins:
        return Pins({}, {})
    _check_backends(units, options)
    keys = pin_keys(model, units.source, options)
    held, declined = {}, {}
    for index, (key, _) in keys.items():
        wanted, support = options.pins[key], units.support[index]
        refusal = support.refusals.get(wanted)
        if refusal is None and (wanted == DEFAULT or any(backend.name == wanted for backend in support.able)):
            held[index] = wanted
            continue
        reason = refusal.reason if refusal else "it takes only what no other backend can run"
        if isinstance(key, int) and options.scheduler != "manual":
            raise OptionError(f"{units.source.operations[index]} cannot be pinned to {wanted}: {reason}. Drop the pin.")
        declined[index] = f"{wanted} refused its pin: {reason}"
    return Pins(held, declined, keys)


def pin_finder(model: Graph, options: Options) -> Callable[[Operation], str | None]:
    """Gives the name of the backend that one of the model's own operations is pinned to, if it is pinned."""
    keys = cache(lambda: pin_keys(model, model, options) if options.pins else {})
    return lambda operation: options.pins[keys()[operation.index].key] if operation.index in keys() else None


def pin_keys(model: Graph, graph: Graph, options: Options) -> dict[OperationIndex, PinKey]:
    """For each pinned operation of `graph`, which is `model` or a later stage of it.

    An index outranks a name or a module, which outranks a type, which outranks `*`.
    """
    operations = [*model.operations.values(), *graph.operations.values()]
    known = {EVERYTHING, *(key for operation in operations for key in (*_indices(operation), *_types(operation)))}
    for key in options.pins:
        if isinstance(key, int) and key not in known:
            raise OptionError(f"A pin names an operation @{key}, which the model does not have. Drop the pin.")
    patterns = [key for key in options.pins if isinstance(key, str) and key not in known]
    named = _named(NameIndex(model, graph), patterns, known) if patterns else {}

    keys = {}
    for index, operation in graph.operations.items():
        by_index = [PinKey(key) for key in _indices(operation) if key in options.pins]
        by_type = [PinKey(key) for key in (*_types(operation), EVERYTHING) if key in options.pins]
        if strongest := next(filter(None, [*by_index, named.get(index), *by_type]), None):
            keys[index] = strongest
    return keys


def _named(names: NameIndex, patterns: list[str], known: set[int | str]) -> dict[OperationIndex, PinKey]:
    """Where several patterns match, the one that spells out more wins, and then the later one."""
    named = {}
    for pattern in sorted(patterns, key=lambda pattern: len(pattern.strip("/").replace("*", ""))):
        matches = names.matches(pattern)
        if matches is None:
            types = sorted(key for key in known if isinstance(key, str) and key != EVERYTHING)
            nearest = " or ".join(map(repr, names.nearest(pattern, types)))
            raise OptionError(
                f"A pin names {pattern!r}, but the model has no module, node or type of operation by that name. "
                + (f"Did you mean {nearest}?" if nearest else "Drop the pin.")
            )
        named.update(dict.fromkeys(matches.by_name, PinKey(pattern)))
        named.update(dict.fromkeys(matches.in_modules, PinKey(pattern, of_module=True)))
    return named


def _indices(operation: Operation) -> list[int | str]:
    """Those of the operations that were folded into it count too."""
    return [operation.index, *(origin.index for origin in operation.origins)]


def _types(operation: Operation) -> list[int | str]:
    return [operation.type, *(origin.type for origin in operation.origins[:1])]


def _check_backends(units: Units, options: Options) -> None:
    backends = {DEFAULT, *(backend.name for backend in options.backends)}
    backends.update(backend.name for support in units.support.values() for backend in support.able)
    for backend in options.pins.values():
        if backend not in backends:
            raise OptionError(f"A pin names {backend!r}, but this plan's backends are {', '.join(sorted(backends))}.")

"""Resolves the user's pins, given by index or by type, to a backend for each operation."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.backends import DEFAULT
from engine.compiler.options import Options
from engine.errors import OptionError
from engine.ir import Graph, Operation, OperationIndex
from engine.partition.units import Units

EVERYTHING = "*"


@dataclass(frozen=True)
class Pins:
    held: Mapping[OperationIndex, str]
    declined: Mapping[OperationIndex, str]  # why a pin could not hold, as a clause


def resolve_pins(model: Graph, units: Units, options: Options) -> Pins:
    """An index outranks a type, which outranks `*`.

    A pin by type takes the operations that its backend can run. One by index must hold, except under the manual
    scheduler, which falls back.
    """
    if not options.pins:
        return Pins({}, {})
    _check_names(model, units, options)
    held, declined = {}, {}
    for operation in units.source.operations.values():
        if (key := _pin_key(operation, options)) not in options.pins:
            continue
        wanted, support = options.pins[key], units.support[operation.index]
        refusal = support.refusals.get(wanted)
        if refusal is None and (wanted == DEFAULT or any(backend.name == wanted for backend in support.able)):
            held[operation.index] = wanted
            continue
        reason = refusal.reason if refusal else "it takes only what no other backend can run"
        if isinstance(key, int) and options.scheduler != "manual":
            raise OptionError(f"{operation} cannot be pinned to {wanted}: {reason}. Drop the pin.")
        declined[operation.index] = f"{wanted} refused its pin: {reason}"
    return Pins(held, declined)


def pin_of(operation: Operation, options: Options) -> str | None:
    """The name of the backend that the operation is pinned to, if it is pinned."""
    return options.pins.get(_pin_key(operation, options))


def _pin_key(operation: Operation, options: Options) -> int | str:
    """The key of the pin that applies to the operation. It is `*` if no other does."""
    return next((key for key in _keys(operation) if key in options.pins), EVERYTHING)


def _keys(operation: Operation) -> list[int | str]:
    """The keys that can pin an operation, strongest first. Those of operations folded into it count too."""
    file_types = [origin.type for origin in operation.origins[:1]]
    return [operation.index, *(origin.index for origin in operation.origins), operation.type, *file_types, EVERYTHING]


def _check_names(model: Graph, units: Units, options: Options) -> None:
    backends = {DEFAULT, *(backend.name for backend in options.backends)}
    backends.update(backend.name for support in units.support.values() for backend in support.able)
    known = {
        key for graph in (model, units.source) for operation in graph.operations.values() for key in _keys(operation)
    }
    for key, backend in options.pins.items():
        if backend not in backends:
            raise OptionError(f"A pin names {backend!r}, but this plan's backends are {', '.join(sorted(backends))}.")
        if key not in known and key != EVERYTHING:
            what = f"operation @{key}" if isinstance(key, int) else f"operation of the type {key!r}"
            raise OptionError(f"A pin names an {what}, which the model does not have. Drop the pin.")

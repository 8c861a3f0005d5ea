"""Takes a set-up over to a changed copy of its model, and says what could not come along."""

from collections.abc import Mapping

from engine.ir import Graph, Operation
from engine.shapes.binding import fits
from engine.workbench.chips import is_own
from engine.workbench.setup import NO_DECODING, Setup
from engine.workbench.sources import ModelSource


def carried(setup: Setup, before: Graph, model: ModelSource, after: Graph) -> Setup:
    """Pins follow their operations. Shapes and inputs stay where the new graph takes them."""
    ports = {after.operands[index].name: after.operands[index] for index in after.inputs}
    return setup.replace(
        model=model,
        pins=_pins(setup.pins, before, after),
        shapes={name: shape for name, shape in setup.shapes.items() if name in ports and fits(ports[name], shape)},
        bounds=setup.bounds if _ports(before) == _ports(after) else {},
        decoding=setup.decoding if _ports(before) == _ports(after) else NO_DECODING,
        inputs=setup.inputs if _ports(before) == _ports(after) else (),
        kept=None,
        original=None,
        changes=(),
    )


def left_behind(before: Setup, after: Setup, cause: str) -> str | None:
    """A notice of the choices that a change dropped, if it dropped any."""
    lost_pins = len(before.pins) - len(after.pins)
    dropped = {
        "a pin" if lost_pins == 1 else f"{lost_pins} pins": lost_pins > 0,
        "the budgets": before.budgets.keys() - after.budgets.keys(),
        "the shapes": before.shapes.keys() - after.shapes.keys(),
        "the bounds": before.bounds.keys() - after.bounds.keys(),
        "the inputs": before.inputs and not after.inputs,
        "the second model": before.second.model and not after.second.model,
        "the imported times": before.imported and not after.imported,
        "your choice of backends": before.chose_backends and set(before.backends) - set(after.backends),
    }
    words = [what for what, is_dropped in dropped.items() if is_dropped]
    words += [f"the settings of {name}" for name in before.chips if name not in after.chips and not is_own(name)]
    if not words:
        return None
    listed = f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
    return f"This left out {listed}, because {cause}. Undo brings everything back."


def _pins(pins: Mapping[str, str], before: Graph, after: Graph) -> dict[str, str]:
    """An operation is the same if it has the same type, and writes tensors of the same names."""
    old, new = _by_identity(before), _by_identity(after)
    moved = {key: new[identity] for identity, key in old.items() if identity in new}
    by_type = {key: backend for key, backend in pins.items() if not key.startswith("@")}
    return by_type | {moved[key]: backend for key, backend in pins.items() if key in moved}


def _by_identity(graph: Graph) -> dict[tuple[str, ...], str]:
    """The key of each operation's pin. Operations that cannot be told apart are left out."""

    def identity(operation: Operation) -> tuple[str, ...]:
        return (operation.type, *(graph.operands[index].name for index in operation.writes))

    keys: dict[tuple[str, ...], list[str]] = {}
    for operation in graph.operations.values():
        keys.setdefault(identity(operation), []).append(str(operation.index))
    return {identity: alike[0] for identity, alike in keys.items() if len(alike) == 1}


def _ports(graph: Graph) -> list[tuple[object, ...]]:
    inputs = (graph.operands[index] for index in graph.inputs)
    return [(operand.name, operand.dtype, operand.signature or operand.shape) for operand in inputs]

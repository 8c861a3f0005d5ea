"""The backends of a plan for a board with an Ethos-U, where Vela places the operations and not a scheduler."""

from engine.backends import Backend
from engine.backends.ethos_u import EthosU, ethos_among
from engine.backends.ethos_u.backend import for_model
from engine.common.quantities import counted
from engine.compiler.options import Options
from engine.compiler.pins import pin_key
from engine.errors import OptionError
from engine.formats.tflite.schema import BUILTINS
from engine.ir import Graph, Operation
from engine.timing import imported_backends
from engine.timing.names import backend_kind

BOARD_RUNTIME = "tflite-micro"


def board_backends(model: Graph, options: Options) -> tuple[Backend, ...] | None:
    """The NPU with Vela's answer, then the board's CPU if a log gives its times. None if no Ethos-U is chosen."""
    chip = ethos_among(options.backends)
    if chip is None:
        return None
    for other in options.backends:
        if other is not chip and not other.is_cpu:
            raise OptionError(
                f"Vela splits a model between one Ethos-U and the CPU, so {other.name} cannot be used together with "
                f"{chip.name}. Choose one of them."
            )
    npu = for_model(chip, model)
    if ignored := _pinned_types(model, options, chip, npu):
        npu = for_model(chip, model, ignored)
    logged = [cpu for name, cpu in imported_backends(options.times).items() if backend_kind(name) == BOARD_RUNTIME]
    return npu, *([cpu for cpu in options.backends if cpu.is_cpu and cpu.emulated] or logged[-1:])


def _pinned_types(model: Graph, options: Options, chip: EthosU, npu: Backend) -> list[str]:
    """Vela can leave whole types of operator on the CPU. The pins must name all that it would take of a type."""
    taken: dict[str, list[Operation]] = {}
    for node in model.nodes() if options.pins else ():
        if not npu.refusal(node):
            taken.setdefault(node.operation.origins[0].type, []).append(node.operation)
    types = []
    for type, operations in taken.items():
        wanted = {each: options.pins.get(pin_key(each, options), chip.name) for each in operations}
        if pinned := [each for each, name in wanted.items() if name != chip.name]:
            problem = f"{pinned[0]} cannot be pinned to {wanted[pinned[0]]}"
            if type not in BUILTINS.values():
                raise OptionError(f"{problem}: only the NPU can run its commands. Drop the pin.")
            if len(pinned) < len(operations):
                raise OptionError(
                    f"{problem}: Vela can leave only whole types of operator on the CPU, and puts "
                    f"{counted(len(operations), type + ' operation')} on {chip.name}. "
                    f"Pin the type {type}, or drop the pin."
                )
            types.append(type)
    return types

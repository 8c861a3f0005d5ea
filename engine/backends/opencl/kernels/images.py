"""A bounded batch of images. A kernel is written for one image, and each work item repeats its share for the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from textwrap import indent

from engine.backends.opencl.codegen.launch import ErrorFlag, Launch, RunLengths
from engine.backends.opencl.codegen.writer import SCRATCH
from engine.ir import Extent, Node, Operand, Role, Symbol, varying
from engine.ops import Axes, Kind, traits_of


def batch_of(members: Sequence[Node]) -> Symbol | None:
    """The batch, if nothing else varies and these operations treat each image by itself."""
    batches = set()
    for node in members:
        traits, result = traits_of(node.type), node.output()
        if not (traits.axes is Axes.IMAGE or traits.kind in (Kind.ELEMENTWISE, Kind.RESIZE)):
            return None
        images = [operand for operand in node.operands if operand.varies]
        if traits.kind is not Kind.ELEMENTWISE and set(images) != {node.input(), *filter(None, node.outputs)}:
            return None
        if any(x.role is Role.SIZE or len(x.shape) != len(result.shape) or varying(x.shape[1:]) for x in images):
            return None
        batches |= {operand.shape[0] for operand in images}
    batch = batches.pop() if len(batches) == 1 else None
    return batch.symbol if isinstance(batch, Extent) else None


def one_image(operands: Sequence[Operand], batch: Symbol) -> dict[Operand, Operand]:
    return {operand: operand.at({batch.name: 1}) for operand in operands}


def on_one_image(node: Node, images: Mapping[Operand, Operand]) -> Node:
    return Node.of(node.operation, {operand.index: images[operand] for operand in node.operands})


def for_each_image(launches: Sequence[Launch], images: Mapping[Operand, Operand], batch: Symbol) -> list[Launch]:
    """Scratch that passes from one launch to the next must hold every image's share."""
    stacks = {image: stack for stack, image in images.items() if image is not stack}
    scratch = Counter(
        x for launch in launches for x in launch.arguments if isinstance(x, Operand) and x.index == SCRATCH
    )
    stacks |= {x: replace(x, shape=(batch.high, *x.shape)) for x, users in scratch.items() if users > 1}
    return [_repeated(launch, stacks, batch) for launch in launches]


def _repeated(launch: Launch, stacks: Mapping[Operand, Operand], batch: Symbol) -> Launch:
    parameters, arguments, pointers = list(launch.parameters), list(launch.arguments), ""
    places = [place for place, parameter in enumerate(parameters) if "*" in parameter]
    for number, (place, argument) in enumerate(zip(places, launch.arguments, strict=True)):
        if isinstance(argument, Operand | ErrorFlag):  # the body adds its offset, so each turn needs a new pointer
            declaration, step = parameters[place], ""
            if isinstance(argument, Operand) and argument in stacks:
                arguments[number], step = stacks[argument], f" + image * {argument.size}L"
            pointers += f"    {declaration} = {declaration.rpartition('*')[2]}_batch{step};\n"
            parameters[place] = f"{declaration}_batch"
    loop = f"for (int image = 0; image < run_lengths[{batch.number}]; image++)"
    return replace(
        launch,
        parameters=(*parameters, "__global const int *restrict run_lengths"),
        arguments=(*arguments, RunLengths()),
        body=indent(f"{loop} {{\n{pointers}{launch.body}}}\n", "    "),
    )

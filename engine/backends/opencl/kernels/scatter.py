"""Kernels that write some new elements into a tensor of a fixed size, such as a static KV cache."""

from collections.abc import Callable, Mapping

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, length, replaced
from engine.backends.opencl.codegen.writer import LAYOUT
from engine.backends.opencl.kernels.movement import checked, mover
from engine.backends.opencl.kernels.registry import Form, one_of
from engine.backends.opencl.kernels.sweep import sweep
from engine.backends.opencl.kernels.values import Values
from engine.ir import Node, Role, varying


def _check_update(node: Node) -> str | None:
    whole, update = node.input().shape, node.input(1).shape
    if varying(whole) or len(whole) != len(update) or any(new > old for old, new in zip(whole, update, strict=True)):
        return f"{node.input(1).type_text} as an update of {node.input().type_text}"
    starts = node.optional_input(2)
    count = whole[:1] if node.type == "TensorScatter" else (len(whole),)
    return f"{starts.type_text} as the starts" if starts and starts.shape != count else None


def _check_rows(node: Node) -> str | None:
    axis = node.attributes.get("axis", -2) % len(node.input().shape)
    others = {extent for other, extent in enumerate(node.input(1).shape) if extent != node.input().shape[other]}
    if axis == 0 or not others <= {node.input(1).shape[axis]}:
        return f"{node.input(1).type_text} as rows of {node.input().type_text}"
    return "rows along the innermost axis" if node.output().axes(LAYOUT)[-1] == axis else None


@mover(
    "TensorScatter",
    form=Form.SWEEP,
    attributes=("axis", "mode"),
    checks=[one_of("mode", "linear"), _check_update, _check_rows],
    bounded=True,
)
def tensor_scatter(values: Values, node: Node) -> None:
    writer, starts, extents = values.writer, node.optional_input(2), node.input().shape
    axis = node.attributes.get("axis", -2) % len(extents)
    last = extents[axis] - node.input(1).shape[axis]

    def origin(lanes: Lanes) -> dict[int, Index]:
        start = values.at(starts, (lanes[0][:1],)) if starts else "0"
        return {axis: checked(writer, start, last, f"it writes outside a cache of {extents[axis]} rows.")}

    _copy_the_rest(values, node, origin)
    for lanes in sweep(writer, node.input(1).shape, node.output()):
        _write(values, node, lanes, origin(lanes))


@mover("tflite.DynamicUpdateSlice", form=Form.SWEEP, checks=[_check_update], bounded=True)
def dynamic_update_slice(values: Values, node: Node) -> None:
    writer, update, origin = values.writer, node.input(1), {}
    for axis, (extent, new) in enumerate(zip(node.input().shape, update.shape, strict=True)):
        if new != extent:
            start = values.at(node.input(2), ((ZERO + axis,),))
            origin[axis] = writer.bounded("start", f"least(greatest({start}, 0), {length(extent - new)})", 0, extent)
    _copy_the_rest(values, node, lambda _: origin)
    for lanes in sweep(writer, update.shape, node.output()):
        _write(values, node, lanes, origin)


def _write(values: Values, node: Node, lanes: Lanes, origin: Mapping[int, Index]) -> None:
    places = tuple(replaced(point, list(origin), [point[axis] + origin[axis] for axis in origin]) for point in lanes)
    values.writer.store(node.output(), places, values.at(node.input(1), lanes))


def _copy_the_rest(values: Values, node: Node, origin_of: Callable[[Lanes], Mapping[int, Index]]) -> None:
    """Copies the elements outside the update, unless the output lies in the input's own bytes."""
    writer, whole, update = values.writer, node.input(), node.input(1)
    if whole.role is Role.CACHE:
        return
    with writer.when([f"{writer.pointer(node.output(), written=True)} != {writer.pointer(whole)}"]):
        for lanes in sweep(writer, whole.shape, node.output()):
            origin = origin_of(lanes)
            for point in lanes:
                offsets = {axis: point[axis] - start for axis, start in origin.items()}
                inside = [f"{at} >= 0 && {at} < {length(update.shape[axis])}" for axis, at in offsets.items()]
                with writer.when([f"!({' && '.join(inside) or 'true'})"]):
                    writer.store(node.output(), (point,), values.at(whole, (point,)))

"""Keep quantised weights small where the activations are floats: in matrix products, and in tables of embeddings."""

from dataclasses import replace

import numpy as np

from engine.ir import Array, Node, Operand, OperandIndex
from engine.ops.qlinear import DEQUANTIZE
from engine.passes.editing import Edit

BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
BLOCK_SIZES = (256, 128, 64, 32, 16)  # of MatMulNBits


def keep_weights_small(edit: Edit, node: Node) -> None:
    if node.type not in ("Gather", "Gemm", "MatMul"):
        return
    weights = node.input(0 if node.type == "Gather" else 1)
    maker, transposed = _maker(edit, weights.index), bool(node.attributes.get("transB"))
    if maker and maker.type == "Transpose" and node.type != "Gather" and maker.attributes.get("perm") != (0, 1):
        maker, transposed = _maker(edit, maker.input().index), not transposed
    if maker is None or maker.type not in DEQUANTIZE or not all(x.constant for x in maker.inputs if x):
        return
    if node.type == "Gather":
        _gather_first(edit, node, maker)
    else:
        _as_n_bits(edit, node, maker, transposed)


def scale_axis(conversion: Node) -> int | None:
    """The axis along which a QuantizeLinear or DequantizeLinear has a scale for each index, if it has."""
    shape, scale = conversion.input().shape, conversion.input(1)
    axis = conversion.attributes.get("axis", 1) % max(len(shape), 1)
    return axis if not conversion.attributes.get("block_size") and scale.shape == shape[axis : axis + 1] else None


def as_bytes(edit: Edit, operand: Operand) -> Operand:
    """A constant of 2 or 4 bits as int8. Any other operand stays as it is."""
    if not operand.constant or BITS.get(operand.dtype.name, 8) == 8:
        return operand
    value = None if operand.data is None else operand.data.astype(np.int8)
    return edit.operands[edit.constant(operand.name, operand.shape, np.dtype(np.int8), value)]


def _maker(edit: Edit, index: OperandIndex) -> Node | None:
    return edit.graph.node(edit.graph.defs[index]) if index in edit.graph.defs else None


def _gather_first(edit: Edit, node: Node, maker: Node) -> None:
    """Only the rows that are asked for become floats."""
    table, result = maker.input(), node.output()
    if maker.input(1).size != 1 or table.dtype.kind not in "iu":
        return
    rows = edit.operand(result, name=f"{result.name}/stored", dtype=table.dtype)
    gather = replace(node.operation, inputs=(table.index, node.input(1).index), outputs=(rows,))
    conversion = edit.beside(maker.operation, maker.type, [rows, *maker.operation.inputs[1:]], result.index)
    edit.replace(node.index, gather, conversion)


def _as_n_bits(edit: Edit, node: Node, maker: Node, transposed: bool) -> None:
    stored, scale, zero_point, bias = maker.input(), maker.input(1), maker.optional_input(2), node.optional_input(2)
    bits, plain = BITS.get(stored.dtype.name), {"alpha": 1, "beta": 1, "transA": 0}
    if not bits or len(stored.shape) != 2 or not stored.size or scale.dtype != node.output().dtype:
        return
    depth, columns = stored.shape[::-1] if transposed else stored.shape
    if any(node.attributes.get(name, value) != value for name, value in plain.items()):
        return
    if (bias and bias.shape != (columns,)) or not (run := _run_length(maker, depth_axis=int(transposed))):
        return
    sizes = [size for size in BLOCK_SIZES if run % size == 0 or run >= depth]
    if not sizes:
        return
    block_size = min(sizes, key=lambda size: -(-depth // size) * (size * bits + 8 * scale.dtype.itemsize))
    blocks, usual = -(-depth // block_size), 1 << (bits - 1)
    shift = 0 if stored.dtype.name.startswith("u") else usual  # fields are unsigned

    def by_column(values: Array) -> Array:
        return values if transposed else values.T

    def for_each_block(values: Array) -> Array:
        by_run = by_column(values) if values.ndim == 2 else values.reshape(-1, 1)
        return np.broadcast_to(by_run[:, np.arange(blocks) * block_size // run], (columns, blocks))

    fields = scales = zeros = None
    if stored.data is not None:
        fields = _packed(by_column(stored.data.astype(np.int16) + shift), bits, block_size).reshape(columns, blocks, -1)
    if scale.data is not None:
        scales = for_each_block(scale.data).copy()
    if zero_point is None or zero_point.data is not None:
        given = np.zeros(scale.shape, np.int16) if zero_point is None or zero_point.data is None else zero_point.data
        zeros = for_each_block(given.astype(np.int16) + shift)
    byte = np.dtype(np.uint8)
    inputs: list[OperandIndex | None] = [
        node.input().index,
        edit.constant(stored.name, (columns, blocks, block_size * bits // 8), byte, fields),
        edit.constant(scale.name, (columns, blocks), scale.dtype, scales),
        None,
    ]
    if zeros is None or (zeros != usual).any():
        packed = None if zeros is None else _packed(zeros, bits, 8 // bits)
        inputs[3] = edit.constant("zero points", (columns, -(-blocks * bits // 8)), byte, packed)
    operation = replace(
        node.operation,
        type="com.microsoft.MatMulNBits",
        inputs=(*inputs, None, bias.index) if bias else tuple(inputs),
        attributes={"K": depth, "N": columns, "bits": bits, "block_size": block_size},
    )
    edit.replace(node.index, operation)


def _run_length(maker: Node, depth_axis: int) -> int | None:
    """How many weights of a column share a scale. None if weights of different columns share one that varies."""
    depth, block_size = maker.input().shape[depth_axis], maker.attributes.get("block_size")
    if maker.input(1).size == 1 or scale_axis(maker) == 1 - depth_axis:
        return int(depth)
    return block_size if block_size and maker.attributes.get("axis", 1) % 2 == depth_axis else None


def _packed(fields: Array, bits: int, multiple: int) -> Array:
    """Each row, filled up to a multiple of so many fields, with the first field in the lowest bits of a byte."""
    filled = np.pad(fields.astype(np.uint8), [(0, 0), (0, -fields.shape[1] % multiple)])
    by_byte = filled.reshape(len(filled), -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.bitwise_or.reduce(by_byte, axis=-1)

"""The shape rules of the `tflite.*` operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.ir import UNKNOWN, UNRANKED, Array, Node, Shape
from engine.ops.tflite import slice_index, split_sizes, strided_index
from engine.ops.window import node_window
from engine.shapes.facts import Fact, shape_rule
from engine.shapes.rules import like_the_first

Rule = Callable[..., Any]

KEEP_THEIR_SHAPE = (
    "DynamicUpdateSlice InstanceNorm L2Normalization LocalResponseNormalization MatrixSetDiag ReadVariable Reverse "
    "ReverseSequence RmsNorm Softmax"
)


def rule(names: str, reads: Sequence[int] = ()) -> Callable[[Rule], Rule]:
    """Register `f(node, *inputs)`, which gives the shape of the one output, or a list of shapes.

    It is given each input's shape, but the values of those that it `reads`, and only once all these are known.
    """

    def register(function: Rule) -> Rule:
        def apply(node: Node, facts: list[Fact | None]) -> list[Any]:
            given = [(position in reads, fact) for position, fact in enumerate(facts)]
            if any(fact and (fact.value is None if read else not fact.static) for read, fact in given):
                return [(UNKNOWN,) * len(each.shape) if each and each.shape else UNRANKED for each in node.outputs]
            result = function(node, *(fact and (fact.value if read else fact.shape) for read, fact in given))
            shapes = result if isinstance(result, list) else [result]
            if any(extent < UNKNOWN for shape in shapes if isinstance(shape, tuple) for extent in shape):
                raise ValueError(f"its outputs would have the shapes {shapes}")
            return shapes

        shape_rule(*(f"tflite.{name}" for name in names.split()))(apply)
        return function

    return register


def _hollow(shape: Shape) -> Array:
    """An array without memory, on which numpy can try an index or an axis."""
    return np.broadcast_to(np.int8(0), shape)


def _without(shape: Shape, axis: int) -> Shape:
    return np.moveaxis(_hollow(shape), axis, 0).shape[1:]


def _with(shape: Shape, axis: int, extent: int) -> Shape:
    return np.moveaxis(_hollow((extent, *shape)), 0, axis).shape


shape_rule(*(f"tflite.{name}" for name in KEEP_THEIR_SHAPE.split()))(like_the_first)


@rule("AssignVariable")
def _assign(node: Node, state: Shape, value: Shape) -> list[Shape]:
    return []


@rule("RandomNormal RandomUniform", reads=[0])
def _drawn(node: Node, shape: Array) -> Shape:
    return tuple(shape.tolist())


@rule("RandomCategorical", reads=[1])
def _samples(node: Node, logits: Shape, count: Array) -> Shape:
    return logits[0], count.item()


@rule("SelectRows")
def _select_rows(node: Node, condition: Shape, a: Shape, b: Shape) -> Shape:
    return np.broadcast_shapes(a, b)


@rule("Shape")
def _shape(node: Node, x: Shape) -> Fact:
    return Fact((len(x),), node.output().dtype, np.array(x, node.output().dtype))


@rule("Rank")
def _rank(node: Node, x: Shape) -> Fact:
    return Fact((), node.output().dtype, np.array(len(x), node.output().dtype))


@rule("BroadcastArgs")
def _broadcast_args(node: Node, a: Shape, b: Shape) -> Shape:
    return max(a, b)


@rule("Bitcast")
def _bitcast(node: Node, x: Shape) -> Shape:
    old, new = node.input().dtype.itemsize, node.output().dtype.itemsize
    return x if old == new else (*x, old // new) if old > new else x[:-1]


@rule("FullyConnected")
def _fully_connected(node: Node, x: Shape, weights: Shape, bias: Shape | None = None) -> Shape:
    units, depth = weights
    keeps = node.attributes["keep_dims"]
    if math.prod(x) % depth or (keeps and x[-1] != depth) or (bias is not None and math.prod(bias) != units):
        raise ValueError(f"its input or bias does not fit {units} rows of {depth} weights")
    return (*x[:-1], units) if keeps else (math.prod(x) // depth, units)


@rule("BatchMatMul")
def _batch_matmul(node: Node, a: Shape, b: Shape) -> Shape:
    rows, depth = a[:-3:-1] if node.attributes["adj_x"] else a[-2:]
    other_depth, columns = b[:-3:-1] if node.attributes["adj_y"] else b[-2:]
    if depth != other_depth:
        raise ValueError(f"rows of {depth} do not fit columns of {other_depth}")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), rows, columns)


@rule("TransposeConv", reads=[3])
def _transpose_conv(node: Node, x: Shape, filters: Shape, bias: Shape | None, shape: Array) -> Shape:
    return (x[0], *shape[1:-1], filters[1])


@rule("L2Pool")
def _l2_pool(node: Node, x: Shape) -> Shape:
    return (x[0], *node_window(node).output, x[-1])


@rule("ResizeNearest", reads=[1])
def _resize(node: Node, x: Shape, size: Array) -> Shape:
    height, width = size
    return (x[0], height, width, x[3])


@rule("ArgMax ArgMin", reads=[1])
def _arg_extreme(node: Node, x: Shape, axis: Array) -> Shape:
    return _without(x, axis.item())


@rule("TopK", reads=[1])
def _top_k(node: Node, x: Shape, count: Array) -> list[Shape]:
    if not 0 <= count.item() <= x[-1]:
        raise ValueError(f"it cannot pick {count.item()} of {x[-1]}")
    return [(*x[:-1], count.item())] * 2


@rule("Pack")
def _pack(node: Node, *parts: Shape) -> Shape:
    if len(set(parts)) != 1:
        raise ValueError("its inputs differ in shape")
    return _with(parts[0], node.attributes["axis"], len(parts))


@rule("Unpack")
def _unpack(node: Node, x: Shape) -> list[Shape]:
    if x[node.attributes["axis"]] != len(node.outputs):
        raise ValueError(f"its axis does not have {len(node.outputs)} entries")
    return [_without(x, node.attributes["axis"])] * len(node.outputs)


@rule("Split", reads=[1, 2])
def _split(node: Node, x: Shape, axis: Array, sizes: Array | None = None) -> list[Shape]:
    rest = _without(x, axis.item())
    return [_with(rest, axis.item(), size) for size in split_sizes(x[axis.item()], len(node.outputs), sizes)]


@rule("Transpose", reads=[1])
def _transpose(node: Node, x: Shape, order: Array) -> Shape:
    return _hollow(x).transpose(order).shape


@rule("Slice", reads=[1, 2])
def _slice(node: Node, x: Shape, starts: Array, sizes: Array) -> Shape:
    return _hollow(x)[slice_index(starts, sizes)].shape


@rule("StridedSlice", reads=[1, 2, 3])
def _strided_slice(node: Node, x: Shape, starts: Array, ends: Array, steps: Array) -> Shape:
    return _hollow(x)[strided_index(starts, ends, steps, **node.attributes)].shape


@rule("Pad", reads=[1])
def _pad(node: Node, x: Shape, pairs: Array, value: Shape | None = None) -> Shape:
    return tuple(extent + before + after for extent, (before, after) in zip(x, pairs.tolist(), strict=True))


@rule("SpaceToBatch", reads=[1, 2])
def _space_to_batch(node: Node, x: Shape, block: Array, pairs: Array) -> Shape:
    padded = np.add(x[1 : 1 + len(block)], pairs.sum(axis=1))
    if block.min() < 1 or (padded % block).any():
        raise ValueError(f"blocks of {block.tolist()} do not tile {padded.tolist()}")
    return (x[0] * math.prod(block.tolist()), *padded // block, *x[1 + len(block) :])


@rule("BatchToSpace", reads=[1, 2])
def _batch_to_space(node: Node, x: Shape, block: Array, crops: Array) -> Shape:
    batch, rest = divmod(x[0], math.prod(block.tolist()))
    if block.min() < 1 or rest:
        raise ValueError(f"its batch is not made of blocks of {block.tolist()}")
    return (batch, *np.multiply(x[1 : 1 + len(block)], block) - crops.sum(axis=1), *x[1 + len(block) :])


@rule("BatchGather")
def _batch_gather(node: Node, x: Shape, indices: Shape) -> Shape:
    axis = range(len(x))[node.attributes["axis"]]
    return (*x[:axis], *indices[node.attributes["batch_dims"] :], *x[axis + 1 :])


@rule("EmbeddingLookup")
def _embedding_lookup(node: Node, indices: Shape, table: Shape) -> Shape:
    return (*indices, *table[1:])


@rule("OneHot", reads=[1])
def _one_hot(node: Node, indices: Shape, depth: Array, on: Shape, off: Shape) -> Shape:
    return _with(indices, node.attributes["axis"], depth.item())


@rule("MatrixDiag")
def _matrix_diag(node: Node, x: Shape) -> Shape:
    return (*x, x[-1])


@rule("ScatterNd", reads=[2])
def _scatter(node: Node, indices: Shape, updates: Shape, shape: Array) -> Shape:
    return tuple(shape)


@rule("SparseToDense", reads=[1])
def _sparse_to_dense(node: Node, indices: Shape, shape: Array, values: Shape, default: Shape) -> Shape:
    return tuple(shape)


@rule("SegmentSum", reads=[1])
def _segment_sum(node: Node, x: Shape, segments: Array) -> Shape:
    return (segments.max(initial=-1) + 1, *x[1:])


@rule("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", reads=[2])
def _unsorted_segments(node: Node, x: Shape, segments: Shape, count: Array) -> Shape:
    return (count.item(), *x[len(segments) :])


@rule("Where")
def _where(node: Node, x: Shape) -> Shape:
    return (UNKNOWN, len(x))


@rule("Unique")
def _unique(node: Node, x: Shape) -> list[Shape]:
    return [(UNKNOWN,), x]


@rule("Rfft2d", reads=[1])
def _rfft2d(node: Node, x: Shape, lengths: Array) -> Shape:
    height, width = lengths
    return (*x[:-2], height, width // 2 + 1)


def _check_state(node: Node, x: Shape, state: Shape, per_sequence: int) -> None:
    """The file fixes a state's size, and so the batch."""
    batch = x[1] if len(x) == 3 and node.attributes.get("time_major") else x[0]
    if math.prod(state) != batch * per_sequence:
        raise ValueError(f"its state of shape {list(state)} does not fit a batch of {batch}")


@rule("LSTM SequenceLSTM")
def _lstm(node: Node, *inputs: Shape) -> Shape:
    _check_state(node, inputs[0], inputs[18], inputs[8][1])
    return (*inputs[0][:-1], inputs[8][1])


@rule("BidirectionalLSTM")
def _bidirectional_lstm(node: Node, *inputs: Shape) -> list[Shape]:
    widths = [inputs[8][1], inputs[25][1]]
    _check_state(node, inputs[0], inputs[35], widths[0])
    return [(*inputs[0][:-1], width) for width in ([sum(widths)] if node.attributes.get("merge_outputs") else widths)]


@rule("RNN SequenceRNN")
def _rnn(node: Node, x: Shape, weights: Shape, recurrent: Shape, bias: Shape, state: Shape) -> Shape:
    _check_state(node, x, state, weights[0])
    return (*x[:-1], weights[0])


@rule("SVDF")
def _svdf(node: Node, x: Shape, weights: Shape, times: Shape, bias: Shape | None, state: Shape) -> Shape:
    _check_state(node, x, state, math.prod(times))
    return (x[0], weights[0] // node.attributes["rank"])


@rule("NonMaxSuppression", reads=[2])
def _non_max_suppression(node: Node, boxes: Shape, scores: Shape, count: Array, *limits: Shape) -> list[Shape]:
    return [*[(count.item(),)] * (len(node.outputs) - 1), ()]


@rule("DetectionPostProcess")
def _detection(node: Node, boxes: Shape, scores: Shape, anchors: Shape) -> list[Shape]:
    if boxes[:2] != (1, anchors[0]):
        raise ValueError(f"it takes one image with a box for each of its {anchors[0]} anchors")
    count = node.attributes["max_detections"] * node.attributes["max_classes_per_detection"]
    return [(1, count, 4), (1, count), (1, count), (1,)]

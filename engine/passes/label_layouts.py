"""Mark the rank-4 tensors that are images, which a backend may store in its own order.

They are those that a spatial operation reads or writes, and those joined to one by operations that keep the axes.
"""

from collections import deque
from dataclasses import replace

from engine.ir import Graph, Layout, OperandIndex, Operation

SPATIAL = {
    "AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DeformConv", "DepthToSpace",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LpPool",
    "LRN", "MaxPool", "QLinearConv", "SpaceToDepth", "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearGlobalAveragePool",
}  # fmt: skip
KEEP_AXES = {
    "Abs", "Add", "Cast", "Ceil", "Celu", "Clip", "Concat", "Cos", "DequantizeLinear", "Div", "Dropout",
    "DynamicQuantizeLinear", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Identity",
    "LeakyRelu", "Log", "LogSoftmax", "LpNormalization", "Max", "Mean", "Min", "Mish", "Mul", "Neg", "Pad", "Pow",
    "PRelu", "QuantizeLinear", "Reciprocal", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu",
    "Resize", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Slice", "Softmax", "Softplus", "Softsign", "Split", "Sqrt",
    "Sub", "Sum", "Swish", "Tanh", "Where", "com.microsoft.QLinearAdd", "com.microsoft.QLinearConcat",
    "com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearMul", "com.microsoft.QLinearSigmoid", "tflite.Dequantize",
    "tflite.Quantize",
}  # fmt: skip


def label_layouts(graph: Graph) -> Graph:
    layouts: dict[OperandIndex, Layout] = {
        index: operand.layout for index, operand in graph.operands.items() if operand.layout is not Layout.PLAIN
    }
    for operation in graph.operations.values():
        if operation.type in SPATIAL:
            layout = Layout.NHWC if operation.attributes.get("channels_last") else Layout.NCHW
            for index in (*operation.inputs[:1], *operation.outputs):
                if index is not None and _could_be_image(graph, index):
                    layouts.setdefault(index, layout)

    waiting = deque(layouts)
    visited: set[Operation] = set()
    while waiting:
        image = waiting.popleft()
        neighbours = [*sorted(graph.uses[image]), *([graph.defs[image]] if image in graph.defs else [])]
        for operation in (graph.operations[index] for index in neighbours):
            if operation.type not in KEEP_AXES or operation in visited:
                continue
            visited.add(operation)
            for index in operation.reads + operation.writes:
                if index not in layouts and _could_be_image(graph, index):
                    layouts[index] = layouts[image]
                    waiting.append(index)

    changed = {
        index: replace(graph.operands[index], layout=layout)
        for index, layout in layouts.items()
        if graph.operands[index].layout is not layout
    }
    return graph.replace(operands={**graph.operands, **changed}) if changed else graph


def _could_be_image(graph: Graph, index: OperandIndex) -> bool:
    operand = graph.operands[index]
    return len(operand.shape) == 4 and not operand.constant and not operand.dtype.hasobject

"""Which of its functions CMSIS-NN takes for an operator, and what that asks for. It holds for GCC and for speed."""

from collections.abc import Iterable

import numpy as np

from engine.backends.micro import reference
from engine.backends.micro.calls import ABSENT, WORD, KernelBuffers, KernelCall, elements, extent, stored_bytes
from engine.backends.micro.targets import Simd
from engine.memory.problem import round_up

HELIUM_CHANNEL_BLOCK = 124  # a depthwise layer gathers so many channels of four pixels, however few it has
REVERSED_ABOVE_CHANNELS = 16


def path(call: KernelCall, simd: Simd) -> str:
    """A word for the function, or nothing for the general one."""
    if not call.is_int8:
        return ""
    match call.operator.type:
        case "CONV_2D" if call.channels == extent(call.weights, 3):
            if call.taps == 1 and not (call.is_padded or call.is_dilated):
                return "strided-1x1" if call.is_strided else "1x1"
            is_row = call.down.extent == call.down.kernel == call.across.dilation == 1
            return "row" if simd is Simd.HELIUM and is_row and call.across.stride * call.channels % 4 == 0 else ""
        case "DEPTHWISE_CONV_2D":
            return _depthwise_path(call, simd)
        case "FULLY_CONNECTED" if len(call.output.shape) > 2 and extent(call.weights, -1) % 4 == 0:
            return "1x1"
        case "FULLY_CONNECTED" if call.per_channel:
            return "per-channel"
        case "TRANSPOSE_CONV" if max(call.down.stride, call.across.stride) <= 2:
            return "reversed" if call.channels > REVERSED_ABOVE_CHANNELS else ""
    return ""


def _depthwise_path(call: KernelCall, simd: Simd) -> str:
    if simd is Simd.HELIUM and call.channels == 1 and call.filters > 1:
        return "convolution"
    if extent(call.x, 0) != 1 or call.is_dilated:
        return ""
    if call.channels != call.filters:
        return "fours" if call.filters % max(4 * call.channels, 1) == 0 else ""
    is_3x3 = call.down.kernel == call.across.kernel == 3 and max(call.down.padding, call.across.padding) <= 1
    return "3x3" if is_3x3 and simd is not Simd.HELIUM else "plain"


def buffers(call: KernelCall, simd: Simd) -> KernelBuffers:
    has_helium, function = simd is Simd.HELIUM, path(call, simd)
    match call.operator.type:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if not call.is_integer:
            return KernelBuffers()
        case "CONV_2D":
            return KernelBuffers(_if_any(_convolution(call, simd, function)), reference.rescaling(call))
        case "DEPTHWISE_CONV_2D":
            return KernelBuffers(_if_any(_depthwise(call, simd, function)), reference.rescaling(call))
        case "FULLY_CONNECTED":
            return _fully_connected(call, has_helium, function)
        case "TRANSPOSE_CONV" if function == "reversed":
            return KernelBuffers([_columns(call, simd), elements(call.weights)], reference.rescaling(call))
        case "TRANSPOSE_CONV" if call.is_int8:
            down, across = call.down, call.across
            width = (across.extent - 1) * across.stride + max(across.kernel, down.stride)
            sums = width * max(down.kernel, down.stride) * call.filters * WORD
            return KernelBuffers([sums, 0], reference.rescaling(call))
        case "AVERAGE_POOL_2D" if call.is_integer and simd is Simd.DSP:
            return KernelBuffers([call.channels * WORD])
        case "BATCH_MATMUL" if call.is_int8 and has_helium:
            return KernelBuffers([call.filters * WORD], reference.transposed_operands(call))
        case "SVDF" if call.is_int8 and has_helium:
            return KernelBuffers(reference.buffers(call).scratch, [extent(call.weights, 0) * WORD])
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if call.is_integer and call.input(reference.LSTM_CELL).dtype == np.int16:
            biases = [call.filters * WORD * call.x.dtype.itemsize] * 8
            return KernelBuffers([stored_bytes(call.input(reference.LSTM_CELL))] * 3, biases)
    return reference.buffers(call)


def trips_assertion(calls: Iterable[KernelCall], simd: Simd) -> bool:
    """A FULLY_CONNECTED that runs as a convolution asserts that its scratch is not among the model's first four."""
    requests = 0
    for call in calls:
        scratch = buffers(call, simd).scratch
        if call.operator.type == "FULLY_CONNECTED" and path(call, simd) == "1x1" and scratch and requests < 4:
            return True
        requests += len(scratch)
    return False


def _columns(call: KernelCall, simd: Simd) -> int:
    """The patches that a convolution gathers: four with Helium, and otherwise two, widened to 16 bits."""
    depth = call.taps * call.channels
    if simd is Simd.HELIUM:
        return 4 * round_up(depth * call.x.dtype.itemsize, 16)
    return 4 * round_up(depth, 4) if call.is_int8 else 4 * depth


def _convolution(call: KernelCall, simd: Simd, function: str) -> int:
    if function.endswith("1x1"):
        return 0
    if function == "row":
        across = call.across
        odd = across.total_padding % 2
        left, right = (-(-padding // across.stride) for padding in (across.padding, across.padding + odd))
        if left + right <= across.outputs:
            return call.channels * max(across.kernel + across.padding, across.kernel - 1 + (right if odd else 0))
    return _columns(call, simd)


def _depthwise(call: KernelCall, simd: Simd, function: str) -> int:
    is_int4 = call.weights.packed_bits == 4
    if function == "convolution" and not is_int4:
        is_pointwise = call.taps == 1 and not (call.is_padded or call.is_dilated)
        return elements(call.weights) + (0 if is_pointwise else _columns(call, simd))
    if function == "plain" and simd is Simd.HELIUM:
        return 4 * HELIUM_CHANNEL_BLOCK * call.taps
    if (function == "plain" and simd is Simd.DSP) or (is_int4 and function in ("plain", "3x3")):
        return 2 * call.channels * call.taps
    return 0


def _fully_connected(call: KernelCall, has_helium: bool, function: str) -> KernelBuffers:
    blocks = reference.rescaling(call) if call.per_channel else []
    if not call.is_int8 or call.weights.packed_bits == 4:
        return KernelBuffers(blocks=blocks)
    if function == "1x1":
        return KernelBuffers(() if call.per_channel else [2 * call.filters * WORD], blocks)
    if not has_helium:
        return KernelBuffers(blocks=blocks)
    # It needs the sum of each row of weights, which it keeps if they are constant.
    sums, bias = [call.filters * WORD], call.input(2)
    if call.weights.data is not None and (bias is ABSENT or bias.data is not None):
        return KernelBuffers(blocks=blocks + sums)
    return KernelBuffers(sums, blocks)


def _if_any(nbytes: int) -> list[int]:
    return [nbytes] if nbytes else []

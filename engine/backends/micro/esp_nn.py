"""What ESP-NN's kernels ask for on an ESP32-S3. These rules come from its source, and were not measured."""

from engine.backends.micro import reference
from engine.backends.micro.calls import WORD, KernelBuffers, KernelCall, extent
from engine.memory.problem import round_up

KIB = 1024


def buffers(call: KernelCall) -> KernelBuffers:
    usual = reference.buffers(call)
    rules = {"CONV_2D": _convolution, "DEPTHWISE_CONV_2D": _depthwise, "SOFTMAX": _softmax}
    if not call.is_int8 or call.operator.type not in rules:
        return usual
    return KernelBuffers([*usual.scratch, rules[call.operator.type](call)], usual.blocks)


def _convolution(call: KernelCall) -> int:
    down, across, channels, filters = call.down, call.across, call.channels, call.filters
    pixels, row = down.extent * across.extent, across.kernel * channels
    if call.taps == 1 and not (call.is_padded or call.is_strided):
        widened = round_up(channels, 8)
        copied = pixels * widened if channels % 8 else 0
        transposed = 16 * widened if pixels >= 8 else 0
        return copied + transposed + widened * filters + 64
    if row < 16 <= call.taps * channels:
        return (filters + 1) * round_up(call.taps * channels, 16) + filters * WORD + 96
    nbytes = (call.taps * round_up(channels, 16) + down.kernel * round_up(row, 16) + WORD) * filters + 64
    if call.is_padded:
        nbytes += (down.extent + 2 * down.padding) * (across.extent + 2 * across.padding) * channels
    height, width = _reach(call)
    if height > down.extent or width > across.extent:
        nbytes += max(height, down.extent) * max(width, across.extent) * channels
    return nbytes


def _depthwise(call: KernelCall) -> int:
    down, across, channels = call.down, call.across, call.channels
    pixels, outputs, weights = down.extent * across.extent, down.outputs * across.outputs, call.taps * call.filters
    widened = 2 * (weights + pixels * channels)
    if call.filters != channels:
        return widened + 32 if call.filters % max(4 * channels, 1) == 0 else 32
    if channels <= 3:
        return 32
    if channels % 8:
        padded = round_up(channels, 8)
        return round_up(2 * padded * (call.taps + pixels) + padded * outputs, 16) + 3 * WORD * padded + 16
    if not down.kernel == across.kernel == 3:
        return 32 + (widened if widened <= 48 * KIB else 2 * (weights + across.extent * down.kernel * channels))
    if channels == 8:
        return widened + 32
    height, width = _reach(call)
    if channels % 16:
        height, width = max(height, down.extent) + 2 * down.padding, max(width, across.extent) + 2 * across.padding
        return round_up(channels, 16) * (9 + height * width + outputs) + 64
    if call.is_padded:
        height, width = down.extent + 2 * down.padding, across.extent + 2 * across.padding
    if (height, width) == (down.extent, across.extent):
        return weights + 16
    rows = height if height * width * channels <= 40 * KIB else down.kernel
    return weights + rows * width * channels + 16


def _reach(call: KernelCall) -> tuple[int, int]:
    """The height and the width that ESP-NN pads an image to."""
    down, across = call.down, call.across
    return down.outputs * down.stride + down.kernel - 1, across.outputs * across.stride + across.kernel - 1


def _softmax(call: KernelCall) -> int:
    return WORD * extent(call.x, 1)

"""What TFLite Micro's reference kernels ask for. The other libraries replace a few of them."""

import numpy as np

from engine.backends.micro.calls import WORD, KernelBuffers, KernelCall, elements, extent, stored_bytes

POINTER = 8  # on the widest target
LSTM_CELL = 19  # its position among the inputs
SOFTMAX_TABLE_BYTES = 513 * 2
QUEUE_BYTES = 32  # the record of a circular buffer, and two bytes for each value twice over follow it


def buffers(call: KernelCall) -> KernelBuffers:
    x, weights, output = call.x, call.weights, call.output
    unpacked = [elements(weights)] if weights.packed_bits == 4 else []
    match call.operator.type:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return KernelBuffers(unpacked, rescaling(call))
        case "FULLY_CONNECTED":
            return KernelBuffers(unpacked, rescaling(call) if call.per_channel else ())
        case "TRANSPOSE_CONV":
            bias = call.input(3)
            widened = [elements(bias) * 2 * WORD] if x.dtype == np.int16 and bias.dtype == np.int16 else []
            sums = [stored_bytes(output) * WORD] if call.is_integer else []
            return KernelBuffers([*sums, *widened], rescaling(call))
        case "BATCH_MATMUL":
            return KernelBuffers(blocks=transposed_operands(call))
        case "SOFTMAX" if x.dtype == np.int16:
            return KernelBuffers(blocks=[SOFTMAX_TABLE_BYTES] * 2)
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            is_summed = call.operator.type in ("MEAN", "SUM") and x.dtype in (np.int8, np.int16)
            sums = [elements(output) * WORD] if is_summed else []
            return KernelBuffers([*sums, len(x.shape) * WORD, elements(weights) * WORD])
        case "MIRROR_PAD":
            return KernelBuffers([len(x.shape) * WORD] * 2)
        case "ADD_N":
            return KernelBuffers([len(call.operator.inputs) * POINTER], [40] if call.is_int8 else ())
        case "CUMSUM" | "LOG_SOFTMAX" if call.is_int8:
            return KernelBuffers(blocks=[36 if call.operator.type == "CUMSUM" else 28])
        case "EMBEDDING_LOOKUP":
            return KernelBuffers(blocks=[2 * WORD])
        case "ethos-u":
            # The driver's scratch holds each tensor's address and size. It is counted with the tail, which rounds
            # it up, so that the head stays the one that Vela planned.
            return KernelBuffers(blocks=[len(call.operands) * POINTER, len(call.operands) * WORD, 2 * WORD])
        case "SVDF":
            sums = [elements(output) * WORD] if call.is_integer else []
            return KernelBuffers([extent(x, 0) * extent(weights, 0) * WORD, *sums])
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return KernelBuffers([stored_bytes(call.input(LSTM_CELL))] * 4)
        case "TFLite_Detection_PostProcess":
            boxes, classes = extent(weights, 1), extent(weights, 2)
            most, named = call.count("max_detections"), call.count("num_classes")
            words_per_box = [4, classes, 1, 1, most, most, 1, most, max(named, most), min(boxes, most)]
            return KernelBuffers([boxes, *(boxes * words * WORD for words in words_per_box)])
    return _signal_buffers(call) if call.operator.custom else KernelBuffers()


def rescaling(call: KernelCall) -> list[int]:
    """A multiplier and a shift for each output channel."""
    return [call.filters * WORD] * 2


def transposed_operands(call: KernelCall) -> list[int]:
    """BATCH_MATMUL keeps a whole copy of each operand that it must transpose."""
    options, blocks = call.operator.options, []
    for tensor, is_copied in ((call.x, options.get("adj_x")), (call.weights, not options.get("adj_y"))):
        if is_copied:
            blocks += [3 * WORD, (len(tensor.shape) + 1) * WORD, stored_bytes(tensor)]
    return [*blocks, 7 * WORD] if call.is_integer else blocks


def _signal_buffers(call: KernelCall) -> KernelBuffers:
    """The states of the signal library's kernels, rounded up."""
    count, rows = call.count, elements(call.x) // max(call.channels, 1)

    def queues(values: int) -> KernelBuffers:
        return KernelBuffers(blocks=[rows * (2 * POINTER + QUEUE_BYTES + 16 + 4 * values) + 32])

    match call.operator.type.removeprefix("Signal"):
        case "Rfft":
            frame = count("fft_length") * call.x.dtype.itemsize
            return KernelBuffers([frame], [frame * 5 // 2 + 320])
        case "Irfft":
            return KernelBuffers(blocks=[count("fft_length") * call.x.dtype.itemsize * 5 // 2 + 320])
        case "Delay":
            return queues(call.channels + count("delay_length"))
        case "Framer":
            return queues(count("frame_size") + count("frame_step"))
        case "Stacker":
            return queues(count("num_channels") * (count("stacker_left_context") + count("stacker_right_context") + 1))
        case "OverlapAdd":
            return queues(call.channels)
        case "FilterBank":
            return KernelBuffers(blocks=[(count("num_channels") + 1) * 2 * WORD])
        case "FilterBankSpectralSubtraction":
            return KernelBuffers(blocks=[count("num_channels") * WORD])
    return KernelBuffers()

"""What TFLite Micro keeps in the head of its arena: the file's own tensors, and its kernels' scratch buffers."""

from collections.abc import Mapping, Sequence

from engine.backends.micro import cmsis_nn, esp_nn, reference
from engine.backends.micro.calls import KernelBuffers, KernelCall, elements, stored_bytes
from engine.backends.micro.targets import CMSIS_NN, ESP_NN, HOST, MicroTarget
from engine.formats.tflite.npu import scratch_tensors
from engine.formats.tflite.records import OMITTED, FileTensor, Operator, Subgraph

# These kernels compute their output's shape in Prepare. All others use the shape that the file declares.
RESIZING = {"DEPTH_TO_SPACE", "EMBEDDING_LOOKUP", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH"}
SIGNAL_LIBRARY = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer "
    "Irfft OverlapAdd PCAN Rfft Stacker Window"
)
# The custom operations whose kernels come with the runtime.
STOCK_CUSTOM = {"CIRCULAR_BUFFER", "TFLite_Detection_PostProcess", *(f"Signal{n}" for n in SIGNAL_LIBRARY.split())}


def foreign_types(subgraphs: Sequence[Subgraph]) -> list[str]:
    """The custom operations whose kernels do not come with the runtime."""
    custom = {operator.type for subgraph in subgraphs for operator in subgraph.operators if operator.custom}
    return sorted(custom - STOCK_CUSTOM)


def depends_on_plan(subgraphs: Sequence[Subgraph], offsets: Mapping[int, int]) -> bool:
    """Whether a file's own plan must stay: it places a state, or unknown code may hold its addresses."""
    places_state = any(tensor.variable and index in offsets for index, tensor in enumerate(subgraphs[0].tensors))
    return places_state or bool(offsets and foreign_types(subgraphs))


def tensor_sizes(subgraph: Subgraph) -> dict[int, int]:
    """The bytes of each tensor that can be planned. Constants stay in the file, and states and handles in the tail."""
    written = {*subgraph.inputs, *(index for operator in subgraph.operators for index in operator.outputs)}
    # Old converters leave the shapes of a custom operation's outputs to its kernel.
    custom = {index for operator in subgraph.operators if operator.custom for index in operator.outputs}
    sizes = {}
    for index in sorted((written | scratch_tensors(subgraph)) - {OMITTED}):
        tensor = subgraph.tensors[index]
        elsewhere = tensor.data is not None or tensor.variable or tensor.dtype.hasobject
        if not elsewhere and elements(tensor) and (tensor.shape or index not in custom):
            sizes[index] = stored_bytes(tensor)
    return sizes


def scratch_sizes(operator: Operator, tensors: Sequence[FileTensor], target: MicroTarget = HOST) -> Sequence[int]:
    """What the operator's kernel asks for while it runs. For several cores, it is the most that any one needs."""
    call = KernelCall(operator, tensors)
    return max((kernel_buffers(call, each).scratch for each in target.covered), key=sum)


def kernel_buffers(call: KernelCall, target: MicroTarget) -> KernelBuffers:
    if target.kernels == CMSIS_NN:
        return cmsis_nn.buffers(call, target.core.simd)
    return esp_nn.buffers(call) if target.kernels == ESP_NN else reference.buffers(call)

"""Matches the kernels of ONNX Runtime's optimised graph to the operations of the model's file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from engine.common.quantities import counted, duration
from engine.ir import Graph, Node, Shape
from engine.timing.formats.samples import Sample, another_model, file_indices, table_of
from engine.timing.record import Record
from engine.timing.table import ExecTime

FUSED_TYPES = {"FusedConv": "Conv", "NhwcFusedConv": "Conv", "FusedGemm": "Gemm", "FusedMatMul": "MatMul"}
# The kernels that it adds between layouts, devices and precisions.
GLUE = re.compile(r"Reorder|Memcpy|Transpose$|Reshape$|Cast$|(De)?[qQ]uantizeLinear$")
INTEGER = re.compile(r"^QLinear|^QGemm|Integer|^DynamicQuantizeMatMul|NBits")
CHANNEL_BLOCK = 16  # the blocked layout pads channels to a multiple of this, at most
FUSION_DEPTH = 3  # how far a kernel's name can be from the operation that does its work, as in Conv+Add+Relu
MATCHED_PRODUCTS = 0.9  # the optimiser may remove a few convolutions and products, as duplicates


@dataclass(eq=False)
class ProfiledNode:
    """One node of ONNX Runtime's own graph, at one set of shapes."""

    name: str
    type: str
    node_index: int
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    blank: Record
    samples_us: list[float] = field(default_factory=list)

    @property
    def identity(self) -> tuple[str, int]:
        return self.name, self.node_index


def exact_times(kernels: Sequence[ProfiledNode], graph: Graph) -> tuple[ExecTime, list[ProfiledNode]]:
    """Records that add up to the profile's run, and the kernels that were timed at other shapes than the model has."""
    matcher = _Matcher(graph)
    matches = matcher.match(kernels)
    if (evidence := _mismatch(kernels, matches, graph)) is None:
        matched = {kernel.identity for kernel in matches}
        resized = [kernel for kernel in kernels if kernel not in matches and kernel.identity in matched]
        once = {kernel.identity: kernel for kernel in kernels if kernel in matches or kernel.identity not in matched}
        return _table(list(once.values()), matches, graph), resized
    is_resizable = any(graph.operands[index].signature for index in graph.inputs)
    if is_resizable and _mismatch(kernels, _Matcher(graph, any_shape=True).match(kernels), graph) is None:
        note = "The profile was taken at other input shapes, so its times are filed by size. Plan at its shapes."
        return ExecTime(notes=[note]), list(kernels)
    raise another_model(graph, evidence)


class _Matcher:
    def __init__(self, graph: Graph, any_shape: bool = False) -> None:
        self.graph, self.any_shape = graph, any_shape
        self.free = {file_indices(node)[0]: node for node in reversed(list(graph.nodes()))}
        self.is_qdq = any(_bare(operation.type) == "DequantizeLinear" for operation in graph.operations.values())
        self.by_name: dict[str, list[Node]] = defaultdict(list)
        self.unnamed: list[Node] = []
        for position, (_, node) in enumerate(sorted(self.free.items())):
            origin = (node.operation.origins or [node.operation])[0]
            # It names an unnamed node by its type and its position among the nodes that are not constants.
            self.by_name[origin.name or f"{_bare(origin.type)}_{position}"].append(node)
            self.unnamed += [] if origin.name else [node]
        for node in graph.nodes():  # some fused kernels are named after the tensor that they write
            for operand in filter(None, node.outputs):
                self.by_name[operand.name].append(node)

    def match(self, kernels: Sequence[ProfiledNode]) -> dict[ProfiledNode, Node]:
        """The surest evidence is used first: a whole name, then the name that a fusion extended, then the shapes."""
        matches: dict[ProfiledNode, Node] = {}
        done = set()
        for candidates in (self._named, self._fused, self._alike):
            for kernel in sorted(kernels, key=lambda kernel: kernel.node_index):
                fitting = (node for node in candidates(kernel) if self._is_free(node) and self._fits(kernel, node))
                if kernel.identity not in done and (node := next(fitting, None)):
                    matches[kernel] = self.free.pop(file_indices(node)[0])
                    done.add(kernel.identity)
        return matches

    def _named(self, kernel: ProfiledNode) -> Iterator[Node]:
        return (node for node in self.by_name.get(kernel.name, ()) if self._same_work(kernel, node))

    def _fused(self, kernel: ProfiledNode) -> Iterator[Node]:
        """`dense/MatMulAddFusion`, `fused Conv_0` and `relu_output_nchwc` all hold a name from the file."""
        name = kernel.name.removeprefix("fused ")
        ends = [len(name), *(cut.start() for cut in reversed(list(re.finditer("[/_]", name[:1000]))))]
        for node in chain.from_iterable(self.by_name.get(name[:end], ()) for end in ends):
            yield from (near for near in self._with_producers(node) if self._same_work(kernel, near))
            if not GLUE.match(kernel.type) and not _is_product(kernel.type):
                yield node

    def _alike(self, kernel: ProfiledNode) -> Iterator[Node]:
        """Some optimisers make up a new name. A product is still known by its shapes, and so is an unnamed node."""
        for node in self.graph.nodes() if _is_product(kernel.type) else self.unnamed:
            if kernel.inputs and self._same_work(kernel, node) and self._holds(kernel, node, kernel.inputs[0]):
                yield node

    def _with_producers(self, node: Node) -> list[Node]:
        nodes = level = [node]
        for _ in range(FUSION_DEPTH):
            earlier = (index for each in level for index in self.graph.predecessors[each.index])
            level = [each for each in map(self.graph.node, earlier) if self._is_free(each)]
            nodes = nodes + level
        return nodes

    def _same_work(self, kernel: ProfiledNode, node: Node) -> bool:
        """A float operation becomes an integer kernel only where the model quantises its inputs."""
        type = node.operation.origins[0].type if node.operation.origins else node.type
        theirs, ours = bool(INTEGER.search(kernel.type)), bool(INTEGER.search(_bare(type)))
        return _family(kernel.type) == _family(type) and (theirs == ours or (theirs and self.is_qdq))

    def _is_free(self, node: Node) -> bool:
        return file_indices(node)[0] in self.free

    def _fits(self, kernel: ProfiledNode, node: Node) -> bool:
        return not kernel.outputs or self._holds(kernel, node, kernel.outputs[0])

    def _holds(self, kernel: ProfiledNode, node: Node, shape: Shape) -> bool:
        """Sizes are compared, since the optimiser flattens tensors and changes their layout."""
        if self.any_shape or node.dynamic or math.prod(shape) in {operand.size for operand in node.operands}:
            return True
        return kernel.name.endswith("nchwc") and any(
            len(shape) == len(own) == 4 and shape[2:] == own[2:] and 0 <= shape[1] - own[1] < CHANNEL_BLOCK
            for own in (operand.shape for operand in node.operands)
        )


def _bare(type: str) -> str:
    return type.rpartition(".")[2]


def _family(type: str) -> str:
    """`Conv` for `FusedConv` and `QLinearConv`, and `MatMul` for every matrix product."""
    bare = _bare(type)
    if re.search("Gemm|MatMul", bare):
        return "MatMul"
    return re.sub(r"^(Nhwc|Fused|QLinear)+|Integer$", "", bare)


def _is_product(type: str) -> bool:
    return _family(type) in ("Conv", "ConvTranspose", "MatMul")


def _mismatch(kernels: Sequence[ProfiledNode], matches: dict[ProfiledNode, Node], graph: Graph) -> str | None:
    """What shows that the profile is another model's, if anything does."""
    from engine.passes import simplify

    matched = {kernel.identity for kernel in matches}
    working = {kernel.identity: kernel for kernel in kernels if kernel in matches or not GLUE.match(kernel.type)}
    products = [kernel for kernel in working.values() if _is_product(kernel.type)]
    for group, share in ((products, MATCHED_PRODUCTS), (list(working.values()), 0.5)):
        strays = [kernel for kernel in group if kernel.identity not in matched]
        if len(strays) > (1 - share) * len(group):
            return f"it has {counted(len(strays), 'kernel')} that match no operation, such as {strays[0].name!r:.60}"
    if not matches:
        return "it has no kernel that matches an operation"
    simplified = simplify(graph)[-1].graph
    quantizes = any(_bare(operation.type) == "QuantizeLinear" for operation in simplified.operations.values())
    if quantizes and not any("Quantize" in kernel.type or INTEGER.search(kernel.type) for kernel in kernels):
        return "it quantises nothing, and the model does"
    if any("Attention" in kernel.type for kernel in kernels):  # one such kernel stands for five products
        return None
    timed = {file_indices(node)[0] for node in matches.values()}
    planned = [node for node in simplified.nodes() if _is_product(node.type)]
    untimed = [node for node in planned if timed.isdisjoint(file_indices(node))]
    if len(untimed) > (1 - MATCHED_PRODUCTS) * len(planned):
        return f"it has no kernel for {counted(len(untimed), 'operation')} of the model, such as {untimed[0]}"
    return None


def _table(kernels: Sequence[ProfiledNode], matches: dict[ProfiledNode, Node], graph: Graph) -> ExecTime:
    """A kernel with no operation counts towards the one that ran before it. An operation with no kernel is free."""
    from engine.passes import simplify

    nodes = list(simplify(graph)[-1].graph.nodes())
    planned = {index for node in nodes for index in file_indices(node)}
    owners = [kernel for kernel in kernels if kernel in matches and file_indices(matches[kernel])[0] in planned]
    if not owners:
        return ExecTime()
    extra_us = dict.fromkeys(owners, 0.0)
    owner = owners[0]
    for kernel in kernels:
        if kernel in extra_us:
            owner = kernel
        else:
            extra_us[owner] += median(kernel.samples_us)
    by_index = {file_indices(matches[kernel])[0]: kernel for kernel in owners}
    samples = [
        Sample(kernel.blank.backend, index, kernel.type, us + extra_us[kernel])
        for index, kernel in by_index.items()
        for us in kernel.samples_us
    ]
    absorbed, backend = [], owners[0].blank.backend
    for node in nodes:
        if own := [by_index[index] for index in file_indices(node) if index in by_index]:
            backend = own[0].blank.backend
        else:
            absorbed.append(node)
            samples.append(Sample(backend, file_indices(node)[0], node.type, 0))
    times = table_of(graph, samples)
    if absorbed:
        times.notes += (
            f"ONNX Runtime fused or removed {counted(len(absorbed), 'operation')}, such as {absorbed[0]}. "
            "Each has the time 0, and its work counts in the kernel that took it in.",
        )
    if added := len(kernels) - len(owners):
        times.notes += (
            f"{counted(added, 'kernel')} with no operation in the plan, such as changes of layout, took "
            f"{duration(sum(extra_us.values()))}. Each counts towards the operation that ran before it.",
        )
    return times

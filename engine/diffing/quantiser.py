"""What a quantiser does when it is told to leave some of A's nodes alone, as far as B shows it.

A tensor stays rounded while any node asks for that: its writer, or one of its readers. So to free a tensor, the nodes
on both sides must be left alone. These are the rules of onnxruntime's QDQ quantiser.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from engine.diffing.encodings import Encoding
from engine.diffing.hybrid import NOWHERE, Hybrid, Mix, Place, RepairStage
from engine.diffing.links import Link
from engine.diffing.steps import CONVERSION, Layer, plain_type
from engine.diffing.tally import Tally
from engine.inputs.checking import is_floating
from engine.ir import Graph, OperandIndex, Origin
from engine.ops import traits_of

# These ask for nothing. They hand on their input's scale, if it has one.
PASSIVE = {
    *("AveragePool", "Clip", "Flatten", "Gather", "GatherElements", "MaxPool", "Relu", "Reshape", "Resize"),
    *("Slice", "Squeeze", "TopK", "Transpose", "Unsqueeze", "Where"),
}


class Quantiser:
    def __init__(self, hybrid: Hybrid, inputs: Mapping[Link, Layer], tallies: Mapping[tuple[int, int], Tally]) -> None:
        """`inputs` has B's port for each input."""
        self._stages = [stage for stage in hybrid.stages if stage.pair]
        self._inputs, self._tallies = hybrid.inputs, tallies
        self._encodings = {link: _rounding(link, port) for link, port in inputs.items()}
        self._readers: dict[Link, list[RepairStage]] = defaultdict(list)
        self._writers = {link: stage for stage in self._stages for link in stage.writes}
        for stage in self._stages:
            self._encodings |= {link: _rounding(link, _layers(stage)[-1]) for link in stage.writes}
            for link in stage.reads:
                self._readers[link].append(stage)
        self._passive = set(filter(self._is_passive, self._stages))
        self.asking = {x.place: x for x in self._stages if x not in self._passive and self._asks(x)}
        integer_ports = (
            stage for stage in hybrid.stages if not stage.pair and not is_floating(stage.writes[0].b.dtype)
        )
        self._delivered = {link for stage in integer_ports for link in stage.reads}  # the caller takes integers

    def mix(self, excluded: Collection[Place]) -> Mix:
        """The model that quantising again would give."""
        as_b = self.asking.keys() - set(excluded)
        rounded: dict[tuple[Place, int], Encoding] = {}

        def wanted(link: Link) -> Encoding | None:
            asked = link in self._delivered or any(reader.place in as_b for reader in self._readers[link])
            return self._encodings[link] if asked and is_floating(link.a.dtype) else None

        marked = {link for link in self._inputs if wanted(link)}
        rounded |= {(NOWHERE, n): x for n, link in enumerate(self._inputs) if (x := wanted(link))}
        passing = set()
        for stage in self._stages:
            if stage in self._passive and not marked.isdisjoint(stage.reads):
                passing.add(stage.place)
            if stage.place in as_b or stage.place in passing:
                marked.update(link for link in stage.writes if self._encodings[link])
                continue
            for position, link in enumerate(stage.writes):
                if encoding := wanted(link):
                    rounded[stage.place, position] = self._calibrated(stage, encoding)
        return Mix(as_b | passing, rounded)

    def askers(self, stage: RepairStage) -> frozenset[Place]:
        """The nodes that keep its results rounded."""
        found, waiting = {stage}, [link for link in stage.writes if self._encodings.get(link)]
        while waiting:
            for reader in self._readers[waiting.pop()]:
                if reader not in found and reader in self._passive:
                    waiting += reader.writes
                found.add(reader)
        return frozenset(each.place for each in found if each.place in self.asking)

    def _is_passive(self, stage: RepairStage) -> bool:
        lead = _layers(stage)[0]
        in_qdq = not lead.lead.quantized and lead.weights is None
        return in_qdq and plain_type(lead.lead) in PASSIVE and any(map(self._encodings.get, stage.writes))

    def _asks(self, stage: RepairStage) -> bool:
        """Whether B has the node in integers, or rounds every real tensor around it."""
        layer = _layers(stage)[0]
        side, lead = layer.side, layer.lead
        constants = [side.stored_as(x) for x in layer.constants]
        if lead.quantized or traits_of(lead.type).quantized or any(x.index in side.encodings for x in constants):
            return layer.family != CONVERSION
        real = [link for link in (*stage.b.reads, *stage.writes) if is_floating(link.a.dtype)]
        return bool(real) and all(map(self._encodings.get, real))

    def _calibrated(self, stage: RepairStage, encoding: Encoding) -> Encoding:
        """A result that had its input's range, or a Softmax's, now gets one from its own values."""
        tally = self._tallies.get(stage.pair.key) if stage.pair else None
        lead = _layers(stage)[0].lead
        had_own = stage not in self._passive and lead.type not in ("Softmax", "Gather", "Split")
        return encoding if had_own or lead.quantized or tally is None else encoding.narrowed(tally.low, tally.high)


def nodes_of(stage: RepairStage) -> Iterator[Origin]:
    """A's nodes to name for a stage: its own, and those that compute its real constants."""
    assert stage.pair is not None
    for layer in stage.pair.a:
        if layer is stage.pair.a[0] or layer.family != "clamp":  # a clamp goes with what it follows
            for constant in layer.constants:
                yield from _makers(layer.side.model, constant.index)
            lead = layer.lead
            yield (lead.operation.origins or [Origin(int(lead.index), lead.type, lead.operation.name)])[0]


def _makers(model: Graph, constant: OperandIndex) -> Iterator[Origin]:
    waiting, seen = [constant], set()
    while waiting:
        index = waiting.pop()
        if index in model.defs and index not in seen and is_floating(model.operands[index].dtype):
            seen.add(index)
            operation = model.operations[model.defs[index]]
            waiting += operation.reads
            if operation.reads and operation.type not in ("ConstantOfShape", "Identity", "tflite.Dequantize"):
                yield from operation.origins[:1]


def _layers(stage: RepairStage) -> tuple[Layer, ...]:
    assert stage.pair is not None
    return stage.pair.b


def _rounding(link: Link, writer: Layer) -> Encoding | None:
    """How B rounds a tensor: as it writes it, or in a conversion that reads it."""
    conversions = (x for x in writer.after if x.family == CONVERSION and link.b.index in x.lead.operation.reads)
    found = (link.sides[1].encodings.get(link.b.index), writer.encoding, *(x.encoding for x in conversions))
    return next(filter(None, found), None)

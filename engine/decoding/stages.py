"""Plans a decoder's two graphs so that they keep each cache in the same place."""

from collections.abc import Mapping
from typing import Any

from engine.backends.lengths import Lengths
from engine.decoding.graphs import DecoderGraph
from engine.ir import OperandIndex
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.runtime.session import Session


class DecoderStage:
    """One of a decoder's two plans, with what its inputs and outputs mean."""

    def __init__(self, source: DecoderGraph, plan: Plan) -> None:
        self.plan, self.ports, self.tokens = plan, source.ports, source.tokens
        self.session = Session(plan)  # the plan's own is for runs that bring their own caches
        inputs = {operand.name: operand for operand in map(plan.model.operands.__getitem__, plan.model.inputs)}
        self.inputs = {inputs[operand.name]: meaning for operand, meaning in self.ports.meanings.items()}
        kept = {plan.graph.operands[index].name: index for index in plan.lowered.caches}
        caches = self.ports.caches.items()
        self.kept: dict[str, OperandIndex] = {name: kept[x.past.name] for name, x in caches if x.past.name in kept}
        self.carried = {name: inputs[cache.past.name] for name, cache in caches if name not in self.kept}
        self.lengths = Lengths(plan.model.symbols)

    def memory_of(self, cache: str) -> str | None:
        return self.plan.lowered.homes[self.kept[cache]].name if cache in self.kept else None


def plan_stages(
    prompt: DecoderGraph, token: DecoderGraph, options: Mapping[str, Any]
) -> tuple[DecoderStage, DecoderStage]:
    """Prefill and decode. A cache that they cannot keep in the same memory is carried by both."""
    prefill, decode = _planned(prompt, token, options)
    if apart := _apart(prefill, decode):
        return _planned(prompt.carrying(apart), token.carrying(apart), options)
    return prefill, decode


def _planned(
    prompt: DecoderGraph, token: DecoderGraph, options: Mapping[str, Any]
) -> tuple[DecoderStage, DecoderStage]:
    """Decode is planned first, and prefill extends each cache on the backend that decode chose for it."""
    decode = DecoderStage(token, compile(token.graph, **options))
    if prompt.graph is token.graph:
        return decode, decode
    options = {**options, "backends": decode.plan.options.backends, "times": decode.plan.options.times}
    if prompt.graph.subgraph != token.graph.subgraph:  # indices name the operations of one signature
        options["pins"] = {key: name for key, name in decode.plan.options.pins.items() if isinstance(key, str)}
    prefill = DecoderStage(prompt, compile(prompt.graph, **options))
    if _apart(prefill, decode):
        pins = dict(prefill.plan.options.pins)
        for name in prefill.kept.keys() & decode.kept.keys():
            (ours,), (theirs,) = (stage.plan.graph.uses[stage.kept[name]] for stage in (prefill, decode))
            if (backend := decode.plan.lowered.backends[theirs].name) in prefill.plan.candidates.times[ours]:
                pins[int(ours)] = backend
        prefill = DecoderStage(prompt, prefill.plan.replan(pins=pins))
    return prefill, decode


def _apart(prefill: DecoderStage, decode: DecoderStage) -> set[str]:
    """The caches that the two plans do not keep in the same memory."""
    return {name for name in decode.ports.caches if prefill.memory_of(name) != decode.memory_of(name)}

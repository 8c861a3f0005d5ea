"""Finds the backends that can run an operation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from engine.backends import Backend, Refusal, resolve
from engine.backends.choose import FALLBACKS
from engine.ir import Node, Role

# Can refuse an operation that a backend accepts: an ExecTime table may mark it as not implemented there.
Veto = Callable[[Node, Backend], Refusal | None]


@dataclass(frozen=True)
class Support:
    """The backends that may take an operation, and why the others that were asked may not."""

    able: tuple[Backend, ...]
    refusals: Mapping[str, Refusal]


def support(node: Node, chosen: Sequence[Backend], veto: Veto | None = None) -> Support:
    """The chosen backends that can run it; if there are none, the first fallback that can."""
    refusals: dict[str, Refusal] = {}

    def accepts(backend: Backend) -> bool:
        refusal = _storage_refusal(node, backend) or backend.refusal(node) or (veto and veto(node, backend))
        if refusal:
            refusals[backend.name] = refusal
        return not refusal

    # Choosing a fallback backend changes nothing: it only takes what the others refuse.
    able = tuple(backend for backend in chosen if not backend.fallback and accepts(backend))
    able = tuple(backend for backend in able if backend.places)[:1] or able  # an NPU comes before its CPU
    if not able:
        able = (next(filter(accepts, map(resolve, FALLBACKS))),)
    return Support(able, refusals)


def _storage_refusal(node: Node, backend: Backend) -> Refusal | None:
    if backend.on_host:
        return None
    for operand in node.operands:
        if operand.dynamic:
            return Refusal(f"the size of {operand.index} is known only at run time, so it lives on the host")
        if operand.role is Role.STATE and not backend.emulated:
            return Refusal(f"{operand.index} is a state, which lives on the host")
    return None

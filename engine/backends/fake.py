"""The backend of last resort. It takes what no other backend can run, so that any model can be planned and drawn.

It has no kernels of its own: an operation on it runs only once the user has registered a function for its type.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from engine.backends import reference
from engine.backends.base import Call, Kernel, Rates, Refusal
from engine.backends.host import HostBackend
from engine.backends.numpy import dispatch
from engine.backends.numpy.registry import Prepared
from engine.backends.numpy.units import host_kernel
from engine.common.progress import Progress
from engine.errors import OptionError, UnimplementedError
from engine.ir import Node

MOST_NAMED = 8

_functions: dict[str, Callable[..., Any]] = {}


def register(type: str, function: Callable[..., Any]) -> None:
    """Say how to compute an operation that no backend knows. This also applies to plans that already exist.

    `function` gets the input arrays by position and, by keyword, the attributes that it has parameters for.
    It returns an array, or a tuple of them.
    """
    if not callable(function):
        raise OptionError(f"What is registered for {type!r} must be a function of the operation's inputs.")
    _functions[type] = function


class FakeBackend(HostBackend):
    name = "fake"
    identity = "the user's functions"
    fallback = runs_user_functions = True
    rates = Rates(gflops=10, memory_gbps=5, launch_us=20, link_gbps=10, link_us=2)

    def refusal(self, node: Node) -> Refusal | None:
        return None

    def compile(self, calls: Sequence[Call], progress: Progress) -> list[Kernel]:
        self.require_kernels(call.unit.lead for call in calls)
        return [host_kernel(call, prepare) for call in calls]

    def require_kernels(self, nodes: Iterable[Node]) -> None:
        lacking = [inner for node in nodes for inner in _unclaimed(node) if _function_for(inner) is None]
        if lacking:
            named = ", ".join(map(str, lacking[:MOST_NAMED]))
            more = f" and {len(lacking) - MOST_NAMED} more" if len(lacking) > MOST_NAMED else ""
            raise UnimplementedError(
                f"The model can be planned but not run: unimplemented on every backend are {named}{more}. "
                f"Give each type a numpy function, as in engine.register({lacking[0].type!r}, function)."
            )


def _function_for(node: Node) -> Callable[..., Any] | None:
    """A type may be registered with its domain or without."""
    return _functions.get(node.type) or _functions.get(node.type.rpartition(".")[2])


def _is_control_flow(node: Node) -> bool:
    """Whether numpy could run the operation itself, but not everything inside its bodies."""
    return bool(node.operation.bodies) and dispatch.refusal(node, lambda inside: None) is None


def _unclaimed(node: Node) -> Iterator[Node]:
    if not _is_control_flow(node):
        yield node
        return
    for body in node.operation.bodies.values():
        for inside in filter(reference.refusal, body.nodes()):
            yield from _unclaimed(inside)


def prepare(node: Node) -> Prepared:
    if _is_control_flow(node):
        return dispatch.prepare(
            node, lambda inside: (prepare if reference.refusal(inside) else reference.prepare)(inside)
        )

    def run(*inputs: Any, out: Any = None) -> Any:
        function: Any = _function_for(node)  # looked up in each run, since the user may register another
        results = function(*map(_read_only, inputs), **_named_by(function, node.attributes))
        return tuple(results) if isinstance(results, list) and len(node.outputs) > 1 else results

    return dispatch.finished(Prepared(run), node)


def _read_only(value: Any) -> Any:
    """Other operations may still need an input, so a function that writes to one is stopped."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _named_by(function: Callable[..., Any], attributes: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(function, np.ufunc) or inspect.isbuiltin(function):
        return {}
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return attributes
    return {name: value for name, value in attributes.items() if name in parameters}

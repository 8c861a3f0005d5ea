"""Glassrun: an inference runtime that you can see through.

The names in `__all__` are the public interface, described in docs/python.md. What lies below them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from engine.errors import GlassrunError

if TYPE_CHECKING:
    from engine.backends.fake import register
    from engine.decoding.decoder import Decoder, decoder
    from engine.diffing.comparing import diff
    from engine.diffing.verify import verify
    from engine.examples import example
    from engine.fitting.fit import fit
    from engine.fitting.rewriting import rewrite
    from engine.frontend.builder import GraphBuilder
    from engine.frontend.loading import load
    from engine.inputs import random_inputs
    from engine.ir import Graph
    from engine.measure.profiler import profile
    from engine.memory import Lifespan, TensorPool
    from engine.partition import Partition, partitions
    from engine.plan.compiling import compile
    from engine.plan.plan import Plan
    from engine.plan.saving import open_plan
    from engine.runtime.trace import Trace
    from engine.timing import ExecTime

__version__ = "0.2.0"

# Each is imported on first use: child processes and small commands need little of the engine, and start at once.
_MODULES = {
    "Decoder": "decoding.decoder",
    "ExecTime": "timing",
    "Graph": "ir",
    "GraphBuilder": "frontend.builder",
    "Lifespan": "memory",
    "Partition": "partition",
    "Plan": "plan.plan",
    "TensorPool": "memory",
    "Trace": "runtime.trace",
    "compile": "plan.compiling",
    "decoder": "decoding.decoder",
    "diff": "diffing.comparing",
    "example": "examples",
    "fit": "fitting.fit",
    "load": "frontend.loading",
    "open_plan": "plan.saving",
    "partitions": "partition",
    "profile": "measure.profiler",
    "random_inputs": "inputs",
    "register": "backends.fake",
    "rewrite": "fitting.rewriting",
    "verify": "diffing.verify",
}
__all__ = sorted([*_MODULES, "GlassrunError", "onnx_backend"])


def __getattr__(name: str) -> Any:
    if name == "onnx_backend":
        return import_module("engine.onnx_backend")
    if name not in _MODULES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(f"engine.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

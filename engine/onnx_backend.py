"""ONNX's Backend API, so that the standard suite and tools written for it run against Glassrun.

outputs = engine.onnx_backend.prepare(model, backends=["numpy"]).run([array])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from engine.errors import GlassrunError, InputError, OptionError
from engine.frontend.loading import load
from engine.ops.onnx_schema import NEWEST, type_proto
from engine.plan.compiling import compile
from engine.plan.plan import Plan

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Inputs = Mapping[str, Any] | Sequence[Any] | np.ndarray


class PreparedModel(base.BackendRep):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._outputs = base.namedtupledict("Outputs", plan.model.output_names)

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs go by name or in the model's order. Outputs come in its order, and can be indexed by name too."""
        outputs = self.plan.run({name: _value(given) for name, given in self._named(inputs).items()})
        return self._outputs(*(outputs[name] for name in self.plan.model.output_names))

    def _named(self, inputs: Inputs) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        names = [self.plan.model.operands[index].name for index in self.plan.model.inputs]
        if len(values) != len(names):
            raise InputError(f"The model takes {len(names)} inputs ({', '.join(names)}) but was given {len(values)}.")
        return dict(zip(names, values, strict=True))


def _value(given: Any) -> Any:
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given


def supports_device(device: str) -> bool:
    """Inputs and outputs are always on the CPU. `backends=` chooses where the work is done."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the model opens, and every operation has a backend that can run it."""
    try:
        plan = prepare(model, device, **options).plan
    except GlassrunError:
        return False
    return not any(backend.runs_user_functions for backend in plan.lowered.backends.values())


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """`options` are those of `engine.compile`."""
    if not supports_device(device):
        raise OptionError(f"There is no device {device!r}. Use 'CPU', with backends=['opencl'] for a GPU.")
    # ONNX's test runner hands each case's tolerances to the backend too.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return PreparedModel(compile(load(model), **options))


def run_model(model: onnx.ModelProto, inputs: Inputs, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int = NEWEST,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one operation on the inputs that it does not omit. The outputs' types are inferred."""
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise InputError(f"This {node.op_type} takes {len(names)} inputs but was given {len(inputs)}.")
    arrays = {name: np.asarray(_value(given)) for name, given in zip(names, inputs, strict=True)}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_value_info(name, type_proto(x.shape, x.dtype)) for name, x in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
    return run_model(model, arrays, device, **options)

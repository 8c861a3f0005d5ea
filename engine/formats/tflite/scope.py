"""Translates a subgraph into the IR. Operand %n is its n-th tensor, and operation @n its n-th operator."""

from dataclasses import replace

import numpy as np
from onnx import defs

from engine.common import limits
from engine.errors import GraphError, ModelError
from engine.formats.module_names import from_tensor_name
from engine.formats.tflite import filters
from engine.formats.tflite.custom_options import attributes_of
from engine.formats.tflite.npu import with_plain_dataflow
from engine.formats.tflite.records import OMITTED, FileTensor, Model, Operator
from engine.formats.tflite.site import CUSTOM_TRANSLATORS, TRANSLATORS, Site, Translated, UntranslatableError
from engine.formats.tflite.variables import Key, handles, loop_handles, variables, widened_states
from engine.ir import (
    PERMUTE,
    UNKNOWN,
    Array,
    Graph,
    Layout,
    Operand,
    OperandIndex,
    Operation,
    OperationIndex,
    Origin,
    Role,
)
from engine.ir.order import running_order


class Translation:
    """A whole file. A subgraph is translated once, however many operations call it."""

    def __init__(self, model: Model, entry_point: int) -> None:
        self.model = model
        self.entry_point = entry_point
        self.notes = dict.fromkeys(model.notes)
        self._graphs: dict[int, Graph] = {}
        self._callers: list[int] = []
        # The number of operations in each subgraph, counting a called subgraph once for each call.
        self._operation_counts = [len(subgraph.operators) for subgraph in model.subgraphs]

    def graph(self, number: int) -> Graph:
        if not 0 <= number < len(self.model.subgraphs) or number in self._callers:
            raise ValueError(f"it calls subgraph {number}, which is missing or calls it in turn")
        if number not in self._graphs:
            self._callers.append(number)
            limits.check_limit("The depth of nested graphs", len(self._callers), limits.NESTING)
            self._graphs[number] = SubgraphTranslation(self, number).graph()
            self._callers.pop()
        for caller in self._callers[-1:]:
            self._operation_counts[caller] += self._operation_counts[number]
            limits.check_limit("The number of operations", self._operation_counts[caller], limits.OPERATIONS)
        return self._graphs[number]


class SubgraphTranslation:
    def __init__(self, translation: Translation, number: int) -> None:
        self.translation = translation
        subgraph = with_plain_dataflow(translation.model.subgraphs[number])
        self.subgraph = subgraph = filters.with_unpacked_shapes(subgraph)
        self.orders = filters.stored_orders(subgraph)
        self.added: list[Operation] = []
        self.written = {*subgraph.inputs, *(index for each in subgraph.operators for index in each.outputs)}
        self.operands = {OperandIndex(n): self._operand(n, tensor) for n, tensor in enumerate(subgraph.tensors)}
        self.states: dict[int, OperandIndex] = {}  # by the handle of a resource variable
        self.is_body = number != translation.entry_point
        self._add_states()

    def graph(self) -> Graph:
        operations = [self._operation(n, operator) for n, operator in enumerate(self.subgraph.operators)]
        kept = {operation.index: operation for operation in (*operations, *self.added) if operation}
        inputs = tuple(map(OperandIndex, self.subgraph.inputs))
        outputs = tuple(self.states.get(index, OperandIndex(index)) for index in self.subgraph.outputs)
        if len(set(inputs)) < len(inputs):
            raise GraphError("The model lists one tensor twice among its inputs. Convert it again.")
        self._make_names_unique(inputs, "input")
        self._make_names_unique(outputs, "output")
        touched = {*inputs, *outputs, *(index for each in kept.values() for index in each.inputs + each.outputs)}
        operands = {index: operand for index, operand in self.operands.items() if index in touched}
        return Graph(
            operands,
            running_order(operands, kept),
            inputs,
            outputs,
            tuple(self.operands[index].name for index in outputs),
            name=self.subgraph.name or "main",
            format=self.translation.model.format,
        )

    def operand(self, tensor: int) -> OperandIndex | None:
        return None if tensor == OMITTED else self.states.get(tensor, OperandIndex(tensor))

    def assume_rank(self, number: int, rank: int) -> FileTensor:
        """Give a tensor that declares no shape this many free dimensions."""
        tensor = replace(self.subgraph.tensors[number], shape=(1,) * rank, signature=(UNKNOWN,) * rank)
        self.operands[OperandIndex(number)] = self._operand(number, tensor)
        return tensor

    def filters(self, operator: Operator) -> OperandIndex:
        """A convolution's filters in ONNX's order. A Transpose is added only if they are not constant."""
        source, order = OperandIndex(operator.inputs[filters.FILTERS]), filters.ORDERS[operator.type]
        if source in self.orders:
            return source
        index = self.add(filters.reordered(self.operands[source], order))
        if self.operands[source].role is not Role.CONSTANT:
            self.operands[index] = replace(self.operands[index], role=Role.TENSOR, data=None, signature=None)
            number = OperationIndex(len(self.subgraph.operators) + len(self.added))
            self.added.append(Operation(number, "Transpose", (source,), (index,), {"perm": order}))
        return index

    def add(self, operand: Operand) -> OperandIndex:
        index = OperandIndex(len(self.operands))
        self.operands[index] = replace(operand, index=index)
        return index

    def _operand(self, number: int, tensor: FileTensor) -> Operand:
        role, data, shape, signature = Role.TENSOR, None, tensor.shape, None
        if tensor.variable and number not in self.written:
            role, data = Role.STATE, _zeros(tensor) if tensor.data is None else tensor.data
        elif number not in self.written and (tensor.data is not None or tensor.unreadable or 0 in shape):
            role, data = Role.CONSTANT, _zeros(tensor) if 0 in shape else tensor.data
        elif tensor.signature:
            # Where a dimension is free the file has a 1 for it, which is a placeholder; any other size is a default.
            shape = tuple(free if extent == 1 else extent for extent, free in zip(shape, tensor.signature, strict=True))
            if number in self.subgraph.inputs:
                signature = tuple("?" if extent < 0 else extent for extent in tensor.signature)
        image = Layout.NCHW if self.subgraph.channels_first else Layout.NHWC
        layout = image if len(shape) == 4 and role is Role.TENSOR else Layout.PLAIN
        operand = Operand(
            OperandIndex(number), tensor.name, shape, tensor.dtype, role, layout, tensor.quantization, data, signature
        )
        if number in self.orders and len(shape) == len(self.orders[number]):
            return filters.reordered(operand, self.orders[number])
        return operand

    def _add_states(self) -> None:
        for tensor, state in widened_states(self.subgraph).items():
            self.written.discard(tensor)
            self.operands[OperandIndex(tensor)] = self._operand(tensor, state)
        if self.is_body:  # a body receives the state itself, and updates it in place
            given = (index for index in self.subgraph.inputs if self.subgraph.tensors[index].dtype.hasobject)
            self.states.update({index: OperandIndex(index) for index in given})
        else:
            self._add_variables()
        for handle, result in loop_handles(self.translation.model, self.subgraph):
            if handle in self.states:
                self.states[result] = self.states[handle]

    def _add_variables(self) -> None:
        known = variables(self.translation.model, self.subgraph)
        first_handles: dict[Key, int] = {}
        for handle, key in handles(self.subgraph).items():
            if key in known and handle != OMITTED:
                index = self.states[handle] = OperandIndex(first_handles.setdefault(key, handle))
                self.written.discard(index)
                self.operands[index] = self._operand(index, known[key])

    def _make_names_unique(self, indices: tuple[OperandIndex, ...], kind: str) -> None:
        """Users address inputs and outputs by name, but a stripped file has no names."""
        taken = set()
        for position, index in enumerate(dict.fromkeys(indices)):
            name = self.operands[index].name or f"{kind}_{position}"
            while name in taken:
                name = f"{name}_{position}"
            taken.add(name)
            self.operands[index] = replace(self.operands[index], name=name)

    def _operation(self, number: int, operator: Operator) -> Operation | None:
        site = Site(self, operator)
        try:
            result = self._translated(site)
        except UntranslatableError as reason:
            if str(reason):
                self.translation.notes[f"{operator.type} cannot be run where {reason}."] = None
            result = _as_in_file(site)
            if self.is_body:
                self._forget_shapes(operator.outputs)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ModelError(
                f"Operation @{number}, {operator.type}, is malformed: {error}. Convert the model again."
            ) from error
        if result is None:
            return None
        outputs = tuple(None if n == OMITTED or n in self.states else OperandIndex(n) for n in operator.outputs)
        # Operators have no names of their own, and converters name the first output after the layer.
        name = next((self.operands[index].name for index in outputs if index is not None), "")
        # A model's outputs and a rewrite's tiles have names that say nothing, but their weights keep the layer's.
        weights = [self.operands[index] for index in result.inputs[1:2] if index is not None]
        module = from_tensor_name(name) or next((from_tensor_name(x.name) for x in weights if _is_matrix(x)), {})
        origin = Origin(number, operator.type, name, **module)
        return Operation(
            OperationIndex(number), result.type, result.inputs, outputs, result.attributes, name, (origin,)
        )

    def _forget_shapes(self, tensors: tuple[int, ...]) -> None:
        """In a loop, an unknown operator's output may change shape in each iteration, whatever the file declares."""
        for index in map(OperandIndex, set(tensors) - {OMITTED}):
            self.operands[index] = replace(self.operands[index], shape=(UNKNOWN,) * len(self.operands[index].shape))

    def _translated(self, site: Site) -> Translated | None:
        translator = (CUSTOM_TRANSLATORS if site.operator.custom else TRANSLATORS).get(site.operator.type)
        if translator is None:
            raise UntranslatableError
        for index in site.operator.inputs + site.operator.outputs:
            if index != OMITTED and (encoding := self.subgraph.tensors[index].unreadable):
                raise UntranslatableError(f"a tensor holds {encoding}")
        result = translator(site)
        if result and self.subgraph.channels_first and {"channels_last", "nearest_mode"} & result.attributes.keys():
            raise UntranslatableError("the graph is channels-first")
        return result


def _is_matrix(operand: Operand) -> bool:
    return operand.constant and operand.dtype != np.int32 and len(operand.shape) > 1


def _zeros(tensor: FileTensor) -> Array:
    """An array of zeros, or of the zero point for int8. It takes no memory until a run copies it."""
    zero = tensor.quantization.zero_point[0] if tensor.quantization and tensor.dtype == np.int8 else 0
    return np.broadcast_to(np.array(zero).astype(tensor.dtype), tensor.shape)


def _as_in_file(site: Site) -> Translated:
    """The operator unchanged, under a type that matches no built-in kernel. A user can register a kernel for it."""
    operator = site.operator
    if operator.custom_options is None:
        return Translated(f"tflite.{operator.type}", site.inputs, dict(operator.options))
    taken = defs.has(operator.type) or operator.type == PERMUTE or operator.type.startswith("tflite.")
    type = f"custom.{operator.type}" if taken else operator.type
    return Translated(type, site.inputs, attributes_of(operator.custom_options))

"""Reads an ONNX graph. It makes bodies self-contained, inlines the model's functions, and rewrites old forms."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from engine.common import limits
from engine.errors import ModelError
from engine.formats.module_names import from_node_name, from_torch_metadata, joined
from engine.formats.onnx.opsets import NodeDraft, modernize
from engine.formats.onnx.scope import OnnxNamespace
from engine.formats.onnx.tensors import TensorReader, checked_shape, dtype_of, read_type, text
from engine.ir import Array, Builder, Graph, OperandIndex, Operation, OperationIndex, Origin, Role
from engine.ops.onnx_schema import NEWEST

CONSTANT_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


@dataclass(frozen=True)
class Context:
    """What reading a list of nodes needs to know of the model and of the enclosing calls."""

    tensors: TensorReader
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str], onnx.FunctionProto] = field(default_factory=dict)  # by type and overload
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # the attributes of the call that we are in
    depth: int = 0
    nodes_read: "count[int]" = field(default_factory=lambda: count(1))

    def deeper(self, **changes: Any) -> "Context":
        limits.check_limit("The nesting of bodies and functions", self.depth + 1, limits.NESTING)
        return replace(self, depth=self.depth + 1, **changes)

    def calling(self, function: onnx.FunctionProto, attributes: Mapping[str, AttributeProto]) -> "Context":
        defaults = {text(attribute.name): attribute for attribute in function.attribute_proto}
        return self.deeper(
            opsets={**self.opsets, **read_opsets(function.opset_import)}, arguments={**defaults, **attributes}
        )

    def attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        """A node's attributes, with references to those of the enclosing call filled in."""
        given = {text(x.name): self.arguments.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute}
        return {name: attribute for name, attribute in given.items() if attribute is not None}


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def qualified(domain: str, name: str) -> str:
    return f"{_domain(domain)}.{text(name)}" if _domain(domain) else text(name)


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


class GraphReader:
    """Reads one graph. The file's n-th node becomes operation @n; those that a function adds come after the last."""

    def __init__(self, outer: OnnxNamespace | None = None) -> None:
        self.builder = Builder()
        self.scope = OnnxNamespace(self.builder, outer)
        self.inputs: list[OperandIndex] = []
        self.outputs: list[OperandIndex] = []
        self.spare = count()

    def read(self, proto: onnx.GraphProto, context: Context) -> None:
        scope = self.scope
        for value in (*proto.value_info, *proto.output, *proto.input):
            shape, dtype, signature = read_type(value.type)
            scope.declared[text(value.name)] = {"shape": shape, "dtype": dtype, "signature": signature}
        for tensor in proto.initializer:
            self._add_initializer(scope, text(tensor.name), tensor, context)
        for sparse in proto.sparse_initializer:
            self._add_initializer(scope, text(sparse.values.name), sparse, context)
        # Old exporters list every initializer as an input too.
        names = dict.fromkeys(text(value.name) for value in proto.input)
        self.inputs = [scope.define(name) for name in names if name not in scope.names]
        self.read_nodes(proto.node, scope, context)
        self.outputs = [scope.use(text(value.name)) for value in proto.output]

    def read_nodes(
        self, nodes: Sequence[onnx.NodeProto], scope: OnnxNamespace, context: Context, call: Origin | None = None
    ) -> None:
        if call is None:
            self.spare = count(len(nodes))
        computed = []
        for position, node in enumerate(nodes):
            limits.check_limit("The number of operations", next(context.nodes_read), limits.OPERATIONS)
            type = qualified(node.domain, node.op_type)
            if type == "Constant" and node.output:
                self._add_constant_node(scope, node, context)
            else:
                outputs = [text(name) for name in node.output]
                scope.expect(outputs)
                computed.append((node, type, outputs, call or _origin(position, type, node)))
        calls: Counter[str] = Counter()
        for node, type, outputs, origin in computed:
            function = context.functions.get((type, node.overload)) if context.functions else None
            if function is None:
                self._add_node(node, type, outputs, origin, scope, context)
            else:
                module = _in_call(origin, node, calls[type], nested=call is not None)
                calls[type] += 1
                self._inline(function, node, module, scope, context)

    def finish(self, name: str, captured: Sequence[OperandIndex] = (), **fields: Any) -> Graph:
        return self.builder.finish((*self.inputs, *captured), self.outputs, name=name, format="onnx", **fields)

    def _add_initializer(
        self, scope: OnnxNamespace, name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto, context: Context
    ) -> None:
        if isinstance(tensor, onnx.TensorProto):
            data, dtype = context.tensors.dense(tensor), dtype_of(tensor.data_type)
        else:
            data, dtype = context.tensors.sparse(tensor), dtype_of(tensor.values.data_type)
        shape = checked_shape(name, tensor.dims, dtype) if data is None else data.shape
        scope.names[name] = self.builder.add_operand(scope.prefix + name, shape, dtype, role=Role.CONSTANT, data=data)

    def _add_constant_node(self, scope: OnnxNamespace, node: onnx.NodeProto, context: Context) -> None:
        name = text(node.output[0])
        for key, attribute in context.attributes(node).items():
            if key in ("value", "sparse_value"):
                return self._add_initializer(
                    scope, name, attribute.t if key == "value" else attribute.sparse_tensor, context
                )
            if key.removesuffix("s") in CONSTANT_TYPES:
                value = np.array(_attribute_value(attribute, context), CONSTANT_TYPES[key.removesuffix("s")])
                scope.names[name] = scope.add_constant(name, value)
                return None
        raise ModelError(f"The Constant that defines {name!r} has no value. Export the model again.")

    def _add_node(
        self,
        node: onnx.NodeProto,
        type: str,
        outputs: list[str],
        origin: Origin,
        scope: OnnxNamespace,
        context: Context,
    ) -> None:
        attributes, bodies = {}, {}
        for name, attribute in context.attributes(node).items():
            if attribute.HasField("g"):
                bodies[name] = attribute.g
            else:
                attributes[name] = _attribute_value(attribute, context)

        names = [name if scope.present(name) else "" for name in map(text, node.input)]
        draft = NodeDraft(type, list(names), outputs, attributes, scope.constant)
        if not bodies:
            _trim(draft)
        try:
            modernize(draft, context.opsets.get(type.rpartition(".")[0], NEWEST))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ModelError(
                f"@{origin.index} {type} {origin.name!r} has inputs or attributes that its opset does not allow "
                f"({error}). Export the model again."
            ) from error
        inputs = [self._input(value, draft, position, scope) for position, value in enumerate(draft.inputs)]
        if bodies:
            graphs, captured = _read_bodies(bodies, scope, context.deeper())
            draft.attributes.update(graphs, captured=len(captured))
            inputs += captured
        defined = [scope.define(name) if name else None for name in draft.outputs]
        self._add_operation(draft.type, inputs, defined, draft.attributes, origin, draft.opset)

    def _add_operation(
        self,
        type: str,
        inputs: Iterable[OperandIndex | None],
        outputs: Iterable[OperandIndex | None],
        attributes: Mapping[str, Any],
        origin: Origin,
        opset: int | None = None,
    ) -> None:
        index = OperationIndex(next(self.spare) if origin.index in self.builder.operations else origin.index)
        self.builder.operations[index] = Operation(
            index, type, tuple(inputs), tuple(outputs), attributes, origin.name, (origin,), opset
        )

    def _input(self, value: str | Array, draft: NodeDraft, position: int, scope: OnnxNamespace) -> OperandIndex | None:
        if isinstance(value, str):
            return scope.use(value) if value else None
        return scope.add_constant(f"{''.join(draft.outputs[:1])}/input_{position}", value)

    def _inline(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, origin: Origin, scope: OnnxNamespace, context: Context
    ) -> None:
        arguments = [scope.use(name) if scope.present(name) else None for name in map(text, node.input)]
        results = [scope.define(text(name)) if name else None for name in node.output]
        inner = OnnxNamespace(self.builder, prefix=f"{origin.name or origin.type}/")
        self.call(function, arguments, results, inner, context.calling(function, context.attributes(node)), origin)

    def call(
        self,
        function: onnx.FunctionProto,
        arguments: Sequence[OperandIndex | None],
        results: Sequence[OperandIndex | None],
        scope: OnnxNamespace,
        context: Context,
        origin: Origin,
    ) -> None:
        """Add the operations of a function, so that they read `arguments` and define `results`."""
        scope.bind(map(text, function.input), arguments)
        wanted = [
            (text(name), index) for name, index in zip(function.output, results, strict=False) if index is not None
        ]
        for name, index in wanted:
            scope.reserve(name, index)
        self.read_nodes(function.node, scope, context, origin)
        for name, index in wanted:
            if scope.use(name) != index:  # it returns an argument, a constant, or one value twice
                self._add_operation("Identity", [scope.use(name)], [index], {}, origin)


def _origin(position: int, type: str, node: onnx.NodeProto) -> Origin:
    name, metadata = text(node.name), node.metadata_props
    module = from_torch_metadata({text(entry.key): text(entry.value) for entry in metadata}) if metadata else {}
    output = text(node.output[0]) if not name and node.output else ""
    return Origin(position, type, name, **(module or from_node_name(name or output)))


def _in_call(origin: Origin, node: onnx.NodeProto, number: int, nested: bool) -> Origin:
    """Each call of a function is a module, whose class is the function. PyTorch's own operators are not."""
    if text(node.domain).startswith("pkg.onnxscript"):
        return origin
    function = text(node.op_type).replace("/", ".")
    outer = origin.scope.split("/") if origin.scope else []
    *folders, name = text(node.name).split("/")
    if name == function and any(folders):  # TorchScript names the call after its module: `/layers.0/Block`
        name = next(filter(None, reversed(folders)))
        outer = outer if nested else outer[:-1]
    scope = joined([*outer, name or f"{function}.{number}"])
    classes = (*origin.classes, *[""] * len(outer))[: len(outer)]
    return replace(origin, scope=scope, classes=(*classes, function))


def _read_bodies(
    protos: Mapping[str, onnx.GraphProto], scope: OnnxNamespace, context: Context
) -> tuple[dict[str, Graph], list[OperandIndex]]:
    """The bodies of one operation, and the outer operands that all of them take as their last inputs."""
    readers = {name: GraphReader(scope) for name in protos}
    for name, reader in readers.items():
        reader.read(protos[name], context)
    captured = sorted({index for reader in readers.values() for index in reader.scope.captures})
    graphs = {
        name: reader.finish(name, [reader.scope.capture(scope.operands[index]) for index in captured])
        for name, reader in readers.items()
    }
    return graphs, captured


def _trim(draft: NodeDraft) -> None:
    """Leave out trailing omitted operands, except where their number carries meaning."""
    while draft.inputs and not draft.inputs[-1]:
        draft.inputs.pop()
    while draft.outputs and not draft.outputs[-1] and draft.type != "Split":
        draft.outputs.pop()


def _attribute_value(attribute: AttributeProto, context: Context) -> Any:
    kind = attribute.type
    if kind == AttributeProto.TENSOR:
        return context.tensors.dense(attribute.t)
    if kind == AttributeProto.TENSORS:
        return tuple(map(context.tensors.dense, attribute.tensors))
    if kind == AttributeProto.SPARSE_TENSOR:
        return context.tensors.sparse(attribute.sparse_tensor)
    if kind == AttributeProto.TYPE_PROTO:
        return attribute.tp.SerializeToString().hex()
    if kind == AttributeProto.STRING:
        return text(attribute.s)
    if kind == AttributeProto.STRINGS:
        return tuple(map(text, attribute.strings))
    if kind in (AttributeProto.INT, AttributeProto.FLOAT):
        return attribute.i if kind == AttributeProto.INT else attribute.f
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return tuple(attribute.ints if kind == AttributeProto.INTS else attribute.floats)
    raise ModelError(
        f"The attribute {text(attribute.name)!r} is of a kind that no operator takes "
        f"({AttributeProto.AttributeType.Name(kind)}). Export the model again."
    )

"""A TFLite file that can be edited and written again without loss.

The main graph is a list of `FileTensor` and `Operator` records. Those from the file remember their tables, also
through `dataclasses.replace`, so the writer keeps every field that the records do not show. A tensor's index never
changes while editing; the writer drops the unused ones.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from engine.common.limits import GIB, check_limit
from engine.errors import ModelError
from engine.formats.tflite.npu import NPU_OPERATOR
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.parse import format_of, parse
from engine.formats.tflite.records import OMITTED, FileTensor, Operator, Subgraph, has_side_effects
from engine.formats.tflite.unpack import Unpacked, unpack
from engine.ir import Quantization, Shape

PORT_METADATA = b"TFLITE_METADATA"  # it describes the inputs and outputs: their names, ranges and normalisation


@dataclass(frozen=True, eq=False)
class StoredTensor(FileTensor):
    table: Any = field(default=None, repr=False)
    read: Any = field(default=None, repr=False)  # the record as it was read, to tell what has changed


@dataclass(frozen=True, eq=False)
class StoredOperator(Operator):
    table: Any = field(default=None, repr=False)
    read: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class Change:
    """What one rewrite did."""

    name: str
    summary: str
    caller: str = ""  # how the code that runs the model must change, if it must


@dataclass(eq=False, kw_only=True)
class EditableModel(Subgraph):
    """A rewrite takes one, edits its `copy()`, and returns `copy.changed(...)`. With nothing to do, it returns it."""

    file: Unpacked = field(repr=False)
    changes: tuple[Change, ...] = ()
    offsets: dict[int, int] = field(default_factory=dict)  # TFLite Micro's offline plan, by tensor
    successors: dict[int, int] = field(default_factory=dict)  # what stands for each input or output that was replaced
    stripped: bool = False  # whether the writer leaves out what no runtime reads

    def copy(self) -> Self:
        return replace(
            self, tensors=list(self.tensors), operators=list(self.operators), successors=dict(self.successors)
        )

    def changed(self, name: str, summary: str, caller: str = "") -> Self:
        """Ends an edit of the graph: drops the operators that nothing needs, and the plan, which no longer holds."""
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            writes_state = not operator.custom and has_side_effects(operator, self.tensors)
            if writes_state or not operator.outputs or needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        return replace(self, operators=kept[::-1], offsets={}).noted(name, summary, caller)

    def noted(self, name: str, summary: str, caller: str = "") -> Self:
        return replace(self, changes=(*self.changes, Change(name, summary, caller)))

    def at_declared_sizes(self) -> Self:
        """Ends an edit whose operators hold the images' sizes. An input may then vary in its batch alone, if at all."""
        free = [self.tensors[index] for index in self.inputs if free_axes(self.tensors[index])]
        images = [tensor for tensor in self.tensors if len(tensor.shape) == 4]
        if not free or not any(free_axes(tensor) - {0} for tensor in free + images):
            return self
        fixed = replace(self, tensors=[replace(tensor, signature=None) for tensor in self.tensors])
        shapes = " and ".join(str(list(tensor.shape)) for tensor in free)
        summary = "The inputs' free sizes are now fixed, since the new operations are made for one size."
        return fixed.noted("fix-shapes", summary, f"Your code can pass only {shapes}.")

    def batch_signature(self, shape: Shape) -> Shape | None:
        """The signature of a new tensor whose first axis follows the model's batch."""
        free = any(0 in free_axes(self.tensors[index]) for index in self.inputs)
        return (-1, *shape[1:]) if free else None

    @property
    def outdated_metadata(self) -> list[Any]:
        """The file's entries that describe inputs or outputs which the model no longer has."""
        root = self.file.root
        before = [
            tuple(() if ports is None else ports) for ports in (root.subgraphs[0].inputs, root.subgraphs[0].outputs)
        ]
        if before == [self.inputs, self.outputs]:
            return []
        return [entry for entry in root.metadata or () if entry.name == PORT_METADATA]

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int32, quantization: Quantization | None = None) -> int:
        data = np.asarray(values, dtype)
        return self.add(FileTensor(f"constant_{len(self.tensors)}", data.shape, data.dtype, data, quantization))

    def like(self, index: int, suffix: str, **changes: Any) -> int:
        """Adds a tensor that differs from another in its name and in these fields."""
        tensor = self.tensors[index]
        return self.add(replace(tensor, **{"name": f"{tensor.name}/{suffix}", "signature": None, **changes}))

    def producers(self) -> dict[int, int]:
        """The position of the operator that writes each tensor."""
        return {index: n for n, operator in enumerate(self.operators) for index in operator.outputs}

    def consumers(self) -> defaultdict[int, list[int]]:
        """The positions of the operators that read each tensor."""
        readers = defaultdict(list)
        for n, operator in enumerate(self.operators):
            for index in dict.fromkeys(operator.inputs):
                readers[index].append(n)
        return readers

    def replace_uses(self, old: int, new: int) -> None:
        """Whatever reads `old` reads `new` instead. That includes the caller, if `old` is an output."""
        for n in self.consumers()[old]:
            inputs = tuple(new if index == old else index for index in self.operators[n].inputs)
            self.operators[n] = replace(self.operators[n], inputs=inputs)
        if old in self.outputs:
            self.replace_port(old, new)

    def replace_port(self, old: int, new: int) -> None:
        """`new` takes the place of an input or an output of the model, and its name in the signatures."""
        self.inputs = tuple(new if index == old else index for index in self.inputs)
        self.outputs = tuple(new if index == old else index for index in self.outputs)
        self.successors = {first: new if last == old else last for first, last in self.successors.items()}
        self.successors.setdefault(old, new)

    def used_tensors(self) -> list[int]:
        used = {*self.inputs, *self.outputs}
        for operator in self.operators:
            used.update(operator.inputs, operator.outputs, operator.intermediates)
        return sorted(used - {OMITTED})


def free_axes(tensor: FileTensor) -> set[int]:
    return {axis for axis, extent in enumerate(tensor.signature or ()) if extent < 0}


def open_model(data: bytes) -> EditableModel:
    """Raises ModelError for a file that could not be written again whole."""
    if format_of(data) != "tflite":
        raise ModelError("Only a TFLite file can be rewritten. Convert the model to .tflite first.")
    check_limit("The size in bytes of a file to rewrite", len(data), GIB)
    subgraphs = parse(data).subgraphs
    if any(operator.type == NPU_OPERATOR for subgraph in subgraphs for operator in subgraph.operators):
        raise ModelError(
            "This model was compiled by Vela, and the NPU's commands depend on its tensors and its memory plan. "
            "Rewrite the model that Vela was given, and compile that again."
        )
    main, file = subgraphs[0], unpack(data)
    tables = file.root.subgraphs[0]
    tensors = zip(main.tensors, tables.tensors or (), strict=True)
    operators = zip(main.operators, tables.operators or (), strict=True)
    return EditableModel(
        main.name,
        [StoredTensor(**vars(tensor), table=table, read=tensor) for tensor, table in tensors],
        [StoredOperator(**vars(operator), table=table, read=operator) for operator, table in operators],
        main.inputs,
        main.outputs,
        file=file,
        offsets=planned_offsets(data),
    )

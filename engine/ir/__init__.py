"""The intermediate representation: operands, operations and the graph that joins them."""

from engine.ir.builder import Builder
from engine.ir.extent import Extent, Sizes, Symbol, varying
from engine.ir.graph import Graph, Phase
from engine.ir.operand import UNKNOWN, UNRANKED, Array, Layout, Operand, OperandIndex, Quantization, Role, Shape
from engine.ir.operation import BIND_SIZE, PERMUTE, Node, Operation, OperationIndex, Origin
from engine.ir.unit import Unit

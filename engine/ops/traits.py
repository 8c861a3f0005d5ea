"""The record that describes an operator. `table.py` has one for each."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from engine.ir import Node, Operand


class Kind(Enum):
    """How an operator's output depends on its inputs."""

    ELEMENTWISE = auto()  # each element comes from the same position of each input, after broadcasting
    PRODUCT = auto()  # a convolution or a matrix product
    RECURRENT = auto()  # matrix products, repeated over time steps
    POOL = auto()
    REDUCTION = auto()  # combines the elements along some axes into one
    SOFTMAX = auto()  # normalises along one axis, and keeps the shape
    RESIZE = auto()
    RESHAPE = auto()  # the same elements in the same order
    SHUFFLE = auto()  # the same elements in another order
    SELECTION = auto()  # some elements of one input; the others are not read
    COPY = auto()  # any other movement of elements, such as joining, splitting, padding or repeating
    SHAPE = auto()  # reads the shape of its input, and no element
    OTHER = auto()


class Axes(Enum):
    """What an operator says about the layout of its rank-4 tensors."""

    IMAGE = auto()  # its first input and its outputs are images: batch, channels and space
    KEPT = auto()  # its tensors share their axes, so if one is an image, all are
    UNRELATED = auto()


class Keeps(Enum):
    """What training must keep from the forward pass to compute the derivative of an input."""

    NOTHING = auto()  # the operator is linear
    OUTPUT = auto()
    OTHER_INPUTS = auto()  # it is linear in each input alone, as a product is
    INPUTS = auto()


@dataclass(frozen=True)
class Traits:
    """The defaults assume nothing: such an operator is not fused, and costs one operation for each element."""

    kind: Kind = Kind.OTHER
    axes: Axes = Axes.UNRELATED

    flops: int = 1  # roughly, for each element of its largest tensor
    multiply_adds: Callable[[Node, Operand], int] | None = None  # given the weights; it replaces `flops`
    weights: int = 1  # the input that holds a product's weights, or the table that a selection reads
    costly: bool = False  # it can take far longer than writing its outputs does
    random: bool = False

    quantized: bool = False  # it works on quantised values, and takes any scales and zero points as inputs
    ignores_scale: bool = False  # on quantised tensors, it works on the stored integers as they are
    tabulated: bool = False  # on 8-bit quantised tensors, it looks its results up in a table
    rescales: bool = False  # it is quantised, and rounds wide sums back to the output's scale

    keeps: Keeps = Keeps.INPUTS
    trainable: tuple[int, ...] = ()  # the inputs that training learns, if they are constants

    @property
    def moves_data(self) -> bool:
        """Whether it only copies elements, and computes nothing."""
        return self.kind in (Kind.RESHAPE, Kind.SHUFFLE, Kind.SELECTION, Kind.COPY)

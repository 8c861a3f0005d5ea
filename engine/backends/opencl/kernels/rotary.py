"""Rotary embedding: each pair of a head's features is turned by an angle that depends on the position."""

from collections.abc import Callable, Sequence

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, Point, broadcast
from engine.backends.opencl.codegen.language import vector
from engine.backends.opencl.kernels.movement import checked
from engine.backends.opencl.kernels.registry import Form, check_broadcast, one_of, operator
from engine.backends.opencl.kernels.values import Values
from engine.ir import Node, Operand

STANDARD = "RotaryEmbedding"
Features = Callable[[Sequence[Index]], str]  # reads a vector, given the feature of a head for each lane


def rotated(
    values: Values,
    x: Features,
    features: Sequence[Index],
    tables: Sequence[Operand],
    rows: Lanes,
    pairs: int,
    interleaved: bool,
) -> str:
    """`rows` has each lane's row in the `tables` of cosines and sines. Features after the last pair are not turned."""
    partners, angles, signs = [], [], []
    for feature in features:
        turned = feature % (2 * pairs)
        angle, is_second = divmod(turned, 2) if interleaved else divmod(turned, pairs)[::-1]
        partners.append(turned + (is_second * -2 + 1) * (1 if interleaved else pairs))
        angles.append(angle)
        signs.append(f"{is_second} ? 1.0f : -1.0f")
    points = tuple((*row, angle) for row, angle in zip(rows, angles, strict=True))
    cosine, sine = (values.at(table, points) for table in tables)
    result = f"({x(features)} * {cosine} + {x(partners)} * {sine} * {_vector('float', signs)})"
    if all(feature.high < 2 * pairs for feature in features):
        return result
    return f"({_vector('int', features)} < {2 * pairs} ? {result} : {x(features)})"


def table_row(values: Values, position: str, table: Operand) -> Point:
    message = f"a position is outside the {table.shape[0]} that the rotary embedding has angles for."
    return (checked(values.writer, position, table.shape[0] - 1, message),)


def _vector(type: str, lanes: Sequence[object]) -> str:
    texts = list(map(str, lanes))
    return f"({vector(type, len(texts))})({', '.join(texts if len(set(texts)) > 1 else texts[:1])})"


class _Rotary:
    """The two operators differ in the order of their inputs, and in how positions may be left out."""

    def __init__(self, node: Node) -> None:
        standard, shape = node.type == STANDARD, node.input().shape
        self.tables = [node.input(position) for position in ((1, 2) if standard else (2, 3))]
        self.positions = node.optional_input(3 if standard else 1)
        self.angles = self.tables[0].shape[-1]
        heads = node.attributes.get("num_heads")
        self.size = shape[-1] if len(shape) == 4 else shape[-1] // heads if heads else 2 * self.angles
        self.pairs = node.attributes.get("rotary_embedding_dim", 0) // 2 or self.angles


def _check(node: Node) -> str | None:
    shape, rotary = node.input().shape, _Rotary(node)
    if len(shape) not in (3, 4) or any(table.dtype != node.input().dtype for table in rotary.tables):
        return f"{node.input().type_text} with angles of {rotary.tables[0].type_text}"
    fits = rotary.tables[0].shape == rotary.tables[1].shape and 0 < rotary.pairs <= rotary.angles
    fits = fits and 2 * rotary.pairs <= rotary.size and shape[-1] % rotary.size == 0
    if not fits or len(rotary.tables[0].shape) != (2 if rotary.positions else 3):
        return f"angles of {rotary.tables[0].type_text} for heads of {rotary.size}"
    if rotary.positions is None:
        return check_broadcast(rotary.tables, (shape[0], shape[-2], rotary.angles))
    if len(rotary.positions.shape) < 2 and rotary.positions.size > 1:
        return f"positions of {rotary.positions.type_text}"
    return check_broadcast([rotary.positions], (shape[0], shape[-2]))


@operator(
    STANDARD,
    "com.microsoft.RotaryEmbedding",
    form=Form.MOVEMENT,
    attributes=("interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"),
    checks=[one_of("scale", 1), one_of("is_packed_batching", 0), _check],
    bounded=True,
)
def rotary_embedding(values: Values, node: Node, lanes: Lanes) -> str:
    rotary, source = _Rotary(node), node.input()
    table, positions = rotary.tables[0], rotary.positions

    def row_of(batch: Index, time: Index) -> Point:
        if positions is None:
            return broadcast((batch, time, ZERO), table.shape)[:2]
        position = values.broadcast(positions, ((batch, time),))
        return table_row(values, position if len(positions.shape) == 2 else f"{position} + {time}", table)

    def x(features: Sequence[Index]) -> str:
        pairs = zip(lanes, features, strict=True)
        return values.at(
            source, tuple((*point[:-1], point[-1] // rotary.size * rotary.size + at) for point, at in pairs)
        )

    tokens = [(point[0], point[-2]) for point in lanes]
    rows = {token: row_of(*token) for token in dict.fromkeys(tokens)}
    features, interleaved = [point[-1] % rotary.size for point in lanes], bool(node.attributes.get("interleaved"))
    return rotated(
        values, x, features, rotary.tables, tuple(rows[token] for token in tokens), rotary.pairs, interleaved
    )

"""What attention's kernels read: queries, keys, values, positions and masks, whichever operator supplies them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from engine.backends.opencl.codegen.index import ZERO, Index, Lanes, length, unravel
from engine.backends.opencl.codegen.language import convert, literal, vector
from engine.backends.opencl.codegen.target import Target
from engine.backends.opencl.codegen.writer import scratch_tensor
from engine.backends.opencl.kernels.movement import checked
from engine.backends.opencl.kernels.rotary import rotated, table_row
from engine.backends.opencl.kernels.values import Values
from engine.ir import Operand, Role
from engine.ops.attention import GROUP_QUERY, MULTI_HEAD, STANDARD, Attention, Heads, Sight


@dataclass(frozen=True)
class Positions:
    """One sequence of the batch, in this run."""

    batch: Index
    start: Index  # the position of the first query
    end: Index  # the number of keys


def head_lanes(heads: Heads, batch: Index, head: Index, time: Index, features: Sequence[Index]) -> Lanes:
    if len(heads.operand.shape) == 4:
        return tuple((batch, head, time, feature) for feature in features)
    return tuple((batch, time, head * heads.size + feature + heads.first) for feature in features)


class AttentionInputs:
    def __init__(self, attention: Attention, target: Target) -> None:
        self.attention, self.node = attention, attention.node
        node, key, value = attention.node, attention.key, attention.value
        self.width = math.gcd(target.lanes, key.size, value.size)  # of a vector of one head's features
        self.bias = node.optional_input(3) if node.type == MULTI_HEAD else None
        self.angles = [node.input(7), node.input(8)] if node.attributes.get("do_rotary") else []
        # Keys and values are read where they are, unless they must be changed or joined to a past first.
        self.extends = node.type == GROUP_QUERY or any((self.bias, *attention.pasts, *attention.presents))
        self.keys, self.values = key, value
        if self.extends:
            pairs = zip(attention.presents, (key, value), strict=True)
            self.keys, self.values = (Heads.of(present or self._scratch(new)) for present, new in pairs)

    def _scratch(self, new: Heads) -> Operand:
        return scratch_tensor((int(self.attention.batch), new.count, int(self.attention.keys), new.size))

    def features(self, number: Index) -> list[Index]:
        """Those of a head's n-th vector."""
        return [number * self.width + lane for lane in range(self.width)]

    def positions(self, values: Values, batch: Index) -> Positions:
        writer, node, attention = values.writer, self.node, self.attention
        queries, keys = length(attention.query.time), length(attention.keys)
        if node.type == GROUP_QUERY:
            last = values.at(node.input(5), (unravel(batch, node.input(5).shape),))
            total = values.broadcast(node.input(6), ((),))
            if attention.presents[0]:
                misfit = writer.error_flag("total_sequence_length is not the length that the cache was planned with.")
                writer.line(f"if (greatest({total}, {length(attention.held)}) != {keys}) *{misfit} = 1;")
            # A first prompt starts at 0 even if it is padded. Later tokens end at each sequence's last position.
            given = f"{self._is_first_prompt(values)} ? 0 : {last} + 1 - {queries.grouped}"
            start = checked(writer, given, attention.keys - attention.query.time, "seqlens_k is outside the cache.")
            return Positions(batch, start, start + queries)
        if node.type == STANDARD and (unpadded := node.optional_input(6)):
            given = values.at(unpadded, ((batch,),))
            keys = writer.bounded("keys", f"greatest(least({given}, {keys}), 0)", 0, keys.high)
        return Positions(batch, keys - queries if attention.ends_with_the_keys else length(attention.held), keys)

    @property
    def hides_keys(self) -> bool:
        """Whether `visible` may leave out any of a sequence's keys."""
        return Sight.of(self.node) != Sight() or (self.node.type == STANDARD and bool(self.node.optional_input(3)))

    def visible(self, positions: Positions, time: Index) -> tuple[str, str]:
        """The first key that the query at `time` sees, and the one after its last."""
        sight, position = Sight.of(self.node), positions.start + time
        end = str(positions.end) if sight.after is None else f"least({position + sight.after + 1}, {positions.end})"
        if self.node.type == STANDARD and (mask := self.node.optional_input(3)):
            end = f"least({end}, {length(mask.shape[-1])})"  # a short mask hides the keys after it
        return "0" if sight.before is None else f"greatest({position - sight.before}, 0)", end

    def query(self, values: Values, positions: Positions, head: Index, time: Index, number: Index) -> str:
        """A vector of one query, already scaled."""
        attention = self.attention
        return f"{self._new(values, attention.query, positions, head, time, number)} * {literal(attention.scale)}"

    def cached(self, values: Values, heads: Heads, batch: Index, head: Index, key: Index, at: Sequence[Index]) -> str:
        """Some features of one of `self.keys` or `self.values`."""
        return values.writer.load(heads.operand, head_lanes(heads, batch, head, key, at))

    def _new(self, values: Values, heads: Heads, positions: Positions, head: Index, time: Index, number: Index) -> str:
        """A vector of this run's queries, keys or values, with its bias and its rotation."""
        attention, features = self.attention, self.features(number)

        def x(features: Sequence[Index]) -> str:
            return values.at(heads.operand, head_lanes(heads, positions.batch, head, time, features))

        # Keys that come split by head had their bias in an earlier step.
        if self.bias and len(heads.operand.shape) == 3:
            first = 0 if heads is attention.query else 2 if heads is attention.value else 1
            places = tuple(
                (head * heads.size + at + first * attention.query.count * attention.query.size,) for at in features
            )
            return f"({x(features)} + {values.at(self.bias, places)})"
        if not self.angles or heads is attention.value:
            return x(features)
        rows = (table_row(values, self._position(values, positions, time), self.angles[0]),) * self.width
        interleaved = bool(self.node.attributes.get("rotary_interleaved"))
        return rotated(values, x, features, self.angles, rows, self.angles[0].shape[1], interleaved)

    def _position(self, values: Values, positions: Positions, time: Index) -> str:
        """The one that chooses the angles. Of a first prompt's `position_ids`, ONNX Runtime reads only the first."""
        given = self.node.optional_input(9)
        if given is None:
            return str(positions.start + time)
        first, own = (values.broadcast(given, (point,)) for point in ((ZERO, ZERO), (positions.batch, time)))
        return f"{self._is_first_prompt(values)} ? {first} + {time} : {own}"

    def _is_first_prompt(self, values: Values) -> str:
        return f"{values.broadcast(self.node.input(6), ((),))} == {length(self.attention.query.time)}"

    # The present

    def extend(self, values: Values) -> None:
        """The launch that writes the present: the past, unless it is there already, and then what is new."""
        attention, writer = self.attention, values.writer
        parts = list(zip((attention.key, attention.value), attention.pasts, (self.keys, self.values), strict=True))
        in_place = all(past and past.role is Role.CACHE for past in attention.pasts)
        places = attention.key.time if in_place else attention.keys
        heads = attention.key.count
        each = heads if writer.target.cpu else 1
        with writer.grid(("batch", attention.batch), ("place", places), ("part", heads // each)) as (
            batch,
            place,
            part,
        ):
            positions = self.positions(values, batch)
            start = positions.start if self.node.type == GROUP_QUERY else length(attention.held)
            key, time = (start + place, place) if in_place else (place, place - start)
            with writer.loop("own", each) as own:
                head = part * each + own
                for new, past, present in parts:
                    with writer.loop("vector", new.size // self.width) as number:
                        lanes = head_lanes(present, batch, head, key, self.features(number))
                        store = partial(writer.store, present.operand, lanes)
                        if not in_place:
                            store(f"({vector('float', self.width)})(0)")
                        if past and past.size and past.role is not Role.CACHE:
                            with writer.when([f"{key} < {start}", f"{key} < {length(attention.held)}"]):
                                store(values.at(past, lanes))
                        with writer.when(time.within(new.time)):
                            store(self._new(values, new, positions, head, time, number))

    # Scores

    def adjusted(self, values: Values, scores: str, points: Lanes) -> str:
        """Scores after the cap, the masks and the bias. Each lane's point is its batch, head, query and key."""
        node, width = self.node, len(points)
        if cap := float(node.attributes.get("softcap", 0)):
            scores = f"{literal(cap)} * tanh({scores} / {literal(cap)})"
        added = node.optional_input({STANDARD: 3, MULTI_HEAD: 5, GROUP_QUERY: 10}[node.type])
        if added and added.dtype.kind == "b":
            return f"({convert(values.broadcast(added, points), 'int', width)} != 0 ? {scores} : -INFINITY)"
        if added:
            scores = f"({scores} + {values.broadcast(added, points)})"
        if node.type == MULTI_HEAD and (padding := node.optional_input(4)):
            penalty = literal(float(node.attributes.get("mask_filter_value", -1e4)))
            scores = f"({self._unpadded(values, padding, points)} ? {scores} : {scores} + {penalty})"
        return scores

    def _unpadded(self, values: Values, mask: Operand, points: Lanes) -> str:
        """A mask of rank 1 lists each sequence's end. The others have an element for each key."""
        if len(mask.shape) == 1:
            keys = f"({vector('int', len(points))})({', '.join(str(point[3]) for point in points)})"
            return f"{keys} < {values.at(mask, tuple(point[:1] for point in points))}"
        return f"{values.at(mask, tuple((point[0], *point[5 - len(mask.shape) :]) for point in points))} > 0"

    def mixable(self, weight: str) -> str:
        """What the values are multiplied by, given a weight or a factor of some weights."""
        return weight

    def inverse(self, total: str) -> str:
        """What a row's weighted sum is multiplied by, given its total weight. A row that sees no key gives zeros."""
        return f"({total} == 0 ? 0.0f : 1.0f / {total})"

    def finish(self, values: Values, batch: Index, head: Index, time: Index, number: Index, result: str) -> None:
        """Store a vector of one query's result."""
        output = Heads.of(self.node.output(), self.attention.query.count)
        values.finish(self.node, head_lanes(output, batch, head, time, self.features(number)), result)

"""Finds the splits that trade instructions for arena, without building or running any of them.

For a falling series of peaks, every operator above the peak must lie in a split region. A shortest-path pass over the
operators chooses the regions, and keeps each choice that no other beats in both instructions and tail.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from engine.backends.micro.targets import MicroTarget
from engine.common.progress import Progress, silent
from engine.fitting.prices import Price, PriceList, total
from engine.fitting.pricing import MOVABLE, Liveness, PricedSplit, TilingPricer, channel_options
from engine.formats.tflite.editing import EditableModel
from engine.rewrites.channels import ChannelSplit, split_channels, splittable
from engine.rewrites.regions import Region
from engine.rewrites.tiling import Tiling, tile
from engine.rewrites.windows import arithmetic, footprint

LONGEST_REGION = 32  # operators
LONGEST_CHAIN = 8  # of a split by channels
MOST_EXITS = 2
NARROW = 1 / 8  # of the peak. No region goes past a point with so few bytes alive: a new one there has less halo.
STEP = 0.97  # from one peak to the next
PATIENCE = 6  # the peaks that are tried after the total has stopped falling
# The tile steps that may be priced: about 10 s. Once they are spent, only the shortest regions are tried.
WORK = 800_000

Item = TypeVar("Item")
Splits = tuple[Tiling | ChannelSplit, ...]


class SplitChoice(NamedTuple):
    splits: Splits = ()
    peak: int = 0
    price: Price = Price()  # what the splits add

    @property
    def nbytes(self) -> int:
        """Its arena, less the original's tail, if the tensors can be packed without a gap."""
        return self.peak + self.price.tail

    def applied(self, model: EditableModel, target: MicroTarget | None) -> EditableModel:
        earlier = model.changes
        for split in reversed(self.splits):  # so that the positions of the others stay
            model = tile(model, split, target) if isinstance(split, Tiling) else split_channels(model, split)
        if self.splits:
            model.changes = (*earlier, *reversed(model.changes[len(earlier) :]))
        return model


def candidates(
    model: EditableModel, target: MicroTarget, max_extra_compute: float, progress: Progress = silent
) -> list[SplitChoice]:
    """The model as it is comes first."""
    search = _Search(model, target, max_extra_compute * arithmetic(model.operators, model.tensors))
    start = max(search.liveness.during, default=0)
    known: dict[Splits, SplitChoice] = {(): SplitChoice(peak=start)}
    peak = smallest = start
    patience = PATIENCE
    while patience:
        # An operator's own peak is worth trying exactly: just under it, one more region must be split.
        peak = max([int(peak * STEP), *(nbytes for nbytes in search.liveness.during if nbytes < peak)])
        progress(1 - peak / max(start, 1), f"Looking for splits under {peak:,} bytes")
        front = search.under(peak)
        if not front:
            break
        known.update((each.splits, each) for each in front)
        best = min(each.nbytes for each in front)
        patience = PATIENCE if best < smallest else patience - 1
        smallest = min(best, smallest)
        peak = min(peak, max(each.peak for each in front))
    return list(known.values())


def pareto(items: Iterable[Item], costs: Callable[[Item], tuple[int, int]]) -> list[Item]:
    """Those that no other beats in both costs, from the lowest first cost up."""
    front: list[Item] = []
    for each in sorted(items, key=costs):
        if not front or costs(each)[1] < costs(front[-1])[1]:
            front.append(each)
    return front


def _costs(choice: SplitChoice) -> tuple[int, int]:
    return choice.price.instructions, choice.price.tail


class _Search:
    def __init__(self, model: EditableModel, target: MicroTarget, most_work: float) -> None:
        self.model, self.most_work = model, most_work
        self.liveness, self.prices = Liveness(model, target), PriceList(model, target)
        self.footprints = [footprint(operator, model.tensors) for operator in model.operators]
        self.pricers: dict[tuple[int, int], TilingPricer | None] = {}
        self.by_channels: dict[tuple[int, int], list[PricedSplit]] = {}

    def under(self, peak: int) -> list[SplitChoice]:
        reached: defaultdict[int, list[SplitChoice]] = defaultdict(list, {0: [SplitChoice()]})
        for start, nbytes in enumerate(self.liveness.during):
            if not (front := pareto(reached.pop(start, ()), _costs)):
                continue
            if nbytes <= peak:
                reached[start + 1] += [each._replace(peak=max(each.peak, nbytes)) for each in front]
            for split, needed, price in self._options(start, peak):
                reached[split.stop] += [
                    SplitChoice((*each.splits, split), max(each.peak, needed), total([each.price, price]))
                    for each in front
                    if each.price.work + price.work <= self.most_work
                ]
        return pareto(reached[len(self.liveness.during)], _costs)

    def _options(self, start: int, peak: int) -> Iterator[PricedSplit]:
        during, before = self.liveness.during, self.liveness.before
        if during[start] <= peak and before[start + 1] <= before[start]:
            return  # the region would do better to start one later
        spent = sum(pricer.steps_priced for pricer in self.pricers.values() if pricer) > WORK
        tiled = False
        for stop in range(start + 1, min(start + LONGEST_REGION, len(during)) + 1):
            if stop > start + 1 and before[stop - 1] <= peak * NARROW:
                return
            if max(during[start:stop]) <= peak or (during[stop - 1] <= peak and before[stop] >= before[stop - 1]):
                continue  # it holds no peak, or would do better to end one earlier
            if stop - start <= LONGEST_CHAIN:
                yield from [option for option in self._channel_options(start, stop) if option.peak <= peak][:1]
            if all(self.footprints[start:stop]) and not (spent and tiled) and (pricer := self._pricer(start, stop)):
                for option in pricer.options(peak, self.most_work):
                    tiled = True
                    yield option

    def _pricer(self, start: int, stop: int) -> TilingPricer | None:
        if (start, stop) not in self.pricers:
            region = Region(self.model, start, stop, self.footprints)
            joinable = all(self.model.tensors[index].dtype in MOVABLE for index in region.exits)
            usable = region.tileable and joinable and len(region.exits) <= MOST_EXITS
            self.pricers[start, stop] = TilingPricer(self.liveness, self.prices, region) if usable else None
        return self.pricers[start, stop]

    def _channel_options(self, start: int, stop: int) -> list[PricedSplit]:
        if (start, stop) not in self.by_channels:
            usable = splittable(self.model, start, stop)
            usable = usable and self.model.tensors[self.model.operators[stop - 1].outputs[0]].dtype in MOVABLE
            options = channel_options(self.liveness, self.prices, start, stop)
            self.by_channels[start, stop] = list(options) if usable else []
        return self.by_channels[start, stop]

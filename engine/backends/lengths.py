"""The sizes that a plan's bounded dimensions have in the current run."""

from collections.abc import Callable, Iterable

from engine.ir import Extent, Shape, Sizes, Symbol
from engine.ir.extent import extent_at


class Lengths:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.symbols = tuple(symbols)
        self.sizes: Sizes = {symbol.name: symbol.size for symbol in self.symbols}
        self.watchers: list[Callable[[Sizes], None]] = []  # each is called after a change, to tell a device
        self._known: dict[Extent, int] = {}

    def set(self, sizes: Sizes) -> None:
        if sizes != self.sizes:
            self.sizes, self._known = dict(sizes), {}
            for watcher in self.watchers:
                watcher(sizes)

    def of(self, extents: Iterable[int]) -> Shape:
        return tuple(self._size(extent) if isinstance(extent, Extent) else extent for extent in extents)

    def _size(self, extent: Extent) -> int:
        if extent not in self._known:
            self._known[extent] = extent_at(extent, self.sizes)
        return self._known[extent]

"""The sizes that a plan's bounded dimensions have in the current run."""

from collections.abc import Callable, Iterable

from engine.errors import RunError
from engine.ir import Extent, Shape, Sizes, Symbol
from engine.ir.extent import extent_at


class OutgrownError(RunError):
    """A size that depends on data is outside its bounds. `Plan.run` then plans again, and repeats the run."""

    def __init__(self, symbol: Symbol, size: int) -> None:
        super().__init__(f"The size {symbol.name} is {size}, and this plan takes {symbol.low} to {symbol.high}.")
        self.symbol, self.size = symbol, size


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

    def bind(self, symbol: Symbol, size: int) -> None:
        """Give a size that depends on data its value, in mid-run."""
        if not symbol.low <= size <= symbol.high:
            raise OutgrownError(symbol, size)
        self.set({**self.sizes, symbol.name: size})

    def of(self, extents: Iterable[int]) -> Shape:
        return tuple(self._size(extent) if isinstance(extent, Extent) else extent for extent in extents)

    def _size(self, extent: Extent) -> int:
        known = self._known  # another worker may bind a size meanwhile
        if extent not in known:
            known[extent] = extent_at(extent, self.sizes)
        return known[extent]

"""The memory that a model may use, and some common boards."""

import re
from dataclasses import dataclass, replace

from engine.backends.micro.tail import ArenaSize
from engine.errors import OptionError

KIB = 1024
KEPT_BACK = 8  # one part in so many of a named board's RAM and flash is left for the stack and the application


@dataclass(frozen=True)
class Board:
    ram: int | None = None  # one block, since an arena is one
    flash: int | None = None
    name: str = ""
    cpu: str | None = None
    mhz: int | None = None
    second_ram: int = 0  # another block, which can hold the tail

    @property
    def key(self) -> str:
        """Its name as a backend."""
        return _key(self.name)

    def with_room(self) -> "Board":
        """What a whole chip leaves for TFLite Micro."""
        ram, flash = (nbytes and nbytes - nbytes // KEPT_BACK for nbytes in (self.ram, self.flash))
        return replace(self, ram=ram, flash=flash)

    def splits(self, size: ArenaSize) -> bool:
        """Whether the tail should go to the second RAM."""
        return self.ram is not None and size.total > self.ram and size.second <= self.second_ram

    def ram_needed(self, size: ArenaSize) -> int:
        """Of the main RAM."""
        return size.first if self.splits(size) else size.total

    def holds(self, arena_bytes: int, flash_bytes: int) -> bool:
        return self.excess(arena_bytes, flash_bytes) == (0, 0)

    def excess(self, arena_bytes: int, flash_bytes: int) -> tuple[int, int]:
        """The bytes over its RAM, and those over its flash."""
        over_ram = 0 if self.ram is None else max(arena_bytes - self.ram, 0)
        over_flash = 0 if self.flash is None else max(flash_bytes - self.flash, 0)
        return over_ram, over_flash


def _key(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", name.lower()))


# The whole chips, by their keys.
BOARDS = {
    _key(name): Board(ram * KIB, flash * KIB, name, f"cortex-{core}", mhz, second_ram * KIB)
    for name, core, mhz, ram, second_ram, flash in [
        ("NUCLEO-F303RE", "m4", 72, 64, 16, 512),
        ("NUCLEO-L476RG", "m4", 80, 96, 32, 1024),
        ("NUCLEO-F411RE", "m4", 100, 128, 0, 512),
        ("Arduino Nano 33 BLE Sense", "m4", 64, 256, 0, 1024),
        ("Raspberry Pi Pico", "m0plus", 133, 264, 0, 2048),
        ("STM32F746 Discovery", "m7", 216, 320, 0, 1024),
        ("SparkFun Edge", "m4", 48, 384, 0, 1024),
        ("NUCLEO-H743ZI", "m7", 480, 512, 288, 2048),
        ("Raspberry Pi Pico 2", "m33", 150, 520, 0, 4096),
        ("NUCLEO-L4R5ZI", "m4", 120, 640, 0, 2048),
        ("EK-RA8M1", "m85", 480, 896, 64, 2048),
        ("Apollo510 EVB", "m55", 250, 3072, 512, 4096),
    ]
}


def board_named(name: str) -> Board:
    """With what it leaves for TFLite Micro. Case and punctuation do not matter."""
    if _key(str(name)) not in BOARDS:
        raise OptionError(
            f"There is no board {name!r}. Choose from {', '.join(BOARDS)}, or give --cpu, --ram and --flash."
        )
    return BOARDS[_key(name)].with_room()

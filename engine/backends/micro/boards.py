"""The memory that a model may use, and that of some common boards."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Board:
    ram: int | None = None
    flash: int | None = None

    def holds(self, arena_bytes: int, flash_bytes: int) -> bool:
        return self.excess(arena_bytes, flash_bytes) == (0, 0)

    def excess(self, arena_bytes: int, flash_bytes: int) -> tuple[int, int]:
        """The bytes over its RAM, and those over its flash."""
        over_ram = 0 if self.ram is None else max(arena_bytes - self.ram, 0)
        over_flash = 0 if self.flash is None else max(flash_bytes - self.flash, 0)
        return over_ram, over_flash


# Each has all of the chip's SRAM, or its largest bank, since an arena is one block.
BOARDS = {
    "NUCLEO-F303RE": Board(64 * KIB, 512 * KIB),
    "NUCLEO-L476RG": Board(96 * KIB, 1024 * KIB),
    "NUCLEO-F411RE": Board(128 * KIB, 512 * KIB),
    "Arduino Nano 33 BLE Sense": Board(256 * KIB, 1024 * KIB),
    "Raspberry Pi Pico": Board(264 * KIB, 2048 * KIB),
    "STM32F746 Discovery": Board(320 * KIB, 1024 * KIB),
    "SparkFun Edge": Board(384 * KIB, 1024 * KIB),
    "NUCLEO-H743ZI": Board(512 * KIB, 2048 * KIB),
    "Raspberry Pi Pico 2": Board(520 * KIB, 4096 * KIB),
    "NUCLEO-L4R5ZI": Board(640 * KIB, 2048 * KIB),
}

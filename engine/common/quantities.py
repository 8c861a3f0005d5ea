"""Numbers as people read them."""


def duration(us: float) -> str:
    """Three significant digits: `840 µs`, `1.25 ms`."""
    for unit, length in (("s", 1e6), ("ms", 1e3)):
        if abs(us) >= length * 0.9995:
            return f"{_three_digits(us / length)} {unit}"
    return f"{_three_digits(us)} µs"


def size(nbytes: float) -> str:
    """`512 B`, `54 KiB`, `9.19 MiB`."""
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if abs(nbytes) >= 1 << power:
            return f"{_three_digits(nbytes / (1 << power))} {unit}"
    return f"{nbytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 2):.3g}"

"""Numbers as people read them."""

SIZE_UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10}
NEGLIGIBLE = 1e-12  # a share that only rounding can have made


def duration(us: float) -> str:
    """Three significant digits: `840 µs`, `1.25 ms`."""
    for unit, length in (("s", 1e6), ("ms", 1e3)):
        if abs(us) >= length * 0.9995:
            return f"{three_digits(us / length)} {unit}"
    return f"{three_digits(us)} µs"


def size(nbytes: float) -> str:
    """`512 B`, `54 KiB`, `9.19 MiB`."""
    for unit, length in SIZE_UNITS.items():
        if abs(nbytes) >= length:
            return f"{three_digits(nbytes / length)} {unit}"
    return f"{nbytes:.0f} B"


def typed_size(nbytes: int) -> str:
    """The size with nothing rounded, as a person would type it: `256 KiB`, `55,300 bytes`."""
    for unit, length in SIZE_UNITS.items():
        if nbytes and nbytes % length == 0:
            return f"{nbytes // length} {unit}"
    return counted(nbytes, "byte")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(part: float, whole: float) -> str:
    """Only nothing is `0%`, and only all is `100%`."""
    share = part / whole if whole else 0
    written = f"{share:.0%}"
    if written == "0%" and share > NEGLIGIBLE:
        return "<1%"
    if written == "100%" and share < 1 - NEGLIGIBLE:
        return ">99%"
    return written


def factor(ratio: float) -> str:
    """`12 times`. The digits of a huge ratio say only that its divisor is nearly zero."""
    return "over 1,000 times" if ratio > 1000 else f"{three_digits(ratio)} times"


def three_digits(value: float) -> str:
    """`0.25`, `63.3`; from 100 on, the whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 2):.3g}"

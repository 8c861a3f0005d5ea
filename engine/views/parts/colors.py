"""Each backend's colour. The common ones use the Okabe-Ito palette, which colour-blind readers can tell apart."""

import zlib

PERMUTE_COLOR = "#D55E00"
NEUTRAL = "#8A94A0"
CACHE_COLOR = "#A6761D"
CHANGED = "#9A6FDB"

_KNOWN = {
    "numpy": "#2F86C5",
    "opencl": "#009E73",
    "npu": "#E69F00",
    "gpu": "#CC79A7",
    "dsp": "#8E5BD0",
    "reference": "#999933",
    "fake": "#777777",
    # These appear together in onert's tables, so they must differ from each other.
    "cpu": "#6F63C9",
    "acl_cl": "#44AA99",
    "acl_neon": "#DDCC77",
    "ruy": "#AA4499",
    "xnnpack": "#CC6677",
}
_OTHERS = ("#6F63C9", "#44AA99", "#DDCC77", "#AA4499", "#CC6677", "#88CCEE", "#117733")


def backend_color(name: str) -> str:
    """A name has the same colour in every plan, which makes plans easy to compare."""
    return (
        _KNOWN.get("npu" if name.startswith("ethos-u") else name)
        or _OTHERS[zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)]
    )


def tint(color: str, strength: float) -> str:
    """Mixes the colour with white. A strength of 1 keeps the colour, and 0 gives white."""
    channels = (int(color[start : start + 2], 16) for start in (1, 3, 5))
    return "#" + "".join(f"{round(255 - (255 - channel) * strength):02X}" for channel in channels)

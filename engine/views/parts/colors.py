"""One colour a backend, everywhere. The common ones are Okabe and Ito's, which colour-blind readers can tell apart."""

import zlib

PERMUTE_COLOR = "#D55E00"
NEUTRAL = "#8A94A0"
CHANGED = "#9A6FDB"

_KNOWN = {
    "numpy": "#2F86C5",
    "opencl": "#009E73",
    "npu": "#E69F00",
    "gpu": "#CC79A7",
    "dsp": "#56B4E9",
    "reference": "#999933",
    "fake": "#777777",
    # The backends of onert's tables, which come together.
    "cpu": "#6F63C9",
    "acl_cl": "#44AA99",
    "acl_neon": "#DDCC77",
    "ruy": "#AA4499",
    "xnnpack": "#CC6677",
}
_OTHERS = ("#6F63C9", "#44AA99", "#DDCC77", "#AA4499", "#CC6677", "#88CCEE", "#117733")


def backend_color(name: str) -> str:
    """The same for a name in every plan, so that two plans can be compared at a glance."""
    return _KNOWN.get(name) or _OTHERS[zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)]


def tint(color: str, strength: float) -> str:
    """The colour thinned with white."""
    channels = (int(color[start : start + 2], 16) for start in (1, 3, 5))
    return "#" + "".join(f"{round(255 - (255 - channel) * strength):02X}" for channel in channels)

"""A placement in terms of the file's own operations."""

from engine.compiler.blueprint import Blueprint
from engine.ir import Origin

# onert fails on a backend that it does not know, so ours go by the name of their counterpart there.
ONERT_COUNTERPARTS = {"numpy": "cpu", "reference": "cpu", "fake": "cpu", "opencl": "acl_cl"}


def file_placement(plan: Blueprint) -> dict[Origin, str]:
    """The backend of each of the file's operations, by index. One that was split gets its slowest part's backend."""
    by_time = sorted(plan.lowered.units, key=lambda index: plan.timeline[index].us)
    placed = {
        origin: plan.lowered.backends[index].name
        for index in by_time
        for origin in plan.lowered.units[index].operation.origins
    }
    return dict(sorted(placed.items(), key=lambda item: item[0].index))


def onert_map(plan: Blueprint) -> str:
    """The value of onert's OP_BACKEND_MAP, such as `0=cpu;1=acl_cl`."""
    placed = file_placement(plan)
    return ";".join(f"{int(origin.index)}={ONERT_COUNTERPARTS.get(name, name)}" for origin, name in placed.items())

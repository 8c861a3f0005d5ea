"""A placement in terms of the file's own operations."""

from engine.compiler.blueprint import Blueprint
from engine.formats.tflite.schema import BUILTINS, IDENTIFIERS
from engine.ir import Origin
from engine.timing.names import onert_backend

# onert gives these to a backend of its own choice, and an entry in the map would override that and fail.
CONTROL_FLOW = ("IF", "WHILE", "If", "Loop", "Scan")
# The custom operators that onert's loader turns into its own operations. It runs any other on its cpu backend.
BUILT_INTO_ONERT = (
    *("AddV2", "All", "BatchMatMulV2", "BroadcastTo", "Einsum", "Erf", "FusedBatchNormV3", "MatrixBandPart"),
    *("StatelessRandomUniform", "TFLite_Detection_PostProcess"),
)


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
    """The value of onert's OP_BACKEND_MAP, such as `0=cpu;1=acl_cl`, without control flow and custom operators."""
    is_tflite = plan.model.format in IDENTIFIERS
    known = {*BUILTINS.values(), *BUILT_INTO_ONERT}
    return ";".join(
        f"{int(origin.index)}={onert_backend(name)}"
        for origin, name in file_placement(plan).items()
        if origin.type not in CONTROL_FLOW and (origin.type in known if is_tflite else "." not in origin.type)
    )

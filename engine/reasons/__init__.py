"""Why a plan is as it is, and what would make it faster: plain records, each with sentences to show."""

from engine.reasons.advice import Advice, advise
from engine.reasons.caveats import assumptions, outside_arenas
from engine.reasons.comparison import PlanDifference, compare_plans
from engine.reasons.modules import ModuleMove, module_moves, module_pins
from engine.reasons.operations import Alternative, OperationReason, explain, placement_reasons
from engine.reasons.origins import onert_map
from engine.reasons.permutes import PermuteReason
from engine.reasons.summary import (
    Contender,
    Fallback,
    Summary,
    compare_schedulers,
    critical_path,
    fallbacks,
    summarize,
)

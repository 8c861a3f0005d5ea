"""A scheduler's decisions, replayed one at a time."""

from engine.common.quantities import duration
from engine.plan.plan import Plan
from engine.schedule import Step
from engine.views.parts.charts import LANE_GAP, Bar, Chart
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import Block, Cell, Row, Sheet, muted

BEHIND, AHEAD = 3, 20  # how many decisions are listed around the present one


def decided_key(plan: Plan, number: int) -> str:
    return str(plan.placement.units[plan.placement.schedule.steps[number].task])


def decision_chart(plan: Plan, number: int) -> Chart:
    """The choices before this one, and this one's candidates, dashed unless chosen."""
    lanes = [processor.name for processor in plan.placement.problem.processors]
    bars = []
    for position, step in enumerate(plan.placement.schedule.steps[: number + 1]):
        index = plan.placement.units[step.task]
        label = f"{index} {plan.lowered.label(index)}"
        for name, start, finish, _ in step.candidates:
            if name == step.choice or position == number:
                lane, tip = lanes.index(name), f"{label} on {name}\n{duration(start)} to {duration(finish)}"
                extent = (start, finish, lane + LANE_GAP, lane + 1 - LANE_GAP)
                bars.append(Bar(str(index), *extent, backend_color(name), label, tip, name != step.choice))
    return Chart(
        "Decided so far", "the scheduler's own times; a rejected candidate is dashed", "us", "lanes", bars, lanes
    )


def decision_sheet(plan: Plan, number: int) -> Sheet:
    schedule = plan.placement.schedule
    step = schedule.steps[number]
    rows = [
        Row(
            [
                Cell(name, color=backend_color(name)),
                *map(duration, (start, finish, score)),
                Cell("chosen", tone="good") if name == step.choice else "",
            ]
        )
        for name, start, finish, score in step.candidates
    ]
    about = f"{_name(plan, step)}, of rank {step.rank:,.1f}, goes to {step.choice}: "
    about += step.note or ("it has the lowest score." if len(rows) > 1 else "it is the only candidate.")
    block = Block("", [about], ["candidate", ">start", ">finish", ">score", ""], rows)
    return Sheet(
        f"Decision {number + 1:,} of {len(schedule.steps):,}", [block], schedule.found_by or schedule.scheduler
    )


def order_sheet(plan: Plan, number: int) -> Sheet:
    first = max(number - BEHIND, 0)
    rows = [
        Row(
            [
                f"{position + 1:,}",
                _name(plan, step),
                f"{step.rank:,.1f}",
                Cell(step.choice, color=backend_color(step.choice)) if position <= number else muted("undecided"),
            ],
            decided_key(plan, position),
        )
        for position, step in enumerate(plan.placement.schedule.steps[first : number + AHEAD], first)
    ]
    return Sheet("Order of decisions", [Block(columns=["", "operation", ">rank", "choice"], rows=rows)])


def _name(plan: Plan, step: Step) -> str:
    index = plan.placement.units[step.task]
    return f"{index} {plan.lowered.label(index)}"

"""A scheduler's decisions, replayed one at a time."""

from engine.common.quantities import duration, three_digits
from engine.compiler.blueprint import Blueprint
from engine.schedule import Step
from engine.views.parts.charts import Bar, Chart, in_lane
from engine.views.parts.colors import backend_color
from engine.views.parts.sheets import Cell, Content, Row, Sheet, SheetPart, backend_cell, muted

BEHIND, AHEAD = 3, 20  # how many decisions are listed around the present one


def decided_key(plan: Blueprint, number: int) -> str:
    return str(plan.placement.units[plan.placement.schedule.steps[number].task])


def decision_chart(plan: Blueprint, number: int) -> Chart:
    """Draws the earlier choices, and all candidates of decision `number`."""
    lanes = [processor.name for processor in plan.placement.problem.processors]
    bars = []
    for position, step in enumerate(plan.placement.schedule.steps[: number + 1]):
        key, label = decided_key(plan, position), _name(plan, step)
        for name, start, finish, _ in step.candidates:
            if name == step.choice or position == number:
                tip = f"{label} on {name}\n{duration(start)} to {duration(finish)}"
                extent = (start, finish, *in_lane(lanes.index(name)))
                bars.append(Bar(key, *extent, backend_color(name), label, tip, name != step.choice))
    return Chart("Decided so far", "the scheduler's own times; rejected choices are dashed", "us", "lanes", bars, lanes)


def decision_sheet(plan: Blueprint, number: int) -> Sheet:
    schedule = plan.placement.schedule
    step, rows = schedule.steps[number], []
    for name, start, finish, score in step.candidates:
        mark = Cell("chosen", tone="good") if name == step.choice else ""
        rows.append(Row([backend_cell(name), *map(duration, (start, finish, score)), mark]))
    reason = step.note or ("it has the lowest score." if len(rows) > 1 else "it is the only candidate.")
    about = f"{_name(plan, step)}, of rank {three_digits(step.rank)}, goes to {step.choice}: {reason}"
    block = SheetPart("", [about], ["candidate", ">start", ">finish", ">score", ""], rows)
    title = f"Decision {number + 1:,} of {len(schedule.steps):,}"
    return Sheet(title, [block], schedule.found_by or schedule.scheduler)


def order_sheet(plan: Blueprint, number: int) -> Sheet:
    first, rows = max(number - BEHIND, 0), []
    for position, step in enumerate(plan.placement.schedule.steps[first : number + AHEAD], first):
        choice = backend_cell(step.choice) if position <= number else muted("undecided")
        cells: list[Content] = [f"{position + 1:,}", _name(plan, step), three_digits(step.rank), choice]
        rows.append(Row(cells, decided_key(plan, position)))
    return Sheet("Order of decisions", [SheetPart(columns=["", "operation", ">rank", "choice"], rows=rows)])


def _name(plan: Blueprint, step: Step) -> str:
    index = plan.placement.units[step.task]
    return f"{index} {plan.lowered.label(index)}"

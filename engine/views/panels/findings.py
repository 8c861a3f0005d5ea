"""Sheets about a whole plan's time: what falls back, what would help, and what the Permutes cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from engine.common.notes import merged
from engine.common.quantities import counted, duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.ir import PERMUTE, OperationIndex
from engine.reasons import Advice, Contender, Summary, assumptions, fallbacks
from engine.schedule import SCHEDULERS
from engine.views.panels.compiler_panels import compiler_sheets
from engine.views.parts import text, what_if
from engine.views.parts.breakdown import By, choices, module_of, totals_part, with_totals
from engine.views.parts.colors import PERMUTE_COLOR
from engine.views.parts.sheets import (
    MOST_ROWS,
    Cell,
    Content,
    Entries,
    Replan,
    Row,
    Sheet,
    SheetPart,
    backend_cell,
    facts,
    links,
    message_sheet,
    muted,
)
from engine.views.parts.spread import steps_time
from engine.views.parts.subject import Subject

MOST_SUMMARISED = 5
TIME_COLUMNS = ("on", ">time", "source")
RUNS_SLOWLY = "No other backend supports these operations, so they run through onnx.reference, which is slow."
NEEDS_FUNCTIONS = "No backend supports these operations. The model cannot run until you register a function for each."


def model_sheet(plan: Blueprint, summary: Summary | None) -> Sheet:
    """What the inspector shows while nothing is selected."""
    model = plan.model
    pins = [
        Row([f"@{key}" if isinstance(key, int) else key, backend_cell(name), what_if.unpin(plan, [key])])
        for key, name in plan.options.pins.items()
    ]
    entries: Entries = {
        "format": model.format,
        "operations": f"{len(model.operations):,} in the file, {counted(len(plan.lowered.units), 'unit')} after fusion",
        "constants": size(sum(operand.nbytes for operand in plan.graph.operands.values() if operand.constant)),
        "inputs": links(plan.graph.inputs),
        "outputs": links(plan.graph.outputs),
    }
    blocks = [
        _time_shares(plan),
        SheetPart(paragraphs=summary.standing if summary else ()),
        SheetPart(
            "Pins", rows=pins, buttons=[what_if.unpin(plan, plan.options.pins, "Unpin all")] if len(pins) > 1 else []
        ),
        facts("Model", entries),
        SheetPart("Notes", merged([*model.notes, *assumptions(plan), *plan.options.times.notes])),
    ]
    return Sheet("The whole plan", blocks, "Click any operation, Permute or tensor to inspect it.")


def _time_shares(plan: Blueprint) -> SheetPart:
    subject = Subject.of(plan)
    spent: dict[str, float] = dict.fromkeys((backend.name for backend in plan.options.backends), 0.0)
    for index, span in plan.timeline.items():
        spent[subject.owner(index)] = spent.get(subject.owner(index), 0.0) + span.us
    counts, total = Counter(map(subject.owner, plan.timeline)), sum(spent.values())
    rows = []
    for name, us in spent.items():
        owner = Cell(name, color=PERMUTE_COLOR) if name == PERMUTE else backend_cell(name)
        time = Cell(duration(us), share=us / (total or 1), tip=percent(us, total))
        rows.append(Row([owner, f"{counts[name]:,}", time, what_if.switch_off(plan, name) or ""]))
    return SheetPart("Where the time goes", columns=["", ">steps", ">predicted", ""], rows=rows)


def finding_sheets(plan: Blueprint, advice: Sequence[Advice] | str) -> list[Sheet]:
    """A summary, then each list in full. `advice` is a message while there is no advice to show."""
    summary = [_fallbacks(plan, 2), _advice(advice), _longest(plan)]
    return [
        Sheet("Findings", [*_last_resorts(plan), *summary]),
        *compiler_sheets(plan),
        _fallbacks_sheet(plan),
        permutes_sheet(plan),
        Sheet("Slowest", with_totals(plan, _slowest(plan, 50), _times(plan), TIME_COLUMNS, partial(_time_cells, plan))),
    ]


def _last_resorts(plan: Blueprint) -> Iterator[SheetPart]:
    """Lists the operations that only a fallback backend accepts."""
    for backend in plan.candidates.backends.values():
        units = [index for index in plan.lowered.units if plan.lowered.backends[index] is backend]
        if backend.fallback and units:
            rows = [Row([f"{index} {plan.lowered.label(index)}"], str(index)) for index in units]
            about = NEEDS_FUNCTIONS if backend.runs_user_functions else RUNS_SLOWLY
            yield SheetPart(f"On the {backend.name} backend", [about], rows=rows)


def _fallbacks(plan: Blueprint, most: int) -> SheetPart:
    rows = []
    for fallback in fallbacks(plan):
        refusal: list[Content] = [backend_cell(fallback.backend), fallback.reason]
        rows.append(Row([*refusal, links(fallback.units, 2), duration(fallback.us)], str(fallback.units[0])))
    if not rows:
        return SheetPart("What falls back", ["Nothing: every chosen backend can run every operation."])
    title = "What falls back"
    if len(rows) > most:
        title += f": the costliest {most} of {len(rows):,} reasons"
    return SheetPart(title, columns=["refused by", "reason", "operations", ">time elsewhere"], rows=rows[:most])


def _fallbacks_sheet(plan: Blueprint) -> Sheet:
    def cells(steps: Sequence[OperationIndex], share: float) -> list[Content]:
        refusals = Counter(item for index in steps for item in plan.candidates.refusals(index).items())
        (backend, refusal), *others = (item for item, _ in refusals.most_common())
        reason = f"{backend}: {refusal.reason}" + (f"; and {counted(len(others), 'more reason')}" if others else "")
        return [f"{len(steps):,}", Cell(steps_time(plan, steps), share=share), muted(reason)]

    refused = {index: plan.timeline[index].us for index in plan.lowered.units if plan.candidates.refusals(index)}
    parts = with_totals(plan, _fallbacks(plan, MOST_ROWS), refused, [">refused", ">time elsewhere", "why"], cells)
    by_reason = [replace(part, title="", choice="Reasons") for part in parts if part.choice == By.EACH]
    return Sheet("Fallbacks", [*by_reason, *(part for part in parts if part.choice != By.EACH)])


def _advice(advice: Sequence[Advice] | str) -> SheetPart:
    title = "What would make it faster"
    if isinstance(advice, str) or not advice:
        return SheetPart(title, [str(advice or "None of the changes that were tried makes this plan faster.")])
    rows = []
    for change in advice:
        apply = Cell("Apply", action=Replan(f"apply the advice on {change.kind}", change.changes))
        gain = Cell(text.signed(-change.saved_us, duration), tone="muted" if change.needs_another_chip else "good")
        if change.fewer_fallbacks:
            gain = Cell(f"{text.MINUS}{counted(change.fewer_fallbacks, 'fallback')}", tone="good")
        rows.append(Row([gain, change.sentence, apply], note=" ".join(change.details) or None))
    return SheetPart(title, rows=rows)


def permutes_sheet(plan: Blueprint) -> Sheet:
    rows = []
    for index in sorted(plan.lowered.permutes, key=lambda index: -plan.timeline[index].us):
        operation, span = plan.graph.operations[index], plan.timeline[index]
        name, nbytes = [Cell(str(index)), muted(module_of(plan, index))], plan.lowered.ends(index)[0].nbytes
        cells: list[Content] = [name, operation.name, operation.attributes["kind"], size(nbytes)]
        rows.append(Row([*cells, steps_time(plan, [index]), muted(span.source)], str(index)))
    if not rows:
        return message_sheet("Permutes", "There are none, because no tensor moves between memories.")

    def totals(steps: Sequence[OperationIndex], share: float) -> list[Content]:
        directions = ", ".join(dict.fromkeys(plan.graph.operations[index].name for index in steps))
        nbytes = sum(plan.lowered.ends(index)[0].nbytes for index in steps)
        return [muted(directions), size(nbytes), Cell(steps_time(plan, steps), share=share), _sources(plan, steps)]

    each = SheetPart(columns=["", "from, to", "kind", ">bytes", ">time", "source"], rows=rows)
    times = {index: plan.timeline[index].us for index in plan.lowered.permutes}
    return Sheet("Permutes", with_totals(plan, each, times, ["from, to", ">bytes", ">time", "source"], totals))


def _longest(plan: Blueprint) -> SheetPart:
    if choices(plan)[0] is By.ALIKE:
        part = totals_part(plan, _times(plan), By.ALIKE, TIME_COLUMNS, partial(_time_cells, plan), MOST_SUMMARISED)
    else:
        part = _slowest(plan, MOST_SUMMARISED)
    return replace(part, title="What takes longest")


def _times(plan: Blueprint) -> dict[OperationIndex, float]:
    return {index: span.us for index, span in plan.timeline.items()}


def _time_cells(plan: Blueprint, steps: Sequence[OperationIndex], share: float) -> list[Content]:
    backends = list(map(backend_cell, plan.totals.of(steps).backend_us)) or [Cell(PERMUTE, color=PERMUTE_COLOR)]
    return [backends, Cell(steps_time(plan, steps), share=share), _sources(plan, steps)]


def _sources(plan: Blueprint, steps: Sequence[OperationIndex]) -> Cell:
    return muted(text.sources(plan.timeline[index].source for index in steps))


def _slowest(plan: Blueprint, count: int) -> SheetPart:
    subject, rows = Subject.of(plan), []
    ranked = sorted(plan.timeline.items(), key=lambda item: -item[1].us)[:count]
    for index, span in ranked:
        operation = Cell(f"{index} {text.shortened(subject.label(index), 30)}", color=subject.color(index))
        time = Cell(steps_time(plan, [index]), share=span.us / (ranked[0][1].us or 1))
        rows.append(
            Row(
                [[operation, muted(module_of(plan, index))], subject.owner(index), time, muted(span.source)], str(index)
            )
        )
    return SheetPart(columns=["operation", *TIME_COLUMNS], rows=rows)


def schedulers_sheet(contenders: Sequence[Contender] | str) -> Sheet:
    if isinstance(contenders, str):
        return message_sheet("Schedulers", contenders)
    if not contenders:
        return message_sheet("Schedulers", "Vela places the operations, so no scheduler has a choice to make.")
    slowest, bound = max(contender.predicted_us for contender in contenders) or 1, contenders[0].lower_bound_us
    rows = []
    for contender in contenders:
        name, excess = contender.scheduler, percent(contender.predicted_us - bound, bound)
        cells: list[Content] = [
            Cell(name, tone="strong" if contender.chosen else None),
            Cell(duration(contender.predicted_us), share=contender.predicted_us / slowest),
            Cell("optimal", tone="good") if contender.optimal else Cell(f"+{excess}"),
            f"{contender.permutes:,}",
            muted(SCHEDULERS.get(name, f"Uses {name} for every operation that it supports.")),
            what_if.use(f"schedule with {name}", {"scheduler": name}, in_use=contender.chosen),
        ]
        rows.append(Row(cells))
    columns = ["scheduler", ">predicted", ">over bound", ">Permutes", "how it decides", ""]
    return Sheet("Schedulers", [SheetPart(columns=columns, rows=rows)], f"no placement can beat {duration(bound)}")

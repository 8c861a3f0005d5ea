"""Sheets about a whole plan's time: what falls back, what would help, and what the Permutes cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from engine.common.notes import merged
from engine.common.own import is_function_name
from engine.common.quantities import counted, duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.ir import PERMUTE, OperationIndex
from engine.plan.evidence import plan_doubts
from engine.reasons import Advice, Contender, Fallback, Summary, assumptions, fallbacks
from engine.reasons.board import failure, shortfall
from engine.reasons.wording import listed
from engine.schedule import SCHEDULERS
from engine.timing import Source
from engine.views.panels.advice import advice_details, best_first, leading_advice, other_advice
from engine.views.panels.compiler_panels import broken_rules, compiler_parts
from engine.views.parts import text, what_if
from engine.views.parts.breakdown import By, breakdown, choices, module_of, with_totals
from engine.views.parts.colors import PERMUTE_COLOR
from engine.views.parts.sheets import (
    Cell,
    Content,
    Entries,
    Row,
    Sheet,
    SheetPart,
    backend_cell,
    facts,
    fold,
    links,
    message_sheet,
    muted,
)
from engine.views.parts.spread import steps_time, time_notes
from engine.views.parts.subject import Subject

MOST_SLOWEST = 50
TIME_COLUMNS = ("on", ">time", "source")
NO_ADVICE = "No change that was tried makes this plan faster."
TRY_MORE = "Click an operation to see why it runs where it does, and what moving it would cost."
ONLY_INTEGERS = "This NPU computes on integers, so it takes none of this model. Convert it with int8 quantisation."
HOLDS_NO_TIMES = "This file holds the NPU's commands and its memory plan, but not its layers or their times."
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
    notes = merged([*model.notes, *assumptions(plan), *time_notes(plan)])
    warning = Cell("the times are in doubt", tone="bad") if plan_doubts(plan) else None
    blocks = [
        _time_shares(plan),
        SheetPart(paragraphs=summary.standing if summary else ()),
        SheetPart(
            "Pins", rows=pins, buttons=[what_if.unpin(plan, plan.options.pins, "Unpin all")] if len(pins) > 1 else []
        ),
        fold("The model", muted(counted(len(model.operations), "operation")), [facts("", entries)]),
        fold("Notes", warning or muted(f"{len(notes):,}"), [SheetPart(paragraphs=notes)] if notes else []),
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
        steps = [index for index in plan.timeline if subject.owner(index) == name]
        is_timed = all(plan.timeline[index].source is not Source.UNKNOWN for index in steps)
        time = Cell(duration(us), share=us / (total or 1), tip=percent(us, total)) if is_timed else muted("unknown")
        rows.append(Row([owner, f"{counts[name]:,}", time, what_if.switch_off(plan, name) or ""]))
    return SheetPart("Where the time goes", columns=["", ">steps", ">predicted", ""], rows=rows)


def findings_sheet(plan: Blueprint, advice: Sequence[Advice] | str) -> Sheet:
    """The one answer that matters, then a line for each other question. `advice` is a message while there is none."""
    ranked = [] if isinstance(advice, str) else best_first(plan, advice)
    if obstacle := _obstacle(plan):
        parts = [obstacle]
    elif ranked:
        best = ranked.pop(0)
        parts = [leading_advice(plan, best), fold("What this changes", None, advice_details(plan, best))]
    elif isinstance(advice, str):
        parts = [SheetPart(advice, is_lead=True)]
    else:
        parts = [SheetPart(NO_ADVICE, [TRY_MORE], is_lead=True)]
    others = [other_advice(plan, piece) for piece in ranked]
    parts.append(fold("What else would help", muted(counted(len(others), "change")), others))
    parts += [*_last_resorts(plan), _fallbacks(plan), _permutes(plan), _longest(plan)]
    used = ", ".join(f"{size(nbytes)} of {name}" for name, nbytes in plan.memory.used.items())
    return Sheet("Findings", [*parts, fold("What the device needs", muted(used), compiler_parts(plan))])


def _obstacle(plan: Blueprint) -> SheetPart | None:
    """What must be dealt with before any advice matters."""
    is_float = not any(operand.quantization for operand in plan.model.operands.values())
    if is_float and plan.compilation and not plan.compilation.total_cycles:
        return SheetPart("Quantise it first.", [ONLY_INTEGERS], is_lead=True)
    if failure(plan):
        return SheetPart("It does not run on this board.", [failure(plan)], is_lead=True)
    if shortfall(plan):
        return SheetPart("It does not fit.", [shortfall(plan)], is_lead=True)
    if not plan.is_timed:
        return SheetPart("Open the model from before Vela compiled it.", [HOLDS_NO_TIMES], is_lead=True)
    units = plan.lowered.units
    types = sorted({unit.lead.type for i, unit in units.items() if plan.lowered.backends[i].runs_user_functions})
    if types and not plan.memory.fixed:  # a file that was compiled for a device is not meant to run here
        return SheetPart(f"No backend can run {text.shortened(listed(types), 80)}.", is_lead=True)
    return None


def _last_resorts(plan: Blueprint) -> Iterator[SheetPart]:
    """Lists the operations that only a fallback backend accepts."""
    for backend in plan.candidates.backends.values():
        units = [index for index in plan.lowered.units if plan.lowered.backends[index] is backend]
        if backend.fallback and units:
            rows = [Row([f"{index} {plan.lowered.label(index)}"], str(index)) for index in units]
            about = NEEDS_FUNCTIONS if backend.runs_user_functions else RUNS_SLOWLY
            count = Cell(counted(len(units), "operation"), tone="bad")
            yield fold(f"On the {backend.name} backend", count, [SheetPart(paragraphs=[about], rows=rows)])


def _fallbacks(plan: Blueprint) -> SheetPart:
    def cells(steps: Sequence[OperationIndex], share: float) -> list[Content]:
        return [f"{len(steps):,}", Cell(steps_time(plan, steps), share=share)]

    def why(steps: Sequence[OperationIndex]) -> str:
        refusals = Counter(item for index in steps for item in plan.candidates.refusals(index).items())
        (backend, refusal), *others = (item for item, _ in refusals.most_common())
        more = f"; and {counted(len(others), 'more reason')}" if others else ""
        return f"Not on {backend}: {refusal.reason}{more}."

    refused = {index: plan.timeline[index].us for index in plan.lowered.units if plan.candidates.refusals(index)}
    if not refused:
        nothing = SheetPart(paragraphs=["Every chosen backend can run every operation."])
        return fold("What falls back", muted("nothing"), [nothing])
    reasons = broken_rules(plan.compilation) if plan.compilation and plan.compilation.refused else _reasons(plan)
    parts = with_totals(plan, replace(reasons, title=""), refused, [">refused", ">time elsewhere"], cells, why)
    by_reason = [replace(part, choice="Reasons") for part in parts if part.choice == By.EACH]
    count = counted(sum(len(plan.lowered.units[index].members) for index in refused), "operation")
    return fold("What falls back", muted(count), [*by_reason, *(part for part in parts if part.choice != By.EACH)])


def _reasons(plan: Blueprint) -> SheetPart:
    """Operations that several backends refuse are listed once, with each backend's reason."""
    by_units: dict[tuple[OperationIndex, ...], list[Fallback]] = defaultdict(list)
    for fallback in fallbacks(plan):
        by_units[fallback.units].append(fallback)
    rows = []
    for units, refusals in by_units.items():
        types = text.shortened(listed(list(dict.fromkeys(map(plan.lowered.label, units)))), 40)
        reasons = " ".join(f"{each.backend}: {each.reason}." for each in refusals)
        rows.append(Row([types, links(units, 3), duration(refusals[0].us)], str(units[0]), reasons))
    return SheetPart(columns=["", "operations", ">time elsewhere"], rows=rows)


def _permutes(plan: Blueprint) -> SheetPart:
    title, rows = "What the copies cost", []
    for index in sorted(plan.lowered.permutes, key=lambda index: -plan.timeline[index].us):
        operation, span = plan.graph.operations[index], plan.timeline[index]
        name, nbytes = [Cell(str(index)), muted(module_of(plan, index))], plan.lowered.ends(index)[0].nbytes
        cells: list[Content] = [name, operation.name, operation.attributes["kind"], size(nbytes)]
        rows.append(Row([*cells, steps_time(plan, [index]), muted(span.source)], str(index)))
    if not rows:
        nothing = SheetPart(paragraphs=["There is no Permute, because no tensor moves between memories."])
        return fold(title, muted("nothing"), [nothing])

    def totals(steps: Sequence[OperationIndex], share: float) -> list[Content]:
        directions = ", ".join(dict.fromkeys(plan.graph.operations[index].name for index in steps))
        nbytes = sum(plan.lowered.ends(index)[0].nbytes for index in steps)
        return [muted(directions), size(nbytes), Cell(steps_time(plan, steps), share=share), _sources(plan, steps)]

    each = SheetPart(columns=["", "from, to", "kind", ">bytes", ">time", "source"], rows=rows)
    times = {index: plan.timeline[index].us for index in plan.lowered.permutes}
    answer = muted(f"{duration(sum(times.values()))} in {counted(len(times), 'Permute')}")
    return fold(title, answer, with_totals(plan, each, times, ["from, to", ">bytes", ">time", "source"], totals))


def _longest(plan: Blueprint) -> SheetPart:
    times = _times(plan)
    if not times:
        return SheetPart()
    by = choices(plan)[0]
    longest = breakdown(plan, times, by)[0]
    name = longest.title if by is By.ALIKE else plan.lowered.label(longest.steps[0])
    answer = muted(f"{text.shortened(name, 28)}, {steps_time(plan, longest.steps)}")
    parts = with_totals(plan, _slowest(plan, MOST_SLOWEST), times, TIME_COLUMNS, partial(_time_cells, plan))
    return fold("What takes longest", answer, parts)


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


def _how_it_decides(scheduler: str) -> str:
    if is_function_name(scheduler):
        return "Your own function."
    return SCHEDULERS.get(scheduler, f"Uses {scheduler} for every operation that it supports.")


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
            Cell("optimal", tone="good") if contender.optimal else Cell(excess),
            f"{contender.permutes:,}",
            muted(_how_it_decides(name)),
            what_if.use(f"schedule with {name}", {"scheduler": name}, in_use=contender.chosen),
        ]
        rows.append(Row(cells))
    columns = ["scheduler", ">predicted", ">over bound", ">Permutes", "how it decides", ""]
    return Sheet("Schedulers", [SheetPart(columns=columns, rows=rows)], f"no placement can beat {duration(bound)}")

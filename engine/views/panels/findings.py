"""Sheets about a whole plan's time: what falls back, what would help, and what the Permutes cost."""

from collections import Counter
from collections.abc import Sequence

from engine.common.quantities import counted, duration, percent, size
from engine.ir import PERMUTE
from engine.plan.plan import Plan
from engine.reasons import Advice, Contender, Summary, fallbacks
from engine.schedule import SCHEDULERS
from engine.views.parts import text, what_if
from engine.views.parts.colors import PERMUTE_COLOR, backend_color
from engine.views.parts.sheets import (
    MOST_ROWS,
    Block,
    Cell,
    Content,
    Entries,
    Replan,
    Row,
    Sheet,
    facts,
    links,
    muted,
    waiting,
)
from engine.views.parts.spread import steps_time
from engine.views.parts.subject import Subject

STAND_INS = {
    "reference": "run through onnx.reference, slowly, since no other backend has them",
    "fake": "are on the fake backend: no backend runs them, so the model cannot run until they have functions",
}


def model_sheet(plan: Plan, summary: Summary | None) -> Sheet:
    """What the inspector shows while nothing is selected."""
    model = plan.model
    pins = [
        Row(
            [
                f"@{key}" if isinstance(key, int) else key,
                Cell(name, color=backend_color(name)),
                what_if.unpin(plan, [key]),
            ]
        )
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
        Block(paragraphs=summary.sentences[2:5] if summary else ()),
        Block("Pins", rows=pins, buttons=[what_if.unpin(plan, plan.options.pins, "Unpin all")] * (len(pins) > 1)),
        facts("Model", entries),
        Block("Notes", (*model.notes, *plan.options.times.notes)),
    ]
    return Sheet("The whole plan", blocks, "Click any operation, Permute or tensor to inspect it.")


def _time_shares(plan: Plan) -> Block:
    subject = Subject.of(plan)
    spent: dict[str, float] = dict.fromkeys((backend.name for backend in plan.options.backends), 0.0)
    for index, span in plan.timeline.items():
        spent[subject.owner(index)] = spent.get(subject.owner(index), 0.0) + span.us
    counts, total = Counter(map(subject.owner, plan.timeline)), sum(spent.values())
    rows = [
        Row(
            [
                Cell(name, color=PERMUTE_COLOR if name == PERMUTE else backend_color(name)),
                f"{counts[name]:,}",
                Cell(duration(us), share=us / total if total else 0, tip=percent(us, total)),
                what_if.switch_off(plan, name) or "",
            ]
        )
        for name, us in spent.items()
    ]
    return Block("Where the time goes", columns=["", ">steps", ">predicted", ""], rows=rows)


def finding_sheets(plan: Plan, advice: Sequence[Advice] | str) -> list[Sheet]:
    """The gist, then each list in full."""
    return [findings_sheet(plan, advice), fallbacks_sheet(plan), permutes_sheet(plan), slowest_sheet(plan)]


def findings_sheet(plan: Plan, advice: Sequence[Advice] | str) -> Sheet:
    """`advice` is the advice, or words on why there is none yet."""
    return Sheet(
        "Findings", [*_stand_ins(plan), _fallbacks(plan, 2), _advice(advice), _slowest(plan, "What takes longest", 5)]
    )


def _stand_ins(plan: Plan) -> list[Block]:
    blocks = []
    for name, fate in STAND_INS.items():
        if units := [index for index in plan.lowered.units if plan.lowered.backends[index].name == name]:
            rows = [Row([f"{index} {plan.lowered.label(index)}"], str(index)) for index in units]
            blocks.append(Block(f"On the {name} backend", [f"These operations {fate}."], rows=rows))
    return blocks


def fallbacks_sheet(plan: Plan) -> Sheet:
    return Sheet("Fallbacks", [_fallbacks(plan, MOST_ROWS)])


def _fallbacks(plan: Plan, most: int) -> Block:
    rows = [
        Row(
            [
                Cell(found.backend, color=backend_color(found.backend)),
                found.reason,
                links(found.units, 2),
                duration(found.us),
            ],
            str(found.units[0]),
        )
        for found in fallbacks(plan)
    ]
    if not rows:
        return Block("What falls back", ["Nothing: every chosen backend can run every operation."])
    title = "What falls back" + f": the costliest {most} of {len(rows):,} reasons" * (len(rows) > most)
    return Block(title, columns=["backend", "refusal", "operations", ">time elsewhere"], rows=rows[:most])


def _advice(advice: Sequence[Advice] | str) -> Block:
    title = "What would make it faster"
    if isinstance(advice, str) or not advice:
        return Block(title, [str(advice or "Nothing that was tried: each idea was planned, and none saves time.")])
    rows = [
        Row(
            [
                Cell(text.signed(-found.saved_us, duration), tone="good"),
                found.sentence,
                Cell("Apply", action=Replan(f"apply the advice on {found.kind}", found.changes)),
            ]
        )
        for found in advice
    ]
    return Block(title, rows=rows)


def permutes_sheet(plan: Plan) -> Sheet:
    lowered = plan.lowered
    rows = []
    for index in sorted(lowered.permutes, key=lambda index: -plan.timeline[index].us):
        operation, span = plan.graph.operations[index], plan.timeline[index]
        cells = [str(index), operation.name, operation.attributes["kind"], size(lowered.ends(index)[0].nbytes)]
        rows.append(Row([*cells, steps_time(plan, [index]), muted(span.source)], str(index)))
    block = Block(columns=["", "from, to", "kind", ">bytes", ">time", "source"], rows=rows)
    return Sheet("Permutes", [block if rows else Block(paragraphs=["None: no tensor leaves its backend's memory."])])


def slowest_sheet(plan: Plan) -> Sheet:
    return Sheet("Slowest", [_slowest(plan, "", 50)])


def _slowest(plan: Plan, title: str, count: int) -> Block:
    subject = Subject.of(plan)
    ranked = sorted(plan.timeline.items(), key=lambda item: -item[1].us)[:count]
    rows = [
        Row(
            [
                Cell(f"{index} {text.shortened(subject.label(index), 30)}", color=subject.color(index)),
                subject.owner(index),
                Cell(steps_time(plan, [index]), share=span.us / (ranked[0][1].us or 1)),
                muted(span.source),
            ],
            str(index),
        )
        for index, span in ranked
    ]
    return Block(title, columns=["operation", "on", ">time", "source"], rows=rows)


def schedulers_sheet(contenders: Sequence[Contender] | str) -> Sheet:
    if isinstance(contenders, str):
        return waiting("Schedulers", contenders)
    slowest, bound = max(found.predicted_us for found in contenders) or 1, contenders[0].lower_bound_us
    rows = []
    for found in contenders:
        name, excess = found.scheduler, percent(found.predicted_us - bound, bound)
        use = Cell("Use", action=Replan(f"schedule with {name}", {"scheduler": name}), tip=f"Schedule with {name}")
        cells: list[Content] = [
            Cell(name, tone="strong" if found.chosen else None),
            Cell(duration(found.predicted_us), share=found.predicted_us / slowest),
            Cell("optimal", tone="good") if found.optimal else Cell(f"+{excess}"),
            f"{found.permutes:,}",
            muted(SCHEDULERS.get(name, f"All that it can on {name}.")),
            muted("in use") if found.chosen else use,
        ]
        rows.append(Row(cells))
    columns = ["scheduler", ">predicted", ">over bound", ">Permutes", "how it decides", ""]
    return Sheet("Schedulers", [Block(columns=columns, rows=rows)], f"no placement can beat {duration(bound)}")

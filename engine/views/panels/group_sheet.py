"""The inspector's sheet for a group: a module, a run of them, alike operations, a partition or a section."""

from collections import Counter
from collections.abc import Iterator, Sequence

from engine.common.quantities import counted, duration, percent, size
from engine.compiler.blueprint import Blueprint
from engine.ir import OperationIndex
from engine.modules import Group, GroupKind, Tree
from engine.modules.likeness import pattern_of
from engine.reasons import ModuleMove, module_moves, module_pins
from engine.views.graph.boxes import group_color, short_label
from engine.views.panels.operation_sheet import Depth, if_moved, module_links, replans_quickly
from engine.views.parts import text, what_if
from engine.views.parts.colors import PERMUTE_COLOR
from engine.views.parts.sheets import Cell, Entries, Replan, Row, Sheet, SheetPart, backend_cell, facts, links, muted
from engine.views.parts.spread import steps_time
from engine.views.parts.subject import Subject

MOST_LINKS = 24
MOST_TYPES = 8


def group_sheet(subject: Subject, tree: Tree, group: Group, depth: Depth, opens: str | None) -> Sheet:
    """`opens` is the level that its Open button leads to."""
    plan, count = subject.plan, counted(len(group.members), "operation")
    buttons = [Cell("Open", opens=opens)] if opens else []
    parts = [SheetPart(buttons=buttons), _identity(tree, group)]
    if placed := subject.placed:
        parts += [*_totals(placed, tree, group), *_partition(placed, group)]
    if plan and depth is not Depth.PLAIN and group.kind in (GroupKind.MODULE, GroupKind.RUN, GroupKind.ALIKE):
        parts += _moves(plan, group, depth)
    parts += _contents(subject, group)
    caption = f"{group.class_name}, {count}" if group.class_name else count
    lit = [group.key, *map(str, group.members)]
    return Sheet(group.title or "The model", parts, caption, group_color(subject, group), lit)


def _identity(tree: Tree, group: Group) -> SheetPart:
    entries: Entries = {"path": group.path}
    if group in tree.parents:
        entries = {"in": module_links(tree, tree.parents[group])}
    if group.is_module and len(alike := tree.alike(group)) > 1:
        entries["like it"] = f"{text.shortened(pattern_of([module.path for module in alike]), 80)} ×{len(alike):,}"
    return facts("", entries)


def _totals(plan: Blueprint, tree: Tree, group: Group) -> Iterator[SheetPart]:
    totals = plan.totals[group]
    units = [index for index in group.members if index in plan.lowered.units]
    permutes = [index for index in group.members if index not in plan.lowered.units]
    yield facts(
        "In the plan",
        {
            "predicted": f"{steps_time(plan, group.members)}, {percent(totals.us, plan.predicted_us)} of the latency",
            "weights": size(totals.weight_bytes) if totals.weight_bytes else None,
            "Permutes": links(permutes, 6),
            "fallbacks": links([index for index in units if plan.candidates.refusals(index)], 6),
        },
    )
    counts = Counter(plan.lowered.backends[index].name for index in units)
    shares = [(backend_cell(name), counts[name], us) for name, us in totals.backend_us.items()]
    if permutes:
        shares.append((Cell("Permute", color=PERMUTE_COLOR), len(permutes), totals.permute_us))
    rows = [Row([name, f"{count:,}", _time(us, totals.us)]) for name, count, us in shares]
    yield SheetPart(columns=["on", ">operations", ">time"], rows=rows)
    around = [outer for outer in tree.trail(group)[-3:] if outer.kind is GroupKind.RUN]
    odd = plan.totals.odd_ones(around[-1]) if around else {}
    rows = [Row([module.title, how], module.key) for module, how in odd.items() if group in (module, around[-1])]
    yield SheetPart("Unlike the rest", rows=rows)


def _partition(plan: Blueprint, group: Group) -> Iterator[SheetPart]:
    if group.kind is GroupKind.PARTITION:
        partition = plan.partition_of[group.members[0]]
        entries: Entries = {
            "input ports": links([port.index for port in partition.fed_ports]),
            "output ports": links([port.index for port in partition.output_ports]),
            "unsupported": partition.reason,
        }
        yield facts("", entries)
        yield SheetPart("What if", buttons=list(what_if.partition_offers(plan, partition)))


def _moves(plan: Blueprint, group: Group, depth: Depth) -> Iterator[SheetPart]:
    """A table for the group's modules. One module also gets a table for all that are like it."""
    known = plan.tree.modules
    modules = [known[module.path] for module in group.instances if module.path in known]
    if not modules or len(plan.candidates.backends) < 2:
        return
    alike = plan.tree.alike(modules[0]) if group.is_module else ()
    if len(alike) > 1:
        yield _move_table(plan, modules, group.title, depth, "This one")
        yield _move_table(plan, alike, f"all {len(alike):,} like {group.title}", depth, "All like it")
    else:
        yield _move_table(plan, modules, group.title, depth)


def _move_table(
    plan: Blueprint, modules: Sequence[Group], name: str, depth: Depth, choice: str | None = None
) -> SheetPart:
    moves = module_moves(plan, modules, replan=replans_quickly(plan))
    part = SheetPart(f"Move {name}", columns=["backend", ">if moved", ""], choice=choice)
    part.rows = [_move_row(move, name) for move in moves]
    if depth is Depth.LIVE and (pins := module_pins(plan, modules, None)) != plan.options.pins:
        part.buttons = [Cell("Unpin", action=Replan(f"unpin {name}", {"pins": pins}))]
    return part


def _move_row(move: ModuleMove, name: str) -> Row:
    backend = backend_cell(move.backend, strong=move.here)
    if move.changes is None:
        return Row([backend, muted("refuses"), ""], note=move.sentence)
    pin = Cell("Pin", action=Replan(f"pin {name} to {move.backend}", move.changes), tip=f"Pin to {move.backend}")
    note = f"takes {move.movable:,} of {move.movable + move.refused:,} operations" if move.refused else None
    effect = muted("here") if move.here else if_moved(move.change_us)
    return Row([backend, effect, muted("pinned") if move.pinned else pin], note=note)


def _contents(subject: Subject, group: Group) -> Iterator[SheetPart]:
    plan = subject.placed
    if plan and group.children:
        whole = plan.totals[group].us
        rows = [Row([child.title, _time(plan.totals[child].us, whole)], child.key) for child in group.children]
        if group.operations:
            own = plan.totals.of(group.operations).us
            rows.append(Row([muted(counted(len(group.operations), "other operation")), _time(own, whole)]))
        yield SheetPart("Parts", columns=["", ">time"], rows=rows)
    by_label: dict[str, list[OperationIndex]] = {}
    for index in group.members:
        by_label.setdefault(text.shortened(short_label(subject, index), 26), []).append(index)
    ranked = sorted(by_label.items(), key=lambda item: -(plan.totals.of(item[1]).us if plan else len(item[1])))
    rows = [
        Row([label, f"{len(members):,}", *([duration(plan.totals.of(members).us)] if plan else [])])
        for label, members in ranked[:MOST_TYPES]
    ]
    if rest := ranked[MOST_TYPES:]:
        rows.append(Row([muted(f"and {counted(len(rest), 'other type')}")]))
    yield SheetPart("Operations", columns=["type", ">count", *([">time"] if plan else [])], rows=rows)
    yield facts("", {"all": links(group.members, MOST_LINKS)})


def _time(us: float, whole: float) -> Cell:
    return Cell(duration(us), share=us / whole if whole else 0)

"""The ways from one level of a graph to another: the breadcrumb, the other layers of a run, and a selection."""

from dataclasses import dataclass

from engine.common.quantities import duration
from engine.modules import Group, GroupKind
from engine.modules.likeness import NUMBER
from engine.views.graph.boxes import group_color
from engine.views.parts import text
from engine.views.parts.levels import Levels
from engine.views.parts.subject import Subject, operation_in, touching

MOST_SIBLINGS = 41  # of a longer run, those nearest to the open one


@dataclass
class Crumb:
    opens: str  # a level's key
    title: str


@dataclass
class Sibling:
    opens: str  # the same place in another module of the run
    number: str
    tip: str
    color: str
    odd: bool


@dataclass
class Place:
    """Where a level lies in the model."""

    level: str
    crumbs: list[Crumb]  # from the whole model down to this level
    siblings: list[Sibling]
    back: str | None  # the level that closing this one leads to


def place_of(subject: Subject, levels: Levels, level: Group) -> Place:
    trail, back = levels.trail(level), levels.exit(level)
    named = [group for group in trail[:-1] if group.kind is not GroupKind.SECTION or not group.modules]
    crumbs = [Crumb(group.key, text.shortened(group.title, 32)) for group in (*named, level)]
    return Place(level.key, crumbs, _siblings(subject, levels, level), back.key if back else None)


def _siblings(subject: Subject, levels: Levels, level: Group) -> list[Sibling]:
    """The modules of the innermost run around the level."""
    for layer in reversed(levels.tree.trail(level)):
        if run := levels.run_of(layer):
            break
    else:
        return []
    plan, modules = subject.placed, run.modules
    odd = plan.totals.odd_ones(run) if plan else {}
    start = max(0, min(modules.index(layer) - MOST_SIBLINGS // 2, len(modules) - MOST_SIBLINGS))
    siblings = []
    for module in modules[start : start + MOST_SIBLINGS]:
        same = levels.tree.groups.get(level.key.replace(layer.path, module.path, 1), module)
        opens = level if module is layer else levels.way(module if same is level else same)[-1]
        facts = [module.title, duration(plan.totals[module].us) if plan else "", odd.get(module, "")]
        number, tip = (NUMBER.findall(module.title) or ["·"])[-1], " · ".join(filter(None, facts))
        siblings.append(Sibling(opens.key, number[-4:], tip, group_color(subject, module), module in odd))
    return siblings


def level_showing(subject: Subject, levels: Levels, key: str | None) -> Group | None:
    """The level that draws what a key names. Alike operations, and what this graph lacks, have none."""
    tree = levels.tree
    if key and key in tree.groups:
        return levels.showing(tree.groups[key])
    operation = operation_in(key)
    if operation is not None and operation not in subject.graph.operations:
        key = str(subject.unit_of.get(operation))
    drawn = [index for index in touching(subject.graph, key) if index not in levels.hidden]
    return levels.way(tree.group_of[drawn[0]])[-1] if drawn else None

"""Finds the runs of a TFLite model in a list of events that have a type, but no operator's index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

from engine.common.quantities import counted
from engine.formats.tflite.schema import BUILTINS
from engine.ir import Graph
from engine.timing.formats.samples import Sample

ETHOS_U = "ethos-u"  # the custom operator into which Vela packs all that the NPU runs
KNOWN_TYPES = frozenset([*BUILTINS.values(), ETHOS_U])
# A runtime executes these, but they need no operation in a graph. CALL_ONCE runs the initialiser's operators too.
BOOKKEEPING = ("CALL_ONCE", "VAR_HANDLE")
INITIALISER = (*BOOKKEEPING, "ASSIGN_VARIABLE")
LOST = ""  # the type of an event whose line is missing or damaged


class LoggedEvent(NamedTuple):
    type: str
    time: float = 0.0  # in the log's own unit
    line: int = 0


@dataclass(frozen=True, order=True)
class ListedOperator:
    index: int
    type: str
    nested: frozenset[str]  # the types in the subgraphs that it calls, whose events follow its own


@dataclass(frozen=True)
class OperatorList:
    """A model's operators as its file lists them, which is the order in which LiteRT and TFLite Micro run them."""

    graph: Graph

    @cached_property
    def operators(self) -> list[ListedOperator]:
        by_index = {}
        from_file = any(operation.origins for operation in self.graph.operations.values())
        for operation in self.graph.operations.values():
            nested = frozenset().union(*(OperatorList(body).types for body in operation.bodies.values()))
            if operation.origins or not from_file:
                source = operation.origins[0] if from_file else operation
                by_index[int(source.index)] = ListedOperator(int(source.index), source.type, nested)
        return sorted(by_index.values())

    @cached_property
    def types(self) -> frozenset[str]:
        """The type of every event that a run can have."""
        has_gaps = bool(self.operators) and self.operators[-1].index >= len(self.operators)
        own = [*(operator.type for operator in self.operators), *INITIALISER * has_gaps]
        return frozenset(own).union(*(operator.nested for operator in self.operators))

    def is_operator(self, type: str) -> bool:
        """Whether an event is of an operator, in this model or another. Programs time their own steps too."""
        return type in self.types or type in KNOWN_TYPES


class Alignment(NamedTuple):
    runs: list[list[LoggedEvent]]  # each has an event for every operator of the program
    strays: list[list[LoggedEvent]]  # the stretches of operators' events that belong to no whole run

    def samples(self, program: OperatorList, backend: str, us_per_unit: float) -> list[Sample]:
        return [
            Sample(backend, operator.index, operator.type, event.time * us_per_unit)
            for run in self.runs
            for operator, event in zip(program.operators, run, strict=True)
            if event.type != LOST
        ]


class _Path(NamedTuple):
    """One reading of the events so far, as a list that is linked backwards."""

    strays: int
    event: LoggedEvent
    matched: int  # the operators of a run that are done after this event; 0 for a stray
    before: "_Path | None"


def align(events: Sequence[LoggedEvent], program: OperatorList) -> Alignment:
    """The reading that leaves the fewest events outside whole runs, by Viterbi's algorithm."""
    operators = program.operators
    unplanned = program.types.intersection(BOOKKEEPING).difference(operator.type for operator in operators)
    paths = {0: _Path(0, LoggedEvent(LOST), 0, None)}  # the best for each count of operators done in the present run
    initialising = False
    for event in events:
        if event.type != LOST and not program.is_operator(event.type):
            continue
        initialising = event.type == "CALL_ONCE" or (initialising and event.type in INITIALISER)
        if event.type not in unplanned:
            paths = _extended(paths, event, operators, may_skip=initialising or event.type == LOST)
    return _alignment(_between_runs(paths, operators))


def _extended(
    paths: dict[int, _Path], event: LoggedEvent, operators: list[ListedOperator], may_skip: bool
) -> dict[int, _Path]:
    """The event is a stray, or part of the operator before, or the next operator. On a tie the last of these wins."""
    between = _between_runs(paths, operators)
    steps = [(0, _Path(between.strays + 1, event, 0, between))]
    steps += [(n, path) for n, path in paths.items() if may_skip or (n and event.type in operators[n - 1].nested)]
    for done, path in {**paths, 0: between}.items():
        if done < len(operators) and event.type in (operators[done].type, LOST):
            steps.append((done + 1, _Path(path.strays, event, done + 1, path)))
    return dict(sorted(steps, key=lambda step: -step[1].strays))


def _between_runs(paths: dict[int, _Path], operators: list[ListedOperator]) -> _Path:
    return min(paths.get(len(operators), paths[0]), paths[0], key=lambda path: path.strays)


def _alignment(last: _Path) -> Alignment:
    paths = []
    while last.before is not None:
        paths.append(last)
        last = last.before
    result, matched = Alignment([], []), 1
    for path in reversed(paths):
        stretches = result.runs if path.matched else result.strays
        if path.matched == 1 or (matched and not path.matched):
            stretches.append([])
        stretches[-1].append(path.event)
        matched = path.matched
    return result


def first_difference(events: Sequence[LoggedEvent], program: OperatorList) -> str:
    """Where a log first departs from a run of the model, as a clause."""
    logged = [event for event in events if program.is_operator(event.type) and event.type not in BOOKKEEPING]
    for event in logged:
        if event.type not in program.types:
            return f"line {event.line} has {event.type}, which the model does not use"
    for event, operator in zip(logged, cycle(program.operators)):
        if event.type != operator.type:
            return f"line {event.line} has {event.type} where the model has {operator.type}, at @{operator.index}"
    return f"it has {counted(len(logged), 'operator')}, and a run of the model has {len(program.operators)}"

"""`diff`: two models compared, or a model and the tensors that a device dumped."""

import filecmp
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

import engine
from engine.cli.console import failed, note, progress_bar, say, table
from engine.cli.options import InputOptions, ModelOptions, PlanOptions, VelaOptions, flattened
from engine.common.files import require_writable, write_file
from engine.errors import OptionError

if TYPE_CHECKING:
    from engine.diffing.result import Diff

MOST_ROWS = 10


@flattened
def diff(
    a: Annotated[
        Path, Argument(metavar="A", help="The model before: an ONNX, TFLite or Circle file, or example:NAME.")
    ],
    inputs: InputOptions,
    vela: VelaOptions,
    b: Annotated[Path | None, Argument(metavar="[B]", help="The model after.")] = None,
    tensors: Annotated[
        Path | None, Option(metavar="FOLDER", help="In place of B: A's tensors, dumped on a board or by a runtime.")
    ] = None,
    backends: Annotated[str | None, Option(metavar="A,B", help="Where the costs are planned. Default: numpy.")] = None,
    times: Annotated[list[Path] | None, Option(help="Plan with this table or profile.")] = None,
    times_b: Annotated[list[Path] | None, Option(help="B's own table or profile, in place of --times.")] = None,
    times_device: Annotated[str | None, Option(metavar="NAME", help="The device that the times are from.")] = None,
    ticks_per_second: Annotated[float | None, Option(help="The timer's rate in a TFLite Micro profile.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="NAME=1,3,224,224", help="Bind an input or a symbol.")] = None,
    shape_b: Annotated[list[str] | None, Option(metavar="NAME=...", help="B's own, in place of --shape.")] = None,
    signature: Annotated[str | None, Option(help="Which of the TFLite files' signatures. Default: the first.")] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="latency=5%,arena=0",
            help="Exit 1 if latency, arena, flash, fallbacks or permutes grows by more, or an output has less sqnr. "
            "With --tensors: faults=0 or sqnr=30.",
        ),
    ] = None,
    target_sqnr: Annotated[
        float, Option(metavar="DB", help="List the nodes to leave unquantised for the outputs to reach this.")
    ] = 30,
    markdown: Annotated[Path | None, Option(help="Write a short summary for a pull request to this file.")] = None,
    everything: Annotated[bool, Option("--all", help=f"List every operation, not the first {MOST_ROWS}.")] = False,
    by: Annotated[Literal["module", "operation"] | None, Option(help="Total by module, or by alike operation.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
) -> None:
    """Compare two models: what changed, which layer lost accuracy, and what it costs.

    With --tensors, compare one model's tensors on a device with this computer's.
    """
    from engine.diffing import gates, summary
    from engine.plan.gates import require_reproducible

    if tensors and not b:
        if any((backends, times, times_b, times_device, ticks_per_second, shape_b, markdown, by, *vars(vela).values())):
            raise OptionError("--tensors compares no costs. Drop the options for backends, times, totals and Markdown.")
        _diff_dump(ModelOptions(str(a), shape, signature, "numpy"), tensors, inputs, fail_on, everything, as_json)
        return
    if tensors or not b:
        raise OptionError("Give either a second model, or --tensors with a folder of dumped tensors.")
    limits = gates.parse_limits(",".join(fail_on)) if fail_on else []
    if markdown:
        require_writable(markdown, [a, b, *(inputs.inputs or ()), *(times or ()), *(times_b or ())])
    options = PlanOptions(
        str(a),
        shape,
        signature,
        backends,
        times=times,
        times_device=times_device,
        ticks_per_second=ticks_per_second,
        **vars(vela),
    )
    before = options.compile(portable=True)
    # A log names only types. Read against B, A's log would pass for B's own, whatever the sizes of B's layers.
    profiled = before.model if not times_b or _same_files(times or [], times_b) else None
    after = replace(options, model=str(b), shape=shape_b or shape, times=times_b or times).compile(True, profiled)
    for plan in (before, after) if limits else ():
        require_reproducible(plan)
    with progress_bar() as progress:
        result = engine.diff(
            before,
            after,
            inputs.inputs,
            scaling=inputs.scaling,
            seed=inputs.seed,
            target_sqnr=target_sqnr,
            progress=progress,
        )
    failures = list(gates.diff_failures(result, limits))
    if signature is None:
        failures += gates.other_signature_failures(result, limits, inputs.seed)
    if markdown:
        write_file(markdown, summary.markdown(result, failures))
    note(result.notes)
    if as_json:
        print(json.dumps(result.to_dict() | {"failures": failures}, indent=1))
    else:
        _print_diff(result, None if everything else MOST_ROWS)
        if by:
            _print_totals(result, by)
    if failures:
        raise Exit(failed(failures))


def _same_files(ours: Sequence[Path], theirs: Sequence[Path]) -> bool:
    return all(path.is_file() and any(filecmp.cmp(path, other, shallow=False) for other in ours) for path in theirs)


def _diff_dump(
    model: ModelOptions, folder: Path, inputs: InputOptions, fail_on: list[str] | None, everything: bool, as_json: bool
) -> None:
    from engine.diffing import gates
    from engine.diffing.device import diff_dump
    from engine.diffing.tally import decibels

    limits = gates.parse_limits(",".join(fail_on), gates.DUMP_LIMITS) if fail_on else []
    graph = model.load()
    result = diff_dump(graph, folder, inputs.read(graph) if inputs.inputs else None)
    failures = list(gates.dump_failures(result, limits))
    note(result.notes)
    if as_json:
        print(json.dumps(result.to_dict() | {"failures": failures}, indent=1))
    else:
        say("\n".join(result.sentences()))
        start = result.tensors.index(result.faults[0]) if result.faults and not everything else 0
        rows = [
            [x.place, str(x.operand.index), x.accord, decibels(x.own.db), decibels(x.so_far.db)]
            for x in result.tensors[start:]
        ]
        title = "The dumped tensors, from the first fault on" if start else "The dumped tensors"
        _print_rows(title, ("after", "tensor", "", "own SQNR", "SQNR so far"), rows, None if everything else MOST_ROWS)
    if failures:
        raise Exit(failed(failures))


def _print_diff(result: "Diff", most: int | None) -> None:
    from engine.diffing import summary
    from engine.diffing.result import Status

    say(f"A is {result.plans[0].model.name}, and B is {result.plans[1].model.name}.")
    say("\n".join(summary.sentences(result)))
    say(f"\n{summary.cost_caption(result)}:")
    table(summary.COST_COLUMNS, summary.cost_rows(result))
    _print_rows(
        "The layers whose repair helps most", summary.BLAME_COLUMNS, list(map(summary.blame_row, result.blamed)), most
    )
    if advice := summary.repair_sentences(result):
        say("\n" + "\n".join(advice))
    if result.repair:
        table(summary.REPAIR_COLUMNS, summary.repair_rows(result.repair))
        print(summary.to_paste(result.repair))  # unwrapped, to be copied
    differing = [entry for entry in result.operations if entry.status is not Status.SAME or entry.unsure]
    rows = [[str(entry), entry.status, summary.change_text(entry)] for entry in differing]
    _print_rows("What differs", ("operation", "", "how"), rows, most)


def _print_totals(result: "Diff", by: str) -> None:
    from engine.diffing.by_module import COLUMNS, DiffTotals

    totals = DiffTotals(result).outline() if by == "module" else DiffTotals(result).alike_operations()
    rows = []
    for total in totals:
        name = "  " * total.depth + (total.path if by == "module" else total.title)
        rows.append([name, f"×{total.copies:,}" if total.copies > 1 else "", *total.cells()])
    _print_rows(f"From A to B, by {by}", (by, "", *COLUMNS), rows, None)


def _print_rows(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], most: int | None) -> None:
    if rows:
        say(f"\n{title}:")
        table(columns, rows[:most])
    if most and len(rows) > most:
        say(f"… and {len(rows) - most:,} more, which --all lists.")

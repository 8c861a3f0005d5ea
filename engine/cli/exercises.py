"""`schedule` and `alloc`: the schedulers and planners on their own, with no model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from engine.cli.console import failed, say, table
from engine.cli.options import flattened
from engine.common.files import require_writable, write_file
from engine.common.quantities import counted
from engine.common.text import parse_size


@flattened
def schedule(
    tasks: Annotated[Path, Argument(metavar="TASKS.json", help="Processors, tasks with their costs, and edges.")],
    scheduler: Annotated[str, Option(help="best, optimal, heft, cpop, peft, ...")] = "best",
    time_limit: Annotated[float, Option(help="Seconds that `optimal` may search.")] = 10.0,
    as_json: Annotated[bool, Option("--json", help="Print the schedule as JSON.")] = False,
) -> None:
    """Schedule a task graph."""
    from engine import schedule as scheduling

    problem = scheduling.read_tasks(tasks)
    result = scheduling.schedule_dict(problem, scheduling.schedule(problem, scheduler, time_limit))
    if as_json:
        print(json.dumps(result, indent=1))
        return
    columns = ["id", "processor", "start", "end"]
    table(columns, ([task[column] for column in columns] for task in result["tasks"]))
    bound = "proven optimal" if result["optimal"] else f"the lower bound is {result['lower_bound']:g}"
    say(f"\nMakespan {result['makespan']:g}: {bound}.")


@flattened
def alloc(
    buffers: Annotated[
        Path, Argument(metavar="BUFFERS.csv", help="Columns id, lower, upper, size, and any fixed offset.")
    ],
    output: Annotated[Path, Option(help="The same rows, with an offset column.")],
    limit: Annotated[
        str | None, Option("--capacity", metavar="BYTES", help="Stop once they fit; exit 1 if they do not.")
    ] = None,
    time_limit: Annotated[float | None, Option(help="Seconds to search. Default: 10 with a capacity.")] = None,
    planner: Annotated[str | None, Option(help="Default: optimal with a capacity or time limit, else best.")] = None,
    alignment: Annotated[int, Option(min=1, help="Every offset is a multiple of this.")] = 1,
    afresh: Annotated[bool, Option("--afresh", help="Ignore the file's offsets, and place every buffer.")] = False,
) -> None:
    """Give buffers offsets in the smallest arena that can be found."""
    from engine.memory import allocate, buffers_csv, read_buffers
    from engine.memory.planners import TIME_LIMIT

    require_writable(output, [buffers])
    capacity = None if limit is None else parse_size(limit, "--capacity")
    given = read_buffers(buffers)
    if afresh:
        given = [replace(buffer, fixed_offset=None) for buffer in given]
    planner = planner or ("best" if capacity is None and time_limit is None else "optimal")
    allocation = allocate(given, planner, alignment, capacity, TIME_LIMIT if time_limit is None else time_limit)
    write_file(output, buffers_csv(given, allocation.offsets))
    bound = (
        "proven optimal"
        if allocation.optimal
        else f"{allocation.excess:.1%} over the lower bound of {allocation.lower_bound:,}"
    )
    say(f"{len(given):,} buffers take {allocation.size:,} bytes: {bound}.")
    if fixed := sum(buffer.fixed_offset is not None for buffer in given):
        say(f"That is with {counted(fixed, 'offset')} kept from the file. --afresh ignores its offsets.")
    if capacity is not None and allocation.size > capacity:
        hopeless = allocation.optimal or allocation.lower_bound > capacity
        remedy = "No plan can fit it." if hopeless else "A longer --time-limit may find a plan that fits."
        if hopeless and fixed:
            remedy = "No plan with those offsets can fit it."
        raise Exit(failed([f"That is {allocation.size - capacity:,} over the capacity of {capacity:,}. {remedy}"]))

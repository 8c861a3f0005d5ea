"""Lesson: HEFT, one decision at a time, on the example of its paper."""

from functools import cache
from typing import Annotated, Literal

from msgspec import Meta

from engine.common.glossary import define
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.schedule import Schedule, Step, schedule
from engine.schedule.examples import HEFT_PAPER_CREDIT, heft_paper

PROBLEM = heft_paper()
PROCESSORS = tuple(processor.name for processor in PROBLEM.processors)
READY_TASKS = ("task 2", "task 3", "task 6")  # after task 1


@cache
def solved(scheduler: str = "heft") -> Schedule:
    return schedule(PROBLEM, scheduler)


class Walk(Attempt, frozen=True):
    """HEFT's schedule after its first `done` decisions."""

    done: Annotated[int, Meta(ge=0, le=len(PROBLEM.tasks))] = 0
    wrong_guess: Literal["P1", "P2", "P3"] | None = None  # for the next task

    @property
    def taken(self) -> tuple[Step, ...]:
        return solved().steps[: self.done]

    @property
    def next_step(self) -> Step | None:
        return next(iter(solved().steps[self.done :]), None)

    @property
    def makespan(self) -> float:
        return max((end for _, _, _, end in self.slots), default=0)

    @property
    def slots(self) -> list[tuple[str, str, float, float]]:
        """The task, processor, start and end of each placed task."""
        placed = {step.task for step in self.taken}
        return [(PROBLEM.tasks[s.task].id, s.processor, s.start, s.end) for s in solved().slots if s.task in placed]

    def situation(self) -> str:
        """The facts that a student needs to work out the next decision."""
        step = self.next_step
        assert step
        task, slots = PROBLEM.tasks[step.task], {slot.task: slot for slot in solved().slots}
        costs = ", ".join(f"{cost:g} on {name}" for name, cost in task.costs.items())
        lines = [f"**Task {task.id}** has the highest rank left, {step.rank:.4g}. It takes {costs}."]
        for edge in PROBLEM.values:
            if step.task in edge.consumers and edge.producer is not None:
                producer = slots[edge.producer]
                lines.append(
                    f"- Task {PROBLEM.tasks[edge.producer].id}'s result is ready at {producer.end:g} on "
                    f"{producer.processor}, and takes {max(edge.costs.values()):g} more to reach another processor."
                )
        busy = {processor: end for _, processor, _, end in sorted(self.slots, key=lambda slot: slot[3])}
        lines.append(
            "- The processors become free: "
            + ", ".join(f"{name} at {busy.get(name, 0):g}" for name in PROCESSORS)
            + "."
        )
        return "\n".join(lines)

    def after(self, guess: str) -> "Walk":
        """It advances only if the guess is HEFT's choice."""
        if self.next_step is None:
            return self
        if guess != self.next_step.choice:
            return self.changed(wrong_guess=guess)
        return self.changed(done=self.done + 1, wrong_guess=None)

    def reply(self) -> str:
        """The answer to the student's last guess."""
        step = self.next_step if self.wrong_guess else next(reversed(self.taken), None)
        if step is None:
            return ""
        task, guess = PROBLEM.tasks[step.task].id, self.wrong_guess
        finishes = {candidate.processor: candidate.finish for candidate in step.candidates}
        if guess:
            return f"On {guess}, task {task} would finish at {finishes[guess]:g}. Another processor does better."
        options = ", ".join(f"{finish:g} on {name}" for name, finish in finishes.items())
        return f"Yes, task {task} goes on {step.choice}: it would finish at {options}."

    def conclusion(self) -> str:
        if self.next_step:
            return ""
        return (
            f"**Makespan {solved().makespan:g}**, as in the paper, whose other scheduler, CPOP, takes "
            f"{solved('cpop').makespan:g}. HEFT never looks ahead or takes a choice back, so it misses the best "
            f"schedule, which takes {solved('optimal').makespan:g}."
        )


def _first_placed() -> str:
    order = [f"task {PROBLEM.tasks[step.task].id}" for step in solved().steps]
    return min(READY_TASKS, key=order.index)


LESSON = Lesson(
    "heft",
    "HEFT",
    "HEFT, step by step",
    "In scheduling, an operation is called a *task*, a backend a *processor*, and a time a *cost*. A task can start "
    "once its processor is free and the results that it needs have arrived. Such a *transfer* takes time between two "
    "processors, and none on the same one.\n\n"
    f"{define('HEFT', 'rank', 'makespan')}\n\nThe ten tasks are those of {HEFT_PAPER_CREDIT}.",
    Question(
        "Tasks 2, 3 and 6 are all ready after task 1. Their mean costs over the processors are 16.7, 14.3 and 12.7, "
        "and the longest paths that follow them are 60.3, 65.7 and 50.7. Which does HEFT place first?",
        READY_TASKS,
        _first_placed,
        "A rank is a task's own mean cost *plus* the longest path after it: 77, 80 and 63.3. "
        "The costliest task is not always the most urgent.",
    ),
    "Be the scheduler: for each task, choose the processor where it finishes first. "
    "An arrow's number is the time of its transfer.",
    Walk,
)

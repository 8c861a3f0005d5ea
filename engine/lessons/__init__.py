"""Eight lessons on the real engine. Each has a question, which the engine answers, and an experiment."""

from engine.lessons import cache, exec_time, greedy, heft, lifespans, permutes, tiles, use_def

LESSONS = (
    use_def.LESSON,
    permutes.LESSON,
    exec_time.LESSON,
    heft.LESSON,
    lifespans.LESSON,
    greedy.LESSON,
    tiles.LESSON,
    cache.LESSON,
)


def ending(unfinished: list[str]) -> str:
    """What a student reads on finishing the last lesson, with the titles of any that they skipped."""
    if unfinished:
        return f"That was the last lesson. These are still open: {', '.join(unfinished)}."
    return (
        "You have finished every lesson: how a graph is linked, where its operations run, and where its tensors lie. "
        "Write a graph of your own in the Playground, or open a real model and find the same things in it."
    )

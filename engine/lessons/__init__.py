"""Seven lessons on the real engine. Each has a question, which the engine answers, and an experiment."""

from engine.lessons import exec_time, greedy, heft, lifespans, permutes, tiles, use_def

LESSONS = (
    use_def.LESSON,
    permutes.LESSON,
    exec_time.LESSON,
    heft.LESSON,
    lifespans.LESSON,
    greedy.LESSON,
    tiles.LESSON,
)

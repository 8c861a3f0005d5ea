import pytest

import engine
from engine.frontend.text import parse
from engine.lessons import LESSONS, exec_time, greedy, heft, lifespans, permutes, playground, use_def

ANSWERS = {
    "use-def": "2",
    "permutes": "2",
    "exec-time": "not implemented",
    "heft": "task 3",
    "lifespans": "3,072",
    "greedy": "90",
}


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_the_engine_gives_the_answer_that_the_lesson_explains(lesson):
    assert lesson.question.answer() == ANSWERS[lesson.name]
    assert ANSWERS[lesson.name] in lesson.question.choices


def test_the_use_def_table_links_each_operand_to_its_def_and_uses():
    x, h, *_ = use_def.use_def_sheet(parse(use_def.GRAPH)).blocks[0].rows
    assert x.cells[:2] == ["%0 x", "an input"]
    assert [[cell.key for cell in cells] for cells in h.cells[1:]] == [["@0"], ["@1", "@2"]]


def test_the_playgrounds_hint_pays_off():
    texts = playground.GRAPH, playground.GRAPH.replace("Erf(", "Tanh(")
    before, after = (playground.planned(parse(text)) for text in texts)
    assert after.predicted_us < before.predicted_us
    assert len(after.lowered.permutes) == 2


def test_the_gpu_pays_in_the_permute_lesson_and_hopping_costs_most():
    assert permutes.fastest().predicted_us < permutes.placed(()).predicted_us
    assert len(permutes.placed(["pool", "total"]).lowered.permutes) == 5


def test_the_table_interpolates_and_knows_what_it_never_measured():
    assert [exec_time.look_up(entries, 15_000) for entries in (exec_time.FIRST_ENTRIES, ())] == [
        "2 ms",
        "never measured",
    ]


def test_a_wrong_guess_stays_put_and_the_papers_choices_arrive_at_80():
    walk, said = heft.Walk().after("P1")
    assert (walk.done, said) == (0, "On P1, task 1 would finish at 14. Another processor does better.")
    for processor in ["P3", "P3", "P2", "P1", "P3", "P2", "P2", "P3", "P1", "P2"]:
        assert "has the highest rank" in walk.situation()
        walk, _ = walk.after(processor)
    assert (walk.next_step, walk.makespan) == (None, 80)


def test_the_code_shown_is_the_pool_that_is_planned():
    shown = {"engine": engine}
    exec(lifespans.CODE, shown)
    assert shown["pool"].buffers() == lifespans.planned_pool(1).buffers()
    assert [lifespans.planned_pool(*case).allocation.size for case in ((1, True), (3, False))] == [2048, 2112]


def test_a_students_offsets_are_judged():
    allocation, broken = greedy.judged([70, 50, 0, 30, 0])
    assert (allocation.size, broken) == (80, [])
    assert "overlaps" in greedy.judged([0, 0, 0, 0, 0])[1][0]

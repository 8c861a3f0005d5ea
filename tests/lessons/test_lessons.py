import re
from itertools import combinations, product

import msgspec
import pytest

import engine
from engine.frontend.text import parse
from engine.lessons import LESSONS, charts, exec_time, greedy, heft, lifespans, permutes, playground, tiles, use_def
from engine.views.panels.fit_panels import head_figure

ANSWERS = {
    "use-def": "2",
    "permutes": "2",
    "exec-time": "not implemented",
    "heft": "task 3",
    "lifespans": "3,072",
    "greedy": "90",
    "tiles": "It falls by a third",
    "cache": "99 in 100",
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
    assert permutes.fastest_us() < permutes.placed(()).predicted_us
    assert len(permutes.placed(["pool", "total"]).lowered.permutes) == 5


def test_the_table_interpolates_and_knows_what_it_never_measured():
    assert [exec_time.look_up(entries, 15_000) for entries in (exec_time.FIRST_ENTRIES, ())] == [
        "2 ms",
        "never measured",
    ]


def test_a_wrong_guess_stays_put_and_the_papers_choices_arrive_at_80():
    walk = heft.Walk().after("P1")
    assert (walk.done, walk.reply()) == (0, "On P1, task 1 would finish at 14. Another processor does better.")
    for processor in ["P3", "P3", "P2", "P1", "P3", "P2", "P2", "P3", "P1", "P2"]:
        assert "has the highest rank" in walk.situation()
        walk = walk.after(processor)
    assert (walk.next_step, walk.makespan, walk.finished) == (None, 80, True)


def test_the_code_shown_is_the_pool_that_is_planned():
    shown = {"engine": engine}
    exec(lifespans.CODE, shown)
    assert shown["pool"].buffers() == lifespans.planned_pool(1).buffers()
    assert [lifespans.planned_pool(*case).allocation.size for case in ((1, True), (3, False))] == [2048, 2112]


def test_a_students_offsets_are_judged():
    allocation, broken = greedy.judged([70, 50, 0, 30, 0])
    assert (allocation.size, broken) == (80, [])
    assert "overlaps" in greedy.judged([0, 0, 0, 0, 0])[1][0]


def test_the_plain_sentences_agree_with_the_validator_and_an_invalid_plan_gets_no_figure():
    for offsets in product((0, 30, 50), repeat=5):
        assert bool(greedy.clashes(offsets)) == bool(greedy.judged(offsets)[1])
    assert charts.offsets_figure([0] * 5).layout.title.text == "Your plan: not valid, because buffers overlap"


def test_only_the_fastest_of_all_placements_finishes_the_permute_lesson():
    placements = [chosen for count in range(5) for chosen in combinations(permutes.OPERATIONS, count)]
    fastest = min(placements, key=lambda chosen: permutes.placed(chosen).predicted_us)
    assert [chosen for chosen in placements if permutes.Permutes(on_gpu=chosen).conclusion()] == [fastest]


def test_the_log_says_what_became_of_each_record():
    records = exec_time.Records(entries=((10_000, 1000), exec_time.NO_KERNEL, (15_000, 500)))
    assert records.log() == ["1 ms at 10,000 bytes (cleared)", "not implemented", "500 µs at 15,000 bytes (ignored)"]
    assert "still answers *not implemented*" in records.conclusion()
    assert charts.records_figure(records) is None


@pytest.mark.parametrize("is_view", [True, False])
def test_prefix_is_drawn_inside_its_source_only_as_a_view(is_view):
    bars = charts.pool_figure(lifespans.Prefix(is_view=is_view)).data[0]
    spans = {
        key: (y - width / 2, y + width / 2) for key, y, width in zip(bars.customdata, bars.y, bars.width, strict=True)
    }
    assert (spans["a"][0] <= spans["prefix"][0] < spans["prefix"][1] <= spans["a"][1]) == is_view


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_an_attempt_starts_unfinished_and_is_written_down_whole(lesson):
    attempt = lesson.attempt().changed(prediction="2")
    assert not attempt.finished
    assert msgspec.json.decode(msgspec.json.encode(attempt), type=lesson.attempt) == attempt


def test_a_finished_lesson_stays_finished():
    solved = greedy.Offsets().changed(moved={"A": 70, "B": 50, "C": 0, "D": 30})
    assert solved.changed(moved={}).finished


@pytest.mark.parametrize("written", [{"done": 11}, {"wrong_guess": "P9"}])
def test_a_link_cannot_hold_impossible_progress(written):
    with pytest.raises(msgspec.ValidationError, match=next(iter(written))):
        msgspec.convert(written, heft.Walk)


def test_two_strips_are_drawn_under_the_originals_bound_at_the_share_that_the_text_gives():
    whole, halves = tiles.in_strips(1), tiles.in_strips(2)
    assert "The head is 64% of the original's lower bound." in tiles.Strips(count=2).figures()
    lines = head_figure("Strips", halves.model, halves.head, whole.head).layout.shapes
    assert [line.y0 for line in lines if line.y0 == line.y1] == [whole.head.allocation.lower_bound]


@pytest.mark.parametrize(
    ("asked", "words"),
    [(1000, "1 µs. The line .* has reached zero"), (7500, "500 µs. It continues"), (15_000, "2 ms. That is on the")],
)
def test_the_table_says_how_it_got_its_answer(asked, words):
    assert re.search(words, exec_time.Records(asked=asked).answer())


def test_a_prediction_cannot_be_changed_after_the_answer():
    assert greedy.Offsets().predicting("80").predicting("90").prediction == "80"

"""Disturbances on the made-up clock: what is measured again, what is stored, and what the user is told."""

import json

import pytest

import engine
from engine.backends import resolve
from engine.measure import contention, measuring
from engine.measure.contention import Usage, lost_share
from engine.measure.profiler import _worst_ratio
from engine.measure.samples import Burst, Round, Samples
from engine.timing import stored_times
from engine.timing.store import store_path
from engine.views.panels.headline import headline
from engine.views.parts.spread import plan_time
from engine.views.viewer.report import html_report
from tests.measure.made_up_clock import DEVICE_US, HOST_US, chain, unit_us

pytestmark = pytest.mark.usefixtures("empty_home")

GRAPH = chain("Softmax", "CumSum")
SLOW_US = {type: 5 * us for type, us in HOST_US.items()}


def profile(clock, slowdown=1, lost=0.0, backends=("numpy",)):
    clock.slowdown, clock.lost_share = lambda: slowdown, lambda: lost
    return engine.profile(GRAPH, backends)


def stored():
    return stored_times([resolve("numpy")])


def by_burst(clock, monkeypatch, slowdowns):
    """The bursts go: plain and traced for each round, then the check. The last slowdown lasts."""
    left, burst = list(slowdowns), measuring._burst

    def slowed(take, plan):
        slowdown = left.pop(0) if len(left) > 1 else left[0]
        clock.slowdown = lambda: slowdown
        return burst(take, plan)

    monkeypatch.setattr(measuring, "_burst", slowed)


@pytest.mark.parametrize(
    "slowdowns",
    [[1], [5, 5, 5, 5, 1], [1, 1, 5, 5, 5, 5, 1], [1, 5, 1, 5, 1], [5] * 6 + [1], [1] * 6 + [5, 1]],
    ids=["none", "first rounds", "last rounds", "traced runs", "all rounds but not the check", "the check"],
)
def test_a_passing_disturbance_is_measured_again_and_leaves_no_mark(clock, monkeypatch, slowdowns):
    by_burst(clock, monkeypatch, slowdowns)
    times = engine.profile(GRAPH, ["numpy"])
    assert (unit_us(stored(), "numpy"), times.notes) == (HOST_US, ())
    assert {record.spread_us for record in times} == {0}


@pytest.mark.parametrize(
    ("slowdowns", "sign"),
    [([1, 1, 5], "only 1 of 9 rounds were steady"), ([1] * 6 + [5], "add up to 7.4 ms, but a later run took 37 ms")],
)
def test_a_disturbance_that_stays_is_reported_and_the_quick_rounds_count(clock, monkeypatch, slowdowns, sign):
    by_burst(clock, monkeypatch, slowdowns)
    times = engine.profile(GRAPH, ["numpy"])
    assert unit_us(times, "numpy") == HOST_US
    assert sign in times.notes[0]


def test_a_busy_first_profile_is_in_doubt_until_it_is_measured_again(clock, backends):
    (note,) = profile(clock, 5, 0.8, backends).notes
    assert "too busy" in note
    assert "on numpy, its runs waited for a core 80% of the time" in note
    for scheduler in ("numpy", "device"):
        plan = engine.compile(GRAPH, backends, scheduler=scheduler)
        assert plan.options.times.notes == (note,)
        assert "in doubt" in next(headline(plan)).note
    assert "too busy" in html_report(plan)

    times = profile(clock, backends=backends)
    assert (unit_us(times, "numpy"), unit_us(times, "device")) == (HOST_US, DEVICE_US)
    assert times.notes == stored().notes == ()
    merged = plan.options.times.merged(times)  # as the app does
    assert merged.notes == ()
    assert next(headline(plan.replan(times=merged))).note == "measured"


def test_a_doubt_outlasts_the_profile_of_another_model_and_does_not_mark_it(clock):
    (note,) = profile(clock, 5, 0.8).notes
    clock.slowdown, clock.lost_share = lambda: 1, lambda: 0
    other = chain("Hardmax")
    assert engine.profile(other, ["numpy"]).notes == (note,)
    assert {record.operation for record in stored().notes[0].records} == {"Softmax", "CumSum"}
    assert next(headline(engine.compile(other, ["numpy"]))).note == "measured"


def test_a_busy_profile_does_not_replace_a_good_one(clock):
    profile(clock)
    times = profile(clock, 5, 0.8)
    assert unit_us(times, "numpy") == unit_us(stored(), "numpy") == HOST_US
    assert "Earlier times were kept in place of 4 of the 4" in times.notes[0]
    assert stored().notes == ()


@pytest.mark.parametrize("lost", [0, 0.5])
def test_a_bad_profile_that_nothing_revealed_gives_way_to_a_quicker_one(clock, lost):
    profile(clock, 5)
    assert unit_us(stored(), "numpy") == SLOW_US
    profile(clock, 1, lost)
    assert unit_us(stored(), "numpy") == HOST_US
    assert len(stored().notes) == bool(lost)


@pytest.mark.parametrize(("then", "expected"), [(1, HOST_US), (5, SLOW_US)])
def test_a_steady_but_far_slower_profile_must_be_confirmed(clock, then, expected):
    profile(clock)
    times = profile(clock, 5)
    assert unit_us(times, "numpy") == unit_us(stored(), "numpy") == HOST_US
    assert "5.0 times as long on numpy" in times.notes[0]
    times = profile(clock, then)
    assert (unit_us(stored(), "numpy"), stored().notes) == (expected, ())
    assert ["are replaced" in note for note in times.notes] == [True] * (then == 5)


def test_rounds_slower_than_the_stored_times_are_measured_again(clock, monkeypatch):
    profile(clock)
    by_burst(clock, monkeypatch, [5] * 7 + [1.25])
    times = engine.profile(GRAPH, ["numpy"])
    assert (unit_us(stored(), "numpy")["Softmax"], times.notes) == (1250, ())


@pytest.mark.parametrize(("mixed_us", "ratio"), [([80, 80, 400, 80], 0.8), ([80, 400, 400, 80, 400], 4)])
def test_slow_rounds_count_against_a_mixed_plan_only_if_they_keep_coming(mixed_us, ratio):
    def samples(rounds_us):
        return Samples(None, [Round(Burst([us]), Burst([us]), []) for us in rounds_us])

    assert _worst_ratio(samples(mixed_us), samples([100] * 3)) == ratio


def test_a_store_without_doubts_opens_and_one_with_damaged_doubts_is_set_aside(clock):
    profile(clock)
    path = store_path(resolve("numpy"))
    content = json.loads(path.read_text())
    del content["doubts"]
    path.write_text(json.dumps(content))
    assert (unit_us(stored(), "numpy"), stored().notes) == (HOST_US, ())
    path.write_text(json.dumps(content | {"doubts": {"busy": [99]}}))
    assert "set aside" in stored().notes[0]


def test_the_spread_is_shown_for_measured_times_only(clock):
    assert "±" not in plan_time(engine.compile(GRAPH, ["numpy"]))
    kernels = iter(range(10**6))
    clock.slowdown = lambda: (0.9, 1, 1.1)[next(kernels) // 4 % 3]  # one speed for each run
    plan = engine.compile(GRAPH, ["numpy"], engine.profile(GRAPH, ["numpy"]))
    assert next(headline(plan)).value == "7.4 ms ± 10%"
    assert "7.4 ms ± 10%" in html_report(plan)
    assert list(plan.to_frame()["spread_us"]) == pytest.approx([140, 200, 1000, 140])


@pytest.mark.parametrize(
    ("after", "on_host", "share"),
    [
        (Usage(1, own=2, queued=0, machine=30), True, 0),  # other programs had other cores
        (Usage(1, own=2, queued=1, machine=2), True, 0),  # our threads queued behind each other
        (Usage(1, own=1, queued=0.52, machine=2), True, 0.5),  # CPU time equals wall time, yet a thread waited
        (Usage(1, own=0.5, queued=0, machine=0.5, stolen=0.52), True, 0.5),
        (Usage(0.005, own=0.004, queued=0, machine=0, stolen=0.01), True, 0),  # one tick
        (Usage(1, own=0.48), True, 0.5),
        (Usage(1, own=0.1), False, 0),  # a GPU worked
    ],
)
def test_the_share_lost_to_other_programs(after, on_host, share):
    assert lost_share(Usage(0, 0, 0), after, on_host=on_host) == pytest.approx(share)


def test_a_loss_that_fell_on_a_few_runs_does_not_count():
    assert Burst([100] * 9 + [1100], lost_share=0.5).waiting == 0
    assert Burst([200] * 10, lost_share=0.5).waiting == 0.5


def test_the_counters_are_read_from_proc_where_it_exists(tmp_path, monkeypatch):
    monkeypatch.setattr(contention, "PROC", tmp_path)
    monkeypatch.setattr(contention.os, "sysconf", lambda name: 100, raising=False)
    assert contention.usage().queued is None
    (tmp_path / "stat").write_text("cpu  100 200 300 9000 40 5 6 70 0 0\ncpu0 1 2 3\n")
    for thread in "12":
        (tmp_path / "self/task" / thread).mkdir(parents=True)
        (tmp_path / "self/task" / thread / "schedstat").write_text("7 250000000 3\n")
    reading = contention.usage()
    assert (reading.queued, reading.machine, reading.stolen) == (0.5, 6, 0.7)

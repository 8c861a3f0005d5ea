"""Whatever control is changed, the screen equals the one that a reload computes afresh."""

import os
import random

import pytest

from engine.examples import EXAMPLES
from engine.lessons import tiles
from engine.workbench.visits import Visitor
from pages.common import session
from pages.common.sidebar import ROOT
from tests.views.screen import Screen

PAGES = ["Overview", *sorted(path.stem for path in (ROOT / "pages").glob("[A-Z]*.py"))]
SEED = int(os.environ.get("GLASSRUN_TEST_SEED", "0"))
TABS = ("View", "Lesson")  # each of their options opens other controls
# They time this machine, change it, or leave the page.
LEFT_ALONE = ("Measure", "Install", "Take the lessons", "Open it in", "Run", "Generate", "Open the tiny")
TEXTS = {"Budget": "1M", "RAM": "90K", "Flash": "1M", "SRAM to use": "64K"}
SLOW = {example.title for name, example in EXAMPLES.items() if name not in ("diamond", "reflect_padding")}
MODELS = {"Fit": "mobilenet_int8", "Backends": "keypoints_int8"}  # they need a TFLite file


@pytest.fixture(autouse=True)
def one_browser(monkeypatch):
    """The test driver has no cookies. Fit computes its arenas, since each trial in the runtime takes a second."""
    monkeypatch.setattr("engine.backends.micro.trials.find_spec", lambda _: None)
    id = Visitor().id
    monkeypatch.setattr(session, "Visitor", lambda _: Visitor(id))


def opened(page, model="reflect_padding"):
    return Screen(page, {"model": model})


def change(screen, control, rng):
    """Gives the control another value. Returns whether it has one."""
    match control.type:
        case "button":
            control.click()
        case "toggle" | "checkbox":
            control.set_value(not control.value)
        case "text_input" | "text_area":
            control.set_value(TEXTS.get(control.label, "2"))
        case "number_input" | "slider":
            low = control.proto.min
            control.set_value(type(control.value or 1)(low + control.step if control.value in (low, None) else low))
        case "selectbox" | "button_group" | "multiselect":
            is_many = isinstance(control.value, list)
            values = control.value if is_many else [control.value]
            chosen = [str(control.format_func(value)) for value in values if value is not None]
            others = [option for option in control.options if option not in (*chosen, *SLOW)]
            if not others:
                return False
            screen.choose(control, [*chosen, rng.choice(others)] if is_many else rng.choice(others))
        case kind:
            assert kind in ("file_uploader", "download_button"), f"Say here how to change a {kind}."
            return False
    return True


def assert_a_reload_agrees(screen, after):
    space = screen.space
    assert "internal error" not in screen.text, after
    if space.error or space.notice:  # these are about the last click
        space.error = space.notice = None
        screen.settle()
    assert screen.picture() == screen.reloaded().picture(), after


def change_each(screen, rng, done, block=None):
    """A change may bring new controls, which get their turn too."""
    while True:
        controls = {control.label: control for control in screen.controls(block and getattr(screen.app, block))}
        waiting = sorted(label for label in controls.keys() - {*done, *TABS} if not label.startswith(LEFT_ALONE))
        if not waiting:
            return
        label = rng.choice(waiting)
        done.add(label)
        if change(screen, controls[label], rng):
            assert_a_reload_agrees(screen.settle(), f"{label} on {screen.page}")


@pytest.mark.parametrize("page", PAGES)
def test_after_each_control_a_reload_shows_the_same(page):
    rng, screen = random.Random(SEED), opened(page, MODELS.get(page, "reflect_padding"))
    done = set() if page == "Memory" else {"Undo", "Redo"}  # every page has them
    if page == "Tensors":
        screen.control("Run").click()
        assert_a_reload_agrees(screen.settle(), "Run")
        assert screen.control("Tensor")
    tabs = next((control for control in screen.controls() if control.label in TABS), None)
    for position in range(len(tabs.options) if tabs else 1):
        if tabs:
            now = screen.control(tabs.label)
            screen.choose(now, now.options[position])
            assert_a_reload_agrees(screen.settle(), now.options[position])
        change_each(screen, rng, done)
    if page == "Memory":
        change_each(screen, rng, set(), "sidebar")


def test_a_budget_stays_with_its_arena_when_it_empties_it():
    screen = opened("Memory")
    screen.control("Arena").set_value("gpu")
    for typed, budgets in [("1000", {"gpu": 1000}), ("55296", {"gpu": 55296}), ("0", {"gpu": 0}), ("", {})]:
        screen.settle().control("Budget").set_value(typed)
        assert (screen.settle().space.setup.budgets, screen.control("Arena").value) == (budgets, "gpu")
        assert 'role="alert"' not in screen.text


def test_the_largest_arena_stays_on_screen_when_its_budget_shrinks_it():
    screen = opened("Memory")
    name = screen.control("Arena").value
    screen.control("Budget").set_value("1G")
    assert screen.settle().space.get("arena", "") == name


def test_a_click_that_comes_with_the_typed_ram_searches_for_that_ram():
    screen = opened("Fit", "mobilenet_int8")
    screen.control("RAM").set_value("1M")
    screen.control("Find the smallest").click()
    assert "The copy fits, and leaves" in screen.settle().text


def test_the_board_in_the_sidebar_has_one_arena_on_every_page():
    screen = opened("Fit", "mobilenet_int8")
    for label, value in [("Where will it run?", "NUCLEO-F411RE"), ("Reference kernels", True)]:
        next(each for each in screen.settle().controls(screen.app.sidebar) if each.label == label).set_value(value)
    plan = screen.settle().space.plan
    assert screen.space.setup.backends == ("nucleo-f411re-reference",)
    assert f"leaves {112 * 1024 - plan.arena_bytes:,} of 114,688 bytes of RAM" in screen.text
    assert "cortex-m4 with the reference kernels" in screen.text


def test_times_that_match_nothing_are_no_success_and_can_be_removed():
    screen = opened("ExecTime")
    screen.control("View").set_value("Import and export")
    screen.settle().control("Or paste its text").set_value("backend,operation,size,us\nboard,Convolution,64,5")
    screen.control("Import the text").click()
    assert "say good" not in screen.settle().text
    assert "Convolution matched no operation" in screen.text
    screen.control("Remove").click()
    assert not screen.settle().space.built.times.backends


def test_finished_lessons_have_a_tick_and_the_last_has_an_ending():
    screen = opened("Lessons")
    screen.control("Lesson").set_value("7. Tiles")
    screen.settle().control("It stays").click()
    assert "It doubles" not in [control.label for control in screen.settle().controls()]
    screen.control("Strips").set_value(min(tiles.STRIPS, key=lambda count: tiles.in_strips(count).total))
    assert "7. Tiles ✓" in screen.settle().control("Lesson").options
    screen.control("Lesson").set_value("8. Cache")
    screen.settle().control("Half").click()
    screen.settle().control("Tokens in the text").set_value(160)
    screen.settle()
    assert "That was the last lesson. These are still open: 1. Use-def," in screen.text

"""Six lessons, each with something to predict and then to try, and a playground."""

from functools import partial
from typing import Any

import streamlit as st

from engine.errors import FileFormatError
from engine.lessons import LESSONS
from engine.lessons.lesson import Attempt, Lesson
from engine.lessons.playground import Playground
from engine.workbench.workspace import Workspace
from pages.common.experiments import EXPERIMENTS, Desk, playground
from pages.common.frame import page
from pages.common.widgets import bound, row, say

PLAYGROUND = "Playground"
BY_TAB = {f"{number}. {lesson.tab}": lesson for number, lesson in enumerate(LESSONS, 1)}
TABS = [*BY_TAB, PLAYGROUND]


def open_tab(space: Workspace, tab: str) -> None:
    st.session_state["kept tab"] = tab


def choose_tab(space: Workspace) -> str:
    tab = st.session_state.get("kept tab", TABS[0])
    tied = bound("lesson", tab, partial(open_tab, space))
    st.segmented_control("Lesson", TABS, required=True, label_visibility="collapsed", **tied)
    return tab


def is_finished(space: Workspace, lesson: Lesson) -> bool:
    try:
        return Desk(space, lesson.name, lesson.attempt).now.finished
    except FileFormatError:  # that lesson's own tab reports it
        return False


def predict(lesson: Lesson, desk: Desk[Attempt]) -> bool:
    """Returns whether the student has made a prediction."""
    question, guess = lesson.question, desk.now.prediction
    st.markdown(f"**Predict.** {question.prompt}")
    guess = guess if guess in question.choices else None
    tied = bound(f"prediction {lesson.name}", guess, lambda choice: desk.change(prediction=choice))
    st.pills("Prediction", question.choices, required=True, label_visibility="collapsed", **tied)
    if guess is None:
        return False
    answer = question.answer()
    if guess == answer:
        st.success(f"**Right.** {question.explanation}")
    else:
        st.warning(f"**The answer is {answer}.** {question.explanation}")
    return True


def teach(lesson: Lesson, desk: Desk[Attempt]) -> None:
    reading, trying = st.columns([5, 9], gap="medium")
    with reading:
        st.subheader(lesson.title, anchor=False)
        st.markdown(lesson.introduction)
        if lesson.code:
            st.code(lesson.code, None, wrap_lines=True)
        predicted = predict(lesson, desk)
    with trying:
        if predicted:
            st.markdown(f"**Try.** {lesson.task}")
            EXPERIMENTS[lesson.name](desk)
        else:
            st.info("Make your prediction, and the experiment opens here.")


with page("Lessons", about_model=False) as space:
    with st.container(key="lessons"), row(align="center"):
        tab = choose_tab(space)
        lesson = BY_TAB.get(tab)
        desk: Desk[Any] = Desk(space, lesson.name, lesson.attempt) if lesson else Desk(space, "playground", Playground)
        st.button("Start again", on_click=desk.keep, args=[desk.type()], type="tertiary")
        if lesson and is_finished(space, lesson):
            st.button("Next lesson", on_click=open_tab, args=(space, TABS[TABS.index(tab) + 1]), type="primary")
        if finished := [str(number) for number, each in enumerate(LESSONS, 1) if is_finished(space, each)]:
            say(f"Finished: {', '.join(finished)}", "quiet")
    if lesson:
        teach(lesson, desk)
    else:
        playground(desk)

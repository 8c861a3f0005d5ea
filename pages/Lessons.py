"""Eight lessons, each with something to predict and then to try, and a playground."""

from functools import partial
from typing import Any

import streamlit as st

from engine.lessons import LESSONS, ending
from engine.lessons.lesson import Attempt, Lesson
from engine.lessons.playground import Playground
from engine.views.parts.text import for_markdown
from engine.workbench.workspace import Workspace
from pages.common.experiments import EXPERIMENTS, Desk, playground
from pages.common.frame import page
from pages.common.widgets import bound, row, say

PLAYGROUND = "Playground"
BY_TAB = {f"{number}. {lesson.tab}": lesson for number, lesson in enumerate(LESSONS, 1)}
TABS = [*BY_TAB, PLAYGROUND]


def choose_lesson(space: Workspace, finished: list[str]) -> str:
    tab = chosen if (chosen := space.get("lesson", "")) in TABS else TABS[0]
    labels = {each: f"{each} ✓" if each in finished else each for each in TABS}
    tied = bound("lesson", tab, partial(space.put, "lesson"), labels)
    st.segmented_control(
        "Lesson", TABS, required=True, format_func=labels.__getitem__, label_visibility="collapsed", **tied
    )
    return tab


def start_again(desk: Desk[Any]) -> None:
    if desk.now != desk.type():
        st.button("Start again", on_click=desk.swap, args=[desk.type()], type="tertiary")
    if desk.earlier:
        st.button("Bring my work back", on_click=desk.swap, args=[desk.earlier], type="tertiary")


def predict(lesson: Lesson, desk: Desk[Attempt]) -> bool:
    """Returns whether the student has made a prediction."""

    def keep(choice: str) -> None:
        desk.keep(desk.now.predicting(choice))

    question, guess = lesson.question, desk.now.prediction
    st.markdown(f"**Predict.** {question.prompt}")
    if guess is None:
        with row():
            for choice in question.choices:
                st.button(choice, f"{lesson.name} {choice}", on_click=keep, args=[choice])
        return False
    answer = question.answer()
    if guess == answer:
        st.success(f"**Right.** You said: {answer}.\n\n{question.explanation}")
    else:
        st.warning(f"**The answer is: {answer}.** You said: {for_markdown(guess)}.\n\n{question.explanation}")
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
        finished = [tab for tab, each in BY_TAB.items() if Desk(space, each.name, each.attempt).now.finished]
        tab = choose_lesson(space, finished)
        lesson = BY_TAB.get(tab)
        desk: Desk[Any] = Desk(space, lesson.name, lesson.attempt) if lesson else Desk(space, "playground", Playground)
        start_again(desk)
        if tab in finished:
            following = TABS[TABS.index(tab) + 1]
            label = "Open the Playground" if following == PLAYGROUND else "Next lesson"
            st.button(label, on_click=space.put, args=("lesson", following), type="primary")
    if lesson is LESSONS[-1] and tab in finished:
        say(ending([other for other in BY_TAB if other not in finished]), "good")
    if lesson:
        teach(lesson, desk)
    else:
        playground(desk)

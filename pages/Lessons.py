"""Seven lessons, each with something to predict and then to try, and a playground."""

from typing import Any

import streamlit as st

from engine.lessons import LESSONS
from engine.lessons.lesson import Attempt, Lesson
from engine.lessons.playground import Playground
from pages.common.experiments import EXPERIMENTS, Desk, playground
from pages.common.frame import page
from pages.common.widgets import bound, row, say, view_choice

PLAYGROUND = "Playground"
BY_TAB = {f"{number}. {lesson.tab}": lesson for number, lesson in enumerate(LESSONS, 1)}
TABS = [*BY_TAB, PLAYGROUND]


def start_again(desk: Desk[Any]) -> None:
    if desk.now != desk.type():
        st.button("Start again", on_click=desk.swap, args=[desk.type()], type="tertiary")
    if desk.earlier:
        st.button("Bring my work back", on_click=desk.swap, args=[desk.earlier], type="tertiary")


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
        tab = view_choice(TABS, "lesson")
        lesson = BY_TAB.get(tab)
        desk: Desk[Any] = Desk(space, lesson.name, lesson.attempt) if lesson else Desk(space, "playground", Playground)
        start_again(desk)
        if lesson and desk.now.finished:
            st.button("Next lesson", on_click=space.put, args=("lesson", TABS[TABS.index(tab) + 1]), type="primary")
        attempts = [Desk(space, each.name, each.attempt).now for each in LESSONS]
        if finished := [str(number) for number, attempt in enumerate(attempts, 1) if attempt.finished]:
            say(f"Finished: {', '.join(finished)}", "quiet")
    if lesson:
        teach(lesson, desk)
    else:
        playground(desk)

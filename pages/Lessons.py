"""Six lessons, each with something to predict and then to try, and a playground."""

import streamlit as st

from engine.lessons import LESSONS
from engine.lessons.lesson import Lesson
from pages.common.experiments import EXPERIMENTS, playground
from pages.common.frame import page
from pages.common.widgets import view_choice

PLAYGROUND = "Playground"
BY_TAB = {f"{number}. {lesson.tab}": lesson for number, lesson in enumerate(LESSONS, 1)}


def predict(lesson: Lesson) -> bool:
    """Returns whether the student has made a prediction."""
    question = lesson.question
    st.markdown(f"**Predict.** {question.prompt}")
    key = f"prediction {lesson.name}"
    guess = st.pills("Prediction", question.choices, key=key, label_visibility="collapsed", persist_state="session")
    if guess is None:
        return False
    answer = question.answer()
    if guess == answer:
        st.success(f"**Right.** {question.explanation}")
    else:
        st.warning(f"**The engine says: {answer}.** {question.explanation}")
    return True


with page("Lessons", about_model=False) as space:
    tab = view_choice([*BY_TAB, PLAYGROUND], "lesson")
    if tab == PLAYGROUND:
        playground(space)
    else:
        lesson = BY_TAB[tab]
        reading, trying = st.columns([5, 9], gap="medium")
        with reading:
            st.subheader(lesson.title, anchor=False)
            st.markdown(lesson.introduction)
            if lesson.code:
                st.code(lesson.code, "python", wrap_lines=True)
            predicted = predict(lesson)
        with trying:
            if predicted:
                st.markdown(f"**Try.** {lesson.task}")
                EXPERIMENTS[lesson.name]()
            else:
                st.info("Make your prediction, and the experiment opens here.")

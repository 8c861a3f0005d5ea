"""A language model: its answer to a prompt, and its speed and memory against context."""

from functools import partial
from html import escape

import streamlit as st

from engine.analysis.decoding import Footprint, footprint, footprints, longest_context
from engine.common.glossary import define
from engine.decoding.answer import Answer
from engine.decoding.decoder import Decoder
from engine.decoding.graphs import USUAL_CONTEXT
from engine.decoding.text import TOKENIZER, has_tokenizer
from engine.shapes.bounds import MOST_BOUND
from engine.views.panels import decoder_panels as panels
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import Column, Slot
from engine.workbench.controls import open_model
from engine.workbench.decoding import answer_key, generate, planned_decoder, use_context, use_held
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import MEASURING, Workspace
from pages.common.frame import answer, figures, page
from pages.common.linked import show
from pages.common.session import reported
from pages.common.widgets import bound, figure, row, say, say_all, size_field

BUDGET = "decoder budget"
POLL = 0.15  # seconds between two looks at an answer that is growing
EXPORTING = """\
A decoder takes token ids and its past keys and values, and gives logits and the extended keys and values.
onnxruntime-genai's builder makes one from a model on Hugging Face, and PyTorch's exports work too.

```text
python -m onnxruntime_genai.models.builder -m NAME -o FOLDER -p int4 -e cpu
```

Open the `.onnx` file by its path, or upload it with its weights and its `tokenizer.json`.
"""


def no_decoder(space: Workspace, cause: str) -> None:
    say("This page is for language models", "heading")
    say("It generates text, and shows tokens a second and memory against context, here or on a described chip.")
    say(cause.partition(" Export a causal")[0], "notice")
    opening = reported(open_model, space, ModelSource(example="decoder"))
    st.button("Open the tiny decoder", on_click=opening, type="primary")
    st.markdown(EXPORTING)


def prompt(space: Workspace, decoder: Decoder | None) -> None:
    is_text = has_tokenizer(space.source.graph)
    hint = None if is_text else f"For text, upload the model's {TOKENIZER} with it, or put that file beside it."
    label, example = ("Prompt", "Once upon a time") if is_text else ("Prompt, as token ids", "5, 9, 7")

    def start() -> None:
        text, count = st.session_state[label], st.session_state["new tokens"]
        if decoder:
            st.session_state["answer"] = answer_key(space.setup), text, generate(space, decoder, text, count)

    with st.form("prompt", border=False), row():  # a form sends its fields with the click, never after it
        st.text_input(label, example, help=hint, key=label)
        st.number_input("New tokens", 1, MOST_BOUND, 48, width=110, key="new tokens")
        is_busy = decoder is None or MEASURING in space.jobs
        st.form_submit_button("Generate", type="primary", on_click=reported(start), disabled=is_busy)


def last_answer(space: Workspace, decoder: Decoder) -> Answer | None:
    key, text, made = st.session_state.get("answer", (None, "", None))
    if key != answer_key(space.setup):
        return None
    start = text if has_tokenizer(space.source.graph) else f"{text} → "

    @st.fragment(run_every=POLL if MEASURING in space.jobs else None)
    def growing() -> None:
        st.html(f'<p class="say answer"><span>{escape(start)}</span><output>{escape(made.text)}</output></p>')
        about = " The example's weights are random, and so is its text." if space.source.example else ""
        say(panels.answer_times(made, decoder) + about, "quiet")

    if made.tokens or MEASURING in space.jobs:
        growing()
    return made


def settings(space: Workspace, decoder: Decoder | None, seen: panels.Outlook | None) -> int | None:
    """Gives the budget."""
    context = space.setup.decoding.context or (decoder.context if decoder else USUAL_CONTEXT)
    tied = bound("context", context, partial(use_context, space))
    st.number_input("Context", 1, MOST_BOUND, step=128, width=130, help=define("context"), **tied)
    if seen:
        hint = "Times are predicted for a prompt of this length, and for the token that follows it."
        tied = bound("held", seen.held, partial(use_held, space), seen.decoder.context)
        st.number_input("Tokens so far", 0, seen.decoder.context - 1, step=128, width=130, help=hint, **tied)
    budget = space.get(BUDGET, None, int)
    hint = "The memory for the weights, the cache and the arenas together."
    size_field("Budget", BUDGET, budget, partial(space.put, BUDGET), hint)
    return budget


def memory(space: Workspace, decoder: Decoder, budget: int | None) -> list[Footprint]:
    """Says what fits the budget, and gives the points of the chart."""
    planned = answer(space.analysis("Planning other contexts", lambda progress: footprints(decoder, progress)))
    points = [footprint(decoder)] if isinstance(planned, str) else planned
    if budget is None:
        return points
    longest = answer(space.analysis("Finding the longest context", partial(longest_context, decoder, budget)))
    if isinstance(longest, str):
        say(longest, "quiet")
        return points
    with row("center"):
        say(panels.budget_advice(decoder, budget, longest), "good" if longest else "error")
        if longest and longest.context != decoder.context:
            st.button("Use this context", on_click=reported(use_context, space, longest.context))
    return [*points, longest] if longest else points


def costs(space: Workspace, seen: panels.Outlook, made: Answer | None, budget: int | None) -> None:
    say_all(panels.caveats(seen), "notice")
    points = memory(space, seen.decoder, budget)
    speed, room = st.columns(2, gap="medium")
    with speed:
        figure(panels.speed_figure(seen, made), "speed")
    with room:
        figure(panels.memory_figure(points, budget), "memory")
    subject = space.remembered(lambda: Subject.of(seen.token))
    sheets = space.remembered(lambda: (panels.limit_sheet(seen), panels.token_sheet(seen)))
    show(subject, [Column([Slot([sheet])]) for sheet in sheets], "token", "480px")


def decoder_page(space: Workspace) -> None:
    planned, held = answer(planned_decoder(space)), space.history.setup.decoding.held
    decoder = None if isinstance(planned, str) else planned
    found = planned if decoder is None else answer(space.analysis("Predicting", partial(panels.outlook, decoder, held)))
    seen = None if isinstance(found, str) else found
    prompt(space, decoder)
    with st.container():
        made = last_answer(space, decoder) if decoder else None
    with st.container(key="decoding", horizontal=True, vertical_alignment="bottom", gap="small"):
        budget = settings(space, decoder, seen)
        if seen:
            figures(panels.decoder_metrics(seen))
    if seen:
        costs(space, seen, made, budget)
    else:
        say(found, "quiet" if found.endswith("…") else "error")


with page("Decoder") as space:
    if space.source.no_decoder:
        no_decoder(space, space.source.no_decoder)
    else:
        decoder_page(space)

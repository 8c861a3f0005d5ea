"""The model as text, its inputs and outputs, its free dimensions, and the set-up's files."""

import json
from functools import partial

import streamlit as st

from engine.common.glossary import define
from engine.common.notes import merged, named_types
from engine.errors import GlassrunError, OptionError
from engine.export.chrome_trace import chrome_trace
from engine.frontend.text import parse
from engine.reasons import onert_map
from engine.shapes.binding import declared_text
from engine.shapes.questions import answered_bounds, answered_shapes, shape_questions
from engine.views.parts.text import for_markdown
from engine.views.viewer.report import html_report
from engine.workbench.controls import reshape, start_afresh, use_signature
from engine.workbench.graph_text import apply_text, graph_draft
from engine.workbench.saved import saved_text
from engine.workbench.sharing import EVERY_PAGE, shared_names
from engine.workbench.workspace import Workspace
from pages.common.editor import draft_buttons, editor
from pages.common.frame import page
from pages.common.session import reported, reporting
from pages.common.uploads import uploads
from pages.common.widgets import bound, download, explain, pressed, row, say, say_all


def ports(space: Workspace) -> None:
    model = space.plan.model
    say("Inputs", "heading")
    say_all(named_types((x.name, declared_text(x)) for x in map(model.operands.__getitem__, model.inputs)))
    say("Outputs", "heading")
    outputs = zip(model.output_names, model.outputs, strict=True)
    say_all(named_types((name, model.operands[index].type_text) for name, index in outputs))
    if model.notes:
        say("Notes from loading the file", "heading")
        say_all(merged(model.notes), "notice")


def signatures(space: Workspace) -> None:
    names, model = space.source.signatures, space.setup.model
    if len(names) > 1:
        choice = bound(
            "signature", model.signature if model.signature in names else names[0], partial(use_signature, space)
        )
        st.selectbox("Signature", names, help="A TFLite file's signatures are its entry points.", **choice)


def text(space: Workspace) -> None:
    say("The graph as text", "heading")
    try:
        draft = graph_draft(space)
    except OptionError as refusal:
        say(str(refusal), "quiet")
        return

    def mistake(text: str) -> str | None:
        try:
            parse(text)
        except GlassrunError as error:
            return str(error)
        return None

    error = space.remembered(partial(mistake, draft.text)) if draft.is_changed else None
    applies = editor("The graph", "graph text", draft.text, draft.write, error, 420)
    with row("center"):
        hint = "Or press Ctrl+Enter. The options stay, and pins follow their operations."
        applies |= st.button("Plan this graph", type="primary", help=hint)
        pressed(applies and draft.is_changed and not error, partial(apply_text, space, draft))
        draft_buttons(draft)
        explain("operation", "operand", "constant")
    say("Each line is an input, an ONNX operation or the outputs. An edited graph has random weights.", "quiet")


def shapes(space: Workspace) -> None:
    model = space.plan.model
    questions = shape_questions(model)
    say("Shapes", "heading")
    if stage := space.history.setup.decoding.plan:
        sizes = ", ".join(f"{symbol.name} = {symbol.size:,} of at most {symbol.high:,}" for symbol in model.symbols)
        say(f"The {stage} plan takes its lengths from the Decoder page. {sizes}", "quiet")
        return
    if not questions:
        say("The model fixes every dimension of its inputs.", "quiet")
        return
    # The current size is in the key, so that the form follows an undo.
    keys = {question: f"shape {question.label} {question.current} {model.digest}" for question in questions}
    bounds = ", ".join(f"{name}={bound}" for name, bound in model.bounds.items())
    bounds_key = f"bounds {bounds} {model.digest}"

    def apply() -> None:
        with reporting(space):
            answers = {question.label: st.session_state[key] for question, key in keys.items()}
            reshape(space, answered_shapes(model, answers), answered_bounds(st.session_state[bounds_key]))

    with st.form("shapes"):
        for (label, current, hint), key in keys.items():
            st.text_input(for_markdown(label), current, key=key, placeholder=hint, help=define("free dimension"))
        st.text_input("Bounds", bounds, key=bounds_key, placeholder="none, or such as seq=512", help=define("bound"))
        st.form_submit_button("Plan for these shapes", on_click=apply)


def files(space: Workspace) -> None:
    plan, trace, name = space.plan, space.trace, space.plan.model.name
    say("The set-up", "heading")
    say(
        "The file holds the backends, chips, times, options, pins and decisions, and names the model. "
        "To open it, upload it in the sidebar.",
        "quiet",
    )
    if names := shared_names(space.history.setup, space.written_view(), EVERY_PAGE):
        say(f"Whoever opens it on this server gets {', '.join(names)}.", "quiet")
    with row():
        download("Save the set-up", lambda: saved_text(space), f"{name}.glassrun.json")
        hint = "Go back to the first example. Your own chips, drafts and uploads stay, and Undo brings the rest back."
        st.button("Start afresh", on_click=reported(start_afresh, space), help=hint)
    say("Export", "heading")
    with row():
        hint = "The linked view as one file that works offline."
        download("HTML report", lambda: html_report(plan), f"{name}.html", help=hint)
        hint = f"{define('trace')} This file shows the predicted one in Perfetto, beside the last run if there is one."
        download("Trace", lambda: json.dumps(chrome_trace(plan, trace)), f"{name}.trace.json", help=hint)
        download("Plan as JSON", lambda: json.dumps(plan.to_dict(), indent=1), f"{name}.plan.json", help=define("plan"))
        hint = "The value of OP_BACKEND_MAP, in the file's own operation indices."
        download("onert map", lambda: onert_map(plan), f"{name}.onert-map.txt", help=hint)


with page("Model") as space:
    left, right = st.columns([3, 2], gap="large")
    with left:
        text(space)
    with right:
        signatures(space)
        shapes(space)
        ports(space)
        files(space)
        uploads(space)

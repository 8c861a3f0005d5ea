"""The Decoder page, and a decoder's plans on the other pages."""

import pytest

import engine
from engine.errors import OptionError
from engine.workbench.controls import open_files, use_inputs
from engine.workbench.decoding import generate, planned_decoder, show_plan, use_context, use_held
from engine.workbench.history import History
from engine.workbench.saved import saved_text
from engine.workbench.setup import Setup
from engine.workbench.sources import ModelSource
from engine.workbench.workspace import Workspace
from tests.decoding.models import onnx_decoder
from tests.views.screen import Screen
from tests.views.test_reloads import one_browser  # noqa: F401

pytestmark = pytest.mark.usefixtures("empty_home")


def workspace():
    return Workspace(History(Setup(ModelSource(example="decoder"))))


def decoder_of(space):
    space.wait()
    job = planned_decoder(space)
    job.start()
    assert job.finished(60)
    assert job.error is None
    return job.result


def test_a_model_that_is_no_decoder_is_told_why_and_offered_the_example():
    screen = Screen("Decoder", {"model": "diamond"})
    assert "it takes no token ids" in screen.text
    assert "Which plan?" not in [control.label for control in screen.controls(screen.app.sidebar)]
    screen.space.choose_backends(["numpy"])
    screen.settle().control("Open the tiny decoder").click()
    assert "Tokens a second" in screen.settle().text

    screen.control("Budget").set_value("1M")
    assert "The longest context that fits in 1 MiB is" in screen.settle().text
    screen.control("Use this context").click()
    assert "Use this context" not in [control.label for control in screen.settle().controls()]
    screen.control("Prompt").set_value("x" * 500)
    screen.control("Generate").click()
    assert "tokens is full" in screen.settle().text

    screen.space.choose_backends(["numpy", "npu"])
    screen.settle().control("Prompt").set_value("a")
    screen.control("Generate").click()
    assert "48 tokens" in screen.settle().text.partition("<output>")[2].partition("headline")[0]
    assert "npu runs 0 of" in screen.text


@pytest.mark.parametrize("plan", ["decode", "prefill"])
def test_the_pages_show_and_run_either_plan_at_the_chosen_length(plan):
    space = workspace()
    use_context(space, 300)
    use_held(space, 250)
    show_plan(space, plan)
    space.wait()
    sizes = {symbol.name: symbol.size for symbol in space.plan.model.symbols}
    assert sizes == {"past_sequence_length": 250} | ({"sequence_length": 50} if plan == "prefill" else {})
    space.execute()
    space.wait()
    assert space.error is None
    assert [event.operation for event in space.trace.events] == list(space.plan.timeline)
    assert not any(each.nans for each in space.run.statistics.values())
    with pytest.raises(OptionError, match="make their own inputs"):
        use_inputs(space, {"input_ids.npy": b"data"})

    other = workspace()
    open_files(other, {"saved.json": saved_text(space).encode()})
    other.wait()
    assert (other.setup.decoding, other.plan.predicted_us) == (space.setup.decoding, space.plan.predicted_us)
    assert other.plan.model.notes == space.plan.model.notes


def test_a_tokenizer_and_an_end_token_can_be_uploaded_after_the_model():
    space = workspace()
    open_files(space, {"tiny.onnx": onnx_decoder("Attention").SerializeToString()})
    space.wait()
    space.choose_backends(["numpy"])
    ids = generate(space, decoder_of(space), "3, 4", 6)
    space.wait()
    expected = engine.decoder(space.source.graph, backends=["numpy"]).generate([3, 4], 6)
    assert ids.text.split() == list(map(str, expected))

    config = b'{"eos_token_id": %d}' % ids.tokens[2]
    open_files(space, {"tokenizer.json": engine.example("decoder").tokenizer.encode(), "config.json": config})
    words = generate(space, decoder_of(space), "cd", 6)
    space.wait()
    assert (words.prompt, words.tokens) == ([3, 4], ids.tokens[: ids.tokens.index(ids.tokens[2]) + 1])

"""The controls for a language model: which of its plans is shown, its context, and a prompt."""

from engine.common.progress import Progress, portion
from engine.decoding.answer import Answer, parse_ids
from engine.decoding.decoder import Decoder, decoder
from engine.decoding.text import end_tokens, has_tokenizer, tokenizer_of
from engine.measure.measuring import profiling_turn
from engine.workbench.background import MEASURING
from engine.workbench.carrying import left_behind
from engine.workbench.jobs import Job
from engine.workbench.setup import NO_DECODING, Setup
from engine.workbench.workspace import Workspace

SHARED_OPTIONS = ("backends", "times", "executor", "pins", "policy", "views", "reorder", "budgets", "time_limit")
WARMING = 4  # tokens
QUICK_S = 0.3


def show_plan(space: Workspace, plan: str | None) -> None:
    """`plan` is "prefill", "decode", or None for the model as it was loaded. The first two make their own inputs."""
    before = space.setup
    setup = before.with_decoding(plan=plan).replace(inputs=() if plan else before.inputs)
    notice = left_behind(before, setup, "a decoder's plans make their own")
    space.edit(f"show the {plan} plan" if plan else "show the model as loaded", setup, notice=notice)


def use_context(space: Workspace, context: int) -> None:
    held = space.setup.decoding.held
    setup = space.setup.with_decoding(context=context, held=held if held is not None and held < context else None)
    space.edit(f"plan for {context:,} tokens", setup)


def use_held(space: Workspace, held: int) -> None:
    space.edit(f"predict after {held:,} tokens", space.setup.with_decoding(held=held))


def planned_decoder(space: Workspace) -> Job[Decoder]:
    """With the backends, times, options and pins of the plan that is shown."""
    source, options, context = space.source, space.plan.options, space.history.setup.decoding.context

    def work(_: Progress) -> Decoder:
        return decoder(
            source.graph,
            context,
            scheduler=options.scheduler_named(options.scheduler),
            planner=options.planner_named(options.planner),
            **{name: getattr(options, name) for name in SHARED_OPTIONS},
        )

    return space.analysis("Planning prefill and decode", work)


def answer_key(setup: Setup) -> bytes:
    """An answer's times still say something after Measure, or with another context."""
    return setup.replace(measured=None, decoding=NO_DECODING).plan_key


def generate(space: Workspace, model: Decoder, prompt: str, new_tokens: int) -> Answer:
    """Starts a job, and gives the answer that it fills. Without a tokenizer, the prompt is token ids."""
    graph = space.source.graph
    tokenizer = tokenizer_of(graph) if has_tokenizer(graph) else None
    answer = Answer(tokenizer.encode(prompt).ids if tokenizer else parse_ids(prompt, "Without a tokenizer, the prompt"))
    model.end_tokens = end_tokens(graph, space.source.settings)

    def work(progress: Progress) -> None:
        with profiling_turn(progress):  # it also waits for a cancelled answer to stop
            model.reset()
            stream = model.stream(answer.prompt, new_tokens)  # this checks the prompt, before anything is compiled
            model.prepare(portion(progress, 0, 0.3))
            if model.context >= WARMING:  # the first run of each plan touches its pages and loads its kernels
                model.generate([0] * (WARMING // 2), WARMING // 2)
                model.reset()
            progress(0.3, "Reading the prompt")
            for _ in answer.follow(stream, tokenizer):
                made = len(answer.tokens)
                progress(0.3 + 0.7 * made / new_tokens, f"{made:,} of {new_tokens:,} tokens")

    space.start(MEASURING, "Generating", work, lambda _: None)
    space.jobs[MEASURING][0].finished(QUICK_S)  # drawing the page meanwhile would slow a tiny model down severalfold
    return answer

"""`generate`: a language model's answer to a prompt."""

import json
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option

import engine
from engine.cli.console import note, printable, progress_bar, say
from engine.cli.options import PlanOptions, flattened
from engine.common.quantities import counted, duration
from engine.errors import OptionError


@flattened
def generate(
    options: PlanOptions,
    prompt: Annotated[str | None, Option(help="Text, for the tokenizer.json beside the model.")] = None,
    tokens: Annotated[str | None, Option(metavar="5,9,77", help="Token ids, in place of a prompt.")] = None,
    new_tokens: Annotated[int, Option(min=1, help="The most tokens to generate.")] = 32,
    context: Annotated[
        int | None, Option(min=1, help="The most tokens to hold. Default: 2048, if it has room.")
    ] = None,
    chunk: Annotated[int, Option(min=1, help="How many tokens of the prompt to read at once.")] = 128,
    as_json: Annotated[bool, Option("--json", help="Print the tokens, the text and the times as JSON.")] = False,
) -> None:
    """Continue a prompt with a language model, taking the likeliest token each time."""
    from engine.decoding.text import has_tokenizer, pieces, tokenizer_of

    if (prompt is None) == (tokens is None):
        raise OptionError("Give either --prompt with some text, or --tokens with ids such as 5,9,77.")
    if options.saved or options.bound:
        raise OptionError("generate makes two plans with bounds of its own. Drop --saved and --bound; set --context.")
    graph = options.load(with_shape_notes=False)  # the decoder chooses the shapes
    decoder = engine.decoder(graph, context, chunk=chunk, **options.arguments(options.tables(graph)))
    tokenizer = tokenizer_of(graph) if prompt is not None or has_tokenizer(graph) else None
    ids = tokenizer.encode(prompt).ids if tokenizer and prompt is not None else _ids(tokens or "")
    stream = decoder.stream(ids, new_tokens)
    if decoder.carried:
        note([f"{counted(len(decoder.carried), 'cache')} cannot stay in place, and will be copied at every token."])
    with progress_bar() as progress:
        decoder.prepare(progress)

    made: list[int] = []
    times_us: list[float] = []
    timed, text = _timed(stream, made, times_us), ""
    for piece in pieces(tokenizer, timed, ids) if tokenizer else (f"{token} " for token in timed):
        text += piece
        if not as_json:
            print(printable(piece), end="", flush=True)
    token_us = statistics.median(times_us[1:]) if times_us[1:] else None
    if as_json:
        times = {"first_token_us": times_us[0], "token_us": token_us, "cache_bytes": decoder.cache_bytes}
        print(json.dumps({"tokens": made, "text": text if tokenizer else None, **times}))
        return
    say()
    later = f", and each later one {duration(token_us)} (the median)" if token_us else ""
    note([f"The first token took {duration(times_us[0])}{later}. The cache takes {decoder.cache_bytes:,} bytes."])


def _ids(text: str) -> list[int]:
    parts = [part for part in re.split(r"[,\s]+", text.strip().strip("[]")) if part]
    for part in parts:
        if not re.fullmatch("-?[0-9]{1,18}", part):
            raise OptionError(f"--tokens takes whole numbers, as in 5,9,77: {part!r} is not one.")
    return list(map(int, parts))


def _timed(tokens: Iterable[int], made: list[int], times_us: list[float]) -> Iterator[int]:
    """Records each token and the time that it took, without the time spent printing it."""
    from engine.backends.base import now_us

    start = now_us()
    for token in tokens:
        times_us.append(now_us() - start)
        made.append(token)
        yield token
        start = now_us()

"""`generate`: a language model's answer to a prompt."""

import json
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
    from engine.decoding.answer import Answer, parse_ids
    from engine.decoding.text import has_tokenizer, tokenizer_of

    if (prompt is None) == (tokens is None):
        raise OptionError("Give either --prompt with some text, or --tokens with ids such as 5,9,77.")
    if options.saved or options.bound:
        raise OptionError("generate makes two plans with bounds of its own. Drop --saved and --bound; set --context.")
    graph = options.load(with_shape_notes=False)  # the decoder chooses the shapes
    decoder = engine.decoder(graph, context, chunk=chunk, **options.arguments(options.tables(graph)))
    tokenizer = tokenizer_of(graph) if prompt is not None or has_tokenizer(graph) else None
    ids = tokenizer.encode(prompt).ids if tokenizer and prompt is not None else parse_ids(tokens or "", "--tokens")
    stream = decoder.stream(ids, new_tokens)
    if decoder.carried:
        note([f"{counted(len(decoder.carried), 'cache')} cannot stay in place, and will be copied at every token."])
    with progress_bar() as progress:
        decoder.prepare(progress)

    answer = Answer(ids)
    for piece in answer.follow(stream, tokenizer):
        if not as_json:
            print(printable(piece), end="", flush=True)
    first_us, token_us = answer.times_us[0], answer.token_us
    if as_json:
        times = {"first_token_us": first_us, "token_us": token_us, "cache_bytes": decoder.cache_bytes}
        print(json.dumps({"tokens": answer.tokens, "text": answer.text if tokenizer else None, **times}))
        return
    say()
    later = f", and each later one {duration(token_us)} (the median)" if token_us else ""
    note([f"The first token took {duration(first_us)}{later}. The cache takes {decoder.cache_bytes:,} bytes."])

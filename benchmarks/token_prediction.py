"""How well Measure predicts a token's time at contexts that it did not measure.

python -m benchmarks.token_prediction MODEL [--backend opencl|numpy] [--context 2048]

MODEL is a decoder's file, or `example`. The times go to a temporary store.
"""

import argparse
import os
import statistics
import tempfile
import time

import numpy as np

import engine
from engine.analysis.decoding import first_token_time, token_time
from engine.common.home import home
from engine.decoding.answer import Answer
from engine.decoding.decoder import Decoder
from engine.measure.lengths import other_sizes
from engine.shapes.bounds import PAST_LENGTH

SHARES = (0.04, 0.15, 0.4, 0.7)  # of the context
TOKENS = 31


def compare(decoder: Decoder) -> None:
    """The cache is filled by real prompts, and the tokens are timed as `glassrun generate` times them."""
    graph, random = decoder.decode.model, np.random.default_rng(0)
    measured = {sizes[PAST_LENGTH] for sizes in other_sizes(graph)} | {symbol.size for symbol in graph.symbols}
    print(f"Measured at contexts of {', '.join(map(str, sorted(measured)))}.\n")
    print("| Context | A token: predicted, ms | Real, ms | Error | The first token: predicted, ms | Real, ms | Error |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    decoder.end_tokens = frozenset()
    decoder.generate([0, 0], 2)
    for length in (round(share * decoder.context) for share in SHARES):
        answer = Answer(random.integers(0, decoder.vocabulary, length).tolist())
        decoder.reset()
        list(answer.follow(decoder.stream(answer.prompt, TOKENS), None))
        middle = length + TOKENS // 2
        pairs = (
            (token_time(decoder, middle).us, statistics.median(answer.times_us[1:])),
            (first_token_time(decoder, length).us, answer.times_us[0]),
        )
        cells = [
            f"{predicted / 1000:.2f} | {real / 1000:.2f} | {predicted / real - 1:+.0%}" for predicted, real in pairs
        ]
        print(f"| {middle} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", default="opencl", choices=("opencl", "numpy"))
    parser.add_argument("--context", type=int, default=2048)
    arguments = parser.parse_args()
    graph = engine.example("decoder") if arguments.model == "example" else engine.load(arguments.model)
    options = {"backends": [arguments.backend], "scheduler": arguments.backend}
    os.environ.setdefault("GLASSRUN_DRIVERS", str(home() / "drivers"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GLASSRUN_HOME"] = folder
        start = time.perf_counter()
        times = engine.profile(engine.decoder(graph, arguments.context, **options))
        print(f"Measure took {time.perf_counter() - start:.0f} s.", *times.notes, sep="\n")
        compare(engine.decoder(graph, arguments.context, times=times, **options))


if __name__ == "__main__":
    main()

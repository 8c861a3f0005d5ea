"""A float32 decoder's time for a token, and an encoder's over lengths that it has not seen, beside onnxruntime.

python -m benchmarks.decoding [--decoder FILE.onnx] [--encoder FILE.onnx] [--backend opencl|numpy] [--contexts 8 512]

The decoder is a PyTorch export with its cache as inputs and outputs. The encoder takes BERT's inputs.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

import engine
from benchmarks.runtimes import THREADS
from benchmarks.speed import PAUSE_SECONDS
from engine.backends import resolve
from engine.ir import Array
from engine.measure.peaks import measure_peak
from engine.timing.work import work

TOKENS_A_ROUND = 6
WARMING_LENGTHS = (16, 24)  # with these, `run` sees that the length changes
UNSEEN_LENGTHS = 30
LONGEST = 128


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class OnnxruntimeRival:
    """It hands each present back as the next past without a copy, which is as quick as this export allows."""

    def __init__(self, path: Path) -> None:
        self.session = _session(path)
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.reset()

    def reset(self) -> None:
        empty = {name: (1, shape[1], 0, shape[3]) for name, shape in self.inputs.items() if len(shape) == 4}
        self.past = {name: _value(np.zeros(shape, np.float32)) for name, shape in empty.items()}
        self.length = 0

    def feed(self, ids: list[int]) -> Array:
        start, self.length = self.length, self.length + len(ids)
        given = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        inputs = {name: _value(value) for name, value in given.items() if name in self.inputs}
        logits, *presents = self.session.run_with_ort_values(self.outputs, inputs | self.past)
        self.past = dict(zip(self.past, presents, strict=True))
        return logits.numpy()[0, -1]


def _value(array: Array) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def race_decoders(path: Path, backend: str, contexts: list[int], rounds: int) -> None:
    graph = engine.load(path)
    ours = engine.decoder(graph, max(contexts) + rounds * TOKENS_A_ROUND, backends=[backend])
    ours.prepare()
    contestants: list[engine.Decoder | OnnxruntimeRival] = [ours, OnnxruntimeRival(path)]
    random = np.random.default_rng(0)
    gbps = measure_peak(resolve(backend)).memory_gbps
    weights = sum(work(unit).nbytes for unit in ours.decode.lowered.units.values() if not unit.varies)
    print("| Context | Glassrun, ms | onnxruntime, ms | Ratio | Over the bandwidth limit | Prompt, ratio | Error |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for context in contexts:
        prompt, prompt_s = random.integers(0, ours.vocabulary, context).tolist(), []
        for each in contestants:
            each.reset()
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            each.feed(prompt)
            prompt_s.append(time.perf_counter() - start)
        samples: list[list[float]] = [[], []]
        logits = {}
        for _ in range(rounds):
            tokens = random.integers(0, ours.vocabulary, TOKENS_A_ROUND).tolist()
            for number, each in enumerate(contestants):
                time.sleep(PAUSE_SECONDS)
                for token in tokens:
                    start = time.perf_counter()
                    logits[number] = each.feed([token])
                    samples[number].append(1000 * (time.perf_counter() - start))
        ms, rival_ms = map(statistics.median, samples)
        limit_ms = (weights + ours.cache_bytes * context / ours.context) / gbps / 1e6
        error = np.abs(logits[0] - logits[1]).max() / np.abs(logits[1]).max()
        figures = f"{ms / rival_ms:.2f} | {ms / limit_ms:.2f} | {prompt_s[0] / prompt_s[1]:.2f} | {error:.0e}"
        print(f"| {context} | {ms:.1f} | {rival_ms:.1f} | {figures} |", flush=True)
    print(f"\nThe limit is that of reading the weights and the cache once, at the {gbps:.0f} GB/s of a copy here.\n")


def race_encoders(path: Path, backend: str, rounds: int) -> None:
    """No bound is given. Each round has lengths of its own, so no runtime has seen any of them."""
    session = _session(path)
    plan, random = engine.compile(engine.load(path), [backend]), np.random.default_rng(0)
    contestants = (lambda inputs: list(plan.run(inputs).values()), lambda inputs: session.run(None, inputs))

    def inputs_of(length: int) -> dict[str, Array]:
        ids = random.integers(1000, 20000, (1, length))
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return {each.name: given[each.name] for each in session.get_inputs()}

    start = time.perf_counter()
    for length in WARMING_LENGTHS:
        for run in contestants:
            run(inputs_of(length))
    warming_s = time.perf_counter() - start
    unseen = random.permutation([length for length in range(4, LONGEST + 1) if length not in WARMING_LENGTHS])
    print("| Lengths not seen | Glassrun, ms | onnxruntime, ms | Ratio | Error |\n|--:|--:|--:|--:|--:|")
    for lengths in unseen[: len(unseen) // UNSEEN_LENGTHS * UNSEEN_LENGTHS].reshape(-1, UNSEEN_LENGTHS)[:rounds]:
        sentences, totals_ms, outputs = list(map(inputs_of, lengths)), [], []
        for run in contestants:
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            outputs.append([run(inputs)[0] for inputs in sentences])
            totals_ms.append(1000 * (time.perf_counter() - start))
        error = max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(*outputs, strict=True))
        ms, rival_ms = totals_ms
        print(f"| {len(lengths)} | {ms:.0f} | {rival_ms:.0f} | {ms / rival_ms:.2f} | {error:.0e} |")
    print(f"\nThe first two lengths, for which Glassrun planned and compiled, took {warming_s:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoder", type=Path)
    parser.add_argument("--encoder", type=Path)
    parser.add_argument("--backend", default="opencl", choices=("opencl", "numpy"))
    parser.add_argument("--contexts", type=int, nargs="+", default=[8, 512, 2048])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.decoder or arguments.encoder):
        parser.error("give --decoder, --encoder or both")
    if arguments.decoder:
        race_decoders(arguments.decoder, arguments.backend, arguments.contexts, arguments.rounds)
    if arguments.encoder:
        race_encoders(arguments.encoder, arguments.backend, arguments.rounds)


if __name__ == "__main__":
    main()

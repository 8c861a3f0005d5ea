"""A decoder's time for a token, and an encoder's over lengths that it has not seen, beside onnxruntime.

python -m benchmarks.decoding [--decoder FILE.onnx] [--encoder FILE.onnx] [--backend opencl|numpy] [--contexts 8 512]

The decoder is a PyTorch export with its cache as inputs and outputs, or one from onnxruntime-genai's builder. For that
the rival is onnxruntime-genai: `pip install --no-deps onnxruntime-genai`. The encoder takes BERT's inputs.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

import engine
from benchmarks.runtimes import GENAI, THREADS, GenaiDecoder
from benchmarks.speed import PAUSE_SECONDS, process_megabytes
from engine.backends.opencl.disk import driver_folder
from engine.ir import Array
from engine.measure.peaks import MEMORY_BYTES
from engine.timing.work import work

TOKENS_A_ROUND = 24
GENAI_CHUNKS = (0, 128)  # it reads a prompt whole by default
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


Contestant = engine.Decoder | OnnxruntimeRival | GenaiDecoder


def reading_gbps() -> float:
    """The quickest that all threads read memory, measured with numpy."""
    parts = np.ones((THREADS, MEMORY_BYTES // THREADS // 4), np.uint32)
    with ThreadPoolExecutor(THREADS) as threads:
        seconds = min(timeit.repeat(lambda: list(threads.map(np.max, parts)), number=1, repeat=40))
    return parts.nbytes / seconds / 1e9


def _timed_feed(contestant: Contestant, ids: list[int], samples_ms: list[float]) -> Array:
    start = time.perf_counter()
    logits = contestant.feed(ids)
    samples_ms.append(1000 * (time.perf_counter() - start))
    return logits


def race_decoders(path: Path, backend: str, contexts: list[int], rounds: int) -> None:
    """In each round, every contestant reads the same prompt and then the same tokens. A rival's best setting counts."""
    room, is_genai = max(contexts) + TOKENS_A_ROUND, path.with_name("genai_config.json").exists()
    ours = engine.decoder(engine.load(path), room, backends=[backend])
    ours.prepare()
    contestants: list[Contestant] = [ours]
    contestants += [GenaiDecoder(path, room, chunk) for chunk in GENAI_CHUNKS] if is_genai else [OnnxruntimeRival(path)]
    random, gbps = np.random.default_rng(0), reading_gbps()
    weights = sum(work(unit).nbytes for unit in ours.decode.lowered.units.values() if not unit.varies)
    print(f"The rival is {GENAI if is_genai else 'onnxruntime'}. Times are in ms.\n")
    print("| Context | Token | Rival | Ratio | Over the limit | Rival's | First token | Rival | Ratio | Error |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
    for context in contexts:
        firsts: list[list[float]] = [[] for _ in contestants]
        samples: list[list[float]] = [[] for _ in contestants]
        for _ in range(rounds):
            ids, logits = random.integers(0, ours.vocabulary, context + TOKENS_A_ROUND).tolist(), []
            for each, first_ms, token_ms in zip(contestants, firsts, samples, strict=True):
                each.reset()
                time.sleep(PAUSE_SECONDS)
                _timed_feed(each, ids[:context], first_ms)
                logits.append([_timed_feed(each, [token], token_ms) for token in ids[context:]][-1])
        (ms, *rivals), (first, *rivals_first) = (map(statistics.median, times) for times in (samples, firsts))
        limit_ms = (weights + ours.cache_bytes * context / ours.context) / gbps / 1e6
        error = np.abs(logits[0] - logits[1]).max() / np.abs(logits[1]).max()
        rival, rival_first = min(rivals), min(rivals_first)
        tokens = f"{ms:.2f} | {rival:.2f} | {ms / rival:.2f} | {ms / limit_ms:.2f} | {rival / limit_ms:.2f}"
        prompts = f"{first:.0f} | {rival_first:.0f} | {first / rival_first:.2f}"
        print(f"| {context} | {tokens} | {prompts} | {error:.0e} |", flush=True)
    print(f"\nThe limit is the time to read the file's weights and the cache once, at {gbps:.0f} GB/s.\n")
    if is_genai:
        _compare_memory(path, backend, max(contexts))


def _compare_memory(path: Path, backend: str, context: int) -> None:
    """Each figure is the peak of a new process that fills the context. Compiling kernels takes memory too."""
    with tempfile.TemporaryDirectory() as home:
        own_cache = {"GLASSRUN_HOME": home, "GLASSRUN_DRIVERS": str(driver_folder().parent)}
        first, later = (process_megabytes(backend, path.resolve(), context, environment=own_cache) for _ in range(2))
    whole, chunked = (process_megabytes(GENAI, path.resolve(), context, chunk) for chunk in GENAI_CHUNKS)
    print(f"Peak memory at {context}: {later:.0f} MB, or {first:.0f} MB in the run that compiles the kernels.")
    print(f"The rival takes {whole:.0f} MB, or {chunked:.0f} MB with chunk_size={GENAI_CHUNKS[1]}.\n")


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

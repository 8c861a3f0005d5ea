"""A Decoder: a language model as two plans over one set of weights and one cache."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from threading import RLock
from typing import Any

import numpy as np

from engine.common.progress import Progress, portion, silent
from engine.decoding.graphs import decoder_graphs
from engine.decoding.ports import Meaning, input_value
from engine.decoding.stages import DecoderStage, plan_stages
from engine.decoding.text import end_tokens
from engine.errors import InputError, OptionError
from engine.ir import Array, Extent, Graph, Role, Sizes
from engine.ir.extent import highest
from engine.plan.plan import Plan
from engine.runtime.executable import POISON, Executable, allocate_arenas, require_room
from engine.runtime.trace import Trace
from engine.shapes.bounds import MOST_BOUND, NEW_LENGTH, PAST_LENGTH

CHUNK = 128

# Runs an executable on these inputs and sizes, and gives the outputs.
Launcher = Callable[[Executable, Mapping[str, Array], Sizes], Mapping[str, Array]]


def decoder(graph: Graph, context: int | None = None, *, chunk: int = CHUNK, **options: Any) -> "Decoder":
    """Plan a language model for up to `context` tokens. `options` are those of `compile`.

    By default the context is 2,048, or what the model has room for if that is less. A prompt is read `chunk` tokens
    at a time.
    """
    if not isinstance(graph, Graph):
        raise OptionError(f"decoder takes a Graph, not {type(graph).__name__}. Call engine.load first.")
    context = None if context is None else _count("The context", context, 1)
    folds = options.get("policy") != "debug"
    prompt, token, context = decoder_graphs(graph, context, _count("The chunk", chunk, 1), folds)
    prefill, decode = plan_stages(prompt, token, options)
    resolved = {"backends": decode.plan.options.backends, "times": decode.plan.options.times}
    return Decoder(graph, context, prefill, decode, {**options, **resolved, "chunk": chunk})


def stage_graphs(graph: Graph, context: int | None, policy: str, sizes: Sizes | None = None) -> dict[str, Graph]:
    """The graphs that `decoder` would plan, with their times for these sizes."""
    prompt, token, _ = decoder_graphs(graph, context, CHUNK, policy != "debug", sizes)
    return {"decode": token.graph, "prefill": prompt.graph}


class Decoder:
    """Made by `engine.decoder`. It allocates and compiles when it is first fed, and never after that."""

    def __init__(
        self, model: Graph, context: int, prefill: DecoderStage, decode: DecoderStage, options: Mapping[str, Any]
    ) -> None:
        self.model, self.context, self._options = model, context, options
        self.capacity = decode.ports.capacity  # the longest context that the model has room for, if it has a limit
        self.chunk = highest(prefill.tokens)  # the most tokens that one run reads
        self.prefill, self.decode = prefill.plan, decode.plan
        self._prefill, self._decode = prefill, decode
        self._lock = RLock()
        self._executables: dict[DecoderStage, Executable] = {}
        self._cached = 0  # tokens whose keys and values are in the cache
        self._pending: list[int] = []  # the last token that was generated, which is fed with the next ones
        self._carried: dict[str, Array] = {}
        if prefill is not decode and model.file:
            decode.session.share_variables(prefill.session)

    @property
    def length(self) -> int:
        """How many tokens it has been fed or has generated since the last reset."""
        return self._cached + len(self._pending)

    @cached_property
    def vocabulary(self) -> int:
        graph, ports = self.decode.model, self._decode.ports
        logits = graph.operands[graph.outputs[graph.output_names.index(ports.logits or "")]]
        return ports.vocabulary or (MOST_BOUND if logits.dynamic else logits.shape[-1])

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """The tokens at which `generate` stops, as the files beside the model name them. You may set others."""
        return end_tokens(self.model)

    @cached_property
    def cache_bytes(self) -> int:
        """The size of the cache when the context is full."""
        graph, presents = self.decode.model, [cache.present for cache in self._decode.ports.caches.values()]
        outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
        variables = sum(operand.nbytes for operand in graph.operands.values() if operand.role is Role.STATE)
        return variables + sum(graph.operands[outputs[name]].nbytes for name in presents)

    @property
    def carried(self) -> tuple[str, ...]:
        """The caches that cannot stay in place, and so are copied in and out at every run."""
        return tuple(self._decode.carried)

    def with_context(self, context: int) -> "Decoder":
        """A new, empty decoder with the same options."""
        return decoder(self.model, context, **self._options)

    def runs_for(self, prompt_length: int) -> dict[tuple[Plan, int], list[int]]:
        """How a first prompt is read: for each plan and number of new tokens, the positions at which it starts."""
        runs: dict[tuple[Plan, int], list[int]] = {}
        start = 0
        for stage, chunk in self._chunks([0] * prompt_length, start):
            runs.setdefault((stage.plan, len(chunk)), []).append(start)
            start += len(chunk)
        return runs

    def prepare(self, progress: Progress = silent) -> None:
        """Allocate the arenas and compile both plans now, rather than at the first tokens."""
        with self._lock:
            if self._executables:
                return
            stages = list(dict.fromkeys((self._prefill, self._decode)))
            plans = [(stage.plan.lowered, stage.session.memory) for stage in stages]
            for lowered, memory in plans:
                require_room(lowered, memory)
            blocks = allocate_arenas(plans)
            self._executables = {
                stage: stage.session.prepare(portion(progress, done / len(stages), (done + 1) / len(stages)), blocks)
                for done, stage in enumerate(stages)
            }

    def feed(self, ids: Iterable[int], *, poison: bool = False) -> Array:
        """Read these tokens, after all earlier ones. Gives the logits for the token that follows them."""
        with self._lock:
            return self._feed(self._checked(ids, 0), _poisoned if poison else Executable.run)

    def generate(self, ids: Iterable[int], new_tokens: int, *, poison: bool = False) -> list[int]:
        """Feed `ids`, and then take the likeliest token `new_tokens` times, or up to and with an end token."""
        with self._lock:
            return list(self.stream(ids, new_tokens, poison=poison))

    def stream(self, ids: Iterable[int], new_tokens: int, *, poison: bool = False) -> Iterator[int]:
        """Like `generate`, but it gives each token as soon as it is known."""
        new_tokens = _count("The number of new tokens", new_tokens, 0)
        prompt, ends = self._checked(ids, new_tokens), self.end_tokens

        def tokens(given: list[int]) -> Iterator[int]:
            if not new_tokens:
                self.feed(given, poison=poison)
            for _ in range(new_tokens):
                with self._lock:
                    token = int(self.feed(given, poison=poison).argmax())
                    self._pending, given = [token], []
                yield token
                if token in ends:
                    return

        return tokens(prompt)

    def trace(self, ids: Iterable[int]) -> list[tuple[Plan, Trace]]:
        """Feed these tokens, timing every operation. Gives each run's plan and trace."""
        traces = []

        def traced(executable: Executable, inputs: Mapping[str, Array], sizes: Sizes) -> Mapping[str, Array]:
            plan = self.decode if executable is self._executables[self._decode] else self.prefill
            traces.append((plan, executable.trace(inputs, sizes)))
            return traces[-1][1].outputs

        with self._lock:
            self._feed(self._checked(ids, 0), traced)
        return traces

    def reset(self) -> None:
        """Forget all tokens."""
        with self._lock:
            self._cached, self._pending, self._carried = 0, [], {}

    def _checked(self, ids: Iterable[int], new_tokens: int) -> list[int]:
        try:
            tokens = [operator.index(token) for token in ids]
        except TypeError:
            raise InputError(f"Token ids are a list of whole numbers, such as [5, 9, 77], not {ids!r:.60}.") from None
        if not tokens and not self._pending:
            raise InputError("There are no tokens to read. Give at least one.")
        for token in tokens:
            if not 0 <= token < self.vocabulary:
                raise InputError(
                    f"The token id {token} is outside the vocabulary, whose ids go from 0 to {self.vocabulary - 1:,}. "
                    "Use the tokenizer that belongs to this model."
                )
        if (needed := self.length + len(tokens) + new_tokens) > self.context:
            raise InputError(
                f"The context of {self.context:,} tokens is full: it holds {self.length:,}, and "
                f"{needed - self.length:,} more do not fit. Ask for fewer tokens, reset, or choose a longer context."
            )
        return tokens

    def _feed(self, ids: list[int], launch: Launcher) -> Array:
        """Nothing counts as fed until every run has succeeded."""
        self.prepare()
        if not self._cached:
            self._clear(POISON if launch is _poisoned else None)
        tokens, start, carried = self._pending + ids, self._cached, dict(self._carried)
        for stage, chunk in self._chunks(tokens, start):
            logits = self._run(stage, start, chunk, carried, partial(launch, self._executables[stage]))
            start += len(chunk)
        self._cached, self._pending, self._carried = start, [], carried
        return logits

    def _clear(self, poison: int | None) -> None:
        """A static cache is read whole, so it must hold numbers. Nothing may read a growing one past its length."""
        stage = self._decode
        stage.session.reset()
        for name, past in stage.kept.items():
            if (byte := poison if stage.ports.caches[name].grows else 0) is not None:
                self._executables[stage].fill_cache(past, byte)

    def _chunks(self, tokens: list[int], start: int) -> Iterator[tuple[DecoderStage, list[int]]]:
        prefill, decode = self._prefill, self._decode
        size, done = self.chunk, 0
        is_bounded = isinstance(prefill.tokens, Extent)
        # A prefill signature of a fixed length may give no logits, so the last token is left to decode.
        end = len(tokens) if is_bounded or prefill is decode else len(tokens) - 1
        while end - done > 1 and (is_bounded or end - done >= size or self._can_pad(start + done)):
            yield prefill, tokens[done : (done := min(done + size, end))]
        for token in tokens[done:]:
            yield decode, [token]

    def _can_pad(self, start: int) -> bool:
        """Padding is harmless if the model is told where to write, since later tokens then overwrite its rows."""
        stage = self._prefill
        is_told = not {Meaning.POSITIONS, Meaning.START}.isdisjoint(stage.inputs.values())
        is_static = not any(cache.grows for cache in stage.ports.caches.values())
        return is_told and is_static and start + stage.tokens <= (stage.ports.capacity or self.context)

    def _run(
        self,
        stage: DecoderStage,
        start: int,
        chunk: list[int],
        carried: dict[str, Array],
        launch: Callable[[Mapping[str, Array], Sizes], Mapping[str, Array]],
    ) -> Array:
        ids = chunk if isinstance(stage.tokens, Extent) else chunk + [0] * (stage.tokens - len(chunk))
        sizes = {NEW_LENGTH: len(ids), PAST_LENGTH: start}
        stage.lengths.set(sizes)
        inputs = {
            x.name: input_value(x, meaning, stage.lengths.of(x.shape), start, ids)
            for x, meaning in stage.inputs.items()
        }
        for name, past in stage.carried.items():
            inputs[past.name] = carried[name] if name in carried else np.zeros(stage.lengths.of(past.shape), past.dtype)
        outputs = launch(inputs, sizes)
        carried.update((name, outputs[stage.ports.caches[name].present]) for name in stage.carried)
        if stage.ports.logits is None:
            return np.empty(0, np.float32)
        logits = outputs[stage.ports.logits]
        rows = logits.reshape(-1, logits.shape[-1])
        return rows[min(len(chunk), len(rows)) - 1]

    def __repr__(self) -> str:
        held = f"{self.length:,} of {self.context:,} tokens"
        return f"<Decoder {self.model.name!r}: {held}, {self.cache_bytes:,} bytes of cache>"


def _poisoned(executable: Executable, inputs: Mapping[str, Array], sizes: Sizes) -> Mapping[str, Array]:
    return executable.inspect(inputs, None, True, sizes)


def _count(what: str, given: Any, least: int) -> int:
    if isinstance(given, int | np.integer) and least <= given <= MOST_BOUND:
        return int(given)
    raise OptionError(f"{what} must be a whole number from {least} to {MOST_BOUND:,}, not {given!r}.")

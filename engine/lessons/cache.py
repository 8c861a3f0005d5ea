"""Lesson: why a language model keeps a cache, and what that costs."""

from functools import cache
from typing import Annotated, NamedTuple

from msgspec import Meta

from engine.analysis.decoding import demands
from engine.common.glossary import define
from engine.common.quantities import factor, size
from engine.decoding.decoder import Decoder, decoder
from engine.examples import example
from engine.lessons.lesson import Attempt, Lesson, Question
from engine.shapes.bounds import NEW_LENGTH, PAST_LENGTH
from engine.timing import ExecTime

CONTEXT, STEP, ASKED = 256, 16, 128
LENGTHS = (1, *range(STEP, CONTEXT + 1, STEP))
BUDGET = 80 << 10  # for the cache
SAVINGS = {"None": 1, "Half": 2, "Nine tenths": 10, "99 in 100": 100}

CODE = """\
q, k, v = Wq·x, Wk·x, Wv·x   # of the new token
K = Concat(past K, k)
V = Concat(past V, v)
y = Softmax(q·Kᵀ) · V
"""


class TokenCost(NamedTuple):
    cached_flops: int
    uncached_flops: int
    cache_bytes: int


@cache
def _decoder() -> Decoder:
    return decoder(example("decoder"), CONTEXT, chunk=CONTEXT, backends=["numpy"], times=ExecTime())


@cache
def cost_of(token: int) -> TokenCost:
    """Without a cache, the model must read the whole text as a new prompt."""
    model = _decoder()
    cached = demands(model.decode, {PAST_LENGTH: token - 1})
    uncached = demands(model.prefill, {NEW_LENGTH: token, PAST_LENGTH: 0})
    return TokenCost(cached.flops, uncached.flops, model.cache_bytes * token // CONTEXT)


def _saving() -> str:
    ratio = cost_of(ASKED).uncached_flops / cost_of(ASKED).cached_flops
    return min(SAVINGS, key=lambda choice: max(SAVINGS[choice] / ratio, ratio / SAVINGS[choice]))


class TextLength(Attempt, frozen=True):
    tokens: Annotated[int, Meta(ge=STEP, le=CONTEXT, multiple_of=STEP)] = STEP

    def figures(self) -> str:
        cost = cost_of(self.tokens)
        return (
            f"Token {self.tokens} takes {cost.cached_flops:,} FLOPs with the cache, and "
            f"{factor(cost.uncached_flops / cost.cached_flops)} as many without. "
            f"The cache then holds {size(cost.cache_bytes)}."
        )

    def conclusion(self) -> str:
        if self.tokens != max(length for length in LENGTHS if cost_of(length).cache_bytes <= BUDGET):
            return ""
        return (
            f"This is the longest text that fits: each token adds {size(cost_of(1).cache_bytes)} that must stay. A "
            "cache trades arithmetic for memory, so memory limits the context. The Decoder page finds this limit "
            "for a real model."
        )


LESSON = Lesson(
    "cache",
    "Cache",
    "Why a cache is kept",
    "A language model makes one token in each run. In every layer, the new token's query `q` meets the keys `K` and "
    "the values `V` of all tokens so far. A token never sees later ones, so its `k` and `v` never change.\n\n"
    f"{define('KV cache')}",
    Question(
        f"The tiny decoder makes its {ASKED}th token. How much of the arithmetic does the cache save?",
        tuple(SAVINGS),
        _saving,
        f"Without it, all {ASKED} tokens go through every layer again, only to give the same keys and values. With "
        "it, one token does. What still grows is attention, which reads the whole cache for each token.",
    ),
    f"Make the text longer. A chip has {size(BUDGET)} for the cache: what is the longest text that fits?",
    TextLength,
    CODE,
)

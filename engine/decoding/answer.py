"""A decoder's answer to one prompt, with the time that each token took."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING

from engine.backends.base import now_us
from engine.decoding.text import pieces
from engine.errors import OptionError

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer


@dataclass
class Answer:
    """It grows while `follow` runs, and another thread may read it meanwhile."""

    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    times_us: list[float] = field(default_factory=list)  # the first includes reading the prompt
    text: str = ""  # without a tokenizer, the ids

    def follow(self, stream: Iterator[int], tokenizer: "CompiledTokenizer | None") -> Iterator[str]:
        """Takes the tokens of `Decoder.stream`, and gives the text that each adds."""
        timed = self._timed(stream)
        for piece in pieces(tokenizer, timed, self.prompt) if tokenizer else (f"{token} " for token in timed):
            self.text += piece
            yield piece

    @property
    def token_us(self) -> float | None:
        """The median time of the tokens after the first."""
        return median(self.times_us[1:]) if self.times_us[1:] else None

    def _timed(self, stream: Iterator[int]) -> Iterator[int]:
        """What the reader does with a token is not counted."""
        start = now_us()
        for token in stream:
            self.times_us.append(now_us() - start)
            self.tokens.append(token)
            yield token
            start = now_us()


def parse_ids(text: str, asked_by: str) -> list[int]:
    parts = [part for part in re.split(r"[,\s]+", text.strip().strip("[]")) if part]
    for part in parts:
        if not re.fullmatch("-?[0-9]{1,18}", part):
            raise OptionError(f"{asked_by} takes whole numbers, as in 5,9,77: {part!r} is not one.")
    return list(map(int, parts))

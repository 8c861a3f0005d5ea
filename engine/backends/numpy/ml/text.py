"""The steps from texts to features, as scikit-learn's text vectorizers are exported."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from engine.backends.numpy.dtypes import FLOAT32
from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import Prepared, copies, one_of, operator
from engine.ir import Array, Node, Shape

START_OF_TEXT, END_OF_TEXT = "\x02", "\x03"
CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def compiled(pattern: str) -> Any:
    """As onnxruntime uses RE2: the longest match wins, and \\w and \\b know only ASCII."""
    import regex

    return regex.compile(pattern, regex.ASCII | regex.POSIX)


def _check_patterns(node: Node) -> str | None:
    import regex

    for pattern in (node.attributes.get("tokenexp", ""), *node.attributes.get("separators", ())):
        if "[:" in pattern:
            return f"its kernel does not know the named character class in {pattern!r}"
        try:
            compiled(pattern)
        except regex.error as error:
            return f"its kernel cannot read the pattern {pattern!r}: {error}"
    return None


@operator("com.microsoft.Tokenizer", any_type=True, check=_check_patterns)
def tokenizer(
    texts: Array, *, mark: int, mincharnum: int, pad_value: str, separators: tuple[str, ...] = (), tokenexp: str = ""
) -> Array:
    """Adds an axis that holds each text's tokens, padded to the longest."""

    def tokens_of(text: str) -> list[str]:
        if tokenexp == "." or separators == ("",):
            return list(text)
        parts = [match[0] for match in compiled(tokenexp).finditer(text)] if tokenexp else [text]
        for separator in map(compiled, separators):
            parts = [piece for part in parts for piece in separator.split(part)[:: separator.groups + 1]]
        return [part for part in parts if len(part) >= mincharnum]

    rows = [[START_OF_TEXT, *tokens, END_OF_TEXT] if mark else tokens for tokens in map(tokens_of, texts.flat)]
    shape = check_size((*texts.shape, max(map(len, rows), default=0)), texts.dtype)
    return np.array([row + [pad_value] * (shape[-1] - len(row)) for row in rows], object).reshape(shape)


@operator("StringNormalizer", any_type=True, check=one_of(case_change_action=tuple(CASE_CHANGES)))
def string_normalizer(
    texts: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",  # Unicode's own case mapping is used, whatever this says
    stopwords: tuple[str, ...] = (),
) -> Array:
    """Drops the elements that are stop words. If none is left, one empty string remains."""
    folded = str if is_case_sensitive else str.lower
    dropped = set(map(folded, stopwords))
    kept = [CASE_CHANGES[case_change_action](text) for text in texts.flat if folded(text) not in dropped]
    return np.array(kept or [""], object).reshape(*texts.shape[:-1], -1)


@operator("TfIdfVectorizer", any_type=True, prepares=True, check=one_of(mode=("TF", "IDF", "TFIDF")))
def tf_idf_vectorizer(
    node: Node,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Shape,
    ngram_indexes: Shape,
    pool_int64s: Shape = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Prepared:
    """Counts known n-grams in each row. The pool lists all unigrams, then all bigrams, and so on."""
    pool = pool_strings or pool_int64s
    sections = enumerate(zip(ngram_counts, (*ngram_counts[1:], len(pool)), strict=True), 1)
    known = (pool[first : first + n] for n, (start, end) in sections for first in range(start, end, n))
    columns, width = dict(zip(known, ngram_indexes, strict=True)), max(ngram_indexes) + 1
    factors = np.ones(check_size([width], FLOAT32), FLOAT32)
    factors[list(ngram_indexes)] = weights if weights and mode != "TF" else 1

    def grams(tokens: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
        for n in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
            for step in range(1, 2 if n == 1 else min(max_skip_count, len(tokens)) + 2):
                yield from zip(*(tokens[start:] for start in range(0, n * step, step)), strict=False)

    def run(tokens: Array, out: Array | None = None) -> Array:
        counts = np.zeros(check_size((*tokens.shape[:-1], width), FLOAT32), FLOAT32)
        for row, sequence in zip(np.atleast_2d(counts), np.atleast_2d(tokens).tolist(), strict=True):
            np.add.at(row, [columns[gram] for gram in grams(tuple(sequence)) if gram in columns], 1)
        return (counts > 0 if mode == "IDF" else counts) * factors

    return Prepared(run, copies(24)(node))

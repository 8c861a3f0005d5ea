"""Text in and out, by the files that lie beside a model: its tokenizer, and the token that ends an answer."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.common.files import read_file
from engine.common.schema import parse_json
from engine.common.text import decode_text
from engine.errors import FileFormatError
from engine.ir import Graph

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

TOKENIZER = "tokenizer.json"
CONFIGS = ("generation_config.json", "genai_config.json", "config.json")
TOKENIZER_CONFIG = "tokenizer_config.json"
TEXT_FILES = (TOKENIZER, TOKENIZER_CONFIG, *CONFIGS)


def beside(model: Graph, name: str) -> Path | None:
    """Hugging Face keeps exports in a folder `onnx`, and their other files in the one above."""
    if model.path is None:
        return None
    folders = model.path.parents[: 2 if model.path.parent.name == "onnx" else 1]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def has_tokenizer(model: Graph) -> bool:
    return model.tokenizer is not None or beside(model, TOKENIZER) is not None


def tokenizer_of(model: Graph) -> "CompiledTokenizer":
    from tokenizers import Tokenizer

    path = beside(model, TOKENIZER)
    if path is None and model.tokenizer is None:
        place = f"in {model.path.parent}" if model.path else f"beside {model.name}"
        raise FileFormatError(f"There is no {TOKENIZER} {place}. Put the model's tokenizer there, or give token ids.")
    try:
        tokenizer = Tokenizer.from_str(decode_text(read_file(path)) if path else model.tokenizer or "")
        tokenizer.padding = tokenizer.truncation = None  # a prompt is read whole, as it is
        return tokenizer.compile()
    except ValueError as error:
        raise FileFormatError(f"{path or TOKENIZER} is not a tokenizer: {error}. Download it again.") from error


def pieces(tokenizer: "CompiledTokenizer", tokens: Iterable[int], prompt: Iterable[int] = ()) -> Iterator[str]:
    """The text that each token adds to the prompt. It is empty while a character is still incomplete."""
    stream = tokenizer.decode_stream(list(prompt), skip_special_tokens=True)
    return (stream.step(token) or "" for token in tokens)


def end_tokens(model: Graph, given: Mapping[str, bytes] | None = None) -> frozenset[int]:
    """`given` are files by name, for a model that has no folder."""
    for name in CONFIGS:
        config = _settings(model, name, given or {})
        ids = (config["model"] if isinstance(config.get("model"), dict) else config).get("eos_token_id")
        if ids is not None:
            listed = ids if isinstance(ids, list) else [ids]
            if not all(isinstance(token, int) for token in listed):
                file = beside(model, name) or name
                raise FileFormatError(f"In {file}, eos_token_id must be a token id or a list of them.")
            return frozenset(listed)
    token = _settings(model, TOKENIZER_CONFIG, given or {}).get("eos_token")
    text = token.get("content") if isinstance(token, dict) else token
    found = tokenizer_of(model).token_to_id(text) if isinstance(text, str) and has_tokenizer(model) else None
    return frozenset(() if found is None else [found])


def _settings(model: Graph, name: str, given: Mapping[str, bytes]) -> dict[str, Any]:
    path = beside(model, name)
    try:
        settings = parse_json(decode_text(read_file(path) if path else given.get(name, b"{}")))
    except FileFormatError as error:
        raise FileFormatError(f"{path or name} cannot be read, so the end token is unknown. {error}") from None
    return settings if isinstance(settings, dict) else {}

"""Reads the tensors that a board or another runtime dumped, and finds which of the model's each is."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from engine.common.files import FilePath, read_file
from engine.diffing.encodings import Encoding
from engine.errors import InputError
from engine.formats.tflite.parse import parse
from engine.inputs.checking import is_floating
from engine.inputs.files import read_arrays
from engine.ir import Array, Graph, Operand, OperandIndex
from engine.reasons.wording import listed

NUMPY, RAW, PICKLES = (".npy", ".npz"), (".bin", ".raw", ".dat"), (".pkl", ".pickle", ".pt", ".pth")
HOW_TO_NAME = "Name each after its tensor, or after the tensor's index as in 12.bin."
SHORTEST_CUT = 100  # characters. A file's name has at most 255, and converters write longer names for tensors
NUMBERED = re.compile(r"(?P<word>[a-z]*)[\W_]?(?P<number>\d{1,9})(?:[\W_](?P<name>.+))?", re.IGNORECASE)
# The forms in which names are compared, from the strictest on. The first that gives a match decides.
SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    unquote,
    lambda name: re.sub(r"\W", "_", name),
    lambda name: re.sub(r"[\W_]+", "_", name).strip("_"),
    lambda name: re.sub(r"[\W_]+", "", name).casefold(),
    lambda name: re.sub(r":0$|[\W_]", "", name).casefold(),
)


@dataclass(frozen=True)
class Dumped:
    file: str
    content: Array | bytes

    def like(self, operand: Operand, ours: Array, encoding: Encoding | None) -> Array:
        """Its values in the shape and the type of `ours`, which is the same tensor on this computer."""
        wanted = f"{operand} is {ours.dtype.name}{list(ours.shape)}"
        if isinstance(self.content, bytes):
            if len(self.content) != ours.nbytes:
                raise InputError(
                    f"{self.file} has {len(self.content):,} bytes, but {wanted}, which takes {ours.nbytes:,}. "
                    "Dump exactly the tensor's bytes, or check the file's name and --shape."
                )
            return np.frombuffer(self.content, ours.dtype).reshape(ours.shape)
        theirs = self._shaped(self.content, ours, wanted)
        if is_floating(theirs.dtype) and encoding:
            return encoding.stored(theirs)
        if theirs.dtype.kind in "fiub" and is_floating(theirs.dtype) == is_floating(ours.dtype):
            with np.errstate(over="ignore"):
                converted = theirs.astype(ours.dtype)
            if is_floating(ours.dtype) or (converted == theirs).all():
                return converted
        raise InputError(f"{self.file} holds {theirs.dtype.name}, but {wanted}. Dump it in that type, or as floats.")

    def _shaped(self, theirs: Array, ours: Array, wanted: str) -> Array:
        if theirs.squeeze().shape in (ours.squeeze().shape, (ours.size,)):
            return theirs.reshape(ours.shape)
        for order in ((0, 3, 1, 2), (0, 2, 3, 1)):  # a runtime may keep its channels on the other side
            if theirs.ndim == 4 and theirs.transpose(order).shape == ours.shape:
                return theirs.transpose(order)
        raise InputError(f"{self.file} has the shape {list(theirs.shape)}, but {wanted}. Check its name and --shape.")


def read_dump(source: FilePath, model: Graph) -> tuple[dict[OperandIndex, Dumped], list[str]]:
    """The tensors in a folder or in one file, and notes on the files that were left out."""
    root, names = Path(os.path.expanduser(source)), _TensorNames(model)
    dump: dict[OperandIndex, Dumped] = {}
    unmatched: dict[str, str] = {}
    others = []
    for path in _files(root):
        file, suffix = path.relative_to(root if root.is_dir() else root.parent).as_posix(), path.suffix.lower()
        if suffix in PICKLES:
            raise InputError(f"{file} is a pickle, which is never opened here. Save plain arrays with np.save.")
        if suffix not in NUMPY + RAW and not names.find(file):
            others.append(file)
            continue
        for name, dumped in _contents(path, file):
            found = names.find(name)
            if not found:
                unmatched[dumped.file] = name
            elif len(found) > 1:
                choices = listed([f"{index} {names.by_index[index]!r}" for index in found])
                raise InputError(f"{dumped.file} is ambiguous: it fits {choices}. Name it as in tensor_{found[0]:d}.")
            elif dump.setdefault(found[0], dumped) is not dumped:
                both = f"{dump[found[0]].file} and {dumped.file}"
                raise InputError(f"{both} both hold the tensor {found[0]}. Remove one.")
    if unmatched:
        closest = difflib.get_close_matches(next(iter(unmatched.values())), names.by_index.values())
        hint = f" The closest name is {closest[0]!r}." if closest else ""
        raise InputError(f"No tensor of {model.name} matches {listed(list(unmatched))}.{hint} {HOW_TO_NAME}")
    if not dump:
        raise InputError(f"{source} holds no tensors. Put .npy, .npz or raw .bin files in it. {HOW_TO_NAME}")
    return dump, [f"Left out, since no tensor has such a name: {listed(others)}."] if others else []


def _files(root: Path) -> list[Path]:
    """A name with slashes may have become subfolders."""
    if not root.exists():
        raise InputError(f"Cannot open {root}: there is no such folder. Check the path.")
    if not root.is_dir():
        return [root]
    paths = (path for path in root.rglob("*") if path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(root).parts))


def _contents(path: Path, file: str) -> Iterator[tuple[str, Dumped]]:
    """Each tensor of the file, with the name that it goes by."""
    stem = file.removesuffix(path.suffix) if path.suffix.lower() in NUMPY + RAW else file
    if path.suffix.lower() not in NUMPY:
        yield stem, Dumped(file, read_file(path, InputError))
        return
    arrays = read_arrays(path)
    for key, array in arrays.items():
        # np.savez calls an array that was given no name arr_0.
        if len(arrays) == 1 and key in ("", "arr_0"):
            yield stem, Dumped(file, array)
        else:
            yield key, Dumped(f"{key!r} in {file}", array)


class _TensorNames:
    """Finds the tensors that a file's name may stand for."""

    def __init__(self, model: Graph) -> None:
        self._model = model
        self.by_index = {index: operand.name for index, operand in model.operands.items()}
        if model.file:  # the graph lacks the file's scratch tensors, and the constants that became attributes
            tensors = parse(model.file).subgraphs[model.subgraph].tensors
            self.by_index |= {OperandIndex(number): tensor.name for number, tensor in enumerate(tensors)}
        named = [(name, index) for index, name in self.by_index.items() if name]
        named += zip(model.output_names, model.outputs, strict=True)
        self._spelt: list[dict[str, set[OperandIndex]]] = [defaultdict(set) for _ in SPELLINGS]
        for spelling, table in zip(SPELLINGS, self._spelt, strict=True):
            for name, index in named:
                table[spelling(name)].add(index)
        self._results = {each.file_index: each.writes[:1] for each in model.operations.values()}

    def find(self, name: str) -> list[OperandIndex]:
        """A name comes before an index, since ONNX's tensors are often called by numbers."""
        return sorted(self._by_name(name) or self._by_number(name))

    def _by_name(self, name: str) -> set[OperandIndex]:
        for spelling, table in zip(SPELLINGS, self._spelt, strict=True):
            if found := table.get(spelling(name)):
                return found
        if len(name) < SHORTEST_CUT:
            return set()
        start = SPELLINGS[-1](name)
        return {index for whole, indices in self._spelt[-1].items() if whole.startswith(start) for index in indices}

    def _by_number(self, name: str) -> set[OperandIndex]:
        match = NUMBERED.fullmatch(name)
        if not match:
            return set()
        found = set(self._numbered(match["word"].lower(), int(match["number"])))
        if not match["name"]:
            return found
        named = self._by_name(match["name"])
        return found & named or named  # the number before a name may only count the files

    def _numbered(self, word: str, number: int) -> Sequence[OperandIndex]:
        if word in ("", "t", "tensor"):
            return [OperandIndex(number)] if number in self.by_index else []
        if word in ("op", "node", "layer"):
            return self._results.get(number, ())
        ports = {"input": self._model.inputs, "output": self._model.outputs}
        return ports.get(word, ())[number : number + 1]

"""The inputs on which two models are compared. They are read one at a time, and made into both models' forms."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from engine.backends.numpy.interpreter import Values
from engine.diffing.blame import Experiment, Tallies, input_links
from engine.diffing.links import Link
from engine.diffing.matching import Matching
from engine.diffing.pairs import find_pairs
from engine.diffing.steps import Side
from engine.diffing.trials import KeptSample, keep
from engine.errors import InputError
from engine.inputs import check_inputs, random_inputs, read_inputs
from engine.inputs.files import File
from engine.ir import Array, Operand, Shape
from engine.shapes import infer_shapes

Sample = Mapping[str, Any] | list[File]  # arrays by name, or the files that hold them
Samples = Mapping[str, Any] | File | Iterable[Mapping[str, Any] | File]

SUFFIXES = (".npy", ".npz", ".pb", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")


def list_samples(given: Samples, input_count: int) -> Iterator[Sample]:
    """A folder holds one sample in each file or subfolder. Files of single tensors go together, as in a run."""
    single = isinstance(given, Mapping | str | os.PathLike) or (isinstance(given, tuple) and bytes in map(type, given))
    items: Any = [given] if single else given
    if isinstance(items, np.ndarray) or not isinstance(items, Iterable):
        raise InputError("Give the inputs as a dict of arrays by name, a file, a folder, or a list of those.")
    tensors: list[File] = []
    for item in items:
        if isinstance(item, Mapping):
            yield item
        elif not isinstance(item, str | os.PathLike | tuple):
            raise InputError(f"An input is a dict of arrays by name, a file or a folder, not a {type(item).__name__}.")
        elif not isinstance(item, tuple) and os.path.isdir(os.path.expanduser(item)):
            yield from _in_folder(Path(os.path.expanduser(item)), input_count)
        elif str(item[0] if isinstance(item, tuple) else item).lower().endswith(".npz"):
            yield [item]
        else:
            tensors.append(item)
            if len(tensors) >= input_count:
                yield tensors
                tensors = []
    if tensors:
        yield tensors


def _in_folder(folder: Path, input_count: int) -> Iterator[Sample]:
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot open {folder}: {error.strerror}. Check the path.") from None
    # ONNX's test folders keep the expected outputs beside the inputs.
    files = [path for path in paths if path.suffix.lower() in SUFFIXES and not path.match("output_*.pb")]
    folders = [path for path in paths if path.is_dir()]
    if not files and not folders:
        raise InputError(f"{folder} holds no inputs. Put .npz, .npy, .pb or picture files in it.")
    yield from list_samples([path for path in files if not path.is_dir()], input_count)
    for inner in folders:
        if not inner.is_symlink():
            yield from _in_folder(inner, input_count)


class Sampler:
    """Feeds samples to two models, and keeps the totals."""

    def __init__(self, experiment: Experiment, scaling: str | None) -> None:
        self.totals = Tallies()
        self.kept: list[KeptSample] = []  # for the trials
        self.notes: tuple[str, ...] = ()  # on how the first sample was read
        self._first = self._latest = experiment
        self._scaling = scaling
        a, b = experiment.matching.a, experiment.matching.b
        # A quantised input knows the range of the real ones, so that model is asked first.
        self._sides = sorted((a, b), key=lambda side: not any(index in side.encodings for index in side.graph.inputs))

    def random(self, seed: int) -> Sample:
        return random_inputs(self._sides[0].model, seed)

    def add(self, sample: Sample) -> None:
        side, arrays = self._read(sample)
        from_a = side is self._first.matching.a
        experiment = self._fitting(arrays, from_a)
        ours: Values = {}
        theirs: Values = {}
        for link in experiment.inputs:
            value = arrays[(link.a if from_a else link.b).name]
            if link.a.dynamic:
                ours[link.a.index] = theirs[link.b.index] = value
            else:
                ours[link.a.index] = value if from_a else link.to_a(value, link.a.shape)
                theirs[link.b.index] = link.to_b(value, link.b.shape) if from_a else value
        keep(self.kept, KeptSample.of(experiment, theirs, *experiment.add(self.totals, ours, theirs)))

    def _read(self, sample: Sample) -> tuple[Side, dict[str, Array]]:
        """A sample may have the names, layout and type of either model."""
        errors = {}
        for side in self._sides:
            try:
                if isinstance(sample, Mapping):
                    return side, check_inputs(side.model, sample)
                inputs = read_inputs(side.model, sample, self._scaling)
                self.notes = self.notes or inputs.notes
                return side, inputs.arrays
            except InputError as error:
                errors[side] = error
        files = [] if isinstance(sample, Mapping) else [str(x[0] if isinstance(x, tuple) else x) for x in sample]
        source = ", ".join(files) or f"Sample {self.totals.samples + 1}"
        raise InputError(f"{source} fits neither model. {errors[self._first.matching.a]}")

    def _fitting(self, arrays: Mapping[str, Array], from_a: bool) -> Experiment:
        """The experiment for the shapes of these inputs. Other shapes than the last need both models shaped anew."""

        def given(link: Link) -> Operand:
            return link.a if from_a else link.b

        for experiment in (self._first, self._latest):
            if all(x.dynamic or x.shape == arrays[x.name].shape for x in map(given, experiment.inputs)):
                return experiment
        ours: dict[str, Shape] = {}
        theirs: dict[str, Shape] = {}
        for link in input_links(self._first.matching):
            if not link.a.dynamic:
                source, target = (link.a, link.b) if from_a else (link.b, link.a)
                shape = arrays[source.name].shape
                relaid = tuple(shape[axis] for axis in source.axes(target.layout)) if link.order else shape
                ours[link.a.name], theirs[link.b.name] = (shape, relaid) if from_a else (relaid, shape)
        a, b = self._first.matching.a.model, self._first.matching.b.model
        matching = Matching(Side(infer_shapes(a, ours)), Side(infer_shapes(b, theirs)))
        self._latest = Experiment(matching, find_pairs(matching))
        return self._latest

"""Tiles, groups of channels and folded padding, judged by LiteRT's reference kernels."""

import numpy as np
import pytest

from engine.backends.micro.targets import target_of
from engine.errors import OptionError
from engine.formats.tflite.editing import open_model
from engine.formats.tflite.writer import write
from engine.rewrites.channels import ChannelSplit, split_channels, splittable
from engine.rewrites.padding import fold_padding
from engine.rewrites.regions import Region
from engine.rewrites.tiling import Tiling, tile
from engine.rewrites.windows import arithmetic
from tests.rewrites.networks import VALID, Network, bottlenecks, require_same_outputs

DTYPES = [np.int8, np.uint8, np.float32]
TARGETS = [None, target_of("cortex-m55")]


def random_edges(random, extent):
    return tuple(sorted({0, extent, *random.integers(0, extent, random.integers(4)).tolist()}))


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_tilings_of_random_chains_give_identical_outputs(dtype):
    tiled = 0
    for seed in range(80):
        random = np.random.default_rng(seed)
        net = Network((int(random.integers(1, 3)), *random.integers(14, 36, 2).tolist(), 3), dtype, seed)
        layers = [net.input]
        for _ in range(random.integers(1, 6)):
            layers.append(net.random_layer(layers[-1]))
        data = net.file(*dict.fromkeys([layers[-1], layers[random.integers(1, len(layers))]]))
        model = open_model(data)
        start = int(random.integers(len(model.operators))) * (seed % 2)
        stop = int(random.integers(start, len(model.operators))) + 1 if seed % 3 == 0 else len(model.operators)
        edges = [random_edges(random, extent) for extent in Region(model, start, stop).image]
        try:
            copy = tile(model, Tiling(start, stop, *edges, *(random.random(2) < 0.5)), TARGETS[seed % 5 > 0])
        except OptionError as error:
            assert "mostly padding" in str(error)  # noqa: PT017
            continue
        tiled += require_same_outputs(data, write(copy)) and copy is not model
    assert tiled > 55


@pytest.mark.parametrize("mode", [0, 1], ids=["reflect", "symmetric"])
def test_a_mirrored_border_is_tiled_wherever_a_strip_holds_enough_rows_to_mirror(mode):
    net = Network((1, 8, 7, 2))
    data = net.file(net.pad(net.input, (3, 2), (1, 2), type="MIRROR_PAD", mode=mode))
    model = open_model(data)
    for edge in (7, 8):  # the upper strip then has 4 or 5 of the image's rows, and the lower one 4 or 3
        assert require_same_outputs(data, write(tile(model, Tiling(0, 1, (0, edge, 13), (0, 4, 10)))))
    for edge in (6, 9):
        with pytest.raises(OptionError, match="mostly padding"):
            tile(model, Tiling(0, 1, (0, edge, 13), (0, 10)))


@pytest.mark.parametrize(("columns", "cutter"), [((0, 16), "GATHER"), ((0, 8, 16), "STRIDED_SLICE")])
def test_parts_are_cut_with_the_quickest_operator(columns, cutter):
    net = Network((1, 16, 16, 8))
    model = open_model(net.file(net.conv(net.input, 8, (1, 1))))
    copy = tile(model, Tiling(0, 1, (0, 8, 16), columns), target_of("cortex-m4"))
    assert {each.type for each in copy.operators} == {cutter, "CONV_2D", "CONCATENATION"}


def test_more_than_ten_strips_are_joined_in_stages_and_share_their_weights():
    data = bottlenecks()
    model = open_model(data)
    copy = tile(model, Tiling(0, 2, tuple(range(25)), (0, 24)))
    assert max(len(operator.inputs) for operator in copy.operators) == 10
    assert len({operator.inputs[1] for operator in copy.operators if operator.type == "CONV_2D"}) == 7
    assert require_same_outputs(data, write(copy))


@pytest.mark.parametrize(
    ("tiling", "cause"),
    [(Tiling(0, 2, (0, 4, 8), (0, 8)), "cannot be tiled"), (Tiling(0, 1, (0, 5, 3, 8), (0, 8)), "do not rise")],
)
def test_a_tiling_that_cannot_be_done_is_refused(tiling, cause):
    net = Network((1, 8, 8, 2), np.float32)
    model = open_model(net.file(net.op("SOFTMAX", (net.conv(net.input, 4),), beta=1.0)))
    with pytest.raises(OptionError, match=cause):
        tile(model, tiling)


@pytest.mark.parametrize("dtype", DTYPES)
def test_groups_of_channels_give_identical_outputs_for_no_more_arithmetic(dtype):
    split = 0
    for seed in range(60):
        net = Network((1, 15, 12, 3), dtype, seed)
        x = net.random_layer(net.random_layer(net.conv(net.input, 13)))
        if seed % 4 == 0:
            x = net.op("MEAN", (x, net.constant([1, 2])), (1, net.shape(x)[3]), keep_dims=False)
        data = net.file(x)
        model = open_model(data)
        if splittable(model, 0, len(model.operators)):
            copy = split_channels(model, ChannelSplit(0, len(model.operators), 2 + seed % 12))
            assert arithmetic(copy.operators, copy.tensors) == arithmetic(model.operators, model.tensors)
            split += require_same_outputs(data, write(copy))
    assert split >= 15


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("size", "stride", "pads", "folds"),
    [(9, 1, (1, 1), True), (8, 2, (0, 1), True), (9, 2, (1, 1), True), (8, 2, (1, 1), False), (9, 1, (2, 0), False)],
)
def test_a_pad_is_folded_only_where_same_padding_equals_it(dtype, size, stride, pads, folds):
    net = Network((1, size, size, 2), dtype)
    data = net.file(net.conv(net.pad(net.input, pads, pads), 3, stride=(stride, stride), padding=VALID))
    copy = fold_padding(open_model(data))
    assert [operator.type for operator in copy.operators] == ["PAD", "CONV_2D"][folds:]
    assert require_same_outputs(data, write(copy))

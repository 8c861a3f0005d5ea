"""Convolution and pooling over random geometry, in both layouts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
from engine.backends.numpy import evaluate
from engine.backends.numpy.kernels import convolution
from engine.errors import RunError
from engine.frontend.builder import GraphBuilder
from tests.backends.numpy.nodes import node_of
from tests.backends.numpy.oracle import (
    Constant,
    assert_agrees,
    assert_close,
    normal,
    single,
    whole,
)
from tests.onnx_models import oracle


@st.composite
def windows(draw):
    """The spatial extents, and the attributes of a window that fits in them."""
    rank = draw(st.sampled_from([1, 2, 2, 2, 3]))

    def each_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    kernel, padding = each_axis(1, 3), draw(st.sampled_from(["pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"]))
    attributes = {"kernel_shape": kernel, "strides": each_axis(1, 3)}
    if padding == "pads":
        attributes["pads"] = tuple(draw(st.integers(0, taps - 1)) for taps in kernel * 2)
        attributes["dilations"] = each_axis(1, 2)
    else:
        attributes["auto_pad"] = padding
        attributes["strides"] = tuple(map(min, attributes["strides"], kernel))
    return each_axis(5, 9), attributes


# Groups, and the channels in and out of each: dense, grouped, depthwise, and depthwise with a multiplier.
CHANNELS = st.sampled_from([(1, 3, 4), (1, 1, 1), (2, 2, 3), (5, 1, 1), (3, 1, 2)])


def assert_agrees_in_both_layouts(type, x, *constants, **attributes):
    model, feeds = single(type, [x, *map(Constant, constants)], **attributes)
    expected = oracle(model)(feeds)["y0"]
    assert_close(evaluate(node_of(type, x, *constants, **attributes), [x, *constants])[0], expected)

    last = np.ascontiguousarray(np.moveaxis(x, 1, -1))
    node = node_of(type, last, *constants, channels_last=1, activation="Relu6", **attributes)
    assert_close(evaluate(node, [last, *constants])[0], np.moveaxis(expected, 1, -1).clip(0, 6))


@settings(max_examples=150)
@given(windows(), CHANNELS, st.sampled_from([1, 2]), st.sampled_from([40, 1 << 20]))
def test_conv(window, channels, batch, tile):
    (spatial, attributes), (group, depth, count) = window, channels
    filters = normal(group * count, depth, *attributes["kernel_shape"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "TILE_ELEMENTS", tile)
        patch.setattr(convolution, "DEPTHWISE_TILE_ELEMENTS", tile)
        x = normal(batch, group * depth, *spatial)
        assert_agrees_in_both_layouts("Conv", x, filters, normal(len(filters)), group=group, **attributes)


@given(windows(), CHANNELS, st.booleans())
def test_conv_transpose(window, channels, padded_output):
    (spatial, attributes), (group, depth, count) = window, channels
    if padded_output and "pads" in attributes:
        attributes["output_padding"] = tuple(stride - 1 for stride in attributes["strides"])
    x, filters = normal(2, group * depth, *spatial), normal(group * depth, count, *attributes["kernel_shape"])
    assert_agrees_in_both_layouts("ConvTranspose", x, filters, normal(group * count), group=group, **attributes)


@settings(max_examples=200)
@given(windows(), st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.integers(0, 1), st.integers(0, 1))
def test_pooling(window, type, ceil_mode, count_include_pad):
    spatial, attributes = window
    if "pads" in attributes:
        attributes["ceil_mode"] = ceil_mode
    if type == "AveragePool":
        attributes["count_include_pad"] = count_include_pad
    assert_agrees_in_both_layouts(type, normal(2, 3, *spatial), **attributes)


@settings(max_examples=30)
@given(windows(), st.integers(0, 1))
def test_max_pool_tells_where_its_maxima_are(window, storage_order):
    spatial, attributes = window
    x = whole(2, 3, *spatial, dtype=np.int8, low=-9, high=-1).astype(np.float32)  # ties, and less than any padding
    assert_agrees("MaxPool", x, outputs=2, storage_order=storage_order, **attributes)


@pytest.mark.parametrize("type", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pooling(type):
    assert_agrees_in_both_layouts(type, normal(2, 3, 4, 5))


@pytest.mark.parametrize("type", ["MaxPool", "AveragePool"])
def test_a_window_as_large_as_the_image(type):
    assert_agrees_in_both_layouts(type, normal(1, 3, 12, 10), kernel_shape=(12, 10))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_a_kernel_that_knows_only_channels_first_is_given_views(mode):
    assert_agrees_in_both_layouts("DepthToSpace", normal(2, 8, 3, 5), blocksize=2, mode=mode)


def test_max_pool_of_bytes_ignores_the_padding():
    assert_agrees("MaxPool", whole(1, 2, 5, 5, dtype=np.int8, high=0), kernel_shape=(3, 3), pads=(1, 1, 1, 1))


def test_an_empty_batch_gives_an_empty_result():
    builder = GraphBuilder()
    features = builder.op("MaxPool", builder.conv(builder.input("x", (0, 3, 8, 8)), 4), kernel_shape=(2, 2))
    (y,) = engine.compile(builder.finish(features), backends=["numpy"]).run({"x": normal(0, 3, 8, 8)}).values()
    assert y.shape == (0, 4, 7, 7)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"strides": (-1, 1)}, "must be positive"),
        ({"pads": (0, 0, -1, 0)}, "not negative"),
        ({"dilations": (1,)}, "do not fit 2 spatial axes"),
        ({"group": 2}, "do not fit 3 channels"),
    ],
)
def test_impossible_geometry_is_an_error_and_never_a_stray_read(attributes, cause):
    arrays = [normal(1, 3, 5, 5), normal(4, 3, 3, 3)]
    with pytest.raises(RunError, match=f"@0 Conv failed.*{cause}"):
        evaluate(node_of("Conv", *arrays, **attributes), arrays)

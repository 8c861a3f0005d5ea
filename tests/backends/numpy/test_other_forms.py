"""Operators that ONNX has dropped, and ONNX Runtime's own forms of standard ones."""

import ml_dtypes
import numpy as np
import pytest

from tests.backends.numpy.oracle import Constant, assert_agrees, normal, whole

IMAGE = normal(2, 3, 6, 7)


@pytest.mark.parametrize(
    ("type", "inputs", "attributes"),
    [
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [2, 1, 0, 0], "scale": [3, 4]}),
        ("Scale", [], {"scale": 2.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("DynamicSlice", [Constant([1]), Constant([-1]), Constant([2])], {}),
    ],
)
def test_old_vision_operators(type, inputs, attributes):
    assert_agrees(type, IMAGE, *inputs, opset_version=8, **attributes)


@pytest.mark.parametrize(
    ("type", "inputs", "attributes"),
    [
        ("GridSample", [IMAGE, normal(2, 4, 5, 2)], {}),
        ("GridSample", [IMAGE, normal(2, 4, 5, 2)], {"mode": "bilinear", "padding_mode": "border"}),
        ("GridSample", [IMAGE, normal(2, 4, 5, 2)], {"mode": "bicubic", "align_corners": 1}),
        ("NhwcMaxPool", [whole(2, 6, 7, 3)], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}),
        ("NhwcMaxPool", [whole(1, 7, 7, 4, dtype=np.int8)], {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("GatherND", [IMAGE, Constant([[1, 2], [0, 1]])], {}),
        ("Range", [Constant(1), Constant(9), Constant(3)], {}),
        ("TransposeMatMul", [IMAGE, IMAGE], {"transA": 1}),
        ("Trilu", [IMAGE], {"upper": 0}),
    ],
)
def test_onnxruntimes_forms(type, inputs, attributes):
    assert_agrees(f"com.microsoft.{type}", *inputs, **attributes)


IDS = np.array([[4, 0, -1], [2, 2, 7]])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_embedding_table_packed_into_bytes(bits, shifted, dtype):
    table, scales = Constant(whole(9, 48 * bits // 8)), Constant(normal(9, 3, dtype=dtype))
    zero_points = [Constant(whole(9, -(-3 * bits // 8), seed=1))] if shifted else []
    assert_agrees("com.microsoft.GatherBlockQuantized", table, IDS, scales, *zero_points, bits=bits, block_size=16)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (0, 0), (-1, -1)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_an_embedding_table_of_four_bit_integers(gather_axis, quantize_axis, dtype):
    blocks = [20, 20]
    blocks[quantize_axis] = 2
    table, zero_points = (Constant(whole(*shape, high=16), dtype) for shape in ((20, 20), blocks))
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    assert_agrees("com.microsoft.GatherBlockQuantized", table, IDS, Constant(normal(*blocks)), zero_points, **axes)

"""The fused float operators that ONNX Runtime's optimiser writes into the models it saves."""

from typing import Any, Unpack

import numpy as np

from engine.backends.numpy.adapters import activate
from engine.backends.numpy.kernels import activations
from engine.backends.numpy.kernels.convolution import conv, float_convolution_scratch
from engine.backends.numpy.kernels.matmul import gemm, matmul
from engine.backends.numpy.kernels.normalization import layer_normalization, rms_normalization
from engine.backends.numpy.kernels.window import KNOWN_PADDING
from engine.backends.numpy.registry import copies, one_of, operator
from engine.ir import Array, Node
from engine.ops.activations import ACTIVATIONS
from engine.ops.window import WindowAttributes

KNOWN_ACTIVATION = one_of(activation=("", *ACTIVATIONS))


@operator(
    "com.microsoft.FusedConv",
    check=lambda node: KNOWN_ACTIVATION(node) or KNOWN_PADDING(node),
    scratch=lambda node: float_convolution_scratch(node) + 4 * node.output().nbytes,
)
def fused_conv(
    x: Array,
    filters: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    node: Node,
    out: Array | None = None,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    group: int = 1,
    **geometry: Unpack[WindowAttributes],
) -> Array:
    y = conv(x, filters, bias, node=node, out=out, group=group, **geometry)
    if residual is not None:
        y += residual
    return activate(activation, y, *activation_params, out=y)


@operator("com.microsoft.FusedGemm", check=KNOWN_ACTIVATION)
def fused_gemm(
    *inputs: Array,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    parameters = [value for value in (activation_alpha, activation_beta) if value is not None]
    y = gemm(*inputs, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return activate(activation, y, *parameters, out=y)


@operator("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    out: Array | None = None,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, rows_outermost: int, transposed: int) -> Array:
        x = np.moveaxis(x, 0, -2) if rows_outermost else x
        return x.mT if transposed and x.ndim > 1 else x

    return np.multiply(matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)), alpha, out=out)


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu", scratch=activations.gated_scratch)
def bias_gelu(x: Array, bias: Array | None = None, *, out: Array | None = None) -> Array:
    return activations.gelu(x if bias is None else np.add(x, bias, out=out), out=out)


@operator("com.microsoft.FastGelu", scratch=activations.gated_scratch)
def fast_gelu(x: Array, bias: Array | None = None, *, out: Array | None = None) -> Array:
    return activations.gelu(x if bias is None else np.add(x, bias, out=out), out=out, approximate="tanh")


@operator("com.microsoft.QuickGelu", scratch=copies(1), in_place=True)
def quick_gelu(x: Array, *, out: Array | None = None, alpha: float = 1.702) -> Array:
    return activations.swish(x, out=out, alpha=alpha)


def _total(first: Array, *others: Array | None) -> Array:
    return sum((term for term in others if term is not None), first)


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _total(x, skip, bias)
    return *layer_normalization(total, scale, shift, out=out, epsilon=epsilon), total


def _asks_for_statistics(node: Node) -> str | None:
    return "its kernel does not give the statistics that training needs" if any(node.outputs[1:3]) else None


@operator("com.microsoft.SkipSimplifiedLayerNormalization", check=_asks_for_statistics)
def skip_rms_normalization(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, out: Array | None = None, epsilon: float = 1e-12
) -> tuple[Any, ...]:
    total = _total(x, skip, bias)
    return rms_normalization(total, scale, out=out, epsilon=epsilon), None, None, total


@operator("com.microsoft.EmbedLayerNormalization", scratch=lambda node: 5 * node.output().nbytes)
def embed_layer_normalization(
    tokens: Array,
    segments: Array | None,
    of_tokens: Array,
    of_positions: Array,
    of_segments: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    total = of_tokens[tokens] + of_positions[np.arange(tokens.shape[1]) if positions is None else positions]
    if segments is not None and of_segments is not None:
        total += of_segments[segments]
    lengths = np.zeros(len(tokens)) if mask is None else (mask == 1).sum(axis=1)
    return layer_normalization(total, scale, shift, epsilon=epsilon)[0], lengths.astype(np.int32), total

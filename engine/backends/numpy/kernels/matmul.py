"""Matrix products, on BLAS."""

import math

import numpy as np

from engine.backends.numpy.registry import copies, operator
from engine.ir import Array


@operator("MatMul", scratch=copies(1))
def matmul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    if a.ndim <= 2 or b.ndim != 2:
        return np.matmul(a, b, out=out)
    # One tall product instead of one for each batch.
    if out is None:
        out = np.empty((*a.shape[:-1], b.shape[1]), np.result_type(a, b))
    rows = math.prod(a.shape[:-1])
    np.matmul(a.reshape(rows, a.shape[-1]), b, out=out.reshape(rows, b.shape[1]))
    return out


@operator("Gemm", scratch=lambda node: 4 * node.output().size * max(node.output().dtype.itemsize, 4))
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    out: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    product = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b, out=out)
    if alpha != 1:
        np.multiply(product, alpha, out=product, casting="unsafe")
    if c is not None and beta:
        np.add(product, c if beta == 1 else c * beta, out=product, casting="unsafe")
    return product


@operator("Einsum")
def einsum(*inputs: Array, equation: str) -> Array:
    return np.einsum(equation.replace(" ", ""), *inputs, optimize=len(inputs) > 1)


@operator("Det")
def determinant(x: Array) -> Array:
    return np.linalg.det(x)

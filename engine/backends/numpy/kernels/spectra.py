"""Fourier transforms. A last axis of 2 holds a complex number's parts, and one of 1 a real number."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from engine.backends.numpy.kernels.generators import check_size
from engine.backends.numpy.registry import copies, operator
from engine.ir import Array


def _numbers(x: Array) -> Array:
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _forward(signal: Array, length: int, axis: int, onesided: int) -> Array:
    spectrum = np.fft.fft(signal, length, axis)
    return spectrum.take(np.arange(length // 2 + 1), axis) if onesided else spectrum


def _parts(numbers: Array, like: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], axis=-1).astype(like.dtype)


@operator("DFT", scratch=copies(16))
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    along = normalize_axis_index(-2 if axis is None else axis.item(), x.ndim)
    default = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    count = default if length is None else length.item()
    check_size([*x.shape[:along], count, *x.shape[along + 1 :]], x.dtype)
    if not inverse:
        return _parts(_forward(_numbers(x), count, along, onesided), x)
    if onesided:
        return np.fft.irfft(_numbers(x), count, along)[..., None].astype(x.dtype)
    return _parts(np.fft.ifft(_numbers(x), count, along), x)


@operator("STFT", scratch=copies(16))
def stft(
    signal: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1
) -> Array:
    count = length.item() if length is not None else len(window) if window is not None else signal.shape[1]
    samples = signal if signal.ndim == 2 else _numbers(signal)  # PyTorch leaves the last axis out
    frames = sliding_window_view(samples, count, axis=1)[:, :: step.item()]
    return _parts(_forward(frames if window is None else frames * window, count, 2, onesided), signal)

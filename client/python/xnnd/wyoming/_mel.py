"""Whisper's features: the logarithms of a mel spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._wire import Array

RATE = 16000
SIZE, HOP, N_FRAMES = 400, 160, 3000
FLOOR = 1e-10
BATCH = 250  # frames at a time, which keeps the transform's arrays under a megabyte


@cache
def filters(n_bands: int) -> tuple[Array, Array, Array]:
    """Triangles of equal area on Slaney's scale, without their zeros: the bins, their weights, and each band's start.

    A dense product would be slower, and would wake BLAS's threads, which then spin beside the daemon's.
    """
    step = np.log(6.4) / 27  # the scale is linear up to 1 kHz, which is 15 mels, and logarithmic above
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, n_bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.arange(SIZE // 2 + 1) * RATE / SIZE
    weights = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)) * 2 / (high - low)
    bands, bins = np.nonzero(weights > 0)
    return bins, weights[bands, bins].astype(np.float32), np.searchsorted(bands, np.arange(n_bands))


def log_mel(samples: Array, n_bands: int) -> Array:
    """[1, n_bands, N_FRAMES] for up to 30 seconds. Frames of nothing but the silence after them are not computed."""
    n_padded = min(len(samples) + 2 * SIZE, N_FRAMES * HOP)
    signal = np.pad(np.pad(samples, (0, n_padded - len(samples))), SIZE // 2, "reflect")
    frames = sliding_window_view(signal, SIZE)[::HOP][:N_FRAMES]
    window = np.hanning(SIZE + 1)[:-1].astype(np.float32)
    bins, weights, starts = filters(n_bands)
    logs = np.full((n_bands, N_FRAMES), np.log10(FLOOR), np.float32)
    for first in range(0, len(frames), BATCH):
        spectrum = np.fft.rfft(frames[first : first + BATCH] * window)
        power = spectrum.real**2 + spectrum.imag**2
        bands = np.add.reduceat(power[:, bins] * weights, starts, axis=1)
        logs[:, first : first + len(bands)] = np.log10(np.maximum(bands, FLOOR)).T
    np.maximum(logs, logs.max() - 8, out=logs)
    logs += 4
    logs /= 4
    return logs[None]

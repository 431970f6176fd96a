"""Turns a peer's PCM of any rate, width and channel count into what the models hear."""

from collections.abc import Iterator

import numpy as np
import soxr

from .._errors import Invalid
from .._wire import Array
from ._framing import Data, required
from ._mel import RATE

RANGES = {"rate": (1000, 768000), "width": (1, 4), "channels": (1, 64)}


def format_of(data: Data) -> tuple[int, ...]:
    for key, (least, most) in RANGES.items():
        if not least <= required(data, key, int) <= most:
            raise Invalid(f'"{key}" must be from {least} to {most}')
    return tuple(data[key] for key in RANGES)


def to_mono(pcm: bytes, width: int, channels: int) -> Array:
    """As in WAV files, samples are little-endian, and only those of one byte are unsigned."""
    wide = np.zeros((len(pcm) // width, 4), np.uint8)
    wide[:, 4 - width :] = np.frombuffer(pcm, np.uint8).reshape(-1, width)
    if width == 1:
        wide[:, 3] ^= 0x80
    return np.asarray(wide.view("<i4").reshape(-1, channels).mean(axis=1) / 2**31, np.float32)


class Converter:
    """Gives mono float32 at RATE. Chunks may end within a frame, and may change their format."""

    def __init__(self) -> None:
        self._format: tuple[int, ...] = ()
        self._resampler: soxr.ResampleStream | None = None
        self._rest = b""

    def convert(self, format: tuple[int, ...], pcm: bytes) -> Iterator[Array]:
        rate, width, channels = format
        if format != self._format:
            yield from self.flush()
            self._format = format
            # The medium quality holds back less sound than the default, and its errors are below those of 16 bits.
            self._resampler = None if rate == RATE else soxr.ResampleStream(rate, RATE, 1, quality="MQ")
        pcm = self._rest + pcm
        frame = width * channels
        end = len(pcm) - len(pcm) % frame
        self._rest = pcm[end:]
        second = rate * frame  # at a time, since a large chunk at a low rate would grow 64 times
        for start in range(0, end, second):
            samples = to_mono(pcm[start : min(start + second, end)], width, channels)
            yield self._resampler.resample_chunk(samples) if self._resampler else samples

    def flush(self) -> Iterator[Array]:
        resampler = self._resampler
        self._format, self._resampler, self._rest = (), None, b""
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

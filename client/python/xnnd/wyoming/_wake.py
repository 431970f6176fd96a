"""Listens for a wake word, with a served model that gives its probability for each block of sound."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from .._client import Client, Stream
from .._errors import Invalid, Unavailable
from .._wire import Array
from ._mel import RATE

REST = 2 * RATE  # after a hit, as in openWakeWord's server: one spoken word scores high for several blocks
N_REPLAYED = 48  # openWakeWord's 76 frames reach back 10 blocks, and a word's 16 to 34 embeddings one more each


class Listener:
    """When its stream ends or its model is replaced, it opens another, which hears the last blocks again."""

    def __init__(self, client: Client, model: str, threshold: float) -> None:
        self.model, self._client, self._threshold = model, client, threshold
        self._stream: Stream | None = None
        self._recent: deque[Array] = deque(maxlen=N_REPLAYED)
        self._pending: Array = np.zeros(0, np.float32)
        self._block = 0
        self._n_heard = 0
        self._rests_until = 0

    def hear(self, samples: Array) -> Iterator[int]:
        """Gives the time of each hit, in milliseconds from the first sample."""
        self._pending = np.concatenate([self._pending, samples])
        try:
            if not self._stream:
                self._open()
            while len(self._pending) >= self._block:
                is_hit = self._score() > self._threshold and self._n_heard >= self._rests_until
                if is_hit:
                    self._rests_until = self._n_heard + REST
                    yield self._n_heard * 1000 // RATE
        except Exception:
            self._n_heard += len(self._pending)  # nothing piles up while the daemon is away
            self._pending = self._pending[:0]
            self._recent.clear()
            self.close()
            raise

    def finish(self) -> Iterator[int]:
        return self.hear(np.zeros(-len(self._pending) % max(self._block, 1), np.float32))

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _open(self) -> Stream:
        self.close()
        if not self._client.describe(self.model).audio:
            raise Invalid(f'model "{self.model}" has no "audio" settings, which a wake word needs')
        self._stream = stream = self._client.stream_at(self.model, RATE)
        assert stream.audio
        if stream.audio.block != self._block:
            self._recent.clear()
        self._block = stream.audio.block
        for block in self._recent:
            self._step(stream, block)
        return stream

    def _score(self) -> float:
        """Of the next block. It is 0 if a new version of the model wants a longer one than there is."""
        if self._stream and not self._stream.stale:
            with suppress(Unavailable):
                return self._advance(self._stream)
        stream = self._open()
        return self._advance(stream) if len(self._pending) >= self._block else 0

    def _advance(self, stream: Stream) -> float:
        block = self._pending[: self._block]
        score = self._step(stream, block)
        self._recent.append(block)
        self._pending = self._pending[self._block :]
        self._n_heard += self._block
        return score

    def _step(self, stream: Stream, block: Array) -> float:
        assert stream.audio
        scores = stream.step(block.reshape(stream.inputs[stream.audio.input].shape or -1)).real()
        if scores.size != 1:  # of several classes, one may stand for "no word"
            raise Invalid(f'model "{self.model}" gives {scores.size} numbers, where a wake word has one probability')
        return float(scores.item())

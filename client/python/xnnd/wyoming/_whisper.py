"""Speech to text, with Whisper's encoder and decoder."""

from contextlib import suppress

import numpy as np

from .._client import Client
from .._errors import Error, Unavailable
from .._wire import Array
from ._mel import HOP, N_FRAMES, RATE, log_mel
from ._tokens import log_sum_exp, logits_after, sample, unwritten_from
from ._vocabulary import Vocabulary

WINDOW = N_FRAMES * HOP
EARLIEST_CUT = 20 * RATE  # ten seconds of speech have a pause in them
PAUSE = 20  # in hops: longer than the silence within a word's "p" or "t"
SILENCE = 2**-13  # a peak of four steps of 16 bits, which is dither
SHORTEST_WORD = RATE // 4
NO_SPEECH = 0.6  # Whisper's own threshold
MAX_TOKENS = 440  # with the prompt, within the decoder's 448 positions
TOKENS_PER_SECOND = 40  # English takes 4, and a script that is spelt in single bytes up to 30
SURE = -0.35  # a mean log probability, which a clear sentence stays above
TEMPERATURES = (0, 0.4, 0.8)


def quietest(window: Array) -> int:
    """Where to cut a full window so that no word is cut."""
    energies = np.square(window[EARLIEST_CUT:]).reshape(-1, HOP).sum(axis=1)
    sums = np.convolve(energies, np.hanning(PAUSE), "valid")
    return EARLIEST_CUT + (int(sums.argmin()) + PAUSE // 2) * HOP


class Transcription:
    """One utterance. Each full window is written down as it arrives, so memory does not grow with the length."""

    def __init__(self, client: Client, encoder: str, decoder: str, words: Vocabulary, language: str | None) -> None:
        self._client, self._encoder, self._decoder, self._words = client, encoder, decoder, words
        self.language = words.language(language) if language and language != "auto" else None
        self._pending = bytearray()
        self._text = ""
        self._failure: Error | None = None

    def hear(self, samples: Array) -> None:
        """Takes float32. A failure is kept for `finish`, which must not give a text with a gap."""
        if self._failure:
            return
        self._pending += samples.tobytes()
        try:
            while len(self._pending) > 4 * WINDOW:
                self._write_down(quietest(self._first(WINDOW)))
        except Error as failure:
            self._failure = failure

    def finish(self) -> str:
        if self._failure:
            raise self._failure
        while self._pending:
            self._write_down(len(self._pending) // 4)
        return self._text.strip()

    def _first(self, n_samples: int) -> Array:
        return np.frombuffer(self._pending[: 4 * n_samples], np.float32)

    def _write_down(self, n_samples: int) -> None:
        """Takes that many pending samples, less those that Whisper leaves for the next window."""
        tokens = self._read(self._first(n_samples))
        self._text += self._words.text(tokens)
        rest = round((unwritten_from(self._words, tokens) or 0) * RATE)
        del self._pending[: 4 * (rest if SHORTEST_WORD <= rest <= n_samples - SHORTEST_WORD else n_samples)]

    def _read(self, samples: Array) -> list[int]:
        if np.ptp(samples) < 2 * SILENCE:
            return []
        port = self._client.describe(self._encoder).inputs[0]
        # Where the file leaves the bands open: the models with 128 of them are those that know Cantonese.
        usual_bands = 128 if "yue" in self._words.languages else 80
        n_bands = port.shape[1] if port.shape and len(port.shape) == 3 and port.shape[1] > 0 else usual_bands
        features = log_mel(samples, n_bands).astype(port.dtype, copy=False)
        # Some exports also have each layer's attention as an output, which is 200 MB.
        states = self._client.infer_only(self._encoder, ["0"], features)[0]
        limit = min(TOKENS_PER_SECOND * (1 + len(samples) // RATE), MAX_TOKENS)
        with suppress(Unavailable):  # a restart of the daemon ends the stream, and a second one reads the same states
            return self._decode(states, limit)
        return self._decode(states, limit)

    def _decode(self, states: Array, limit: int) -> list[int]:
        words = self._words
        with self._client.stream(self._decoder) as stream:
            guesses = logits_after(stream, [words.start], encoder_hidden_states=states)
            doubt = float(guesses[words.no_speech]) - log_sum_exp(guesses)
            language = self.language or max(words.languages, key=lambda code: guesses[words.languages[code]])
            prompt = words.prompt(language)
            logits = logits_after(stream, prompt) if prompt else guesses
            # The likeliest tokens can go round in a circle, from which chance leads out.
            for temperature in TEMPERATURES:
                tokens, certainty = sample(stream, logits, words, temperature, limit)
                # Whisper hears "you" in faint noise, but is less sure of that than that nobody spoke.
                if doubt > np.log(NO_SPEECH) and (doubt > certainty or len(tokens) == limit):
                    return []
                if len(tokens) < limit:
                    break
                stream.rewind(1 + len(prompt))
            # A wrong first word can lead on to a phrase from subtitles, so a doubtful text competes with the runner-up.
            if certainty < SURE and 1 < len(tokens) < limit:
                stream.rewind(1 + len(prompt))
                other, other_certainty = sample(stream, logits, words, 0, limit, not_first=tokens[1])
                if other_certainty > certainty and len(other) < limit:
                    tokens = other
        if words.text(tokens):
            self.language = language
        return tokens

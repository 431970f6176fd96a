"""Chooses Whisper's tokens one by one.

It writes segments, each between two times. Without those it is a little quicker, but drops whole sentences.
"""

import numpy as np

from .._client import Stream
from .._wire import Array
from ._vocabulary import Vocabulary

TIMES_PER_SECOND = 50
LATEST_START = TIMES_PER_SECOND  # of the first segment, as in Whisper's own decoder, so that no speech is passed over


def log_sum_exp(logits: Array) -> float:
    peak = float(logits.max())
    return peak + float(np.log(np.exp(logits - peak).sum())) if peak > -np.inf else peak


def logits_after(stream: Stream, tokens: list[int], **more: Array) -> Array:
    return stream.step(input_ids=np.array([tokens], np.int64), **more)["logits"].ravel().astype(np.float32)


def rule_out(logits: Array, words: Vocabulary, tokens: list[int]) -> None:
    """Leaves the tokens that may follow `tokens`."""
    logits[words.annotations] = logits[words.end + 1 : words.first_time] = -np.inf
    others, times = logits[: words.first_time], logits[words.first_time :]
    earlier = [token - words.first_time for token in tokens if token >= words.first_time]
    if not tokens:
        others[:] = times[LATEST_START + 1 :] = -np.inf
    elif tokens[-1] < words.first_time:  # within a segment, which ends when all its times together are likeliest
        times[: earlier[-1] + 1] = -np.inf
        if log_sum_exp(times) > others.max():
            others[:] = -np.inf
    elif len(earlier) % 2:  # a segment has begun
        times[:] = -np.inf
    else:  # a segment has ended
        others[: words.end] = times[: earlier[-1]] = -np.inf


def sample(
    stream: Stream, logits: Array, words: Vocabulary, temperature: float, limit: int, not_first: int | None = None
) -> tuple[list[int], float]:
    """From the prompt's `logits` on: the tokens up to the end or the limit, and their mean log probability.

    With `not_first`, the text begins with some other token.
    """
    tokens: list[int] = []
    total = 0.0
    while len(tokens) < limit:
        logits = logits_after(stream, tokens[-1:]) if tokens else logits.copy()
        rule_out(logits, words, tokens)
        whole = log_sum_exp(logits)
        if len(tokens) == 1 and not_first is not None:
            logits[[not_first, words.end]] = -np.inf
        noise = np.random.default_rng(len(tokens)).gumbel(0, temperature, len(logits)) if temperature else 0
        token = int((logits + noise).argmax())
        total += float(logits[token]) - whole
        if token == words.end:
            break
        tokens.append(token)
    return tokens, total / (len(tokens) + 1)


def unwritten_from(words: Vocabulary, tokens: list[int]) -> float | None:
    """The second at which a segment begins that has no words. That is how Whisper leaves the rest for another run."""
    if len(tokens) > 2 and min(tokens[-2:]) >= words.first_time:
        return (tokens[-1] - words.first_time) / TIMES_PER_SECOND
    return None

"""Synthetic speech, from espeak-ng."""

import subprocess
from typing import Any

import numpy as np

TEXT = "Hey Jarvis. The quick brown fox jumps over the lazy dog, and then it sleeps until the morning."


def speech(rate: int, text: str = TEXT) -> Any:
    """With half a second of silence at each end, and a peak of a half."""
    made = subprocess.run(["espeak-ng", "-v", "en-us", "--stdout", text], capture_output=True, check=True).stdout
    own_rate = int.from_bytes(made[24:28], "little")
    samples = np.pad(np.frombuffer(made[44:], "<i2"), own_rate // 2)
    resampled = np.fft.irfft(np.fft.rfft(samples), len(samples) * rate // own_rate)
    return (resampled / np.abs(resampled).max() / 2).astype("float32")


def with_noise(signal: Any, ratio_db: float) -> Any:
    noise = np.random.default_rng(1).standard_normal(len(signal)) * signal.std() / 10 ** (ratio_db / 20)
    return (signal + noise).astype("float32")

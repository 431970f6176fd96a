#!/usr/bin/env python3
"""Writes three seconds of synthetic guitar chords to the WAV file that is named, as an input for the overdrive."""

import random
import struct
import sys
import wave

RATE = 48000
CHORDS = ((82.41, 123.47, 164.81), (98.0, 146.83, 196.0), (110.0, 164.81, 220.0))


def pluck(hertz: float, noise: random.Random) -> list[float]:
    """One second of noise that circles through a short, lossy delay, as a wave does along a string."""
    period = round(RATE / hertz)
    samples = [noise.uniform(-0.15, 0.15) for _ in range(period + 1)]
    while len(samples) < RATE:
        samples.append(0.497 * (samples[-period] + samples[-period - 1]))
    return samples


def main() -> None:
    noise = random.Random(1)
    with wave.open(sys.argv[1], "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for chord in CHORDS:
            strings = zip(*(pluck(hertz, noise) for hertz in chord), strict=True)
            file.writeframes(struct.pack(f"<{RATE}h", *(round(32767 * sum(frame)) for frame in strings)))


if __name__ == "__main__":
    main()

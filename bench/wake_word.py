"""The processor time of examples/pipelines/wake-word.json against pyopen-wakeword, for each block of 80 ms.

Both are driven from Python, a block at a time, in alternating rounds. Ours is the time of the client and the whole
daemon together. The status is 1 if that is more than a third of the peer's.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopen_wakeword
import xnnd
from support.daemon import SOURCE, Daemon

BLOCK, N_BLOCKS, N_ROUNDS = 1280, 100, 9
MODELS = Path(pyopen_wakeword.__file__).parent / "models"


def clock_of(pid: int) -> int:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        sys.exit(f"cannot read the processor time of process {pid}")
    return clock.value


def microseconds(step: Callable[[int], object], *clocks: int) -> float:
    start = sum(map(time.clock_gettime, clocks))
    for i in range(N_BLOCKS):
        step(i)
    return (sum(map(time.clock_gettime, clocks)) - start) * 1e6 / N_BLOCKS


def main() -> int:
    word = sys.argv[1] if len(sys.argv) > 1 else "hey_jarvis"
    config = (SOURCE / "examples/pipelines/wake-word.json").read_text().replace("hey_jarvis", word)
    samples = np.random.default_rng(1).integers(-3000, 3000, (N_BLOCKS, 1, BLOCK), "int16")
    features = pyopen_wakeword.OpenWakeWordFeatures.from_builtin()
    detector = pyopen_wakeword.OpenWakeWord.from_model(MODELS / f"{word}.tflite")

    def peer_step(i: int) -> list[float]:
        return [p for new in features.process_streaming(samples[i].tobytes()) for p in detector.process_streaming(new)]

    files = {path.name: path.read_bytes() for path in MODELS.glob("*.tflite")}
    with Daemon(config.encode(), files) as daemon, xnnd.Client(str(daemon.socket)) as client:
        stream = client.stream("wake")
        clocks = time.CLOCK_PROCESS_CPUTIME_ID, clock_of(daemon.pid)

        def our_step(i: int) -> object:
            return stream.step(samples[i].astype("float32") / 32768)

        peer_step(0)  # it first works through eight seconds of silence
        rounds = [(microseconds(our_step, *clocks), microseconds(peer_step, clocks[0])) for _ in range(N_ROUNDS)]
        compute = daemon.json("stats")["models"]["wake"]["streams"][0]["mean_us"]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    print("| Word | xnnd | Of that, the models | pyopen-wakeword | Ratio |\n|---|---|---|---|---|")
    print(f"| {word} | {ours:.0f} µs | {compute:.0f} µs | {theirs:.0f} µs | {ours / theirs:.2f} |")
    return int(ours > theirs / 3)


if __name__ == "__main__":
    sys.exit(main())

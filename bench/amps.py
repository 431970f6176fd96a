#!/usr/bin/env python3
"""Times amplifier files in libxnnd-engine, 64 samples a call, beside other players. Needs numpy.

A peer is a shared library of your own making, around that player, with these two functions:

    void *amp_open(const char *path, double quality, int block, int fast_tanh);  /* warmed up; NULL on failure */
    void amp_process(void *amp, float *in, float *out, size_t n_frames, size_t block);  /* one call for each block */
"""

import argparse
import ctypes as c
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.dont_write_bytecode = True
from probe import BUILD, Array  # noqa: E402
from report import number, table  # noqa: E402

BLOCK, N_BLOCKS, N_ROUNDS = 64, 256, 15
MAX_DIFFERENCE = 0.2  # of the peak: a fast tanh is heard, but another model would be far beyond this
Player = Callable[[Array, Array], object]


def address(samples: Array) -> c.c_void_p:
    return c.c_void_p(samples.ctypes.data)


def open_ours(path: str, quality: float) -> Player:
    engine = c.CDLL(str(BUILD / "lib/engine/.libs/libxnnd-engine.so"))
    engine.xnnd_engine_error.restype = c.c_char_p
    entry = json.dumps({"path": path, "quality": quality, "audio": {"block": BLOCK}}).encode()
    model, audio = c.c_void_p(), c.c_void_p()
    if engine.xnnd_engine_model_parse(entry, None, c.byref(model)):
        sys.exit(engine.xnnd_engine_error().decode())
    if engine.xnnd_engine_audio_new(model, engine.xnnd_engine_model_rate(model), c.byref(audio)):
        sys.exit(engine.xnnd_engine_error().decode())
    return lambda x, y: engine.xnnd_engine_audio_process(audio, address(x), address(y), c.c_size_t(len(x)))


def open_peer(library: str, path: str, quality: float) -> Player:
    peer = c.CDLL(library)
    peer.amp_open.restype = c.c_void_p
    amp = c.c_void_p(peer.amp_open(path.encode(), c.c_double(quality), BLOCK, 1))
    if not amp:
        sys.exit(f"{library} cannot open {path}")
    return lambda x, y: peer.amp_process(amp, address(x), address(y), c.c_size_t(len(x)), c.c_size_t(BLOCK))


def measure(players: list[Player]) -> list[str]:
    """The cells of a row. The first player is ours."""
    signal = (0.2 * np.sin(np.arange(BLOCK * N_BLOCKS) * 0.02)).astype("float32")
    outputs = np.zeros((len(players), len(signal)), "float32")
    times = np.zeros((N_ROUNDS, len(players)))
    for row in times:
        for index, play in enumerate(players):
            start = time.perf_counter()
            play(signal, outputs[index])
            row[index] = (time.perf_counter() - start) * 1e6 / N_BLOCKS
    if not abs(outputs - outputs[0]).max() <= MAX_DIFFERENCE * abs(outputs[0]).max():
        sys.exit("the players' outputs differ")
    medians, ratios = np.median(times, 0), np.median(times / times[:, :1], 0)
    cells = [f"{number(median)} (**{ratio:.2f}**)" for median, ratio in zip(medians[1:], ratios[1:], strict=True)]
    return [number(medians[0]), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="FILE[:QUALITY]")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=LIBRARY")
    args = parser.parse_args()
    peers = dict(word.split("=", 1) for word in args.peer)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for word in args.files:
        path, _, given = word.partition(":")
        quality = float(given or 1)
        players = [open_ours(path, quality), *(open_peer(library, path, quality) for library in peers.values())]
        rows.append([Path(path).stem + (f", quality {given}" if given else ""), *measure(players)])
    print(table(["File", "xnnd", *peers], rows))


if __name__ == "__main__":
    main()

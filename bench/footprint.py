"""Loads cases in a fresh process and runs each once. Prints the milliseconds and the resident MiB that this took."""

import ctypes
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from cases import Case, case_in
from peers import PEERS, OpenVino, Runner
from probe import BUILD, Array, Engine, library, use_cache

Figures = dict[str, float]


def resident_mib() -> float:
    ctypes.CDLL(None).malloc_trim(0)  # xnnd does this as it plans, which would count Python's free heap to its credit
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def measure(side: str, folders: Iterable[Path], cache_folder: str = "") -> Figures:
    command = [sys.executable, "-B", __file__, side, cache_folder, *map(str, folders)]
    return dict(json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]))


@cache
def measure_ours(folders: tuple[Path, ...]) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory(dir=BUILD) as cache_folder:  # /tmp may be in memory
        return {side: measure("ours", folders, cache_folder) for side in ("ours", "warm")}


def footprint(side: str, cases: list[Case]) -> Figures:
    """`ms` and `mib` leave the libraries out; `total_mib` has them too.

    `side` is "ours", with an empty cache; "warm", with what that left there; "peer", the own runtime; or "openvino".
    """
    folders = tuple(case.path.parent for case in cases)
    return measure_ours(folders)[side] if side in ("ours", "warm") else measure(side, folders)


def start_ours(cases: list[Case], inputs: list[list[Array]], cache_folder: str) -> list[Runner]:
    use_cache(cache_folder)
    return [Engine(case.path, arrays) for case, arrays in zip(cases, inputs, strict=True)]


def start_peers(peers: Sequence[Callable[..., Runner]], cases: list[Case], inputs: list[list[Array]]) -> list[Runner]:
    return [peer(case.path, arrays) for peer, case, arrays in zip(peers, cases, inputs, strict=True)]


def main() -> None:
    side, cache_folder, cases = sys.argv[1], sys.argv[2], [case_in(Path(folder)) for folder in sys.argv[3:]]
    inputs = [case.arrays("in") for case in cases]
    peers = [OpenVino if side == "openvino" else PEERS[case.path.suffix] for case in cases]
    bare = resident_mib()
    for peer in peers:
        library() if side == "ours" else importlib.import_module(peer.package)
    before, start = resident_mib(), time.perf_counter()
    loaded = start_ours(cases, inputs, cache_folder) if side == "ours" else start_peers(peers, cases, inputs)
    for runner in loaded:
        runner.run()
    ms = 1000 * (time.perf_counter() - start)
    if side == "ours":  # what has just been mapped is resident only once a run has read it
        library().probe_flush_cache()
        for runner in loaded:
            runner.run()
    print(json.dumps({"ms": ms, "mib": resident_mib() - before, "total_mib": resident_mib() - bare}))


if __name__ == "__main__":
    main()

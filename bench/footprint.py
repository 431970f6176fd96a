"""Loads cases in a fresh process and runs each once. Prints the milliseconds and the resident MiB that this took."""

import ctypes
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from cases import Case, case_in
from peers import PEERS, Runner
from probe import Engine, library


def resident_mib() -> float:
    ctypes.CDLL(None).malloc_trim(0)  # xnnd does this as it plans, which would count Python's free heap to its credit
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def footprint(side: str, cases: list[Case]) -> dict[str, float]:
    """`side` is "ours" or "peer". `ms` and `mib` leave the libraries out; `total_mib` has them too."""
    command = [sys.executable, "-B", __file__, side, *(str(case.path.parent) for case in cases)]
    return dict(json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1]))


def main() -> None:
    is_ours, cases = sys.argv[1] == "ours", [case_in(Path(folder)) for folder in sys.argv[2:]]
    inputs = [case.arrays("in") for case in cases]
    bare = resident_mib()
    for case in cases:
        library() if is_ours else importlib.import_module(PEERS[case.path.suffix].package)
    before, start = resident_mib(), time.perf_counter()
    loaded: list[Runner] = []
    for case, arrays in zip(cases, inputs, strict=True):
        loaded.append(Engine(case.path, arrays) if is_ours else PEERS[case.path.suffix](case.path, arrays))
        if not is_ours:  # making our instance has run it once
            loaded[-1].run()
    ms = 1000 * (time.perf_counter() - start)
    print(json.dumps({"ms": ms, "mib": resident_mib() - before, "total_mib": resident_mib() - bare}))


if __name__ == "__main__":
    main()

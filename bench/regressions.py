#!/usr/bin/env python3
"""Times models in this build beside another build of xnnd. The status is 1 if one has become more than 3% slower.

Both need `make bench/libprobe.la`. Where its memory falls changes a small model's speed by a few percent, so each is
loaded several times.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
from cases import PUBLISHED, Case, find_case
from peers import interleave, paired_ratio
from probe import BUILD, Engine

MAX_RATIO = 1.03
LOADS = 4


def ratio_of(case: Case, other: Path, seconds: float) -> float:
    """This build's time over the other's."""
    ratios = []
    for _ in range(LOADS):
        engines = [Engine(case.path, case.arrays("in"), build=build) for build in (BUILD, other)]
        ratios.append(paired_ratio(*interleave([engine.run for engine in engines], seconds / LOADS, 8)))
    return float(np.median(ratios))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build's folder")
    parser.add_argument("cases", nargs="*", help="published models by name, or folders; default: all published")
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each model")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    worst = 0.0
    for name in args.cases or sorted(folder.name for folder in PUBLISHED.iterdir() if folder.is_dir()):
        ratio = ratio_of(find_case(name), args.other, args.seconds)
        worst = max(worst, ratio)
        print(f"{Path(name).name:24} {ratio:.3f}", flush=True)
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())

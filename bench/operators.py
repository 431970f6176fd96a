#!/usr/bin/env python3
"""Times 1,000 single layers beside ONNX Runtime, to find slow ones that no model here has. Needs onnx too."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from layers import Layer, all_layers
from peers import OnnxRuntime, interleave, paired_ratio
from probe import Engine
from report import number

SECONDS, N_ROUNDS = 0.02, 5


def measure(case: Layer, path: Path, seconds: float) -> tuple[float, float]:
    """Returns the peer's time over ours, and ours in µs."""
    case.write(path)
    engine, peer = Engine(path, case.inputs()), OnnxRuntime(path, case.inputs())
    ours, theirs = interleave([engine.run, peer.run], seconds, N_ROUNDS)
    got, want = engine.outputs()[0], peer.outputs()[0].astype(float)
    if not np.allclose(got, want, 1e-3, 2e-4 * np.abs(want).max()):
        raise SystemExit(f"{case.name()}: the answers differ")
    return paired_ratio(theirs, ours), float(np.median(ours))


def measure_all(pattern: str, seconds: float) -> Iterator[tuple[str, float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        for kind, case in all_layers():
            if re.search(pattern, name := f"{kind}: {case.name()}"):
                yield name, *measure(case, Path(folder, "layer.onnx"), seconds)


def sweep() -> list[tuple[str, float]]:
    """Each layer's name, and the peer's time over ours."""
    return [(name, ratio) for name, ratio, _ in measure_all("", SECONDS)]


def summarise(label: str, ratios: list[float]) -> str:
    counts = ", ".join(f"{sum(ratio < bound for ratio in ratios)} under {bound}" for bound in (0.9, 0.6))
    return f"{label:12} {len(ratios):4} layers: geometric mean {geometric_mean(ratios):.2f}, {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the layers whose line matches")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for each layer")
    args = parser.parse_args()
    by_kind: dict[str, list[float]] = {}
    for name, ratio, us in measure_all(args.pattern, args.seconds):
        print(f"{ratio:7.2f}× {number(us):>7} µs  {name}", flush=True)
        by_kind.setdefault(name.split(":")[0], []).append(ratio)
    if not by_kind:
        parser.error("no layer matches")
    for kind, ratios in by_kind.items():
        print(summarise(kind, ratios))
    print(summarise("all", [ratio for ratios in by_kind.values() for ratio in ratios]))


if __name__ == "__main__":
    main()

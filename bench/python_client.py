#!/usr/bin/env python3
"""Measures the processor time that the Python package takes for a stream's step, beside another copy of it."""

import argparse
import importlib.util
import os
import sys
import time
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import numpy as np

TOP = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TOP / "tests"))
from support.daemon import Daemon  # noqa: E402
from support.onnx_writer import identity  # noqa: E402

ROUNDS, STEPS = 9, 500
CASES: dict[str, list[tuple[str, list[int]]]] = {
    "a block of sound": [("float32", [1, 512])],
    "a token": [("int64", [1, 1])],
    "four tensors": [("float32", [1, 257, 2])] * 4,
}


def load(name: str, folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, folder / "xnnd/__init__.py")
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def step_us(stream: Any, arrays: list[Any]) -> float:
    inputs = {port.name: array for port, array in zip(stream.inputs, arrays, strict=True)}
    output = stream.outputs[-1].name
    start = time.thread_time()
    for _ in range(STEPS):
        stream.step(**inputs)[output]
    return (time.thread_time() - start) / STEPS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="client/python of another checkout")
    packages = [load("ours", TOP / "client/python"), load("other", parser.parse_args().other)]
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name, ports in CASES.items():
        arrays = [np.ones(shape, dtype) for dtype, shape in ports]
        with Daemon({"workers": 1, "models": {"m": {"path": "m"}}}, {"m": identity(*ports)}) as daemon:
            streams = [package.Client(daemon.socket).stream("m") for package in packages]
            rounds = [[step_us(stream, arrays) for stream in streams] for _ in range(ROUNDS)]
        ours, other = (median(times) for times in zip(*rounds, strict=True))
        print(f"{name}: {ours:.1f} µs, the other {other:.1f} µs, ratio {ours / other:.2f}")


if __name__ == "__main__":
    main()

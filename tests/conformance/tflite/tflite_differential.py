#!/usr/bin/env python3
"""Runs seeded random .tflite graphs through the daemon, with and without its passes, and compares with LiteRT.

Needs ai-edge-litert. A failure names its graph as CASE-FORM-SEED; `--only CASE --seed SEED --keep DIR` writes it out.
"""

import argparse
import importlib
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tflite_cases import CASES, Case
from tflite_graph import Array, Graph

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from support.daemon import Daemon

importlib.import_module("tflite_layers")
MODELS_PER_DAEMON = 100


@dataclass
class Trial:
    name: str
    graph: Graph
    file: bytes
    expected: list[Array]


def make_graph(case: Case, name: str) -> Graph:
    graph = Graph(np.random.default_rng(zlib.crc32(name.encode())), case.form)
    outputs = case.make(graph)
    graph.own.outputs = outputs if isinstance(outputs, list) else [outputs]
    return graph


def as_pairs(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array


def allowance(graph: Graph, tensor: int, want: Array) -> float:
    if want.dtype.kind == "f":
        return graph.tolerance * max(float(np.abs(want).max(initial=0)), 1)
    return graph.steps if graph.types[tensor].scale is not None else 0


def difference(graph: Graph, tensor: int, got: Array, want: Array) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    allowed = allowance(graph, tensor, want)
    worst = np.abs(got.astype("f8") - want.astype("f8")).max(initial=0)
    return None if worst <= allowed else f"is off by {worst:g}, and {allowed:g} is allowed"


def check(daemon: Daemon, trial: Trial) -> list[str]:
    graph = trial.graph
    try:
        got = daemon.infer(trial.name, *map(as_pairs, graph.inputs()), command="stream" if graph.calls > 1 else "infer")
    except AssertionError as error:
        return [str(error).split(": status ")[-1].strip()]
    outputs = zip(graph.own.outputs, got, trial.expected, strict=True)
    found = [difference(graph, tensor, ours, as_pairs(theirs)) for tensor, ours, theirs in outputs]
    return [f"output {k} {text}" for k, text in enumerate(found) if text]


def run_batch(trials: list[Trial], unoptimised: bool) -> int:
    config = {"workers": 1, "models": {trial.name: {"path": trial.name} for trial in trials}}
    env, n_failed = {"XNND_UNOPTIMISED": "1"} if unoptimised else {}, 0
    with Daemon(config, {trial.name: trial.file for trial in trials}, env) as daemon:
        for trial in trials:
            if faults := check(daemon, trial):
                print(f"FAIL {trial.name}{' (unoptimised)' * unoptimised}: {'; '.join(faults)}", flush=True)
                n_failed += 1
    return n_failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--rounds", type=int, default=5, help="seeds for each case")
    parser.add_argument("--only", nargs="+", metavar="CASE")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to write the graphs")
    args = parser.parse_args()
    trials, n_failed = [], 0
    for seed in range(args.seed, args.seed + args.rounds):
        for case in CASES:
            if args.only and case.name not in args.only:
                continue
            name = f"{case.name}-{case.form}-{seed}"
            try:
                graph = make_graph(case, name)
                trials.append(Trial(name, graph, graph.file(), graph.expected()))
            except (RuntimeError, ValueError) as error:
                print(f"FAIL {name}: LiteRT does not run it: {error}", flush=True)
                n_failed += 1
    for trial in trials if args.keep else []:
        (args.keep / f"{trial.name}.tflite").write_bytes(trial.file)
    for start in range(0, len(trials), MODELS_PER_DAEMON):
        n_failed += sum(run_batch(trials[start : start + MODELS_PER_DAEMON], plain) for plain in (False, True))
    print(f"{len(trials)} graphs, each with and without passes: {n_failed} failures")
    return 1 if n_failed or not trials else 0


if __name__ == "__main__":
    sys.exit(main())

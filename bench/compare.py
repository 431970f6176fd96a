"""Times every model beside its own runtime. The status is 1 if an answer is wrong or a target is missed."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from cases import PUBLISHED, Case, case_in, error_share, find_case
from footprint import footprint
from peers import PEERS, interleave, paired_ratio
from probe import TOP, Array, Engine, library
from report import chart, number, replace_section, table
from scaling import Scaling, measure_scaling

sys.path.insert(0, str(TOP / "tests"))
from support.daemon import Daemon  # noqa: E402

SMALL_AUDIO = ["silero-vad", "gtcrn", "dtln-stage1", "dtln-stage2-dynrange", "micro-wake-word"]
EFFECTS = ["nafx-tcn-onnx", "nafx-tcn-tflite", "nafx-tcn-pte"]
LARGE_VISION = ["hand-landmark", "blazeface-sparse", "movenet-int8", "ssd-mobilenet-v1-uint8", "ultraface"]
MINILM = "minilm-onnx"


@dataclass
class Target:
    work: str
    result: float
    bound: float
    at_most: bool = False

    def is_met(self) -> bool:
        return self.result <= self.bound if self.at_most else self.result >= self.bound

    def row(self) -> list[str]:
        return [self.work, f"{self.result:.2f}"]


@dataclass
class Result:
    case: Case
    ours_us: float
    peer_us: float
    ratio: float
    share: str
    ours: dict[str, float]
    peer: dict[str, float]

    def row(self) -> list[str]:
        times = [number(self.ours_us), number(self.peer_us), f"**{self.ratio:.2f}**"]
        costs = [f"{self.ours[key]:.1f} / {self.peer[key]:.1f}" for key in ("ms", "mib")]
        return [f"{self.case.name} ({self.case.path.suffix[1:]})", *times, *costs, self.share]


@contextmanager
def one_core() -> Iterator[None]:
    """Programs started meanwhile stay on that core too."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def minilm_case(exports: Path) -> Case:
    folder = exports / MINILM
    if not (folder / "out").exists():
        from huggingface_hub import hf_hub_download

        (folder / "in").mkdir(parents=True, exist_ok=True)
        path = Path(shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "model.onnx"))
        tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
        inputs = [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
        peer = PEERS[".onnx"](path, inputs)
        peer.run()
        for side, arrays in (("in", inputs), ("out", peer.outputs())):
            (folder / side).mkdir(exist_ok=True)
            for k, array in enumerate(arrays):
                np.save(folder / side / f"{k}.npy", array)
    return case_in(folder)


def share_of_peak(engine: Engine, us: float) -> str:
    steps = [step for step in engine.steps() if not step.text.startswith("gather")]  # it reads little of its table
    flops, moved = sum(step.flops for step in steps), sum(step.bytes for step in steps)
    shares = {"arithmetic": flops / library().probe_peak_flops_per_ns()}
    shares["memory"] = moved / library().probe_peak_bytes_per_ns(min(max(moved // 2, 1 << 16), 1 << 26))
    kind = max(shares, key=lambda kind: shares[kind])
    return f"{shares[kind] / us / 10:.0f}% {kind}"


def checked_engine(case: Case, threads: int = 1) -> Engine:
    engine = Engine(case.path, case.arrays("in"), threads=threads)
    engine.run()
    if (error := error_share(engine.outputs(), case.arrays("out"), case)) > 1:
        sys.exit(f"{case.name}: the answer is off by {error:.2f} times what is allowed")
    return engine


def measure(case: Case, seconds: float) -> Result:
    engine, peer = checked_engine(case), PEERS[case.path.suffix](case.path, case.arrays("in"))
    ours, theirs = interleave([engine.run, peer.run], seconds)
    ours_us, peer_us, ratio = float(np.median(ours)), float(np.median(theirs)), paired_ratio(theirs, ours)
    result = Result(
        case,
        ours_us,
        peer_us,
        ratio,
        share_of_peak(engine, ours_us),
        *(footprint(side, [case]) for side in ("ours", "peer")),
    )
    print(*result.row(), file=sys.stderr)
    return result


def settings(name: str, kind: str) -> dict[str, Any]:
    entry = next(model for model in json.loads((PUBLISHED / "manifest.json").read_text()) if model["name"] == name)
    return {"path": str(PUBLISHED / name / entry["file"]), **entry["cases"][kind]["config"]}


def stream_times(name: str, seconds: float) -> tuple[float, float]:
    """A block's whole round trip through the daemon, and the peer's call on the same work."""
    case, config = find_case(name), settings(name, "audio" if name in [*EFFECTS, "silero-vad"] else "stream")
    peer = PEERS[case.path.suffix](case.path, case.arrays("in"))
    with Daemon({"workers": 1, "models": {"m": config}}) as daemon:
        rounds = [
            (
                daemon.json("bench", "m", "--via", "stream", "--requests", 1500)["p50_us"],
                np.median(interleave([peer.run], seconds / 6, 1)[0]),
            )
            for _ in range(3)
        ]
    return float(median(ours for ours, _ in rounds)), float(median(theirs for _, theirs in rounds))


def daemon_mib(cases: list[Case]) -> float:
    models = {case.name: settings(case.name, "infer") for case in cases}
    with Daemon({"sharing": "per_worker", "models": models}) as daemon:
        for case in cases:
            daemon.infer(case.name, *case.arrays("in"))
        return float(daemon.resident_bytes() / 2**20)


def growth(seconds: float) -> list[list[str]]:
    """How time and memory grow with ten times the work; in proportion is 10."""
    rows = []
    for name, what, axis in (("mlperf-resnet8-int8", "batch", 0), ("magika", "batch", 0), ("swift-f0", "length", 1)):
        case = find_case(name)
        inputs: list[Array] = [np.concatenate(case.arrays("in") * n, axis) for n in (1, 10)]
        small, large = (Engine(case.path, [x]) for x in inputs)
        once, tenfold = interleave([small.run, large.run], seconds)
        memory = large.scratch_bytes() / small.scratch_bytes()
        rows.append([f"{name}, {what}", f"{paired_ratio(tenfold, once):.1f}", f"{memory:.1f} (scratch)"])
    with Daemon({"workers": 1, "models": {"m": settings("mlperf-kws-int8", "infer")}}) as daemon:
        runs = [
            (daemon.json("bench", "m", "--clients", n, "--requests", 4000)["p50_us"], daemon.resident_bytes())
            for n in (4, 40)
        ]
    return [
        *rows,
        ["mlperf-kws-int8, clients", f"{runs[1][0] / runs[0][0]:.1f}", f"{runs[1][1] / runs[0][1]:.1f} (resident)"],
    ]


def speed_targets(results: list[Result], streams: dict[str, float]) -> list[Target]:
    ratios = {result.case.name: result.ratio for result in results}
    published = [result for result in results if result.case.path.is_relative_to(PUBLISHED)]
    others = [r.ratio for r in published if r.case.name not in SMALL_AUDIO and r.case.path.suffix != ".pte"]
    exported = [r.ratio for r in results if r not in published and r.case.path.suffix == ".pte"]
    return [
        Target("Five small audio models, geometric mean", geometric_mean(ratios[name] for name in SMALL_AUDIO), 3),
        Target("The first three as streams, the least", min(streams[name] for name in SMALL_AUDIO[:3]), 2),
        Target("nafx-tcn as a stream, the least of three formats", min(streams[name] for name in EFFECTS), 20),
        Target("The other ONNX and TFLite models, geometric mean", geometric_mean(others), 1.3),
        Target("The `.pte` exports, geometric mean", geometric_mean(exported), 1.5),
        Target("all-MiniLM-L6-v2 at 128 tokens, ONNX", ratios[MINILM], 1),
        Target("The slowest single model", min(ratios.values()), 0.9),
        Target(
            "Loading a published model, ours over theirs, the worst",
            max(r.ours["ms"] / r.peer["ms"] for r in published),
            3,
            True,
        ),
    ]


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), os.uname().machine)
    peers = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "ai-edge-litert", "executorch"))
    return f"{processor}, {os.cpu_count()} cores, {library().probe_peak_flops_per_ns():.0f} GFLOP/s a core; {peers}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path)
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each model")
    parser.add_argument("--page", type=Path, default=TOP / "docs/performance.md", help="the page to update")
    args = parser.parse_args()
    published = [case_in(folder) for folder in sorted(PUBLISHED.iterdir()) if folder.is_dir()]
    exported = [case_in(folder) for folder in sorted((args.exports / "models").iterdir())]
    with one_core():
        results = [measure(case, args.seconds) for case in [*published, minilm_case(args.exports), *exported]]
        streams = {name: stream_times(name, args.seconds) for name in SMALL_AUDIO[:3] + EFFECTS}
        growth_rows = growth(args.seconds)
    engines = {name: [checked_engine(find_case(name), threads) for threads in (1, 1, 2)] for name in LARGE_VISION}
    scalings = measure_scaling(engines, 40 * args.seconds)
    ours_mib, peers_mib = daemon_mib(published), footprint("peer", published)["total_mib"]
    stream_ratios = {name: theirs / ours for name, (ours, theirs) in streams.items()}
    targets = [
        *speed_targets(results, stream_ratios),
        Target("`threads: 2` on the large vision models, the least", min(s.gain() for s in scalings), 1.5),
        Target(
            f"All 24 models resident: {ours_mib:.0f} MiB over the peers' {peers_mib:.0f}", ours_mib / peers_mib, 1, True
        ),
    ]
    sections = {
        "summary": describe_machine() + "\n\n" + table(["Work", "Result"], (t.row() for t in targets)),
        "models": table(
            ["Model", "xnnd, µs", "Peer, µs", "Ratio", "Load, ms", "Resident, MiB", "Of peak"],
            (r.row() for r in results),
        ),
        "streams": table(
            ["Model", "Round trip, µs", "Peer's call, µs", "Ratio"],
            ([name, *map(number, times), f"**{number(stream_ratios[name])}**"] for name, times in streams.items()),
        ),
        "threads": table(Scaling.HEADINGS, (scaling.row() for scaling in scalings)),
        "growth": table(["Ten times the", "Time", "Memory"], growth_rows),
    }
    for name, text in sections.items():
        replace_section(args.page, name, text)
        print(text, end="\n\n")
    bars = {f"{r.case.name} ({r.case.path.suffix[1:]})": r.ratio for r in results}
    args.page.with_suffix(".svg").write_text(
        chart(bars | {f"{name}, stream": ratio for name, ratio in stream_ratios.items()})
    )
    missed = [target for target in targets if not target.is_met()]
    for target in missed:
        print(f"missed: {target.work} is {target.result:.2f}, against a target of {target.bound:g}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Times every model beside its own runtime and OpenVINO. The status is 1 if an answer is wrong or a target missed."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np
from cases import PUBLISHED, Case, case_in, error_share, find_case
from footprint import footprint
from operators import sweep
from page import model_row, summary, write_page
from peers import PEERS, Runner, interleave, paired_ratio, try_openvino
from probe import BUILD, TOP, Array, Engine, library, use_cache
from regressions import ratio_of
from results import LARGE_BYTES, OPENVINO, OWN, Model, Results
from scaling import measure_scaling
from targets import EFFECTS, SMALL_AUDIO, targets

sys.path.insert(0, str(TOP / "tests"))
from support.daemon import Daemon  # noqa: E402

LARGE_VISION = ["hand-landmark", "blazeface-sparse", "movenet-int8", "ssd-mobilenet-v1-uint8", "ultraface"]
PARTS = ["models", "audio", "streams", "growth", "resident", "threads", "layers"]
ROUNDS, FEW_ROUNDS = 16, 7
SLOW_ROUND_SECONDS = 0.1

T = TypeVar("T")


@contextmanager
def one_core() -> Iterator[None]:
    """Programs started meanwhile stay on that core too."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


def cases_in(folder: Path) -> list[Case]:
    return [case_in(entry) for entry in sorted(folder.iterdir()) if entry.is_dir()]


def shares_of_peak(engine: Engine, us: float) -> dict[str, float]:
    steps = [step for step in engine.steps() if not step.text.startswith("gather")]  # it reads little of its table
    flops, moved = sum(step.flops for step in steps), sum(step.bytes for step in steps)
    read_rate = library().probe_peak_bytes_per_ns(min(max(moved // 2, 1 << 16), 1 << 26))
    return {
        "arithmetic": flops / library().probe_peak_flops_per_ns() / us / 1000,
        "memory": moved / read_rate / us / 1000,
    }


def checked_engine(case: Case, threads: int = 1) -> Engine:
    engine = Engine(case.path, case.arrays("in"), threads=threads)
    library().probe_flush_cache()  # so that it runs on mapped weights, as in a daemon
    engine.run()
    if (error := error_share(engine.outputs(), case.arrays("out"), case)) > 1:
        raise RuntimeError(f"{case.name}: the answer is off by {error:.2f} times what is allowed")
    return engine


def time_model(group: str, case: Case, seconds: float) -> Model:
    engine = checked_engine(case)
    peers: dict[str, Runner] = {OWN: PEERS[case.path.suffix](case.path, case.arrays("in"))}
    if openvino := try_openvino(case):
        peers[OPENVINO] = openvino
    runs = [runner.run for runner in (engine, *peers.values())]
    peers[OWN].run()  # the others have had their first run
    round_seconds = sum(float(us[0]) for us in interleave(runs, 0, 1)) / 1e6
    ours, *theirs = interleave(runs, seconds, ROUNDS if round_seconds < SLOW_ROUND_SECONDS else FEW_ROUNDS)
    us = float(np.median(ours))
    return Model(
        name=case.name,
        format=case.path.suffix[1:],
        group=group,
        is_large=case.file_bytes() >= LARGE_BYTES,
        us=us,
        ratios={name: paired_ratio(times, ours) for name, times in zip(peers, theirs, strict=True)},
        openvino_differs=openvino is not None and error_share(openvino.outputs(), case.arrays("out"), case) > 1,
        of_peak=shares_of_peak(engine, us),
    )


def footprints(model: Model, case: Case) -> dict[str, dict[str, float]]:
    return {
        side: footprint(side, [case]) for side in (["ours", "warm", *model.ratios] if model.is_large else ["ours", OWN])
    }


def settings(name: str, kind: str) -> dict[str, Any]:
    entry = next(model for model in json.loads((PUBLISHED / "manifest.json").read_text()) if model["name"] == name)
    return {"path": str(PUBLISHED / name / entry["file"]), **entry["cases"][kind]["config"]}


def stream_times(name: str, seconds: float) -> list[float]:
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
    return [float(median(times)) for times in zip(*rounds, strict=True)]


def resident_mib() -> list[float]:
    """With all published models loaded: the daemon, and one process with their own runtimes."""
    cases = cases_in(PUBLISHED)
    models = {case.name: settings(case.name, "infer") for case in cases}
    with Daemon({"sharing": "per_worker", "models": models}) as daemon:
        for case in cases:
            daemon.infer(case.name, *case.arrays("in"))
        ours = float(daemon.resident_bytes() / 2**20)
    return [ours, footprint(OWN, cases)["total_mib"]]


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


def scaling_rounds(seconds: float) -> dict[str, list[list[float]]]:
    engines = {name: [checked_engine(find_case(name), threads) for threads in (1, 1, 2)] for name in LARGE_VISION}
    return {scaling.name: [scaling.gains, scaling.ceilings] for scaling in measure_scaling(engines, seconds)}


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), os.uname().machine)
    peers = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "ai-edge-litert", "executorch", "openvino"))
    return f"{processor}, {os.cpu_count()} cores, {library().probe_peak_flops_per_ns():.0f} GFLOP/s a core; {peers}."


def on_one_core(work: Callable[[], T]) -> T:
    with one_core():
        return work()


class Session:
    """Measures in a second process, and saves each result at once, so that a failure or a crash loses no other."""

    def __init__(self, results: Results, path: Path, cache_folder: str) -> None:
        self.results, self._path = results, path
        self._new_worker = partial(ProcessPoolExecutor, 1, initializer=use_cache, initargs=(cache_folder,))
        self._worker = self._new_worker()
        self._start = time.monotonic()

    def measure(self, what: str, work: Callable[[], T], is_pinned: bool = True) -> Iterator[T]:
        """Yields the result, for the caller to put among the others; or nothing after a failure."""
        self.results.failures.pop(what, None)
        future = self._worker.submit(partial(on_one_core, work) if is_pinned else work)
        if failure := future.exception():
            self.results.failures[what] = f"{type(failure).__name__}: {failure}".splitlines()[0]
            self._worker.shutdown()
            self._worker = self._new_worker()
        else:
            yield future.result()
        self.results.save(self._path)
        print(f"{time.monotonic() - self._start:4.0f} s", what, self.results.failures.get(what, ""), file=sys.stderr)


def measure_model(session: Session, group: str, case: Case, seconds: float) -> None:
    results, what = session.results, f"{group} {case.name}"
    results.models = [model for model in results.models if (model.group, model.name) != (group, case.name)]
    for model in session.measure(what, partial(time_model, group, case, seconds)):
        results.models.append(model)
        for measured in session.measure(f"{what}, start and memory", partial(footprints, model, case)):
            model.footprints = measured
        print(*model_row(model), sep=" | ", file=sys.stderr)


def chosen_cases(exports: Path, parts: list[str]) -> Iterator[tuple[str, Case]]:
    folders = {"published": PUBLISHED, "exported": exports / "models"}
    for group, folder in (folders | {group: exports / group for group in ("tuned", "aside")}).items():
        if "models" in parts or group in parts:
            yield from ((group, case) for case in cases_in(folder))
        else:
            yield from ((group, case_in(folder / Path(part).name)) for part in parts if part.startswith(f"{group}/"))


def measure(session: Session, args: argparse.Namespace) -> None:
    results, parts = session.results, args.only or PARTS
    cases = list(chosen_cases(args.exports, parts))
    for machine in session.measure("the machine", describe_machine):
        results.machine = machine
    for group, case in cases:
        measure_model(session, group, case, args.seconds)
    for name in SMALL_AUDIO if "audio" in parts and args.before else []:
        for ratio in session.measure(f"{name}, before", partial(ratio_of, find_case(name), args.before, args.seconds)):
            results.slowdowns[name] = ratio
    for name in SMALL_AUDIO[:3] + EFFECTS if "streams" in parts else []:
        for times in session.measure(f"{name}, as a stream", partial(stream_times, name, args.seconds)):
            results.streams[name] = times
    for part, work, field, is_pinned in (
        ("growth", partial(growth, args.seconds), "growth", True),
        ("resident", resident_mib, "resident_mib", False),
        ("threads", partial(scaling_rounds, 40 * args.seconds), "threads", False),
        ("layers", sweep, "layers", True),
    ):
        for result in session.measure(part, work, is_pinned) if part in parts else []:
            setattr(results, field, result)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder with models/, tuned/ and aside/")
    parser.add_argument("--seconds", type=float, default=1, help="of timing for each model")
    parser.add_argument("--before", type=Path, help="an earlier build, to time the small audio models in too")
    parser.add_argument("--page", type=Path, default=TOP / "docs/performance.md", help="the page to update")
    parser.add_argument("--results", type=Path, help="where they are saved; default: results.json among the exports")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="PART",
        help=f"measure only these, and keep the other saved results: {', '.join(PARTS)}; "
        "aside, tuned, published or exported; or one of their models, as in published/yunet",
    )
    parser.add_argument("--saved", action="store_true", help="measure nothing, and write the page from saved results")
    args = parser.parse_args()
    path = args.results or args.exports / "results.json"
    results = Results.load(path) if args.saved or (args.only and path.exists()) else Results()
    if not args.saved:
        with tempfile.TemporaryDirectory(dir=BUILD) as cache_folder:
            measure(Session(results, path, cache_folder), args)
    write_page(results, args.page)
    print(summary(results))
    is_met = all(target.is_met() for listed in targets(results).values() for target in listed)
    return 0 if is_met and not results.failures else 1


if __name__ == "__main__":
    sys.exit(main())

"""Measures requests whose sizes change, and what long runs mean for others. Prints a table for each part."""

import argparse
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from cases import find_case
from probe import TOP, Array
from report import number, table
from shape_models import Workload, noise, workloads

sys.path[:0] = [str(TOP / "tests"), str(TOP / "client/python")]
import xnnd  # noqa: E402
from support import wire  # noqa: E402
from support.daemon import Daemon  # noqa: E402

MIB = 2**20
N_REPEATED = 20  # of the sizes, which are also timed as repeats
INTERRUPTIONS_PER_SECOND = 30
N_RANDOM = 1000
TOLERANCE = 1e-2  # of an output's largest value. This only shows that the timed answers are answers.


class Peer:
    """ONNX Runtime on one thread, with its default optimisations and arena."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._names = [port.name for port in self._session.get_inputs()]

    def infer(self, inputs: list[Array]) -> list[Array]:
        return list(self._session.run(None, dict(zip(self._names, inputs, strict=True))))


def serving(models: dict[str, Path], workers: int, **settings: Any) -> Daemon:
    entries = {name: {"path": str(path.resolve())} for name, path in models.items()}
    return Daemon({"workers": workers, "models": entries, **settings})


@contextmanager
def one_core() -> Iterator[None]:
    """This process, and the daemons that it starts meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def processor_ms(daemon: Daemon) -> float:
    """Of all its threads. The number is the one that clock_getcpuclockid() gives."""
    return time.clock_gettime_ns(~daemon.pid << 3 | 2) / 1e6


def wall_ms(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - start)


def chosen(args: argparse.Namespace) -> list[Workload]:
    return [work for work in workloads(args.folder) if not args.model or work.name in args.model]


def first_and_repeat_ms(work: Workload, workers: int, count: int) -> Array:
    """The daemon's mean processor time. An untimed request comes first, since it packs the weights."""
    times = np.zeros((count + 1, 2))
    with serving({"m": work.path}, workers) as daemon, xnnd.Client(daemon.socket) as client:
        for row, size in zip(times, work.sample(count + 1), strict=True):
            inputs = work.inputs(*size)
            for column in range(2):
                before = processor_ms(daemon)
                client.infer("m", *inputs)
                time.sleep(0.005)  # for whatever the daemon does after its reply
                row[column] = processor_ms(daemon) - before
    return np.asarray(times[1:].mean(0))


def first_requests(args: argparse.Namespace) -> str:
    rows = []
    for work in chosen(args):
        for workers in (1, 8):
            first, repeat = first_and_repeat_ms(work, workers, args.count or 30)
            rows.append([work.name, workers, number(first), number(repeat), f"**{first / repeat:.2f}**"])
    return table(["Model", "Workers", "First request, ms", "Repeat, ms", "Ratio"], rows)


def race(work: Workload, count: int) -> list[str]:
    peer, new, repeated = Peer(work.path), np.zeros(2), np.zeros(2)
    with serving({"m": work.path}, 1) as daemon, xnnd.Client(daemon.socket) as client:

        def ours(inputs: list[Array]) -> Any:
            return client.infer("m", *inputs)

        warm_up, *sizes = work.sample(count + 1)
        got, want = ours(work.inputs(*warm_up))[0], peer.infer(work.inputs(*warm_up))[0]
        assert np.abs(got - want).max() <= TOLERANCE * np.abs(want).max(), f"{work.name} is wrong"
        for index, size in enumerate(sizes):
            inputs = work.inputs(*size)
            new += wall_ms(ours, inputs), wall_ms(peer.infer, inputs)
            if index % max(count // N_REPEATED, 1) == 0:
                peer.infer(inputs)  # its second run of a shape lays the memory out for the later ones
                repeated += wall_ms(ours, inputs), wall_ms(peer.infer, inputs)
    on_new, on_repeated = new[1] / new[0], repeated[1] / repeated[0]
    times = [number(total / len(sizes)) for total in new]
    return [work.name, *times, f"**{on_new:.2f}**", f"{on_repeated:.2f}", f"{on_new / on_repeated:.2f}"]


def new_sizes(args: argparse.Namespace) -> str:
    with one_core():
        rows = [race(work, args.count or 200) for work in chosen(args)]
    return table(["Model", "xnnd, ms", "ONNX Runtime, ms", "Ratio", "Ratio on repeats", "Share kept"], rows)


def random_requests(works: list[Workload], count: int, seed: int) -> Iterator[tuple[str, list[Array]]]:
    random = np.random.default_rng(seed)
    for _ in range(count):
        work = works[random.integers(len(works))]
        yield work.name, work.inputs(*work.sizes[int(random.integers(len(work.sizes)))])


def status_mib(key: str, pid: int | str = "self") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024


def sharing_memory(args: argparse.Namespace) -> list[Workload]:
    """Unless it is asked for, wav2vec2 is left out: its weights would hide all else."""
    return [work for work in chosen(args) if args.model or work.name != "wav2vec2"]


def peer_growth_mib(args: argparse.Namespace) -> float:
    """Runs in a fresh process."""
    import onnxruntime  # noqa: F401

    works, idle = sharing_memory(args), status_mib("VmRSS")
    peers = {work.name: Peer(work.path) for work in works}
    for name, inputs in random_requests(works, args.count or N_RANDOM, 0):
        peers[name].infer(inputs)
    return status_mib("VmHWM") - idle


def our_peak_mib(args: argparse.Namespace, n_clients: int, **settings: Any) -> tuple[float, int]:
    """Also returns how many requests were refused, or told to try again."""
    works = sharing_memory(args)

    def ask(seed: int) -> int:
        with wire.Wire(daemon.socket) as client:
            requests = random_requests(works, (args.count or N_RANDOM) // n_clients, seed)
            statuses = [client.ask(name, *inputs).status for name, inputs in requests]
        assert set(statuses) <= {"ok", "busy", "limit"}, set(statuses)
        return len(statuses) - statuses.count("ok")

    with serving({work.name: work.path for work in works}, 4, **settings) as daemon, ThreadPoolExecutor() as pool:
        n_refused = sum(pool.map(ask, range(n_clients)))
        return status_mib("VmHWM", daemon.pid), n_refused


def memory(args: argparse.Namespace) -> str:
    with serving({}, 4) as daemon:
        idle = status_mib("VmRSS", daemon.pid)
    limited, n_refused = our_peak_mib(args, 4, memory_limit=args.limit * MIB)
    free, n_failed = our_peak_mib(args, 1)
    assert n_failed == 0
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        peer = pool.apply(peer_growth_mib, (args,))
    results = [
        (f"Four clients, {n_refused} requests refused", limited - idle, "`memory_limit`", args.limit),
        ("One client, no limit", free - idle, "ONNX Runtime's growth", peer),
    ]
    rows = [
        [name, round(ours), other, round(theirs), f"**{ours / theirs:.2f}**"] for name, ours, other, theirs in results
    ]
    return table(["Load", f"Peak over the idle {idle:.0f} MiB", "Against", "MiB", "Ratio"], rows)


def voice_models(folder: Path) -> dict[str, Path]:
    return {"encoder": folder / "whisper-tiny-encoder.onnx", "vad": find_case("silero-vad").path}


@contextmanager
def repeating(daemon: Daemon, request: bytes, period: float = 0) -> Iterator[list[float]]:
    """Sends `request` again and again, one in each period. Yields the round trips so far, in ms."""
    times: list[float] = []
    stop = threading.Event()

    def keep_asking() -> None:
        with wire.Wire(daemon.socket) as client:
            while not stop.is_set():
                start = time.perf_counter()
                assert client.call(request).status == "ok"
                times.append(1000 * (time.perf_counter() - start))
                stop.wait(period - times[-1] / 1000)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(keep_asking)
        try:
            yield times
        finally:
            stop.set()
        future.result()


def interrupt(folder: Path, workers: int, n_rounds: int) -> list[str]:
    """Rounds with and without the short requests alternate, since the machine's speed drifts."""
    long = wire.infer_frame("encoder", *noise(1, 80, 3000))
    short = wire.infer_frame("vad", *find_case("silero-vad").arrays("in"))
    quiet, disturbed, waits = [], [], []

    def encode(client: wire.Wire) -> float:
        return wall_ms(client.call, long)

    with serving(voice_models(folder), workers) as daemon, ThreadPoolExecutor(workers) as pool:
        clients = [wire.Wire(daemon.socket) for _ in range(workers)]
        assert all(reply.status == "ok" for reply in (clients[0].call(short), clients[0].call(long)))
        list(pool.map(encode, clients))
        for _ in range(n_rounds):
            quiet.append(median(pool.map(encode, clients)))
            runs = pool.map(encode, clients)
            with repeating(daemon, short, 1 / INTERRUPTIONS_PER_SECOND) as times:
                disturbed.append(median(runs))
            waits += times[1:]  # the first races with the long requests
        for client in clients:
            client.close()
    run, slowest = median(quiet), float(np.percentile(waits, 99))
    cost = median(np.divide(disturbed, quiet)) - 1
    return [
        str(workers),
        number(run),
        f"{median(waits):.2f}",
        f"{slowest:.2f}",
        f"**{slowest / run:.2%}**",
        f"{cost:.1%}",
    ]


def interruptions(args: argparse.Namespace) -> str:
    rows = [interrupt(args.folder, workers, args.count or 40) for workers in (1, 2)]
    return table(["Workers", "Encoder, ms", "Detector's median, ms", "99th percentile", "Of a run", "Cost"], rows)


def abandon(name: str, path: Path, inputs: Callable[[int], list[Array]], count: int) -> list[str]:
    """The client hangs up at `count` points of a run, from its very start on."""
    wasted = []
    with serving({"m": path}, 1) as daemon, wire.Wire(daemon.socket) as patient:
        patient.infer("m", *inputs(0))
        run = wall_ms(patient.infer, "m", *inputs(0))
        for index in range(count):
            with wire.Wire(daemon.socket) as client:
                client.send(wire.infer_frame("m", *inputs(index + 1)))
                time.sleep(run / 1000 * 0.8 * index / count)
                before = processor_ms(daemon)
            time.sleep(run / 1000)
            wasted.append(processor_ms(daemon) - before)
    return [name, number(run), f"{median(wasted):.1f}", f"{max(wasted):.1f}", f"**{max(wasted) / run:.1%}**"]


def abandoned(args: argparse.Namespace) -> str:
    count, encoder, speech = args.count or 10, voice_models(args.folder)["encoder"], args.folder / "wav2vec2.onnx"
    rows = [
        abandon("Whisper-tiny's encoder", encoder, lambda _: noise(1, 80, 3000), count),
        abandon("wav2vec2, a new length each time", speech, lambda index: noise(1, 48000 + 160 * index), count),
    ]
    return table(["Model", "A run, ms", "Work after the hang-up: median, ms", "The most", "Of a run"], rows)


PARTS = {
    "first": first_requests,
    "new": new_sizes,
    "memory": memory,
    "interruptions": interruptions,
    "abandoned": abandoned,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/shapes", description=__doc__)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--model", action="append", help="only this model, in the first three parts; may be repeated")
    parser.add_argument("--count", type=int, help="how many sizes, requests or rounds, in place of each part's default")
    parser.add_argument("--limit", type=int, default=200, help="memory_limit in MiB; the weights alone take about 150")
    args = parser.parse_intermixed_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    for part in args.parts or PARTS:
        print(PARTS[part](args), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

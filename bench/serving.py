#!/usr/bin/env python3
"""Measures what serving costs, each figure beside its baseline from the same run. Needs numpy and a built tree."""

import argparse
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import wire  # noqa: E402
from support.daemon import BUILD, POLICIES, Daemon, run, wait_until  # noqa: E402
from support.onnx_writer import Layers  # noqa: E402
from support.web import WebDaemon, request  # noqa: E402

ROUNDS = 5
MODELS = {"small": {"path": "small"}, "large": {"path": "large"}}
Files = dict[str, bytes]


def bench(daemon: Daemon, model: str, requests: int, clients: int = 1) -> Any:
    result = daemon.json("bench", model, "--requests", requests, "--clients", clients)
    assert result["errors"] == 0
    return result


def round_trip(files: Files) -> None:
    """A small request's round trip minus its compute, against a raw echo, all on one core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    with Daemon({"workers": 1, "models": {"small": MODELS["small"]}}, files) as daemon:
        rounds = [(float(run("bench/socket-echo").stdout), bench(daemon, "small", 20000)) for _ in range(ROUNDS)]
    os.sched_setaffinity(0, allowed)
    echo = median(echo for echo, _ in rounds)
    ours = median(result["p50_us"] - result["compute_p50_us"] for _, result in rounds)
    print(f"round trip minus compute {ours:.1f} us, raw echo {echo:.1f} us: {ours / echo:.2f} times")


def growth(files: Files) -> None:
    """A small request's round trip among 1,000 models against one, on one core, and what /metrics costs the loop."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    models = {f"small{i}": MODELS["small"] for i in range(999)}
    one, many = (WebDaemon({"workers": 1, "models": m | {"small": MODELS["small"]}}, files) for m in ({}, models))
    with one, many:
        rounds = [[bench(daemon, "small", 10000)["p50_us"] for daemon in (one, many)] for _ in range(ROUNDS)]
        loop = Path(f"/proc/{many.pid}/task/{many.pid}/schedstat")
        before = int(loop.read_text().split()[0])
        sizes = [len(many.ask(request("/metrics")).body) for _ in range(ROUNDS)]
        loop_ms = (int(loop.read_text().split()[0]) - before) / ROUNDS / 1e6
    os.sched_setaffinity(0, allowed)
    alone, among = (median(column) for column in zip(*rounds, strict=True))
    print(f"round trip {among:.1f} us among 1,000 models, {alone:.1f} us alone: {among / alone:.2f} times")
    print(f"/metrics, of {sizes[-1] / 1e6:.1f} MB, takes {loop_ms:.1f} ms of the loop's time")


def scaling(files: Files) -> None:
    """The large model's throughput on two workers against one, beside that of two daemons that share nothing."""
    one, other, two = (Daemon({"workers": workers, "models": MODELS}, files) for workers in (1, 1, 2))

    def rate(daemon: Daemon, requests: int) -> float:
        return float(bench(daemon, "large", requests, 4)["per_second"])

    with one, other, two, ThreadPoolExecutor() as pool:
        count, rounds = max(20, round(rate(one, 20) / 2)), []
        for _ in range(2 * ROUNDS):
            alone = rate(one, count)
            rounds.append(
                (alone, rate(two, 2 * count) / alone, sum(pool.map(rate, (one, other), (count, count))) / alone)
            )
    alone, workers, daemons = (median(column) for column in zip(*rounds, strict=True))
    print(f"one worker {alone:.0f}/s; two workers {workers:.2f} times that, two separate daemons {daemons:.2f} times")


@contextmanager
def busy_clients(daemon: Daemon, model: str) -> Iterator[None]:
    command = [str(BUILD / "xnnctl"), "--socket", str(daemon.socket), "bench", model, "--requests", "1000000"]
    with subprocess.Popen([*command, "--clients", "2"], stdout=subprocess.DEVNULL) as client:
        try:
            wait_until(lambda: daemon.json("stats")["models"][model]["requests"] > 2)
            yield
        finally:
            client.terminate()


def lock(files: Files) -> None:
    """The small model's round trip on two workers, alone and while the large model runs without a gap on one."""
    print("| `sharing` | Alone: median | 99th | Beside the large model: median | 99th | Mean lock wait |")
    print("|---|---|---|---|---|---|")
    models = {"small": MODELS["small"], "large": {**MODELS["large"], "instances": 1}}
    for policy in POLICIES:
        with Daemon({"workers": 2, "sharing": policy, "models": models}, files) as daemon:
            alone = bench(daemon, "small", 10000)
            with busy_clients(daemon, "large"):
                requests = min(30000, max(500, round(2 * bench(daemon, "small", 100)["per_second"])))
                before = daemon.json("stats")["models"]["small"]["lock_wait_ns"]
                beside = bench(daemon, "small", requests)
                wait_us = (daemon.json("stats")["models"]["small"]["lock_wait_ns"] - before) / requests / 1e3
        cells = [result[key] for result in (alone, beside) for key in ("p50_us", "p99_us")] + [wait_us]
        print(f"| `{policy}` | " + " | ".join(f"{cell:,.1f} µs" for cell in cells) + " |")


def reload(files: Files) -> None:
    """The small model's 99th percentile while the large one is reloaded without a pause, against a quiet daemon."""
    config: dict[str, Any] = {"workers": 2, "models": {name: dict(model) for name, model in MODELS.items()}}
    stop, quiet, busy, n_reloads = threading.Event(), [], [], 0

    def keep_reloading() -> None:
        nonlocal n_reloads
        with wire.Wire(daemon.socket) as admin:
            while not stop.is_set():
                n_reloads += 1
                config["models"]["large"]["path"] = f"copy{n_reloads % 2}"
                daemon.configure(config)
                assert admin.json(wire.RELOAD)["loaded"] == ["large"]

    with Daemon(config, files | {"copy0": files["large"], "copy1": files["large"]}) as daemon:
        for _ in range(ROUNDS):
            quiet.append(bench(daemon, "small", 20000)["p99_us"])
            stop.clear()
            reloader = threading.Thread(target=keep_reloading)
            reloader.start()
            busy.append(bench(daemon, "small", 20000)["p99_us"])
            stop.set()
            reloader.join()
    ours, baseline = median(busy), median(quiet)
    print(
        f"99th percentile {ours:.1f} us over {n_reloads} reloads, {baseline:.1f} us quiet: {ours / baseline:.2f} times"
    )


def main() -> None:
    figures = {
        function.__name__.replace("_", "-"): function for function in (round_trip, growth, scaling, lock, reload)
    }
    epilog = "\n".join(f"{name:12}{function.__doc__}" for name, function in figures.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help="default: all")
    parser.add_argument("--large", type=Path, metavar="MODEL_FILE", help="default: eight dense layers of 512 by 512")
    args = parser.parse_args()
    if unknown := set(args.figures) - set(figures):
        parser.error(f"no such figure: {', '.join(sorted(unknown))}")
    files = {"small": Layers().file, "large": args.large.read_bytes() if args.large else Layers(512, 8, 64).file}
    for name in args.figures or figures:
        figures[name](files)


if __name__ == "__main__":
    main()

"""Compares packages on ONNX Runtime and through the stand-in: their results, their time, and four at once in memory.

The status is 1 if a result differs.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from program_runs import PROGRAMS, SENTENCES
from report import number, table
from support.daemon import SOURCE, Daemon
from support.speech import speech

TOLERANCE = 1e-3  # of a result's largest value
N_PROCESSES = 4
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = ["onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


def prepare(folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageDraw, ImageFont

    files = {Path(name).name: ("Xenova/all-MiniLM-L6-v2", name) for name in MINILM}
    files |= {f"voice.onnx{ending}": ("rhasspy/piper-voices", VOICE + ending) for ending in ("", ".json")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(os.path.realpath(hf_hub_download(*source)))
    for index, size in enumerate([(960, 720), (1100, 800)]):
        page = Image.new("RGB", size, "white")
        for line, text in enumerate(SENTENCES):
            ImageDraw.Draw(page).text((30, 40 + 90 * line), text, "black", ImageFont.load_default(22 + 4 * index))
        page.save(folder / f"page-{index}.png")
    np.save(folder / "speech.npy", (speech(16000) * 32767).astype(np.int16))


def difference(got: Any, want: Any) -> float:
    """Infinite for other text or another shape."""
    if isinstance(want, list | tuple):
        return max(map(difference, got, want)) if len(got) == len(want) else np.inf
    if isinstance(want, str):
        return 0 if got == want else np.inf
    if np.shape(got) != np.shape(want):
        return np.inf
    return float(np.nan_to_num(np.abs(got - want).max() / np.abs(want).max(), nan=np.inf))


@contextmanager
def running(name: str, folder: Path, daemon: Daemon | None) -> Iterator[tuple[int, Any, float]]:
    """Gives the process, its results and their seconds, after its work. Without `daemon`, on ONNX Runtime."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "PYTHONPATH": str(SOURCE / "client/python")}
    env |= {"PYTHONDONTWRITEBYTECODE": ""} | ({"XNND_SOCKET": str(daemon.socket)} if daemon else {})
    launcher = ["-m", "xnnd.ort"] if daemon else []
    command = [sys.executable, *launcher, str(SOURCE / "bench/program_runs.py"), name, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        assert process.stdout
        results, seconds = pickle.load(process.stdout)
        yield process.pid, results, seconds


def run_once(name: str, folder: Path, daemon: Daemon | None) -> tuple[Any, float, float]:
    start = time.perf_counter()
    with running(name, folder, daemon) as (_, results, work_seconds):
        pass
    return results, time.perf_counter() - start, work_seconds


def empty_daemon() -> Daemon:
    return Daemon({"models": {}})


def race(name: str, folder: Path, n_rounds: int) -> tuple[list[str], bool]:
    """Each round has a new daemon, so that the program's time includes loading its models."""
    ours, theirs = [], []
    for _ in range(n_rounds):
        with empty_daemon() as daemon:
            ours.append(run_once(name, folder, daemon))
        theirs.append(run_once(name, folder, None))
    row = [name]
    for column in (1, 2):
        mine, peers = (median(run[column] for run in side) for side in (ours, theirs))
        row += [f"{mine:.2f} / {peers:.2f}", f"**{peers / mine:.2f}**"]
    error = max(difference(mine[0], peers[0]) for mine, peers in zip(ours, theirs, strict=True))
    return [*row, f"{error:.0e}"], error <= TOLERANCE


def proportional_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def together_mib(name: str, folder: Path, daemon: Daemon | None) -> float:
    with ExitStack() as stack:
        pids = [stack.enter_context(running(name, folder, daemon))[0] for _ in range(N_PROCESSES)]
        return sum(map(proportional_mib, [*pids, daemon.pid] if daemon else pids))


def weigh(name: str, folder: Path) -> list[str]:
    with empty_daemon() as daemon:
        ours = together_mib(name, folder, daemon)
    theirs = together_mib(name, folder, None)
    return [name, number(ours), number(theirs), f"**{ours / theirs:.2f}**"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models and inputs are kept")
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=5, help="for the times, which are medians")
    parser.add_argument("--only", choices=["time", "memory"])
    args = parser.parse_intermixed_args()
    folder, agreements = args.folder / "programs", []
    if not (folder / "speech.npy").exists():
        prepare(folder)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if args.only != "memory":
        rows, agreements = map(list, zip(*(race(name, folder, args.rounds) for name in args.programs), strict=True))
        print(table(["Program", "Whole, s", "Ratio", "Its work, s", "Ratio", "Difference"], rows), end="\n\n")
    if args.only != "time":
        rows = [weigh(name, folder) for name in args.programs]
        print(table([f"{N_PROCESSES} processes", "xnnd, MiB", "ONNX Runtime, MiB", "Share"], rows))
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())

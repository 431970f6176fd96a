"""Checks and times voices and detectors beside ONNX Runtime. Every request differs, so its planning counts."""

import argparse
import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from probe import Array
from report import number, table
from shapes import one_core, processor_ms, serving, status_mib
from stage_models import Workload, workloads

# isort: split
import xnnd  # which shapes has put on the path

SPECTRUM_SIZE = 1024


def open_session(path: Path, optimised: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 3
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def infer(session: Any, inputs: list[Array]) -> list[Array]:
    return list(session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}))


def be_peer(path: Path, pipe: Connection) -> None:
    """In a process of its own, so that its memory can be told. Python's and the idle library's do not count."""
    import onnxruntime  # noqa: F401

    idle, session = status_mib("VmRSS"), open_session(path)
    while inputs := pipe.recv():
        start = time.process_time()
        outputs = infer(session, inputs)
        pipe.send((outputs, 1000 * (time.process_time() - start), status_mib("VmHWM") - idle))


def spectrogram_distance(got: Array, want: Array) -> float:
    def spectrogram(sound: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), SPECTRUM_SIZE)[:: SPECTRUM_SIZE // 4]
        return np.abs(np.fft.rfft(frames * np.hanning(SPECTRUM_SIZE)))

    return float(np.linalg.norm(spectrogram(got) - spectrogram(want)) / np.linalg.norm(spectrogram(want)))


def detections(outputs: list[Array]) -> Array:
    """A row for each, without the rows of zeros that pad YOLO's."""
    rows = outputs[0][0] if len(outputs) == 1 else np.column_stack(outputs)
    return np.asarray(rows[rows.any(axis=1)])


def compare_detections(pairs: list[tuple[list[Array], list[Array]]]) -> str:
    """In any order, since scores that differ by a rounding error may swap."""
    n_found = n_wanted = n_given = 0
    for got, want in (map(detections, pair) for pair in pairs):
        agrees = np.isclose(want[:, None], got, rtol=1e-4, atol=1e-3).all(axis=2)
        n_found += int(np.count_nonzero(np.any(agrees, axis=1)))
        n_wanted, n_given = n_wanted + len(want), n_given + len(got)
    return f"{n_found} of {n_wanted} boxes, and {n_given - n_found} others"


def compare_sounds(work: Workload, pairs: list[tuple[list[Array], list[Array]]]) -> str:
    assert all(np.isfinite(got[0]).all() for got, _ in pairs), f"{work.name} gives sound that is not finite"
    alike = {i: (got[0], want[0]) for i, (got, want) in enumerate(pairs) if got[0].shape == want[0].shape}
    text = f"{len(alike)} of {len(pairs)} lengths"
    if len(alike) < len(pairs):
        return f"{text}; the rest within {max(abs(got[0].size / want[0].size - 1) for got, want in pairs):.1%}"
    if work.kind == "piper":
        return f"{text}; {max(np.abs(got - want).max() / np.abs(want).max() for got, want in alike.values()):.0e}"
    plain = open_session(work.path, optimised=False)
    ours = [spectrogram_distance(got, want) for got, want in alike.values()]
    theirs = [spectrogram_distance(infer(plain, work.inputs(i))[0], want) for i, (_, want) in alike.items()]
    return f"{text}; spectrograms {np.round(ours, 2).tolist()}, its own unoptimised {np.round(theirs, 2).tolist()}"


def race(work: Workload, count: int) -> list[str]:
    """The two take turns. The first request is not timed, since it packs the weights."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    peer = context.Process(target=be_peer, args=(work.path, far_end), daemon=True)
    peer.start()
    pairs, times = [], np.zeros((count + 1, 2))
    with serving({"m": work.path}, 1) as daemon, xnnd.Client(daemon.socket) as client:
        for index, row in enumerate(times):
            inputs = work.inputs(index)
            before = processor_ms(daemon) + 1000 * time.process_time()
            got = client.infer("m", *inputs)
            row[0] = processor_ms(daemon) + 1000 * time.process_time() - before
            pipe.send(inputs)
            want, row[1], their_mib = pipe.recv()
            pairs.append(([got[k] for k in range(len(want))], want))
        our_mib = status_mib("VmHWM", daemon.pid)
    pipe.send(None)
    peer.join()
    ours, theirs = times[1:].mean(axis=0)
    agreement = compare_detections(pairs) if work.kind == "detector" else compare_sounds(work, pairs)
    memory = f"{our_mib:.0f} / {their_mib:.0f}"
    return [work.name, number(ours), number(theirs), f"**{theirs / ours:.2f}**", memory, agreement]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/stages", description=__doc__)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="all by default")
    parser.add_argument("--count", type=int, default=20, help="how many sentences or pictures")
    args = parser.parse_intermixed_args()
    known = {work.name: work for work in workloads(args.folder)}
    if unknown := set(args.models) - set(known):
        parser.error(f"there is no model {unknown.pop()}, but there are {', '.join(known)}")
    with one_core():
        rows = [race(known[name], args.count) for name in args.models or known]
    print(table(["Model", "xnnd, ms", "ONNX Runtime, ms", "Ratio", "Peak MiB, each", "Agreement"], rows))


if __name__ == "__main__":
    main()

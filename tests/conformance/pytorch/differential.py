"""Exports seeded random PyTorch modules by each route, and checks the daemon against the file's own runtime.

Each element must be what that runtime gives. Where the runtime differs from PyTorch, either answer will do. A
 file that the runtime cannot run is compared with PyTorch alone.
"""

import argparse
import contextlib
import io
import logging
import multiprocessing
import os
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from pieces import Piece, draw
from torch.utils import _pytree as pytree

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("onnx", "pte")]
import exporter  # noqa: E402
from serving import Crashed, Refused, Server, reference, serve  # noqa: E402

TOLERANCE = 2e-4
PIECES_PER_MODULE = 12  # an export costs seconds however little it holds


class Bundle(torch.nn.Module):
    """Pieces side by side, each with inputs of its own."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__()
        self.pieces = pieces
        self.layers = torch.nn.ModuleList(piece.call for piece in pieces if isinstance(piece.call, torch.nn.Module))
        self.inputs = tuple(x for piece in pieces for x in piece.inputs)
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = iter(inputs)
        return tuple(pytree.tree_leaves([piece.call(*(next(given) for _ in piece.inputs)) for piece in self.pieces]))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporters and ExecuTorch print whole graphs when they fail, also from C++."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        for descriptor in saved:
            os.dup2(nowhere.fileno(), descriptor)
        try:
            yield
        finally:
            for descriptor, copy in saved.items():
                os.dup2(copy, descriptor)
                os.close(copy)


def to_onnx(bundle: Bundle, dynamo: bool, opset: int) -> bytes:
    names = [f"x{i}" for i in range(len(bundle.inputs))]
    export = partial(torch.onnx.export, bundle, bundle.inputs, input_names=names, opset_version=opset, verbose=False)
    if dynamo:
        return bytes(export(dynamo=True).model_proto.SerializeToString())
    export(file := io.BytesIO(), dynamo=False)
    return file.getvalue()


def to_pte(bundle: Bundle, delegate: bool) -> bytes:
    return bytes(exporter.lower(exporter.Case(bundle, [bundle.inputs], delegate=delegate)).buffer)


def routes(seed: int) -> dict[str, Callable[[Bundle], bytes]]:
    return {
        "torchscript": partial(to_onnx, dynamo=False, opset=(17, 20, 13)[seed % 3]),
        "dynamo": partial(to_onnx, dynamo=True, opset=(23, 18, 24)[seed % 3]),
        "executorch": partial(to_pte, delegate=seed % 2 == 1),
    }


def is_pte(file: bytes) -> bool:
    return file[4:6] == b"ET"


def feeds_of(file: bytes, bundle: Bundle) -> dict[str, Any]:
    """An ONNX export drops the inputs that it does not read."""
    if is_pte(file):
        return {str(i): x.numpy() for i, x in enumerate(bundle.inputs)}
    feeds = {f"x{i}": x.numpy() for i, x in enumerate(bundle.inputs)}
    return {port.name: feeds[port.name] for port in onnx.load_from_string(file).graph.input}


def run_pte(file: bytes, bundle: Bundle) -> list[Any]:
    """In a process of its own, because ExecuTorch aborts on some programs."""
    receiver, sender = multiprocessing.Pipe(False)

    def run() -> None:
        with contextlib.suppress(RuntimeError):
            program = exporter.Runtime.get().load_program(file)
            sender.send(exporter.arrays(program.load_method("forward").execute(bundle.inputs)))

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    sender.close()
    try:
        return list(receiver.recv())
    finally:
        child.join()


@quiet()
def run_peer(file: bytes, bundle: Bundle) -> list[Any] | None:
    try:
        return run_pte(file, bundle) if is_pte(file) else reference(file).run(None, feeds_of(file, bundle))
    except Exception:  # their errors share no base class
        return None


def close(got: Any, want: Any) -> Any:
    """For each element. The bound is a share of its own size, or of the typical size of the others."""
    if want.dtype.kind != "f":
        return got == want
    sizes = np.abs(want[np.isfinite(want)])
    typical = max(float(np.median(sizes)), 1) if sizes.size else 1
    return np.isclose(got, want, TOLERANCE, TOLERANCE * typical, equal_nan=True)


def fault_in(got: Any, theirs: Any, eager: Any = None) -> str | None:
    if (got.dtype, got.shape) != (theirs.dtype, theirs.shape):
        return f"{got.dtype}{list(got.shape)} instead of {theirs.dtype}{list(theirs.shape)}"
    right = close(got, theirs)
    is_comparable = eager is not None and eager.shape == got.shape
    if is_comparable:
        right |= close(got, eager)
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    pytorch = f" (PyTorch: {eager[at]})" if is_comparable else ""
    return f"{(~right).sum()} of {got.size} differ; at {list(at)}, {got[at]} for {theirs[at]}{pytorch}"


class Trials:
    def __init__(self, servers: Sequence[Server], verbose: bool) -> None:
        self.servers, self.verbose = servers, verbose
        self.counts: Counter[str] = Counter(agreed=0, wrong=0, refused=0)

    def note(self, outcome: str, title: str, piece: Piece, detail: str = "") -> None:
        self.counts[outcome] += 1
        if outcome in ("wrong", "refused") or (self.verbose and outcome != "agreed"):
            print(f"{outcome}: {title}: {piece.text}: {detail}", flush=True)

    def judge(self, title: str, bundle: Bundle, answers: list[list[Any]], theirs: list[Any] | None) -> None:
        first = 0
        for piece in bundle.pieces:
            eager = exporter.arrays(piece.call(*piece.inputs))
            own = slice(first, first + len(eager))
            first = own.stop
            wanted = eager if theirs is None else theirs[own]
            faults = [fault_in(*outputs) for got in answers for outputs in zip(got[own], wanted, eager, strict=True)]
            departures = [fault_in(got, want) for got, want in zip(answers[0][own], wanted, strict=True)]
            if any(faults):
                self.note("wrong", title, piece, next(filter(None, faults)))
            elif any(departures):
                self.note("agreed with PyTorch against the runtime", title, piece, next(filter(None, departures)))
            else:
                self.note("agreed", title, piece)

    def run(self, title: str, pieces: Sequence[Piece], export: Callable[[Bundle], bytes]) -> None:
        """If the pieces fail together, each half is tried, down to the piece that is the cause."""
        bundle, theirs, outcome, detail = Bundle(pieces), None, "", ""
        try:
            with quiet():
                file = export(bundle)
        except Exception as error:
            outcome, detail = "not exported", type(error).__name__
        else:
            theirs = run_peer(file, bundle)
            try:
                answers = [server.run(file, feeds_of(file, bundle)) for server in self.servers]
            except Refused as error:
                outcome, detail = "refused" if theirs else "run by neither", str(error)
            except Crashed as error:
                outcome, detail = "wrong", str(error)
        if len(pieces) > 1 and (outcome or theirs is None):
            self.run(title, pieces[: len(pieces) // 2], export)
            self.run(title, pieces[len(pieces) // 2 :], export)
        elif outcome:
            self.note(outcome, title, pieces[0], detail)
        else:
            self.judge(title, bundle, answers, theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first module's")
    parser.add_argument("--count", type=int, default=4, help="of modules")
    parser.add_argument("--routes", nargs="+", choices=routes(0), default=list(routes(0)))
    parser.add_argument("--only", metavar="PIECE", help="a function of pieces.py")
    parser.add_argument("--verbose", action="store_true", help="also print what could not be compared in full")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    with torch.no_grad(), serve() as optimised, serve(XNND_UNOPTIMISED="1") as plain:
        trials = Trials([optimised, plain], arguments.verbose)
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            torch.manual_seed(seed)
            choices = random.Random(seed)
            pieces = [draw(choices, arguments.only) for _ in range(PIECES_PER_MODULE)]
            for route in arguments.routes:
                trials.run(f"seed {seed}, {route}", pieces, routes(seed)[route])
    counts = trials.counts
    print(f"{counts.total()} exported pieces:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
    return bool(counts["wrong"] or counts["refused"] or counts["agreed"] < 0.75 * counts.total())


if __name__ == "__main__":
    sys.exit(main())

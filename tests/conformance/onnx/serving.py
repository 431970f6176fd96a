"""Runs ONNX models through the built daemon and through ONNX Runtime, and compares results."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from support import wire  # noqa: E402
from support.daemon import Daemon  # noqa: E402

Feeds = Mapping[str, Any]
EMPTY: dict[str, Any] = {"workers": 1, "models": {}}

wire.DTYPES[wire.DTYPES.index("float16") + 1] = "bfloat16"  # numpy knows it once onnx is imported


class Refused(Exception):
    """The daemon gave a reason for not loading or running a model."""


class Crashed(Exception):
    """The daemon died or hung, and has been started again."""


class Server:
    """A daemon that holds one model at a time."""

    def __init__(self, daemon: Daemon, threads: int) -> None:
        self._daemon, self._wire, self._threads = daemon, wire.Wire(daemon.socket), threads

    def _call(self, frame: bytes) -> list[Any]:
        try:
            reply = self._wire.call(frame)
        except (EOFError, OSError) as error:
            status, log = self._daemon.stop(), self._daemon.log()
            self._daemon.configure(EMPTY)
            self._daemon.start()
            self._wire = wire.Wire(self._daemon.socket)
            raise Crashed(f"status {status}: {log[-1500:]}") from error
        if reply.status != "ok":
            raise Refused(reply.text)
        return list(reply.outputs)

    def load(self, model: bytes | Path) -> None:
        path = model if isinstance(model, Path) else self._daemon.write("model.onnx", model)
        self._daemon.configure(EMPTY | {"models": {"model": {"path": str(path.absolute()), "threads": self._threads}}})
        self._call(wire.frame(wire.RELOAD))

    def infer(self, feeds: Feeds) -> list[Any]:
        return self._call(wire.frame(wire.INFER, ["model"], [(name, np.asarray(x)) for name, x in feeds.items()]))

    def run(self, model: bytes | Path, feeds: Feeds) -> list[Any]:
        self.load(model)
        return self.infer(feeds)


@contextmanager
def serve(threads: int = 1, **env: str) -> Iterator[Server]:
    with Daemon(EMPTY, env=env) as daemon:
        yield Server(daemon, threads)


def reference(model: bytes | Path, optimised: bool = False) -> Any:
    """An ONNX Runtime session, which by default runs each node as it is written."""
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def difference(got: Any, want: Any, relative: float, absolute: float, steps: int = 0) -> str | None:
    """How two tensors differ, if they do. Floats have the tolerances, and integers may be `steps` apart."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    if want.dtype.kind in "iub":
        wrong = abs(got.astype(np.int64) - want.astype(np.int64)) > steps if steps else got != want
    else:
        wrong = ~np.isclose(got.astype(np.float64), want.astype(np.float64), relative, absolute, equal_nan=True)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {want.size} elements differ; at {list(at)}, {got[at]} instead of {want[at]}"


def disagreement(got: Sequence[Any], want: Sequence[Any], tolerance: float, steps: int = 0) -> str | None:
    """The first difference between two models' outputs. `tolerance` is a share of each one's largest value."""
    if len(got) != len(want):
        return f"{len(got)} outputs instead of {len(want)}"
    for k, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        largest = np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=1)
        if found := difference(ours, theirs, 0, tolerance * largest, steps):
            return f"output {k}: {found}"
    return None

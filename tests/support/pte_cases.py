"""Runs an exported ExecuTorch program through the daemon, and compares with the answers recorded at its export."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .daemon import Daemon


@dataclass
class Case:
    """`summary` is case.json, and `arrays` are keyed "RUN/in/K" and "RUN/out/K", with RUN counted from 0."""

    program: Path
    summary: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def from_folder(cls, folder: Path) -> "Case":
        summary = json.loads((folder / "case.json").read_text())
        arrays = {
            f"{index}/{side}/{path.stem}": np.load(path)
            for index, run in enumerate(summary["runs"])
            for side in ("in", "out")
            for path in (folder / run["folder"] / side).glob("*.npy")
        }
        return cls(folder / "model.pte", summary, arrays)

    @classmethod
    def from_fixture(cls, program: Path) -> "Case":
        arrays = dict(np.load(program.with_suffix(".npz")))
        return cls(program, json.loads(str(arrays.pop("summary"))), arrays)

    def side(self, run: int, side: str) -> list[np.ndarray]:
        count = sum(key.startswith(f"{run}/{side}/") for key in self.arrays)
        return [self.arrays[f"{run}/{side}/{k}"] for k in range(count)]

    def models(self, name: str, **settings: Any) -> dict[str, Any]:
        """The config's entries, one for each method."""
        methods = {run["method"] for run in self.summary["runs"]}
        return {f"{name}.{m}": {"path": str(self.program.resolve()), "method": m, **settings} for m in methods}

    def check(self, daemon: Daemon, name: str) -> float:
        """Returns the largest error, as a share of its output's largest value. A mismatch is an AssertionError."""
        errors = [0.0]
        for index, run in enumerate(self.summary["runs"]):
            command = "stream" if run.get("stream") else "infer"
            got = daemon.infer(f"{name}.{run['method']}", *self.side(index, "in"), command=command)
            want = self.side(index, "out")
            if len(got) != len(want):
                raise AssertionError(f"run {index} has {len(got)} outputs, not {len(want)}")
            errors += [self.compare(f"run {index}, output {k}", got[k], want[k]) for k in range(len(want))]
        return max(errors)

    def compare(self, where: str, got: np.ndarray, want: np.ndarray) -> float:
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise AssertionError(f"{where} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        exact = ~np.isfinite(want) if want.dtype.kind == "f" else np.ones(want.shape, bool)
        np.testing.assert_array_equal(got[exact], want[exact], where)
        ours, theirs = got[~exact].astype(np.float64), want[~exact].astype(np.float64)
        error = float(np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1e-30))
        if not error <= self.summary["tolerance"]:
            raise AssertionError(f"{where} is off by {error:.2g} of its largest value")
        if self.summary["classifier"] and got.argmax() != want.argmax():
            raise AssertionError(f"{where} has the top class {got.argmax()}, not {want.argmax()}")
        return error

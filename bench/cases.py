"""Finds benchmark cases: folders with a model file, and its inputs as in/0.npy, in/1.npy and so on."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from probe import TOP, Array

PUBLISHED = TOP.parent / "shared" / "models"


@dataclass
class Case:
    name: str
    path: Path
    relative_tolerance: float = 2e-4
    tolerances: dict[str, Any] = field(default_factory=dict)

    def file_bytes(self) -> int:
        """With weights that lie beside the model."""
        return self.path.stat().st_size + sum(file.stat().st_size for file in self.path.parent.glob("*.ptd"))

    def arrays(self, kind: str) -> list[Array]:
        """The files of the folder `kind`, such as "in" or "out", in order."""
        return [np.load(file) for file in sorted((self.path.parent / kind).glob("*.npy"), key=lambda f: int(f.stem))]


def case_in(folder: Path) -> Case:
    path = next(file for file in sorted(folder.iterdir()) if file.suffix in (".onnx", ".tflite", ".pte"))
    case = Case(folder.name, path)
    if (manifest := folder.parent / "manifest.json").exists():
        entry = next(model for model in json.loads(manifest.read_text()) if model["name"] == folder.name)
        case.tolerances = entry["cases"]["infer"]["tolerance"]
    elif (summary := folder / "case.json").exists():
        case.relative_tolerance = json.loads(summary.read_text())["tolerance"]
    return case


def find_case(name: str) -> Case:
    """A published model by its name, or any case by its folder."""
    return case_in(PUBLISHED / name if (PUBLISHED / name).is_dir() else Path(name))


def error_share(got: list[Array], want: list[Array], case: Case) -> float:
    """The worst error as a share of what is allowed: the manifest's bound, or a share of an output's largest value."""
    worst = 0.0
    for k, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if ours.shape != theirs.shape:
            return np.inf
        tolerance = case.tolerances.get(
            str(k), {"atol": case.relative_tolerance * float(np.abs(theirs).max(initial=0))}
        )
        if first := tolerance.get("first"):
            ours, theirs = (x.take(range(first["count"]), first["axis"]) for x in (ours, theirs))
        error = float(np.nan_to_num(np.abs(ours.astype(float) - theirs), nan=np.inf).max(initial=0))
        worst = max(worst, error / max(tolerance["atol"], 1e-30))
    return worst

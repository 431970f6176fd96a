"""What compare.py has measured, as a file from which the page can be written again."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

OWN, OPENVINO = "peer", "openvino"  # as footprint.py names them
LARGE_BYTES = 10**7


@dataclass
class Model:
    name: str
    format: str
    group: str  # published, exported, tuned or aside
    is_large: bool
    us: float
    ratios: dict[str, float]  # each peer's time over ours
    openvino_differs: bool  # by more than we may
    of_peak: dict[str, float]  # our share of the core's arithmetic, and of its memory traffic
    footprints: dict[str, dict[str, float]] = field(default_factory=dict)  # by side

    def label(self) -> str:
        return f"{self.name} ({self.format})"

    def ratio(self) -> float:
        """Against the faster peer."""
        return min(self.ratios.values())

    def start_over_own(self, side: str) -> float:
        return self.footprints[side]["ms"] / self.footprints[OWN]["ms"]

    def memory_over_peers(self) -> float:
        """The larger of ours, after a cold start and a warm one, over the smaller peer's."""
        ours = max(self.footprints[side]["mib"] for side in ("ours", "warm"))
        return ours / min(self.footprints[side]["mib"] for side in self.ratios)


@dataclass
class Results:
    """Whatever has not been measured is empty."""

    machine: str = ""
    models: list[Model] = field(default_factory=list)
    slowdowns: dict[str, float] = field(default_factory=dict)  # a model's time over that in an earlier build
    streams: dict[str, list[float]] = field(default_factory=dict)  # our round trip and the peer's call, in µs
    resident_mib: list[float] = field(default_factory=list)  # of all published models at once: ours and the peers'
    growth: list[list[str]] = field(default_factory=list)
    threads: dict[str, list[list[float]]] = field(default_factory=dict)  # the gains and the ceilings of scaling.py
    layers: list[tuple[str, float]] = field(default_factory=list)  # ONNX Runtime's time over ours
    failures: dict[str, str] = field(default_factory=dict)  # what could not be measured, and why

    def save(self, path: Path) -> None:
        unfinished = path.with_suffix(".unfinished")
        unfinished.write_text(json.dumps(asdict(self)))
        unfinished.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        return cls(**saved | {"models": [Model(**model) for model in saved["models"]]})

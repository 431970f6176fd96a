"""The figures that sum compare.py's results up, each with its target."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from results import OWN, Model, Results

SMALL_AUDIO = ["silero-vad", "gtcrn", "dtln-stage1", "dtln-stage2-dynrange", "micro-wake-word"]
EFFECTS = ["nafx-tcn-onnx", "nafx-tcn-tflite", "nafx-tcn-pte"]
# The means by kind take the models of wide_models.py, and these published ones that are float and of real size.
REAL_SIZE = ["ultraface", "blazeface-sparse", "hand-landmark"]
TRANSFORMERS = ["minilm", "whisper-tiny-encoder", "wav2vec2", "vit-base"]
TRANSFORMERS += ["deit_small_patch16_224", "swin_tiny_patch4_window7_224"]
FOURIER = ["silero-vad-batch", "openwakeword-mel-batch"]  # much of their work is no convolution, though written as one
TRANSFORMER_SHARE_OF_PEAK = 0.85


@dataclass
class Target:
    work: str
    result: float | None  # None if it has not been measured
    bound: float | None
    at_most: bool = False
    detail: str = ""
    is_met_otherwise: bool = False

    def is_met(self) -> bool:
        if self.result is None or self.bound is None:
            return self.result is not None
        return self.is_met_otherwise or (self.result <= self.bound if self.at_most else self.result >= self.bound)

    def row(self) -> list[str]:
        if self.result is None:
            return [self.work, "not measured", ""]
        result = f"**{self.result:.2f}** {self.detail}".strip()
        if self.bound is None:
            return [self.work, result, ""]
        bound = f"{'at most ' * self.at_most}{self.bound:.3g}"
        return [self.work, result, bound if self.is_met() else f"{bound}: **missed**"]


def mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return geometric_mean(listed) if listed else None


def worst_of(work: str, figures: Sequence[tuple[str, float]], bound: float, at_most: bool = False) -> Target:
    """Names the worst, and counts those that miss the bound."""
    if not figures:
        return Target(work, None, bound, at_most)
    name, worst = (max if at_most else min)(figures, key=lambda item: item[1])
    n_missed = sum(not Target(work, figure, bound, at_most).is_met() for _, figure in figures)
    return Target(work, worst, bound, at_most, f"({name}; {n_missed} of {len(figures):,} miss)")


def by_label(models: Iterable[Model], figure: Callable[[Model], float]) -> list[tuple[str, float]]:
    return [(f"{model.name}.{model.format}", figure(model)) for model in models]


def transformers(work: str, models: list[Model]) -> Target:
    share = mean(model.of_peak["arithmetic"] for model in models) or 0
    return Target(
        f"{work}, or else {TRANSFORMER_SHARE_OF_PEAK:.0%} of the core's peak",
        mean(model.ratio() for model in models),
        1.1,
        detail=f"(of {len(models)}; {share:.0%} of the peak)",
        is_met_otherwise=share >= TRANSFORMER_SHARE_OF_PEAK,
    )


def small_audio(results: Results) -> Target:
    result = mean(model.ratio() for model in results.models if model.name in SMALL_AUDIO)
    slowdown = mean(results.slowdowns.values())
    before = result * slowdown if result and slowdown else None
    return Target("Five small audio models, geometric mean, no lower than in the earlier build", result, before)


def against_the_faster_peer(results: Results) -> Iterator[Target]:
    sets = {
        "kept aside": [model for model in results.models if model.group == "aside"],
        "tuned on": [model for model in results.models if model.group == "tuned" or model.name in REAL_SIZE],
    }
    for name, models in sets.items():
        ratios = [model.ratio() for model in models if model.name not in TRANSFORMERS + FOURIER]
        yield Target(f"Convolutional models {name}, geometric mean", mean(ratios), 1.35, detail=f"(of {len(ratios)})")
    for name, models in sets.items():
        yield transformers(f"Transformers {name}, geometric mean", [m for m in models if m.name in TRANSFORMERS])
    yield worst_of("The slowest single model", by_label(results.models, Model.ratio), 1)
    yield small_audio(results)


def against_the_own_runtime(results: Results) -> Iterator[Target]:
    published = [model for model in results.models if model.group == "published"]
    audio = [model for model in published if model.name in SMALL_AUDIO]
    others = [model for model in published if model not in audio and model.format != "pte"]
    exported = [model for model in results.models if model.group == "exported"]
    streams = {name: theirs / ours for name, (ours, theirs) in results.streams.items()}
    for work, models, bound in (
        ("Five small audio models", audio, 3),
        ("The other published ONNX and TFLite models", others, 1.3),
        ("The `.pte` exports", exported, 1.5),
    ):
        yield Target(f"{work}, geometric mean", mean(model.ratios[OWN] for model in models), bound)
    for work, names, least in (
        ("Three small audio models as streams, the least", SMALL_AUDIO, 2),
        ("nafx-tcn as a stream, the least of three formats", EFFECTS, 20),
    ):
        yield Target(work, min((streams[name] for name in names if name in streams), default=None), least)
    yield worst_of("Single layers, the slowest", results.layers, 0.6)
    slow = 100 * sum(ratio < 0.9 for _, ratio in results.layers) / len(results.layers) if results.layers else None
    detail = f"(the geometric mean of all is {mean(ratio for _, ratio in results.layers) or 0:.2f})"
    yield Target("Single layers under 0.9, in percent", slow, 2, True, detail)


def costs(results: Results) -> Iterator[Target]:
    measured = [model for model in results.models if model.footprints]
    large = [model for model in measured if model.is_large]
    memory = by_label(large, Model.memory_over_peers)
    cold = by_label(measured, lambda model: model.start_over_own("ours"))
    warm = by_label(large, lambda model: model.start_over_own("warm"))
    yield worst_of("Resident memory over the smaller peer's, from 10 MB up, the worst", memory, 1, True)
    yield worst_of("Start with an empty cache over the own runtime's, the worst", cold, 1.25, True)
    yield worst_of("Start with a warm cache over the own runtime's, from 10 MB up, the worst", warm, 1 / 3, True)
    ours, peers = results.resident_mib or (0, 0)
    detail = f"({ours:.0f} MiB over {peers:.0f})"
    yield Target("All published models resident, over their runtimes", ours / peers if peers else None, 1, True, detail)
    gain = min((median(gains) for gains, _ in results.threads.values()), default=None)
    yield Target("`threads: 2` over one thread on the large vision models, the least", gain, 1.5)


def targets(results: Results) -> dict[str, list[Target]]:
    """By the heading of their table."""
    return {
        "Speed against the faster peer": list(against_the_faster_peer(results)),
        "Speed against the own runtime": list(against_the_own_runtime(results)),
        "Memory, start and threads": list(costs(results)),
    }

"""Writes compare.py's results into the page on performance, and into its chart."""

from pathlib import Path

from report import chart, number, replace_section, table
from results import OPENVINO, OWN, Model, Results
from scaling import Scaling
from targets import targets

N_SLOWEST_LAYERS = 5


def summary(results: Results) -> str:
    tables = [
        table([heading, "Result", "Target"], (target.row() for target in listed))
        for heading, listed in targets(results).items()
    ]
    failures = [f"Not measured: {what}. {why}" for what, why in results.failures.items()]
    return "\n\n".join([results.machine, *tables, *failures])


def ratio_cell(model: Model, peer: str) -> str:
    if peer not in model.ratios:
        return ""
    text = f"{model.ratios[peer]:.2f}"
    mark = " †" if peer == OPENVINO and model.openvino_differs else ""
    return (f"**{text}**" if model.ratios[peer] == model.ratio() else text) + mark


def footprint_cell(model: Model, key: str, *sides: str) -> str:
    return " / ".join(number(model.footprints[side][key]) if side in model.footprints else "-" for side in sides)


def model_row(model: Model) -> list[str]:
    bound = max(model.of_peak, key=lambda kind: model.of_peak[kind])
    return [
        model.label(),
        number(model.us),
        ratio_cell(model, OWN),
        ratio_cell(model, OPENVINO),
        f"{model.of_peak[bound]:.0%} {bound}",
        footprint_cell(model, "ms", "ours", "warm", OWN),
        footprint_cell(model, "mib", "ours", "warm", OWN, OPENVINO),
    ]


def models_table(results: Results, *groups: str) -> str:
    heading = ["Model", "xnnd, µs", "Own runtime", "OpenVINO", "Of peak", "Start, ms", "Resident, MiB"]
    models = sorted(results.models, key=Model.label)
    return table(heading, (model_row(model) for group in groups for model in models if model.group == group))


def sections(results: Results) -> dict[str, str]:
    streams = [
        [name, number(ours), number(theirs), f"**{number(theirs / ours)}**"]
        for name, (ours, theirs) in results.streams.items()
    ]
    slowest = sorted(results.layers, key=lambda layer: layer[1])[:N_SLOWEST_LAYERS]
    return {
        "summary": summary(results),
        "aside": models_table(results, "aside"),
        "tuned": models_table(results, "tuned"),
        "models": models_table(results, "published", "exported"),
        "streams": table(["Model", "Round trip, µs", "Peer's call, µs", "Ratio"], streams),
        "threads": table(Scaling.HEADINGS, (Scaling(name, *rounds).row() for name, rounds in results.threads.items())),
        "growth": table(["Ten times the", "Time", "Memory"], results.growth),
        "layers": table(["The slowest layers", "Ratio"], ([name, f"{ratio:.2f}"] for name, ratio in slowest)),
    }


def write_page(results: Results, page: Path) -> None:
    for name, text in sections(results).items():
        replace_section(page, name, text)
    bars = {
        title: {model.label(): model.ratio() for model in results.models if (model.group == "aside") == is_aside}
        for title, is_aside in (("Kept aside", True), ("Tuned on", False))
    }
    page.with_suffix(".svg").write_text(chart("Times as fast as the faster peer", bars))

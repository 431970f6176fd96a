"""Runs the onnx package's node tests through the daemon. Each must pass or be refused with a reason."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from serving import Crashed, Refused, Server, difference, reference, serve

TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
TARGET = 1450
# Here PyTorch and ONNX Runtime agree with each other and not with the test, so the latter's answer is the right one.
DEPARTURES = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("cubic", "linear")}
RANDOM = "test_(bernoulli|training_dropout(?!_zero))"
N_DRAWS = 400


def tensors(folder: Path, stem: str) -> list[Any]:
    paths = sorted(folder.glob(f"{stem}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check_distribution(server: Server, test: Path, feeds: dict[str, Any]) -> str | None:
    """Without its seeds, each element's mean over many requests must be within six standard errors of the right one."""
    model = onnx.load(test / "model.onnx")
    for node in model.graph.node:
        for seed in [attribute for attribute in node.attribute if attribute.name == "seed"]:
            node.attribute.remove(seed)
    server.load(model.SerializeToString())
    draws = [server.infer(feeds) for _ in range(N_DRAWS)]
    x, *others = feeds.values()
    if "dropout" in test.name:
        means = [x, 1 - others[0]]  # of the result, and of the mask
    else:  # the specification's own expansion of Bernoulli compares the wrong way round
        means = [1 - x if test.name.endswith("expanded") else x]
    for k, values in enumerate(map(np.float64, zip(*draws, strict=True))):
        error = ((values.var(0) + 0.01) / N_DRAWS) ** 0.5
        if (abs(values.mean(0) - means[k]) > 6 * error).any():
            return f"output {k} has the means {values.mean(0)} instead of {means[k]}"
    return None


def check(server: Server, test: Path) -> str | None:
    """What is wrong with the daemon's answers, if anything."""
    server.load(test / "model.onnx")
    names = [port.name for port in onnx.load(test / "model.onnx").graph.input]
    absolute = 1e-3 if re.match("test_(dft|stft)", test.name) else 1e-5
    steps = 1 if re.search("quantizelinear|qlinear", test.name) else 0
    for data in test.glob("test_data_set_*"):
        feeds = dict(zip(names, tensors(data, "input"), strict=True))
        if re.match(RANDOM, test.name):
            return check_distribution(server, test, feeds)
        wanted = reference(test / "model.onnx").run(None, feeds) if test.name in DEPARTURES else tensors(data, "output")
        for k, (got, want) in enumerate(zip(server.infer(feeds), wanted, strict=True)):
            if found := difference(got, np.asarray(want), 1e-3, absolute, steps):
                return f"output {k}: {found}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the tests whose names match")
    parser.add_argument("--refusals", action="store_true", help="print the reason for each refusal")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter(passed=0, refused=0, wrong=0, crashed=0)
    with serve() as server:
        for test in sorted(path for path in TESTS.iterdir() if re.search(arguments.pattern, path.name)):
            try:
                detail = check(server, test)
                outcome = "wrong" if detail else "passed"
            except Refused as error:
                outcome, detail = "refused" if str(error) else "wrong", str(error)
            except Crashed as error:
                outcome, detail = "crashed", str(error)
            counts[outcome] += 1
            if outcome != "passed" and (outcome != "refused" or arguments.refusals):
                print(f"{outcome}: {test.name}: {detail}", flush=True)
    print(f"{counts.total()} node tests:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
    return bool(counts["wrong"] or counts["crashed"] or (not arguments.pattern and counts["passed"] < TARGET))


if __name__ == "__main__":
    sys.exit(main())

"""promise.py MODELS: counts the workers' lock and heap calls on each published model. Run `make check` first."""

import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.daemon import Daemon  # noqa: E402
from support.probe import Probe  # noqa: E402

N_REQUESTS = 8


def settings(folder, entry):
    """The promise is for prepared shapes, so those of the model's sample are listed."""
    shapes = {path.stem: np.load(path).shape for path in (folder / "in").glob("*.npy")}
    return {"path": str(folder / entry["file"]), **entry["cases"]["infer"]["config"], "shapes": [shapes]}


def main():
    folder, n_passed, n_failed = Path(sys.argv[1]).resolve(), 0, 0
    entries = json.loads((folder / "manifest.json").read_text())
    models = {entry["name"]: settings(folder / entry["name"], entry) for entry in entries}
    for policy in "disabled", "per_worker", "global":  # the last shows that the counter works
        with Probe() as probe, Daemon({"workers": 2, "sharing": policy, "models": models}, env=probe.env) as daemon:
            for name in models:
                files = [f"{path.stem}={path}" for path in (folder / name / "in").glob("*.npy")]
                before = probe.counts()
                result = daemon.json("bench", name, *files, "--requests", N_REQUESTS, "--clients", 2)
                locks, heap_calls = np.subtract(probe.counts(), before)
                if result["errors"] or heap_calls or (locks < N_REQUESTS if policy == "global" else locks):
                    print(f"{name} under {policy}: {locks} locks, {heap_calls} heap calls, {result['errors']} errors")
                    n_failed += 1
                else:
                    n_passed += 1
    print(f"{n_passed} passed, {n_failed} failed")
    return 1 if n_failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Steps each exported decoder through a stream, and compares with ONNX Runtime's one pass over all the tokens."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from families import FAMILIES

TOP = Path(__file__).resolve().parents[3]
sys.path[:0] = [str(TOP / "tests"), str(TOP / "client/python")]
import xnnd  # noqa: E402
from support.daemon import Daemon  # noqa: E402

STEPS = [1, 1, 3, 20, 1, 70, 1, 28]
TOLERANCE = 1e-4  # of the largest logit
RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(3, 97, (1, sum(STEPS)))
EXTRAS = {
    "encoder_hidden_states": RANDOM.standard_normal((1, 11, 64), "float32"),
    "encoder_attention_mask": np.array([[1] * 9 + [0] * 2]),
}


def expected_logits(path):
    whole = path if path.name == "model.onnx" else path.with_name("decoder_model.onnx")
    session = onnxruntime.InferenceSession(whole, providers=["CPUExecutionProvider"])
    known = EXTRAS | {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "position_ids": np.arange(IDS.size)[None]}
    inputs = {
        port.name: known[port.name] if port.name in known else np.zeros((1, port.shape[1], 0, port.shape[3]), "float32")
        for port in session.get_inputs()
    }
    return session.run(["logits"], inputs)[0][0]


def largest_error(stream, want):
    extras = {port.name: EXTRAS[port.name] for port in stream.inputs[1:]}
    errors = []
    for start in (0, 30):
        stream.rewind(start)
        for count in STEPS if start == 0 else [5]:
            ids = IDS[:, stream.length : stream.length + count]
            got = stream.step(input_ids=ids, **extras)["logits"]
            errors.append(abs(got - want[stream.length - 1]).max())
    return max(errors) / abs(want).max()


def main():
    folder = Path(sys.argv[1]).resolve()
    paths = [path for name in sys.argv[2:] or FAMILIES for path in sorted((folder / name).glob("*.onnx"))]
    paths = {f"{path.parent.name}.{path.stem}": path for path in paths if not path.name.startswith("encoder")}
    models = {name: {"path": str(path), "decoder": {}} for name, path in paths.items()}
    n_failed = 0
    with Daemon({"models": models}) as daemon, xnnd.Client(daemon.socket) as client:
        for name, path in paths.items():
            obstacle = client.info(name)["decoder"].get("obstacle")
            with client.stream(name) as stream:
                error = largest_error(stream, expected_logits(path))
            n_failed += bool(obstacle) or not error < TOLERANCE
            print(f"{name:32} {error:.1e}  {obstacle or 'in place'}")
    print(f"{n_failed} of {len(paths)} failed")
    return n_failed > 0 or not paths


if __name__ == "__main__":
    sys.exit(main())

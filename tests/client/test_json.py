"""JSON output is public: it has the keys that the manual lists, and no others."""

import re
import unittest

import numpy as np
from support.daemon import SOURCE, Daemon
from support.decoder_models import Decoder
from support.detectors import fixed, pipeline
from support.onnx_writer import affine, model, node
from support.stream_models import FILES, echo_config
from support.stream_wire import Stepped
from support.wire import Wire

TFLITE = SOURCE / "tests/data/tflite"
RESHAPE = model(
    [node("Reshape", ["x", "to"], ["y"])], {"x": ("float32", [4]), "to": ("int64", [2])}, {"y": ("float32", None)}
)
MODELS = {
    "echo": echo_config(realtime={}),
    "labelled": {"path": "affine.onnx", "labels": "labels", "image": {"channels": "rgb"}},
    "quantized": {"path": str(TFLITE / "depthwise-i1.tflite")},
    "reshape": {"path": "reshape.onnx"},
    "signatures": {"path": str(TFLITE / "signatures.tflite"), "method": "negate"},
    "decoder": {"path": "decoder.onnx", "decoder": {}},
    "slow-decoder": {"path": "slow-decoder.onnx", "decoder": {}},
    "detector": pipeline("detector.onnx", "yolo"),
    "broken": {"path": "labels"},
}


def keys(value, are_names=False):
    """The members of "models" and "shapes" are named by the user."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, are_names)}
    if not isinstance(value, dict):
        return set()
    inner = {key for name, item in value.items() for key in keys(item, name in ("models", "shapes"))}
    return inner if are_names else inner | set(value)


def manual(*pages):
    return "".join((SOURCE / "docs" / page).read_text() for page in pages)


def mentioned(text):
    return set(re.findall(r'[`"]([a-z0-9_]+)[`"]', text))


class Keys(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = FILES | {"reshape.onnx": RESHAPE, "labels": b"a\nb\nc\nd\n"}
        files |= {"decoder.onnx": Decoder().file(), "slow-decoder.onnx": Decoder(quirk="mean").file()}
        files["detector.onnx"] = fixed({"y": np.zeros((1, 300, 6))})
        cls.daemon = cls.enterClassContext(Daemon({"workers": 1, "models": MODELS}, files))

    def test_the_daemons_replies(self):
        with self.daemon.write("held.onnx", affine(7, 7)).open("rb") as file:
            self.enterContext(Wire(self.daemon.socket)).hold({"held.onnx": file.fileno()})
        with Stepped(self.daemon.socket, "echo") as stream, Stepped(self.daemon.socket, "decoder"):
            stream.step(np.zeros((1, 1, 64), "float32"))
            replies = [self.daemon.json(command) for command in ("models", "stats", "reload")]
        replies += [self.daemon.json("info", name) for name in MODELS if name != "broken"]
        text = manual("json.md")
        self.assertEqual(keys(replies) - mentioned(text), set())
        self.assertEqual(mentioned("".join(re.findall(r"^\|[^|]*", text, re.M))) - keys(replies), set())

    def test_xnnctls_own_output(self):
        row = self.daemon.write("row.json", b"[[[1, 2, 3, 4]]]")
        flat = self.daemon.write("flat.json", b"[1, 2, 3, 4]")
        results = [
            self.daemon.json("wait"),
            self.daemon.json("infer", "labelled", flat),
            self.daemon.json("infer", "labelled", flat, "--top", 1),
            self.daemon.json("stream", "labelled", row, "--out", self.daemon.dir),
            self.daemon.json("bench", "labelled", "--requests", 1),
        ]
        self.assertEqual(keys(results) - mentioned(manual("commands.md", "pictures.md")), set())


if __name__ == "__main__":
    unittest.main()

"""`python -m xnnd.frigate`, and the commands of docs/cameras.md."""

import importlib.util
import json
import re
import shlex
import signal
import sys
import unittest
from contextlib import ExitStack
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from support.daemon import BUILD, SOURCE, Daemon
from support.detectors import Bridge, Camera, fixed, pipeline
from support.examples import DIGITS, code_blocks, run_as_user
from support.onnx_writer import affine, model, node, properties

sys.path.insert(0, str(SOURCE / "client/python"))
from xnnd import Invalid  # noqa: E402
from xnnd.frigate._detector import Detector  # noqa: E402

HEADER = {"shape": [1, 8, 12, 3], "dtype": "uint8", "model_type": "ssd"}
BOX = [0.1, 0.2, 0.3, 0.4]


def meter(dtype, shape, gain, offset=0):
    """One box, whose score is the mean of its input times `gain`, plus `offset`."""
    nodes = [node("Cast", ["x"], ["real"], to=1), node("ReduceMean", ["real"], ["mean"], keepdims=0)]
    nodes += [node("Mul", ["mean", "gain"], ["score"]), node("Add", ["score", "row"], ["y"])]
    weights = {"gain": np.float32([0, 0, 0, 0, gain, 0]), "row": np.float32([[[*BOX, offset, 7]]])}
    return model(nodes, {"x": (dtype, shape)}, {"y": ("float32", [1, 1, 6])}, weights)


def rows(score, label=7):
    return np.vstack([[label, score, 0.2, 0.1, 0.4, 0.3], np.zeros((19, 6))])


def picture(value, dtype="uint8", shape=(1, 8, 12, 3)):
    return np.full(shape, value, dtype)


PLANES = (1, 3, 8, 12)
MANY = np.array([[[*BOX, score, 0] for score in np.linspace(0.3, 0.9, 31)]])
FILES = {
    "uint8": meter("uint8", [1, 8, 12, 3], 1 / 255),
    "int8": meter("int8", [1, 8, 12, 3], 1 / 255, 128 / 255),
    "float": meter("float32", PLANES, 1),
    "whole": meter("float32", PLANES, 1 / 255),
    "many": fixed({"y": MANY}, (1, 8, 12, 3), "uint8"),
    "open": meter("uint8", [1, "h", "w", 3], 1 / 255),
    "affine": affine(),
}
MODELS = {name: pipeline(name, "yolo") for name in ("uint8", "int8", "float", "many")} | {
    "unit": pipeline("float", "yolo") | {"image": {"scale": 0.00392157}},
    "whole": pipeline("whole", "yolo") | {"image": {"scale": 1}},
    "shifted": pipeline("float", "yolo") | {"image": {"mean": [10, 20, 30], "scale": 0.005}},
    "open": pipeline("open", "yolo") | {"shapes": [{"x": [1, 16, 24, 3]}]},
    "affine": {"path": "affine"},
}


@unittest.skipUnless(importlib.util.find_spec("zmq"), "no pyzmq")
class Frigate(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.daemon = cls.enterClassContext(Daemon({"models": MODELS}, FILES))
        cls.bridge = cls.enterClassContext(Bridge(cls.daemon, "uint8"))

    def test_each_of_many_cameras_gets_its_own_answer(self):
        with ExitStack() as stack:
            cameras = [stack.enter_context(Camera(self.bridge.endpoint)) for _ in range(24)]
            for turn in range(3):
                for i, camera in enumerate(cameras):
                    camera.send(*camera.frames(picture(100 + 30 * turn + i)))
                for i, camera in enumerate(cameras):
                    assert_allclose(camera.rows(), rows((100 + 30 * turn + i) / 255), atol=1e-6)
            self.assertFalse(cameras[0].detect(picture(0)).any())

    def test_a_waiting_camera_holds_up_no_other(self):
        with Camera(self.bridge.endpoint) as first, Camera(self.bridge.endpoint) as second:
            self.daemon.process.send_signal(signal.SIGSTOP)
            try:
                first.send(*first.frames(picture(255)))
                self.assertIn("JSON object", second.error(b"?"))
            finally:
                self.daemon.process.send_signal(signal.SIGCONT)
            assert_allclose(first.rows(), rows(1), atol=1e-6)

    def test_bad_messages_get_an_error(self):
        data = picture(0).tobytes()
        with Camera(self.bridge.endpoint) as camera:
            for message, *frames in (
                ("JSON object", b""),
                ("JSON object", b"\xff{", data),
                ("JSON object", b"[1]", data),
                ("JSON object", b"[" * 4000),
                ("more than 4096 bytes", b" " * 5000 + b"{}"),
                ("one frame", HEADER),
                ("one frame", HEADER, data, data),
                ("has 287 bytes", HEADER, data[1:]),
                ("more than 64 MiB", HEADER, bytes((64 << 20) + 1)),
                ('"dtype" must', HEADER | {"dtype": "object"}, data),
                ('"dtype" must', HEADER | {"dtype": {}}, data),
                ('"shape" must', HEADER | {"shape": [1, -8, -12, 3]}, data),
                ('"shape" must', HEADER | {"shape": "1234"}, data),
                ("do not make", HEADER | {"shape": [2**62] * 4}, data),
                ("size is another.*width: 12, height: 8", *camera.frames(picture(0, shape=(1, 12, 8, 3)))),
                ("layout is another.*input_tensor: nhwc", *camera.frames(picture(0, shape=PLANES))),
                ("takes uint8.*input_dtype: int", *camera.frames(picture(0, "float32"))),
            ):
                with self.subTest(message):
                    self.assertRegex(camera.error(*frames), message)
                    self.assertRegex(self.bridge.log(), message)
            assert_allclose(camera.detect(picture(255)), rows(1), atol=1e-6)

    def test_an_upload_is_not_loaded(self):
        before = self.daemon.json("models")
        with Camera(self.bridge.endpoint, "other.onnx") as camera:
            (reply,) = camera.ask({"model_data": True, "model_name": "uint8"}, FILES["many"])
            self.assertEqual([json.loads(reply)[key] for key in ("model_saved", "model_loaded")], [False, False])
            assert_allclose(camera.detect(picture(255)), rows(1), atol=1e-6)
        self.assertEqual(self.daemon.json("models"), before)
        self.assertIn("names the file 'other.onnx', and gets 'uint8'", self.bridge.log())

    def test_a_model_of_any_size_advises_the_prepared_one(self):
        with Bridge(self.daemon, "open") as bridge, Camera(bridge.endpoint) as camera:
            self.assertIn("width: 24, height: 16", bridge.log())
            assert_allclose(camera.detect(picture(255)), rows(1), atol=1e-6)

    def test_a_reload_within_a_request_gives_an_error(self):
        daemon = self.enterContext(Daemon({"models": {"m": MODELS["uint8"]}}, FILES))
        detector = Detector("m", str(daemon.socket))
        before = detector.model()
        daemon.configure({"models": {"m": {"path": "uint8"}}})
        daemon.ctl("reload")
        with mock.patch.object(detector, "model", return_value=before), self.assertRaisesRegex(Invalid, "replaced"):
            detector.detect(picture(255), "ssd")

    def test_rfdetr_counts_classes_as_frigate_does(self):
        with Camera(self.bridge.endpoint, model_type="rfdetr") as camera:
            assert_allclose(camera.detect(picture(255)), rows(1, 6), atol=1e-6)

    def test_types_follow_a_reload(self):
        pixels, divided, whole = picture(153, shape=PLANES), picture(0.6, "f4", PLANES), picture(153, "f4", PLANES)
        cases = {
            "int8": [(picture(153), 0.6)],
            "float": [(divided, 0.6), (pixels, 'no "image" settings.*input_dtype: float')],
            "unit": [(pixels, 0.6), (divided, 0.6), (whole, "another way.*input_dtype: int")],
            "whole": [(pixels, 0.6), (whole, 0.6), (divided, "another way")],
            "shifted": [(pixels, 0.665), (divided, "another way"), (whole, "another way")],
            "affine": [(pixels, 'ends in a "boxes" stage')],
        }
        daemon = self.enterContext(Daemon({"models": {"m": MODELS["many"]}}, FILES))
        camera = self.enterContext(Camera(self.enterContext(Bridge(daemon, "m")).endpoint))
        assert_allclose(camera.detect(picture(0))[:, 1], MANY[0, :10:-1, 4], atol=1e-6)
        for name, tries in cases.items():
            daemon.configure({"models": {"m": MODELS[name]}})
            daemon.ctl("reload")
            for tensor, outcome in tries:
                with self.subTest(name=name, outcome=outcome):
                    if isinstance(outcome, str):
                        self.assertRegex(camera.error(*camera.frames(tensor)), outcome)
                    else:
                        assert_allclose(camera.detect(tensor), rows(outcome), atol=1e-5)

    def test_it_outlasts_the_daemon(self):
        with Daemon({"models": {"m": MODELS["uint8"]}}, FILES) as daemon:
            daemon.stop()
            with Bridge(daemon, "m", f"ipc://{daemon.dir}/zmq") as bridge, Camera(bridge.endpoint) as camera:
                for _ in range(2):
                    self.assertIn("no daemon listens", camera.error(*camera.frames(picture(255))))
                    daemon.start()
                    assert_allclose(camera.detect(picture(255)), rows(1), atol=1e-6)
                    daemon.stop(signal.SIGKILL)
                daemon.start()
                assert_allclose(camera.detect(picture(255)), rows(1), atol=1e-6)
                self.assertIn("in use", Bridge(daemon, "m", bridge.endpoint).refusal())

    def test_it_refuses_to_start(self):
        self.assertIn("uint9", Bridge(self.daemon, "uint9").refusal())
        self.assertIn('"boxes" stage', Bridge(self.daemon, "affine").refusal())
        self.assertIn("tcp://ADDRESS:PORT", Bridge(self.daemon, "uint8", "5555").refusal())
        self.assertIn("another file", Bridge(self.daemon, "uint8", f"ipc://{self.daemon.config}").refusal())
        self.assertTrue(self.daemon.config.is_file())

    @unittest.skipUnless("#define HAVE_STB" in (BUILD / "config.h").read_text(), "built without stb")
    def test_the_page(self):
        """With a stand-in of YOLO11's shapes, and any free port in place of the page's."""
        config = (SOURCE / "examples/cameras/xnnd.json").read_text()
        self.assertEqual(code_blocks("cameras.md", "json")[0], config)
        table = np.zeros((1, 6, 2100))
        table[0, :, 5] = [160, 160, 80, 240, 0.875, 0]
        yolo = fixed({"output0": table}, (1, 3, 320, 320)) + properties({"names": "{0: 'person', 1: 'dog'}"})
        files = {"yolo11n.onnx": yolo, "garden.jpg": (DIGITS / "seven.png").read_bytes()}
        commands, bridge_command = code_blocks("cameras.md", "sh")
        with Daemon(config.encode(), files) as daemon:
            self.assertRegex(run_as_user(daemon, "bash", "-euc", commands), r"0\.8750 .* person\n")
            self.assertTrue((daemon.dir / "boxes.png").read_bytes().startswith(b"\x89PNG"))
            self.assertIn(bridge_command, (SOURCE / "examples/cameras/xnnd-frigate.service").read_text())
            bridge = Bridge(daemon, "objects")
            bridge.command[2:] = shlex.split(bridge_command.replace(":5555", ":*"))[1:]
            with bridge, Camera(bridge.endpoint, "yolo11n.onnx", "yologeneric") as camera:
                advice = re.findall('"model", set (.*)', bridge.log())[0]
                for setting in advice.split(", "):
                    self.assertIn(f"  {setting}\n", code_blocks("cameras.md", "yaml")[0])
                best = camera.detect(picture(0, shape=(1, 3, 320, 320)))[0]
                assert_allclose(best, [0, 0.875, 0.125, 0.375, 0.875, 0.625])


if __name__ == "__main__":
    unittest.main()

"""What the Python package does once it is installed. check-python-package runs this in each new environment."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np
import xnnd
from support.daemon import Daemon
from support.detectors import Bridge, Camera, fixed, pipeline
from support.examples import DIGITS, code_blocks, digits_daemon
from support.voice_models import LOW, spoken, tone, voice_daemon
from support.wyoming_peer import Peer, Server, sound_of, utterance
from wyoming.wake import Detect


def pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


class Installed(unittest.TestCase):
    def test_it_is_typed_and_needs_only_numpy_without_its_extras(self):
        folder = Path(xnnd.__file__).parent
        self.assertTrue(folder.is_relative_to(sys.prefix) and (folder / "py.typed").exists())
        self.assertEqual([name[:5] for name in importlib.metadata.requires("xnnd") if "extra" not in name], ["numpy"])

    def test_the_client(self):
        with digits_daemon() as daemon, xnnd.Client(daemon.socket) as client:
            self.assertEqual(client.infer("digits", picture=[[[[0, 0, 0, 1, 1, 0, 0, 0]] * 8]])["scores"].argmax(), 1)

    def test_a_program_for_onnx_runtime_and_its_child(self):
        self.assertIsNone(importlib.util.find_spec("onnxruntime"))
        program = code_blocks("onnxruntime.md", "python")[0].replace("examples/digits", str(DIGITS))
        parent = f"{program}\nimport subprocess, sys\nsubprocess.run([sys.executable, '-c', {program!r}])"
        with Daemon({"models": {}}) as daemon:
            env = os.environ | {"XNND_SOCKET": str(daemon.socket)}
            printed = subprocess.check_output([sys.executable, "-m", "xnnd.ort", "-c", parent], env=env)
        self.assertEqual(printed.split(), [b"1", b"1"])

    def test_wyoming(self):
        options = "--wake up --asr encoder,decoder --tts solo".split()
        daemon = self.enterContext(voice_daemon())
        server = self.enterContext(Server(sys.executable, "-m", "xnnd.wyoming", "--socket", daemon.socket, *options))
        with Peer(server.port) as peer:
            self.assertEqual(peer.transcribe(utterance(pcm(tone(LOW, 0.5))))["text"], "en: low")
            self.assertEqual(spoken(sound_of(peer.speak("Yes."))), [(0, "Yes.")])
            peer.send(Detect(), *utterance(pcm(np.full(8000, 0.9))))
            self.assertEqual(peer.until("detection", "not-detected")[0].data["name"], "up")

    def test_frigate(self):
        detector = fixed({"y": [[[0.1, 0.2, 0.3, 0.4, 0.9, 7]]]}, (1, 8, 12, 3), "uint8")
        daemon = self.enterContext(Daemon({"models": {"m": pipeline("m", "yolo")}}, {"m": detector}))
        bridge = Bridge(daemon, "m")
        del bridge.env["PYTHONPATH"]
        with bridge, Camera(bridge.endpoint) as camera:
            rows = camera.detect(np.zeros((1, 8, 12, 3), "uint8"))
        np.testing.assert_allclose(rows[:2], [[7, 0.9, 0.2, 0.1, 0.4, 0.3], [0] * 6], atol=1e-6)


if __name__ == "__main__":
    unittest.main()

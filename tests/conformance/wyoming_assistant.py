"""Follows docs/home-assistant.md outside the checkout, and then tries the published models that it has installed."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import soxr
from support.daemon import BUILD, SOURCE, Daemon
from support.examples import code_blocks
from support.wyoming_peer import EXAMPLE, Peer, Server, busy, free_port, sound_of, utterance, wake_answers
from wyoming.wake import Detect

SENTENCES = [
    "Turn on the kitchen light, and close the front door.",
    "The quick brown fox jumps over the lazy dog.",
    "What will the weather be like in the evening?",
    "Please play some music in the living room.",
    "My brother is coming home for dinner on Sunday.",
    "The children were reading books in the garden.",
]
SEED = 1  # of the voice's noise
# The smallest Whisper now and then mishears a word.
LEAST_SHARE = 0.85


def words(text):
    return re.findall(r"\w+", text.lower())


def share_heard(said, heard):
    """One less the word error rate."""
    said, distances = words(said), list(range(len(words(heard)) + 1))
    for i, word in enumerate(said, 1):
        last, distances = distances, [i]
        for j, other in enumerate(words(heard)):
            distances.append(min(last[j] + (word != other), last[j + 1] + 1, distances[j] + 1))
    return 1 - distances[-1] / len(said)


def follow_page(folder):
    """What its commands print, with another port and a voice that says a text the same way each time."""
    for part in "client/python", "examples/voice":
        shutil.copytree(SOURCE / part, folder / part)
    config = folder / "examples/voice/xnnd.json"
    config.write_text(config.read_text().replace('"path": "piper/', f'"seed": {SEED}, "path": "piper/'))
    script = "".join(code_blocks("home-assistant.md", "sh")).replace("10300", str(free_port()))
    env = os.environ | {
        "PATH": f"{BUILD}:{os.environ['PATH']}",
        "PYTHONPATH": "",
        "CACHE_DIRECTORY": str(folder / "cache"),
    }
    command = ["bash", "-euc", f"trap 'kill $(jobs -p); wait' EXIT\n{script}"]
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


class Assistant(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.printed, cls.voice = follow_page(folder), folder / "voice"
        daemon = Daemon((cls.voice / "xnnd.json").read_bytes())
        for part in "openwakeword", "piper", "whisper":
            (daemon.dir / part).symlink_to(cls.voice / part)
        cls.enterClassContext(daemon)
        command = cls.voice / "venv/bin/python", "-m", "xnnd.wyoming", "--socket", daemon.socket, *EXAMPLE
        cls.port = cls.enterClassContext(Server(*command)).port

    def setUp(self):
        self.peer = self.enterContext(Peer(self.port))

    def pcm(self, text):
        """At 16 kHz, with half a second of silence at each end."""
        answers = self.peer.speak(text)
        sound = np.frombuffer(sound_of(answers), "<i2") // 2
        return np.pad(soxr.resample(sound, answers[0].data["rate"], 16000), 8000).tobytes()

    def test_the_page(self):
        self.assertIn("wake word: hey_jarvis\n", self.printed)
        self.assertIn("kitchen", self.printed.rpartition("heard:")[2].lower())
        self.assertEqual(list(self.voice.glob("venv/lib/*/site-packages/onnxruntime*")), [])

    def test_the_seed_fixes_the_voice(self):
        self.assertEqual(self.pcm("Yes."), self.pcm("Yes."))

    def test_systemd_accepts_the_units(self):
        units = self.voice / "units"
        (units / "xnnd.service.d").mkdir(parents=True)
        for unit in "xnnd.service", "xnnd.socket":
            shutil.copy(BUILD / "systemd" / unit, units)
        drop_in = (self.voice / "voice.conf").read_text().replace("=xnnd ", f"={BUILD}/xnnd ")
        (units / "xnnd.service.d/voice.conf").write_text(f"{drop_in}ExecReload=\n")  # nothing need be installed
        shutil.copy(self.voice / "xnnd-wyoming.service", units)
        command = ["systemd-analyze", "verify", "--man=no", units / "xnnd.service", units / "xnnd-wyoming.service"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_what_piper_says_comes_back_from_whisper(self):
        answers = [self.peer.transcribe(self.peer.speak(sentence)) for sentence in SENTENCES]
        heard = " ".join(answer["text"] for answer in answers)
        self.assertGreaterEqual(share_heard(" ".join(SENTENCES), heard), LEAST_SHARE, heard)
        self.assertEqual({answer["language"] for answer in answers}, {"en"})

    def test_a_long_utterance(self):
        said = " ".join(SENTENCES + [f"Then he said that {text[0].lower()}{text[1:]}" for text in SENTENCES[::-1]])
        pcm = self.pcm(said)
        self.assertGreater(len(pcm), 2 * 16000 * 35)
        heard = self.peer.transcribe(utterance(pcm), language="en")["text"]
        self.assertGreaterEqual(share_heard(said, heard), LEAST_SHARE, heard)

    def test_silence_and_noise_give_nothing(self):
        for level in 0, 30, 300:
            sound = utterance(np.random.default_rng(1).normal(0, level, 48000).astype("<i2").tobytes())
            self.assertEqual(self.peer.transcribe(sound, language="en")["text"], "")
        self.peer.send(Detect(), *utterance(self.pcm(SENTENCES[0])))
        self.assertEqual(self.peer.until("detection", "not-detected")[0].type, "not-detected")

    def test_the_wake_word_is_detected_while_both_are_busy(self):
        word = self.pcm("Hey Jarvis.")
        with busy(self.port, SENTENCES[0], self.pcm(SENTENCES[0])) as counts:
            _, n_detected = wake_answers(self.port, word, 8)
        self.assertEqual(n_detected, 8)
        self.assertTrue(all(counts.values()))


if __name__ == "__main__":
    unittest.main()

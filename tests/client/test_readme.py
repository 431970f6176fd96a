"""What a newcomer meets first: the README's commands, those for an amplifier, and every page's links."""

import os
import re
import subprocess
import tempfile
import unittest
import wave
from pathlib import Path

import numpy as np
from support import amp_models as amps
from support.daemon import BUILD, SOURCE, TIMEOUT
from support.examples import code_blocks


def follow(commands, folder):
    """What commands print that start a daemon of their own, which is stopped afterwards."""
    (folder / "examples").symlink_to(SOURCE / "examples")
    own = {"XNND_SOCKET": str(folder / "sock"), "CACHE_DIRECTORY": str(folder / "cache")}
    env = os.environ | own | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    script = f"trap 'kill $! && wait $!' EXIT\n{commands}"
    done = subprocess.run(
        ["bash", "-euc", script], cwd=folder, env=env, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class Readme(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_model_of_ones_own(self):
        printed = follow(code_blocks("../README.md", "sh")[1], self.folder)
        self.assertRegex(printed, r"(?s)Steps.*picture.*requests")

    def test_an_amplifier(self):
        file, play = amps.nam_examples()["wavenet"]
        (self.folder / "plexi.nam").write_bytes(amps.encode(file))
        samples = np.random.default_rng(0).integers(-8000, 8000, (960, 1), np.int16)
        with wave.open(str(self.folder / "guitar.wav"), "wb") as guitar:
            guitar.setparams((1, 2, 48000, 0, "NONE", ""))
            guitar.writeframes(samples.tobytes())
        follow(code_blocks("amplifiers.md", "sh")[0], self.folder)
        played = np.frombuffer((self.folder / "played.wav").read_bytes()[-4 * len(samples) :], np.float32)
        np.testing.assert_allclose(played, amps.warm(play, samples / 32768).ravel(), atol=1e-4)

    def test_links_lead_somewhere(self):
        for page in SOURCE / "README.md", SOURCE / "CHANGELOG.md", *SOURCE.glob("docs/*.md"):
            text = re.sub(r"^```.*?^```$|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
            for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
                with self.subTest(page=page.name, link=f"{file}#{anchor}"):
                    target = page.parent / file if file else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))


if __name__ == "__main__":
    unittest.main()

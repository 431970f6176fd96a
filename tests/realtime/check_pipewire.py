"""The recipe of docs/microphone.md under a private, headless PipeWire. $XNND_GTCRN names the denoiser's file.

There is no session manager, so the test gives the nodes their ports and links them itself.
"""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
import wave
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from support.daemon import BUILD, SOURCE, TIMEOUT, wait_until
from support.speech import speech, with_noise

RATE = 48000
EXAMPLES = SOURCE / "examples/pipelines"
# A long period, so that a busy machine drops none.
SERVER = """
context.properties = {
    core.daemon = true core.name = pipewire-0 support.dbus = false
    default.clock.rate = 48000
    default.clock.quantum = 8192 default.clock.min-quantum = 8192 default.clock.max-quantum = 8192
}
context.spa-libs = { audio.convert.* = audioconvert/libspa-audioconvert support.* = support/libspa-support }
context.modules = [
    { name = libpipewire-module-protocol-native } { name = libpipewire-module-access }
    { name = libpipewire-module-metadata } { name = libpipewire-module-spa-node-factory }
    { name = libpipewire-module-client-node } { name = libpipewire-module-adapter }
    { name = libpipewire-module-link-factory }
]
context.objects = [
    { factory = spa-node-factory
      args = { factory.name = support.node.driver node.name = clock node.group = pipewire.dummy priority.driver = 1 } }
]
"""


def ratio_db(heard, clean):
    """Of the clean signal to everything else, where it fits best and at the level that fits best."""
    size = len(heard) + len(clean)
    lag = np.argmax(np.fft.irfft(np.fft.rfft(heard, size) * np.fft.rfft(clean, size).conj(), size))
    heard = np.pad(np.roll(np.pad(heard, (0, len(clean))), -lag), (0, len(clean)))[: len(clean)]
    wanted = clean * (heard @ clean) / (clean @ clean)
    return 10 * np.log10((wanted**2).sum() / ((heard - wanted) ** 2).sum())


@unittest.skipUnless(os.environ.get("XNND_GTCRN"), "no denoiser was given")
class Recipe(unittest.TestCase):
    def setUp(self):
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.dir = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="xnnd-")))
        private = dict.fromkeys(["XDG_RUNTIME_DIR", "PIPEWIRE_RUNTIME_DIR", "XDG_CONFIG_HOME"], str(self.dir))
        no_bus = dict.fromkeys(["DBUS_SYSTEM_BUS_ADDRESS", "DBUS_SESSION_BUS_ADDRESS"], "disabled:")
        self.env = os.environ | private | no_bus | {"PIPEWIRE_REMOTE": str(self.dir / "pipewire-0")}
        (self.dir / "server.conf").write_text(SERVER)
        self.spawn("pipewire", "-c", self.dir / "server.conf")
        wait_until((self.dir / "pipewire-0").exists, "the server")

    def spawn(self, *words, **env):
        process = self.stack.enter_context(subprocess.Popen(words, env=self.env | env))
        self.stack.callback(process.terminate)
        return process

    def tool(self, *words):
        return subprocess.run(words, env=self.env, capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout

    def find(self, kind, key, value):
        listed = json.JSONDecoder().raw_decode(self.tool("pw-dump"))[0]
        found = [item for item in listed if item.get("type") == f"PipeWire:Interface:{kind}"]
        return next((item for item in found if item["info"]["props"].get(key) == value), None)

    def port_of(self, name, direction):
        node = wait_until(lambda: self.find("Node", "node.name", name), name)
        mono = f"mediaType: audio, mediaSubtype: raw, format: F32P, rate: {RATE}, channels: 1, position: [ MONO ]"
        config = f"{{ direction: {direction}, mode: dsp, format: {{ {mono} }} }}"
        self.tool("pw-cli", "set-param", str(node["id"]), "PortConfig", config)
        return str(wait_until(lambda: self.find("Port", "node.id", node["id"]), f"a port of {name}")["id"])

    def test_noisy_speech_comes_out_cleaner(self):
        clean = speech(RATE)
        # The model's band only: resampling alone would take away the noise above it.
        noise = np.fft.irfft(np.fft.rfft(with_noise(clean, 0) - clean)[: len(clean) // 7], len(clean))
        noisy = clean + noise * clean.std() / noise.std() / 10 ** (3 / 20)
        with wave.open(str(self.dir / "noisy.wav"), "w") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((np.pad(noisy, (0, RATE)) * 32767).astype("<i2").tobytes())
        shutil.copy(EXAMPLES / "gtcrn.json", self.dir)
        shutil.copy(os.environ["XNND_GTCRN"], self.dir / "gtcrn_simple.onnx")

        plugin = {"XNND_LV2_MODEL": str(self.dir / "gtcrn.json"), "LV2_PATH": str(BUILD / "lv2")}
        self.spawn("pipewire", "-c", EXAMPLES / "microphone.conf", **plugin)
        words = ["--target=0", f"--rate={RATE}", "--channels=1", "--channel-map=MONO"]
        named = "--properties={{ node.name = {} node.always-process = false node.want-driver = true }}".format
        recorder = self.spawn("pw-record", *words, named("recorder"), self.dir / "heard.wav")
        player = self.spawn("pw-play", *words, named("player"), self.dir / "noisy.wav")
        links = [
            (self.port_of("xnnd.microphone", "Output"), self.port_of("recorder", "Input")),
            (self.port_of("player", "Output"), self.port_of("xnnd.microphone.input", "Input")),
        ]
        for link in links:
            self.tool("pw-link", *link)
        self.assertEqual(
            self.find("Node", "node.name", "xnnd.microphone")["info"]["props"]["media.class"], "Audio/Source"
        )
        self.assertEqual(player.wait(TIMEOUT), 0)
        recorder.terminate()
        recorder.wait(TIMEOUT)

        with wave.open(str(self.dir / "heard.wav")) as file:
            heard = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        before, after = ratio_db(noisy, clean), ratio_db(heard, clean)
        print(f"{self.tool('pipewire', '--version').split()[-1]}: speech to noise from {before:.1f} to {after:.1f} dB")
        self.assertGreater(after, before + 6)


if __name__ == "__main__":
    unittest.main()

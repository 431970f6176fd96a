"""xnnd-jack under a JACK server of our own, with the dummy driver."""

import os
import re
import signal
import subprocess
import unittest
from contextlib import ExitStack

import numpy as np
from support.daemon import BUILD, SOURCE, TIMEOUT, Daemon, run, wait_until
from support.stream_models import FILES, RATE, echo_config, read_wav

BLOCK = 128
ENV = os.environ | {"JACK_DEFAULT_SERVER": f"xnnd-test-{os.getpid()}", "JACK_NO_START_SERVER": "1"}
OVERDRIVE = {
    "path": str(SOURCE / "examples/overdrive/overdrive.onnx"),
    "audio": {"rate": RATE, "block": BLOCK, "history": 63},
    "controls": {"drive": 0.1},
    "realtime": {"priority": 10},
}


def jack(*words):
    return subprocess.run(words, env=ENV, capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout


class WithoutServer(unittest.TestCase):
    def test_it_names_pw_jack(self):
        self.assertIn("pw-jack xnnd-jack m", run("xnnd-jack", "m", env=ENV, status=1).stderr)
        run("xnnd-jack", "--margin", "much", "m", env=ENV, status=2)


class WithServer(unittest.TestCase):
    def spawn(self, name, *words):
        log = self.stack.enter_context(open(self.daemon.dir / name, "w"))
        process = self.stack.enter_context(subprocess.Popen(words, env=ENV, stdout=log, stderr=log))
        self.stack.callback(process.wait, TIMEOUT)
        self.stack.callback(process.terminate)
        return process

    def setUp(self):
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        slow = {"path": "same.onnx", "audio": {"rate": 16000, "block": 256}}
        self.config = {"models": {"overdrive": OVERDRIVE, "slow": slow, "stereo": echo_config(2)}}
        self.daemon = self.stack.enter_context(Daemon(self.config, FILES))
        # In synchronous mode the server waits for every client, so a busy machine drops no cycle of the recording.
        server = ["jackd", "--name", ENV["JACK_DEFAULT_SERVER"], "--sync", "--timeout", "5000"]
        self.spawn("jackd", *server, "-d", "dummy", "-r", str(RATE), "-p", "256")
        jack("jack_wait", "--wait", "--timeout", str(TIMEOUT))

    def said(self, pattern):
        return re.findall(pattern, (self.daemon.dir / "effect").read_text())

    def misses(self):
        return self.daemon.json("stats")["models"]["overdrive"]["streams"][-1]["misses"]

    def check_recording(self, period, latency):
        """Records the source beside the effect."""
        wait_until(lambda: self.said(f"latency: {latency} frames .* period of {period}"), "the latency")
        ranges = re.findall(r"capture latency = \[ (\d+) (\d+) \]", jack("jack_lsp", "-l", "xnnd:out_1"))
        (source,) = re.findall(r"capture latency = \[ \d+ (\d+) \]", jack("jack_lsp", "-l", "system:capture_1"))
        self.assertEqual(int(ranges[0][1]), int(source) + latency)

        path = self.daemon.dir / "recording.wav"
        n_counted = -self.misses()
        jack("jack_rec", "-f", path, "-d", "2", "-b", "32", "-B", "262144", "metro:600_bpm", "xnnd:out_1")
        n_counted += self.misses()
        dry, wet = read_wav(path)[RATE // 4 :].T.astype("float32")
        rows = dry[: len(dry) // BLOCK * BLOCK].reshape(-1, 1, 1, BLOCK)
        offline = self.daemon.infer("overdrive", rows, drive=np.float32([0.9]), command="stream")[0].ravel()
        got, want = wet[latency + BLOCK : len(offline)], offline[BLOCK:-latency]
        self.assertGreater(np.abs(want).max(), 0.2)
        wrong = np.abs(got - want) > 1e-5
        self.assertTrue((got[wrong] == 0).all(), "a frame is neither the offline result nor silence")
        self.assertLess(wrong.mean(), 0.5)
        self.assertLessEqual(wrong.sum(), n_counted * BLOCK)
        print(f"period {period}: {wrong.sum()} of {wrong.size} frames are missing; {n_counted} misses were counted")

    def test_a_recording_is_the_offline_result_through_every_change(self):
        words = ["--socket", self.daemon.socket, "--connect", "--set", "drive=0.9", "overdrive"]
        effect = self.spawn("effect", BUILD / "xnnd-jack", *words)
        self.spawn("metro", "jack_metro", "-b", "600", "-D", "80", "-f", "330", "-A", "0.4")
        wait_until(lambda: self.said("latency") and "metro:600_bpm" in jack("jack_lsp"), "the ports")
        self.assertIn("system:playback_2", jack("jack_lsp", "--connections", "xnnd:out_1"))
        jack("jack_connect", "metro:600_bpm", "xnnd:in_1")
        self.check_recording(256, 256)

        self.config["models"]["overdrive"] = OVERDRIVE | {"controls": {"drive": 0.2}}
        self.daemon.configure(self.config)
        self.daemon.ctl("reload")
        wait_until(lambda: len(self.said("reopened")) == 1, "the reload to be followed")
        jack("jack_bufsize", "64")
        self.check_recording(64, 192)

        self.daemon.stop(signal.SIGKILL)
        wait_until(lambda: self.said("trying again"), "the daemon to be missed")
        self.daemon.start()
        wait_until(lambda: len(self.said("reopened")) == 2, "the restart to be followed")
        jack("jack_bufsize", "1024")
        self.check_recording(1024, 1024)

        effect.terminate()
        self.assertEqual(effect.wait(TIMEOUT), 0)
        self.assertGreater(int(self.said(r"misses: (\d+)")[-1]), 0, "blocks were missed while the daemon was dead")

    def test_a_change_of_the_servers_rate_is_noticed(self):
        shim, path = self.daemon.dir / "rate-change.so", self.daemon.dir / "recording.wav"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, SOURCE / "tests/realtime/rate-change.c"], check=True)
        words = [BUILD / "xnnd-jack", "--socket", self.daemon.socket, "overdrive"]
        effect = self.spawn("effect", "env", f"LD_PRELOAD={shim}", *words)
        self.spawn("metro", "jack_metro", "-b", "600", "-D", "80", "-f", "330", "-A", "0.4")
        wait_until(lambda: self.said("latency") and "metro:600_bpm" in jack("jack_lsp"), "the ports")
        jack("jack_connect", "metro:600_bpm", "xnnd:in_1")
        for n_reports in 2, 3:  # to 44.1 kHz, and back
            effect.send_signal(signal.SIGUSR1)
            wait_until(lambda n=n_reports: len(self.said("latency")) == n, "the new rate to be noticed")
            jack("jack_rec", "-f", path, "-d", "1", "-b", "32", "-B", "262144", "xnnd:out_1")
            self.assertTrue(read_wav(path).any())
        before, resampled, after = map(int, self.said(r"latency: (\d+)"))
        self.assertEqual((before, after), (256, 256))
        self.assertGreater(resampled, 256 + BLOCK)

    def test_a_slower_mono_model_hears_the_mean_of_two_ports_late_by_the_latency(self):
        self.spawn("effect", BUILD / "xnnd-jack", "--socket", self.daemon.socket, "--mix=2", "--margin=4096", "slow")
        self.spawn("metro", "jack_metro", "-b", "600", "-D", "80", "-f", "330", "-A", "0.4", "-a", "30", "-d", "30")
        wait_until(lambda: self.said("latency") and "metro:600_bpm" in jack("jack_lsp"), "the ports")
        jack("jack_connect", "metro:600_bpm", "xnnd:in_2")
        path, latency = self.daemon.dir / "recording.wav", int(self.said(r"latency: (\d+)")[0])
        jack("jack_rec", "-f", path, "-d", "2", "-b", "32", "-B", "262144", "metro:600_bpm", "xnnd:out_1")
        dry, wet = read_wav(path)[RATE // 4 :].T
        self.assertGreater(np.abs(dry).max(), 0.2)
        self.assertLess(np.percentile(np.abs(wet[latency:] - dry[:-latency] / 2), 75), 1e-4)  # but for missed blocks

    def test_refusals_name_the_fix(self):
        for words, message in [(["--mix=2", "stereo"], "mono"), (["--set", "tone=1", "overdrive"], '"drive"')]:
            self.assertIn(message, run("xnnd-jack", "--socket", self.daemon.socket, *words, env=ENV, status=1).stderr)


if __name__ == "__main__":
    unittest.main()

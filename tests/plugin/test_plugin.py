"""The LV2 plug-in, in a host built on lilv. $XNND_LV2_HOST may name another build of that host."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from support import amp_models as amps
from support import stream_models
from support.daemon import BUILD, is_sanitized, run

HOST = os.environ.get("XNND_LV2_HOST", "tests/plugin/host")
BUNDLE = BUILD / "lv2/xnnd.lv2"
RATE = 48000
NOISE = np.random.default_rng(0).normal(0, 0.3, (4000, 2)).astype("float32")
TONE = np.sin(np.arange(RATE) * 2 * np.pi * 100 / RATE).astype("float32")[:, None] / 2

WAVENET, play_wavenet = amps.wavenet(amps.array(1, 4, 3), amps.array(4, 3, 1), metadata={"loudness": -24})
LSTM, play_lstm = amps.lstm()
KNOBS, play_knobs = amps.keras(("gru", 4), ("dense", 1), n_knobs=2)
DOUBLE, INVERT = amps.linear([2])[0], amps.linear([-1], 0.25)[0]
FILES = {"wavenet.nam": WAVENET, "lstm.nam": LSTM, "knobs.json": KNOBS, "double.nam": DOUBLE, "invert.nam": INVERT}
FILES |= {"sizes.nam": amps.container(DOUBLE, INVERT), "echo.json": stream_models.echo_config()}

# Format 1, as it lies in a session's folder. Later releases must restore exactly this.
STATE_1 = """
@prefix lv2: <http://lv2plug.in/ns/lv2core#> .
@prefix pset: <http://lv2plug.in/ns/ext/presets#> .
@prefix state: <http://lv2plug.in/ns/ext/state#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
<> a pset:Preset ;
    lv2:appliesTo <urn:xnnd:mono> ;
    lv2:port [ lv2:symbol "input_gain" ; pset:value 20.0 ] , [ lv2:symbol "output_gain" ; pset:value -40.0 ] ,
        [ lv2:symbol "normalize" ; pset:value 0.0 ] , [ lv2:symbol "quality" ; pset:value 0.25 ] ,
        [ lv2:symbol "knob_1" ; pset:value 0.5 ] , [ lv2:symbol "knob_2" ; pset:value 0.5 ] ,
        [ lv2:symbol "knob_3" ; pset:value 0.5 ] , [ lv2:symbol "knob_4" ; pset:value 0.5 ] ;
    state:state [
        <urn:xnnd:format> "1"^^xsd:int ; <urn:xnnd:model> <sizes.nam> ; <urn:xnnd:quality> "0.25"^^xsd:float
    ] .
"""


def assert_near(got, wanted, tolerance=2e-5):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * abs(wanted).max())


@unittest.skipUnless((BUILD / HOST).exists() and BUNDLE.exists(), "built without LV2 or lilv")
class Hosted(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        for name, file in FILES.items():
            (self.dir / name).write_bytes(amps.encode(file))
        (self.dir / "echo.onnx").write_bytes(stream_models.echo())

    def play(self, signal, commands, rate=RATE, period=64, status=0, **env):
        """The output. "@" in `commands` stands for the test's folder. Sets `said` to the host's lines by their key."""
        uri = "urn:xnnd:mono" if signal.shape[1] == 1 else "urn:xnnd:stereo"
        words = [word.replace("@", f"{self.dir}/") for word in commands.split()]
        signal.tofile(self.dir / "in")
        env = os.environ | {"LV2_PATH": str(BUNDLE.parent)} | env
        done = run(HOST, uri, rate, period, self.dir / "in", self.dir / "out", *words, env=env, status=status)
        self.log, self.said = done.stderr, {}
        for key, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            self.said.setdefault(key.replace("#", ":").split(":")[-1], []).append(value)
        return np.fromfile(self.dir / "out", "float32").reshape(-1, signal.shape[1])


class Sound(Hosted):
    def test_any_block_size_gives_the_offline_result_without_latency(self):
        for name, play, rate in ("wavenet.nam", play_wavenet, RATE), ("lstm.nam", play_lstm, amps.SLOW_RATE):
            wanted = amps.warm(play, NOISE[:, :1])
            for block in 1, 16, 17, 64, 96, 100, 4000, 0:
                with self.subTest(name, block=block):
                    assert_near(self.play(NOISE[:, :1], f"load @{name} settle play 4000 {block}", rate, block), wanted)
                    self.assertEqual(self.said["latency"], ["0"])

    def test_stereo_channels_keep_apart_and_a_restart_forgets(self):
        got = self.play(np.tile(NOISE, (2, 1)), "load @wavenet.nam settle play 4000 0 restart play 4000 50")
        wanted = np.concatenate([amps.warm(play_wavenet, NOISE[:, [channel]]) for channel in (0, 1)], 1)
        assert_near(got, np.tile(wanted, (2, 1)))

    def test_without_a_model_the_signal_passes(self):
        assert_near(self.play(NOISE, "get play 4000 64"), NOISE)
        self.assertEqual((self.said["model"], self.said["status"]), ([""], ["no model"]))

    def test_gains_and_normalisation(self):
        commands = "set input_gain 20 set output_gain -20 set normalize 1 load @wavenet.nam settle play 4000 64"
        wanted = amps.warm(play_wavenet, 10 * NOISE[:, :1]) / 10 * 10 ** (6 / 20)
        assert_near(self.play(NOISE[:, :1], commands), wanted)

    def test_knobs(self):
        commands = "set knob_1 0.1 set knob_2 0.8 load @knobs.json settle play 4000 64"
        got = self.play(NOISE[:, :1], commands, amps.SLOW_RATE)
        assert_near(got[1000:], amps.warm(play_knobs, NOISE[:, :1], knobs=(0.1, 0.8))[1000:])
        self.assertEqual(self.said["status"], ["knobs.json: playing, knob 1 is knob1, knob 2 is knob2"])

    def test_an_entry_is_late_by_what_it_reports_and_starts_its_knob(self):
        for position, gain in (0.5, 2), (1, 4):
            got = self.play(NOISE[:, :1], f"set knob_1 {position} load @echo.json settle play 4000 0")
            latency = int(self.said["latency"][0])
            assert_near(got[latency:], stream_models.echoed(NOISE[: 4000 - latency, :1], gain))

    def test_another_rate_is_late_by_what_it_reports(self):
        got = self.play(TONE, "load @double.nam settle play 8000 0", rate=44100)
        latency = int(self.said["latency"][0])
        self.assertGreater(latency, 0)
        assert_near(got[2000 + latency :], 2 * TONE[2000 : 8000 - latency], 1e-3)
        self.assertIn("resampled to 48000 Hz", self.said["status"][0])

    def test_what_is_not_finite_never_leaves(self):
        signal = NOISE[:, :1].copy()
        signal[100], signal[200], signal[300] = np.nan, np.inf, 3e38
        got = self.play(signal, "load @double.nam settle play 4000 64")
        self.assertTrue(np.isfinite(got).all())
        assert_near(got[400:], 2 * signal[400:])

    def test_the_output_gain_cannot_overflow(self):
        signal = np.full((64, 1), 1e37, "float32")
        for commands in "", "load @double.nam settle":
            self.assertTrue(np.isfinite(self.play(signal, f"set output_gain 40 {commands} play 64 64")).all())


class Changes(Hosted):
    def assert_smooth(self, got, gain):
        """No step is much larger than those of the tone at that gain."""
        self.assertLess(abs(np.diff(got, axis=0)).max(), 1.3 * gain * np.diff(TONE, axis=0).max())

    def test_a_change_of_model_does_not_click(self):
        commands = "play 1000 64 load @double.nam settle play 12000 0 load @invert.nam settle play 12000 0"
        got = self.play(TONE, commands)
        self.assert_smooth(got, 2)
        assert_near(got[11000:13000], 2 * TONE[11000:13000])
        assert_near(got[23000:], 0.25 - TONE[23000:25000])
        self.assertEqual(len(self.said["StateChanged"]), 2)

    def test_the_last_of_many_changes_wins(self):
        names = ["double.nam", "wavenet.nam", "lstm.nam", "echo.json", "missing", "knobs.json", "sizes.nam"] * 3
        commands = " ".join(f"load @{name} play 64 64" for name in names)
        got = self.play(TONE, f"{commands} settle settle load @invert.nam settle play 30000 64")
        self.assert_smooth(got, 2)
        assert_near(got[-1000:], 0.25 - TONE[len(got) - 1000 : len(got)])

    def test_gain_and_quality_change_without_a_click(self):
        commands = "load @sizes.nam settle play 1100 64 set quality 0.2 settle play 12000 64"
        got = self.play(TONE, f"{commands} set output_gain -20 play 20000 64")
        self.assert_smooth(got, 2)
        assert_near(got[:1100], 0.25 - TONE[:1100])
        assert_near(got[-1000:], 0.2 * TONE[32100:33100], 1e-3)

    def test_a_bad_file_keeps_the_old_model_and_says_why(self):
        (self.dir / "bad.nam").write_bytes(amps.encode(DOUBLE | {"version": "0.1.0"}))
        (self.dir / "bad.json").write_text(json.dumps({"path": "echo.onnx", "colour": 1}))
        for name, words in (
            ("bad.nam", "version 0.1.0"),
            ("bad.json", "colour"),
            ("none", "No such"),
            ("x" * 5000, "long"),
        ):
            got = self.play(TONE, f"load @double.nam settle play 100 64 load @{name} settle play 12000 64")
            assert_near(got, 2 * TONE[:12100])
            self.assertEqual(self.said["model"], [f"{self.dir}/double.nam"] * 2)
            self.assertIn(words, self.said["status"][1])
            self.assertIn(words, self.log)

    @unittest.skipUnless("rtsan" in HOST, "needs RealtimeSanitizer")
    def test_the_sanitizer_is_watching(self):
        self.play(TONE, "allocate play 64 64", status=43)
        self.assertIn("unsafe function `malloc`", self.log)


class State(Hosted):
    def test_restores_need_no_worker_and_leave_nothing_with_it(self):
        """LeakSanitizer, where the build has it, fails the host if a replaced model is lost in its queue."""
        (self.dir / "state.ttl").write_text(STATE_1)
        got = self.play(TONE, "load @invert.nam settle play 64 64 stall" + " restore @state.ttl play 10000 64" * 3)
        assert_near(got[-1000:], 0.2 * TONE[len(got) - 1000 : len(got)], 1e-3)

    def test_it_saves_and_restores(self):
        commands = "set quality 0 set output_gain -20 load @sizes.nam settle save @one load @echo.json settle save @two"
        self.play(TONE, commands)
        assert_near(self.play(TONE, "restore @one/state.ttl play 1000 64"), 0.2 * TONE[:1000])
        self.assertNotIn("StateChanged", self.said)
        self.play(TONE, "restore @two/state.ttl play 1000 64")
        self.assertEqual(self.said["status"], ["echo.json: playing, knob 1 is gain"])

    def test_format_1_opens_whole(self):
        (self.dir / "state.ttl").write_text(STATE_1)
        assert_near(self.play(TONE, "restore @state.ttl play 1000 64"), 0.2 * TONE[:1000])

    def test_a_later_format_is_refused(self):
        (self.dir / "state.ttl").write_text(STATE_1.replace('"1"^^', '"2"^^'))
        self.play(TONE, "restore @state.ttl settle")
        self.assertIn("later release", self.said["status"][0])

    def test_a_missing_file_stays_in_the_session(self):
        (self.dir / "state.ttl").write_text(STATE_1.replace("sizes.nam", "away.nam"))
        self.play(TONE, "restore @state.ttl settle save @again")
        self.assertIn("No such file", self.said["status"][0])
        self.assertIn("away.nam", (self.dir / "again/state.ttl").read_text())

    def test_the_environment_can_name_the_first_model(self):
        assert_near(self.play(TONE, "play 1000 64", XNND_LV2_MODEL=f"{self.dir}/double.nam"), 2 * TONE[:1000])


@unittest.skipUnless(BUNDLE.exists(), "built without LV2")
class Bundle(unittest.TestCase):
    @unittest.skipIf(BUNDLE.exists() and is_sanitized(), "a sanitizer adds symbols")
    def test_it_exports_only_its_entry_point(self):
        listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", BUNDLE / "xnnd.so"], text=True)
        self.assertEqual([line.split()[-1] for line in listing.splitlines()], ["lv2_descriptor"])

    @unittest.skipUnless(shutil.which("lv2_validate") and shutil.which("sord_validate"), "no lv2_validate")
    def test_its_description_is_valid(self):
        done = subprocess.run(["lv2_validate", *BUNDLE.glob("*.ttl")], capture_output=True, text=True)
        self.assertIn("Found 0 errors", done.stdout, done.stderr)


if __name__ == "__main__":
    unittest.main()

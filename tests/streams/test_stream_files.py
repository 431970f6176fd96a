"""xnnctl stream and bench --via stream, on sound files and stacked arrays; and the overdrive example."""

import json
import os
import pty
import struct
import subprocess
import termios
import unittest
from contextlib import ExitStack
from signal import SIGHUP, SIGINT, SIGTERM

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.daemon import BUILD, SOURCE, Daemon, run, wait_until
from support.examples import code_blocks
from support.onnx_writer import affine, model, node
from support.stream_models import BLOCK, FILES, RATE, echo_config, echoed, read_wav, summed, sums_config

# Multiples of 1/128, which every format holds exactly. It ends within a block.
SIGNAL = np.random.default_rng(1).integers(-100, 100, (5 * BLOCK + 9, 2)).astype("float32") / 128
MONO = SIGNAL[:, :1]
ROWS = np.arange(48, dtype="float32").reshape(12, 1, 4)
OVERDRIVE = SOURCE / "examples/overdrive"
needs_sound = unittest.skipUnless("#define HAVE_SNDFILE" in (BUILD / "config.h").read_text(), "no libsndfile")


def chunk(name, data, size=None):
    return name + struct.pack("<I", len(data) if size is None else size) + data + bytes(len(data) % 2)


def wav(signal, kind="f4", rate=RATE, extensible=False, extra=b"", size=None):
    """`kind` is f4, f8, or i and the bytes of an integer."""
    width, tag, n_channels = int(kind[1]), 3 if kind[0] == "f" else 1, signal.shape[1]
    if tag == 3:
        data = signal.astype(kind).tobytes()
    else:
        whole = (signal * 2.0**31).astype("<i4").reshape(-1, 1).view("uint8")[:, 4 - width :]
        data = (whole ^ np.uint8(128 if width == 1 else 0)).tobytes()
    frame = width * n_channels
    head = struct.pack("<HHIIHH", 0xFFFE if extensible else tag, n_channels, rate, rate * frame, frame, 8 * width)
    if extensible:
        head += struct.pack("<HHII", 22, 8 * width, 0, tag) + bytes.fromhex("00001000800000aa00389b71")
    body = b"WAVE" + extra + chunk(b"fmt ", head) + extra + chunk(b"data", data, size) + (b"" if size else extra)
    return chunk(b"RIFF", body, size)


def reference_overdrive(signal, drive):
    """The example as plain requests on whole windows, which shares nothing with streams."""
    with Daemon({"models": {"m": {"path": str(OVERDRIVE / "overdrive.onnx")}}}) as daemon:
        return daemon.infer("m", np.pad(signal, (63, 0))[None, None], np.float32([drive]))[0].ravel()


class Files(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        peak = [node("ReduceMax", ["x"], ["y"], keepdims=0, axes=[1])]
        pcm = [node("Neg", ["x"], ["y"])]
        files = FILES | {
            "peak.onnx": model(peak, {"x": ("float32", [1, BLOCK])}, {"y": ("float32", [1])}),
            "pcm.onnx": model(pcm, {"x": ("int16", [1, BLOCK])}, {"y": ("int16", [1, BLOCK])}),
            "interleaved.onnx": affine(shape=[1, "time", 2]),
        }
        models = {"mono": echo_config(), "stereo": echo_config(2), "sums": sums_config()}
        models["slow"] = {"path": "same.onnx", "audio": {"rate": 16000, "block": 256}}
        echo = {"path": "echo.onnx", "controls": {"gain": 2}, "audio": {"history": 3}}
        stages = [{"stft": {"size": 4 * BLOCK}}, {"istft": {}}, echo]
        models["late"] = {"audio": {"rate": RATE, "block": BLOCK}, "pipeline": stages}
        for name in "peak", "pcm", "interleaved":
            models[name] = {"path": f"{name}.onnx", "audio": {"rate": RATE, "block": BLOCK}}
        cls.daemon = stack.enter_context(Daemon({"workers": 1, "models": models}, files))
        cls.out = cls.daemon.dir / "out.wav"

    def play(self, name, data, *words):
        self.daemon.ctl("stream", name, self.daemon.write("in.wav", data), "--out", self.out, *words)
        return read_wav(self.out)

    def save(self, name, array):
        np.save(self.daemon.dir / name, array)
        return self.daemon.dir / name

    @needs_sound
    def test_every_form_of_wav_gives_the_same(self):
        forms = {kind: wav(MONO, kind) for kind in ("i1", "i2", "i3", "i4", "f4", "f8")}
        forms["extensible"] = wav(MONO, "i3", extensible=True)
        forms["more chunks"] = wav(MONO, "i2", extra=chunk(b"JUNK", b"odd") + chunk(b"LIST", b"INFO"))
        forms["from a pipe, with no size"] = wav(MONO, "i2", size=0xFFFFFFFF)
        big_endian = (MONO * 32768).astype(">i2").tobytes()
        forms["Sun audio"] = struct.pack(">4s5I", b".snd", 24, len(big_endian), 3, RATE, 1) + big_endian
        for name, data in forms.items():
            with self.subTest(name):
                assert_allclose(self.play("mono", data), echoed(MONO), atol=1e-6)

    @needs_sound
    def test_a_wav_that_is_cut_short_plays_with_a_warning(self):
        for data, n_frames in (wav(MONO)[:-40], len(MONO) - 10), (wav(MONO, size=0x7FFFF000), len(MONO)):
            words = ["stream", "mono", self.daemon.write("in.wav", data), "--out", self.out]
            warning = run("xnnctl", "--socket", self.daemon.socket, *words).stderr
            self.assertEqual("in.wav is cut short" in warning, n_frames < len(MONO))
            assert_allclose(read_wav(self.out), echoed(MONO[:n_frames]), atol=1e-6)

    @needs_sound
    def test_sizes_that_were_never_brought_up_to_date_lose_no_sample(self):
        quiet_start = np.concatenate([0 * MONO[:8], MONO])
        for signal in MONO, quiet_start:
            for kind in "i1", "i2", "i3", "f4":
                whole, width = wav(signal, kind), int(kind[1])
                data = whole[44 : 44 + width * len(signal)]
                for riff_size, n_frames in (0, 0), (36, 0), (36 + 4 * width, 4), (len(whole) - 8, 100):
                    with self.subTest(kind=kind, riff_size=riff_size):
                        head = chunk(b"RIFF", b"", riff_size) + whole[8:36] + chunk(b"data", b"", n_frames * width)
                        assert_allclose(self.play("mono", head + data), echoed(signal), atol=1e-6)

    @needs_sound
    def test_nor_do_those_of_rf64(self):
        whole = wav(MONO)
        for n_frames in 0, 4, len(MONO):
            sizes = chunk(b"ds64", struct.pack("<QQQI", 72 + 4 * n_frames, 4 * n_frames, n_frames, 0))
            head = chunk(b"RF64", b"", 2**32 - 1) + b"WAVE" + sizes + whole[12:36] + chunk(b"data", b"", 2**32 - 1)
            assert_allclose(self.play("mono", head + whole[44:]), echoed(MONO), atol=1e-6)

    @needs_sound
    def test_nor_do_those_of_rifx_and_aiff(self):
        samples = (MONO * 32768).astype(">i2").tobytes()
        exponent = RATE.bit_length() - 1
        rifx = b"RIFX" + struct.pack(">I8sIHHIIHH4sI", 44, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", 8)
        aiff = b"FORM" + struct.pack(">I8sIHIH", 54, b"AIFFCOMM", 18, 1, 4, 16)
        aiff += struct.pack(">HQ4sI8x", 16383 + exponent, RATE << (63 - exponent), b"SSND", 16)
        for head in rifx, aiff:
            assert_allclose(self.play("mono", head + samples), echoed(MONO), atol=1e-6)

    @needs_sound
    def test_what_follows_the_samples_is_not_played(self):
        odd = wav(MONO, "i1")
        for data in odd + b"TAG" + bytes(125), odd + chunk(b"id3 ", b"ID3"), odd[:-1] + chunk(b"cue ", bytes(4)):
            assert_allclose(self.play("mono", data), echoed(MONO), atol=1e-6)

    @needs_sound
    def test_any_length_comes_back_as_long(self):
        for length in 0, 4, BLOCK, BLOCK + 1:
            assert_allclose(self.play("mono", wav(MONO[:length])), echoed(MONO[:length]), atol=1e-6)

    @needs_sound
    def test_channels_have_their_own_state_and_mono_goes_to_all(self):
        assert_allclose(
            self.play("stereo", wav(SIGNAL), "--set=gain=1", "--set", "gain=3"), echoed(SIGNAL, 3), atol=1e-6
        )
        assert_allclose(self.play("stereo", wav(MONO)), echoed(SIGNAL[:, [0, 0]]), atol=1e-6)
        assert_allclose(self.play("interleaved", wav(SIGNAL)), 2 * SIGNAL + 1, atol=1e-6)

    @needs_sound
    def test_integer_samples_are_pcm(self):
        assert_array_equal(self.play("pcm", wav(MONO)), -MONO)

    @needs_sound
    def test_a_sound_comes_from_standard_input_and_may_be_its_own_output(self):
        path = self.daemon.write("out.wav", wav(MONO))
        with open(path, "rb") as file:
            self.daemon.ctl("stream", "mono", "-", "--out", self.out, stdin=file)
        self.daemon.ctl("stream", "mono", self.out, "--out", self.out)
        assert_allclose(read_wav(self.out), echoed(echoed(MONO)), atol=1e-5)

    @needs_sound
    def test_a_folder_gets_a_row_per_block(self):
        folder = self.daemon.dir / "peaks"
        self.daemon.ctl("stream", "peak", self.daemon.write("in.wav", wav(MONO)), "--out", folder)
        assert_array_equal(np.load(folder / "0.npy"), np.pad(MONO.ravel(), (0, BLOCK - 9)).reshape(6, 1, -1).max(2))

    @needs_sound
    def test_refusals_name_the_fix_and_leave_the_output_alone(self):
        short = self.save("short.npy", np.ones((2, 1), "float32"))
        self.out.write_bytes(b"precious")
        for name, data, words, message in [
            ("mono", wav(MONO, rate=500), [], "in.wav: cannot convert between 500 and 48000 Hz"),
            ("stereo", wav(np.tile(MONO, 3)), [], "has 3 channels, but the model takes 2"),
            ("mono", wav(MONO)[:30], [], "in.wav: cannot read it as sound"),
            ("mono", b"version https://git-lfs.github.com/spec/v1\n", [], "Git LFS"),
            ("mono", b"", [], "empty"),
            ("mono", wav(MONO) * 2, [], "several WAV files"),
            ("mono", struct.pack(">4s5I", b".snd", 24, 0, 3, RATE, 1) + bytes(9000), [], "no sound in its 9024 bytes"),
            ("mono", wav(MONO), ["--set", "volume=1"], '"gain"'),
            ("mono", wav(MONO), ["--set", "gain=loud"], "not a number"),
            ("mono", wav(MONO), ["--set", "gain=0,5"], "2 values"),
            ("mono", wav(MONO), [f"gain={short}"], "longer than the 2 rows"),
            ("mono", wav(MONO), ["--set", "gain=1,tone=2"], "its own --set"),
            ("mono", b"\x89PNG\r\n\x1a\n" + bytes(64), [], "this is a picture"),
            ("mono", b"just some words", [], "expected a sound file"),
            ("sums", wav(MONO), [], '"audio" settings for this input'),
            ("peak", wav(MONO), [], "give --out a folder"),
        ]:
            with self.subTest(message):
                path = self.daemon.write("in.wav", data)
                self.assertIn(message, self.daemon.refusal("stream", name, path, "--out", self.out, *words))
        self.assertEqual(self.out.read_bytes(), b"precious")
        self.assertEqual(list(self.daemon.dir.glob("*.part")), [])

    @needs_sound
    def test_an_interrupted_run_leaves_the_old_output_and_nothing_else(self):
        words = ["--socket", self.daemon.socket, "stream", "mono", self.daemon.write("in.wav", wav(MONO))]
        self.out.write_bytes(b"precious")
        for number in SIGINT, SIGTERM, SIGHUP:
            # A stopped terminal holds xnnctl at its progress bar.
            terminal, other_end = pty.openpty()
            self.addCleanup(os.close, terminal)
            self.addCleanup(os.close, other_end)
            termios.tcflow(other_end, termios.TCOOFF)
            command = ["env", "--default-signal", BUILD / "xnnctl", *words, "--out", self.out]
            with subprocess.Popen(command, stderr=other_end) as process:
                try:
                    wait_until(lambda: list(self.daemon.dir.glob("*.part")), "the draft")
                finally:
                    process.send_signal(number)
            self.assertEqual(process.returncode, -number)
            self.assertEqual(list(self.daemon.dir.glob("*.part")), [])
            self.assertEqual(self.out.read_bytes(), b"precious")

    @needs_sound
    def test_a_mono_model_hears_the_mean_of_the_channels(self):
        assert_allclose(self.play("mono", wav(SIGNAL)), echoed(SIGNAL.mean(1, keepdims=True)), atol=1e-6)

    @needs_sound
    def test_a_tone_at_any_rate_comes_back_clean_and_in_time(self):
        for rate in 8000, 44100, 48000:
            tone = np.sin(2 * np.pi * 3000 * np.arange(9001) / rate).astype("float32")[:, None]
            path = self.daemon.write("tone.wav", wav(tone, rate=rate))
            report = self.daemon.json("stream", "slow", path, "--out", self.out)
            self.assertEqual(report["blocks"], -(-9001 * 16000 // (rate * 256)))
            self.assertEqual(struct.unpack_from("<I", self.out.read_bytes(), 24), (rate,))
            self.assertEqual(read_wav(self.out).shape, tone.shape)
            assert_allclose(read_wav(self.out)[500:-500], tone[500:-500], atol=1e-4)

    @needs_sound
    def test_a_models_latency_is_taken_out_of_a_sound_and_its_end_is_kept(self):
        gains = self.save("gains.npy", np.ones((6, 1), "float32"))
        assert_allclose(self.play("late", wav(MONO), f"gain={gains}"), echoed(MONO, 1), atol=1e-5)
        tone = np.sin(np.arange(4000) / 3).astype("float32")[:, None]
        heard = self.play("late", wav(tone, rate=44100), "--set=gain=1")
        before = np.sin((np.arange(4000) - 3 * 44100 / RATE) / 3)[:, None]
        assert_allclose(heard[300:-300], (tone + before / 2)[300:-300], atol=1e-4)

    def test_rows_come_in_any_form_and_outputs_keep_their_positions(self):
        for rows in ROWS, ROWS[:, 0], ROWS.astype(">f8"), np.asfortranarray(ROWS):
            assert_array_equal(self.daemon.infer("sums", rows, command="stream")[0], summed(ROWS))
        folder = self.daemon.dir / "sums"
        path = self.daemon.write("rows.json", json.dumps(ROWS.tolist()).encode("utf-16"))
        self.assertEqual(self.daemon.json("stream", "sums", path, "--out", folder)["blocks"], 12)
        self.assertEqual(os.listdir(folder), ["1.npy"])
        self.assertEqual(self.daemon.infer("sums", ROWS[:0], command="stream")[0].shape, (0, 1, 4))

    def test_infer_takes_several_files_for_a_model_with_state_only_if_they_are_independent(self):
        words = ["infer", "sums", self.save("first.npy", ROWS[0]), self.save("second.npy", ROWS[1])]
        self.assertRegex(self.daemon.refusal(*words), "xnnctl stream.*--independent")
        printed = self.daemon.ctl("--json", *words, "--independent").splitlines()
        got = [json.loads(line)["outputs"][1]["data"] for line in printed]
        self.assertEqual(got, [summed(ROWS[i : i + 1]).ravel().tolist() for i in range(2)])

    def test_a_control_is_one_value_or_a_row_per_block(self):
        blocks = SIGNAL[: 5 * BLOCK].reshape(5, BLOCK, 2).transpose(0, 2, 1)[:, :, None, None]
        for gain in np.float32([7]), np.arange(5, dtype="float32"):
            (got,) = self.daemon.infer("stereo", blocks, gain=gain, command="stream")
            want = echoed(SIGNAL[: 5 * BLOCK], np.repeat(np.resize(gain, 5), BLOCK)[:, None])
            assert_allclose(got[:, :, 0, 0].transpose(0, 2, 1).reshape(-1, 2), want, atol=1e-5)

    def test_wrong_arrays_are_refused(self):
        rows, folder = self.save("rows.npy", ROWS), self.daemon.dir / "none"
        self.assertIn("[?, 1, 1, 64]", self.daemon.refusal("stream", "mono", rows, "--out", folder))
        self.assertIn("state", self.daemon.refusal("stream", "sums", rows, f"a={rows}", "--out", folder))
        self.daemon.ctl("stream", "sums", rows, status=2)
        self.daemon.ctl("stream", "sums", rows, "--out", self.daemon.dir / "out.flac", status=2)
        self.assertIn('no control "a"', self.daemon.refusal("stream", "sums", rows, "--out", folder, "--set", "a=1"))
        taken = self.daemon.write("taken", b"")
        self.assertIn(f"{taken}: Not a directory", self.daemon.refusal("stream", "sums", rows, "--out", taken))

    def test_a_terminal_gets_a_progress_bar(self):
        words = [
            "--socket",
            self.daemon.socket,
            "stream",
            "sums",
            self.save("rows.npy", ROWS),
            "--out",
            self.daemon.dir,
        ]
        self.assertEqual(run("xnnctl", *words).stderr, "")
        terminal, other_end = pty.openpty()
        subprocess.run([BUILD / "xnnctl", *words], stderr=other_end, stdout=subprocess.DEVNULL, check=True)
        self.assertIn(b"[###", os.read(terminal, 4096))
        os.close(terminal)
        os.close(other_end)

    def test_bench_takes_noise_a_block_or_a_stack(self):
        for words in ["stereo"], ["sums", self.save("row.npy", ROWS[0])], ["sums", self.save("rows.npy", ROWS)]:
            result = self.daemon.json("bench", *words, "--via", "stream", "--requests", 50, "--clients", 2)
            self.assertEqual((result["requests"], result["errors"]), (50, 0))
            self.assertTrue(0 < result["compute_p50_us"] < result["max_us"])

    def test_bench_reads_its_files_once_for_all_clients(self):
        words = ["--via", "stream", "--requests", 6, "--clients", 3]
        self.assertIn("6, 0 failed", self.daemon.ctl("bench", "sums", "-", *words, input=str(ROWS.tolist())))
        if "#define HAVE_SNDFILE" in (BUILD / "config.h").read_text():
            self.assertIn(
                "6, 0 failed", self.daemon.ctl("bench", "mono", self.daemon.write("short", wav(MONO[:9])), *words)
            )


class Overdrive(unittest.TestCase):
    def test_both_examples_give_the_offline_result_and_the_knob_adds_harmonics(self):
        tone = (0.2 * np.sin(2 * np.pi * 500 * np.arange(4800) / RATE)).astype("float32")
        clean, driven = (reference_overdrive(tone, drive) for drive in (0, 1))
        third_harmonic = [(s := np.abs(np.fft.rfft(signal[960:])))[120] / s[40] for signal in (clean, driven)]
        self.assertTrue(third_harmonic[0] < 0.03 and third_harmonic[1] > 0.15, third_harmonic)

        def pipe(name, *words, **options):
            command = [BUILD / "examples/overdrive" / name, *words]
            done = subprocess.run(command, input=tone.tobytes(), capture_output=True, check=True, **options)
            return np.frombuffer(done.stdout, "float32"), done.stderr

        # The knob is turned from its starting value, which reaches the layers' pasts only as they fill again.
        assert_allclose(pipe("in-process", OVERDRIVE / "overdrive.onnx", "1")[0][63:], driven[63:], atol=1e-5)
        files = {"overdrive.onnx": (OVERDRIVE / "overdrive.onnx").read_bytes()}
        self.assertEqual(code_blocks("streams.md", "json")[0], (OVERDRIVE / "xnnd.json").read_text())
        with Daemon((OVERDRIVE / "xnnd.json").read_bytes(), files) as daemon:
            got, message = pipe("via-daemon", "1", env=os.environ | {"XNND_SOCKET": str(daemon.socket)})
        self.assertEqual(message, b"latency: 327 frames\n")
        assert_allclose(got[327 + 63 :], driven[63:-327], atol=1e-5)


if __name__ == "__main__":
    unittest.main()

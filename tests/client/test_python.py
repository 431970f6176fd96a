"""The Python package, its docs page and its example."""

import json
import mmap
import re
import signal
import sys
import unittest
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.daemon import SOURCE, TIMEOUT, Daemon
from support.examples import code_blocks, digits_daemon, run_as_user
from support.long_work import long_run, rows
from support.onnx_writer import affine, identity, model, node

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd  # noqa: E402

ROW = ("float32", [1, 2])
TOTAL = model(
    [node("Add", ["x", "sum"], ["y"]), node("Identity", ["y"], ["next"])],
    {"x": ROW, "sum": ROW},
    {"y": ROW, "next": ROW},
)
# In place of a voice detector: is the window loud?
LOUD = model(
    [node("Abs", ["x"], ["a"]), node("ReduceMax", ["a"], ["y"], axes=[1])],
    {"x": ("float32", [1, "n"])},
    {"y": ("float32", [1, 1])},
)


class Package(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {
            "echo": identity(("float32", ["a", "b"]), ("int32", [])),
            "total": TOTAL,
            "vad": LOUD,
            "denoiser": identity(("float32", [1, 257, 1, 2])),
            "broken": b"nonsense",
        }
        models = {name: {"path": name} for name in files}
        models["total"]["state"] = {"next": "sum"}
        example = json.loads((SOURCE / "examples/denoise/xnnd.json").read_text())
        models["vad"]["audio"] = example["models"]["vad"]["audio"]
        cls.daemon = cls.enterClassContext(digits_daemon(models, files))
        cls.client = cls.enterClassContext(xnnd.Client(cls.daemon.socket))

    def test_arrays_of_any_layout_arrive(self):
        x = np.arange(600 * 500, dtype=np.float32).reshape(600, 500)
        views = [x, x.T, x[::-2, ::3], x[:, :1], x[:1, ::2], x[:0], x.astype(">f4"), np.broadcast_to(x[0, 1], (3, 1))]
        for view in [*views, x.astype(np.float64), x.astype(">f8"), [[1, 2]]]:
            outputs = self.client.infer("echo", 7, x0=view)
            assert_array_equal(outputs["y0"], np.asarray(view, np.float32), strict=True)
            assert_array_equal(outputs[1], np.array(7, np.int32), strict=True)
        self.assertEqual(list(outputs), ["y0", "y1"])
        outputs[0][...] = 0  # results are the caller's to change

    def test_errors_carry_the_daemons_message(self):
        reason = self.client.models()["broken"]["error"]
        self.assertRaisesRegex(xnnd.ModelFailed, re.escape(reason), self.client.wait, "broken")
        self.assertRaisesRegex(xnnd.NotFound, "nobody", self.client.infer, "nobody")
        self.assertRaisesRegex(xnnd.Invalid, "int32", self.client.infer, "echo", [[1]], 0.5)
        self.assertRaisesRegex(xnnd.Invalid, "cannot hold", self.client.infer, "echo", [[1]], 2**31)
        # Like a framework's tensor, it is not numpy's, but has a type that is not ours to change.
        integers = memoryview(np.ones((1, 1), np.int64))
        self.assertRaisesRegex(xnnd.Invalid, "float32", self.client.infer, "echo", integers, 0)
        self.assertRaisesRegex(xnnd.Invalid, "array of numbers", self.client.infer, "echo", "text")
        with xnnd.Client(self.daemon.dir / "nothing", timeout=0.02) as lost:
            self.assertRaisesRegex(xnnd.Unavailable, "no daemon listens", lost.stats)
            self.assertRaises(xnnd.Timeout, lost.wait)

    def test_models_are_described(self):
        (picture,) = self.client.describe("digits").inputs
        self.assertEqual((picture.name, picture.dtype, picture.shape), ("picture", "float32", (-1, 1, 8, 8)))
        self.assertEqual([port.role for port in self.client.describe("total").inputs], ["free", "state"])
        self.assertEqual(self.client.describe("vad").audio.history, 64)
        self.assertEqual(self.client.stats()["models"]["digits"]["sharing"], "disabled")

    def test_infer_warns_that_it_keeps_no_state(self):
        for _ in range(2):
            with self.assertWarnsRegex(xnnd.StatefulWarning, "stream"):
                assert_array_equal(self.client.infer("total", [[1, 2]])["y"], [[1, 2]])

    def test_each_stream_has_its_own_state(self):
        with self.client.stream("total") as a, self.client.stream("total") as b:
            sums = [stream.step(x=[[1, 2]])["y"][0, 1] for stream in (a, a, b, a)]
        self.assertEqual(sums, [2, 4, 2, 6])
        self.assertRaises(xnnd.Unavailable, a.step, [[1, 2]])

    def test_threads_that_share_a_client_get_their_own_answers(self):
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda i: self.client.infer("echo", [[0]], i)[1].item(), range(100))
        self.assertEqual(list(answers), list(range(100)))

    def test_a_client_outlives_a_stall_and_a_restart(self):
        x = np.ones((1, 4), np.float32)
        with Daemon({"models": {"m": {"path": "m"}}}, {"m": affine()}) as daemon, xnnd.Client(daemon.socket) as client:
            daemon.process.send_signal(signal.SIGSTOP)
            client.timeout = 0.01
            self.assertRaises(xnnd.Timeout, client.infer, "m", 0 * x)
            daemon.process.send_signal(signal.SIGCONT)
            client.timeout = None
            assert_array_equal(client.infer("m", x)[0], 3 * x)
            daemon.stop(signal.SIGKILL)
            daemon.start()
            assert_array_equal(client.infer("m", x)[0], 3 * x)

    def test_a_patient_client_waits_for_a_daemon_that_is_away_or_dies_during_its_call(self):
        x = rows(128)
        with Daemon({"models": {"m": {"path": "m"}}}, {"m": long_run(2)}) as daemon, ThreadPoolExecutor(1) as pool:
            client = self.enterContext(xnnd.Client(daemon.socket, patience=TIMEOUT))
            for how in signal.SIGTERM, signal.SIGKILL:
                assert_array_equal(client.infer("m", x)[0], x)
                if how == signal.SIGKILL:
                    daemon.process.send_signal(signal.SIGSTOP)
                    answer = pool.submit(client.infer, "m", -x)
                daemon.stop(how)
                if how == signal.SIGTERM:
                    self.assertRaises(xnnd.Unavailable, xnnd.Client(daemon.socket, patience=0.02).stats)
                    answer = pool.submit(client.infer, "m", -x)
                daemon.start()
                assert_array_equal(answer.result()[0], -x)

    def test_large_tensors_go_through_shared_memory_and_results_stay_the_callers(self):
        with xnnd.Client(self.daemon.socket) as client:
            sent = [np.full((count, 256), count, np.float32) for count in (100, 100, 1000, 1, 999, 64)]
            results = [client.infer("echo", x, 0)[0] for x in sent]
            self.assertIn("xnnd-tensors", Path("/proc/self/maps").read_text())
            for x, result in zip(sent, results, strict=True):
                assert_array_equal(result, x, strict=True)
            client._connection._mapping.memory.madvise(mmap.MADV_REMOVE)  # as the daemon does to an idle one
            assert_array_equal(client.infer("echo", sent[0], 0)[0], sent[0])

    def test_a_large_mapping_is_little_more_than_its_tensors(self):
        with xnnd.Client(self.daemon.socket) as client:
            x = np.zeros((24 << 10, 256), np.float32)
            client.infer("echo", x, 0)
            self.assertIn(client._connection._mapping.size - x.nbytes, range(3 << 20))

    def test_the_docs_print_what_they_say(self):
        code = "".join(code_blocks("python.md", "python"))
        printed = run_as_user(self.daemon, sys.executable, "-W", "error", "-c", code)
        self.assertEqual(printed.splitlines(), re.findall(r"print\(.*  # (.*)", code))

    def test_the_example_rebuilds_the_signal_and_finds_the_loud_part(self):
        samples = np.random.default_rng(0).integers(-1000, 1000, 9001).astype("<i2")
        samples[3200:6000] *= 30
        with wave.open(str(self.daemon.dir / "noisy.wav"), "w") as sink:
            sink.setparams((1, 2, 16000, 0, "NONE", ""))
            sink.writeframes(samples.tobytes())
        printed = run_as_user(self.daemon, sys.executable, "examples/denoise/denoise.py", "noisy.wav", "clean.wav")
        self.assertEqual(printed, "speech from 0.19 s to 0.38 s\n")
        with wave.open(str(self.daemon.dir / "clean.wav")) as source:
            assert_allclose(np.frombuffer(source.readframes(10**6), "<i2"), samples, atol=1)

    def test_the_example_says_how_to_convert_other_sounds(self):
        command = [sys.executable, "examples/denoise/denoise.py", self.daemon.write("a.flac", b"fLaC" * 9), "out.wav"]
        self.assertRaisesRegex(AssertionError, "status 1: .*sox .*a.flac -r 16000", run_as_user, self.daemon, *command)


if __name__ == "__main__":
    unittest.main()

"""Both ends of a stream under RealtimeSanitizer, which aborts at a lock, a heap call or a system call."""

import json
import os
import unittest
from pathlib import Path

from support.daemon import BUILD, SOURCE, Daemon, run
from support.stream_models import FILES, echo_config, sums_config

OVERDRIVE = json.loads((SOURCE / "examples/overdrive/xnnd.json").read_text())["models"]["overdrive"]
OVERDRIVE["path"] = str(SOURCE / "examples/overdrive/overdrive.onnx")


def serve(model):
    daemon = Daemon({"workers": 1, "models": {"m": model}}, FILES)
    daemon.command[0] = BUILD / "tests/realtime/rtsan-xnnd"
    return daemon


def play(daemon, n_blocks, *words, may_wake=True, status=0):
    """FUTEX_WAKE is the one call that libxnnd may make, and its only use of syscall() outside a blocking wait."""
    allowed = daemon.write("allowed", b"function-name-matches:syscall\n" if may_wake else b"")
    env = os.environ | {"RTSAN_OPTIONS": f"suppressions={allowed}"}
    return run("tests/realtime/rtsan-host", daemon.socket, "m", n_blocks, *words, env=env, status=status)


class Clean(unittest.TestCase):
    def test_a_real_time_thread_and_its_client(self):
        for model in OVERDRIVE, echo_config(2, realtime={}), sums_config(realtime={}):
            with self.subTest(model["path"]), serve(model) as daemon:
                play(daemon, 100_000)

    def test_a_pipeline_at_another_rate(self):
        echo = {"path": "echo.onnx", "controls": {"gain": 2}, "audio": {"history": 3}}
        stages = [{"stft": {"size": 256}}, {"magnitude": {}}, {"mask": {}}, {"istft": {}}, echo]
        with serve({"audio": {"rate": 22050, "block": 64}, "pipeline": stages, "realtime": {}}) as daemon:
            play(daemon, 10_000)

    def test_workers_without_locks(self):
        for sharing in "disabled", "per_worker":
            with self.subTest(sharing), serve(echo_config(sharing=sharing)) as daemon:
                play(daemon, 10_000)

    def test_polling_needs_no_system_call_at_all(self):
        with serve(OVERDRIVE | {"realtime": {"poll_us": 1_000_000}}) as daemon:
            play(daemon, 5_000, may_wake=False)

    @unittest.skipUnless(os.environ.get("XNND_MODELS"), "no folder of models was given")
    def test_published_models(self):
        folder = Path(os.environ["XNND_MODELS"]).resolve()
        for entry in json.loads((folder / "manifest.json").read_text()):
            case = entry["cases"].get("audio") or entry["cases"].get("stream")
            if case:
                model = {"path": str(folder / entry["name"] / entry["file"]), "realtime": {}, **case["config"]}
                with self.subTest(entry["name"]), serve(model) as daemon:
                    play(daemon, 50)


class NegativeControls(unittest.TestCase):
    def test_a_heap_call_in_the_callback_is_caught(self):
        with serve(OVERDRIVE) as daemon:
            self.assertIn("unsafe function `malloc`", play(daemon, 1000, "allocate", status=43).stderr)

    def test_a_wake_up_is_caught_unless_it_is_allowed(self):
        with serve(OVERDRIVE) as daemon:
            self.assertIn("unsafe function `syscall`", play(daemon, 100_000, may_wake=False, status=43).stderr)

    def test_a_lock_in_the_daemon_is_caught(self):
        with self.assertRaisesRegex(AssertionError, "status 43(.|\n)*unsafe function `pthread_mutex_"):
            with serve(echo_config(sharing="per_model")) as daemon:
                play(daemon, 1000, status=None)


if __name__ == "__main__":
    unittest.main()

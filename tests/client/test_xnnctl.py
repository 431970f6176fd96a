"""xnnctl's commands, the C library's example, and the demo."""

import json
import os
import re
import resource
import signal
import subprocess
import unittest
from contextlib import contextmanager

import numpy as np
from numpy.testing import assert_array_equal
from support import onnx_writer as onnx
from support.daemon import BUILD, SOURCE, TIMEOUT, Daemon, run
from support.examples import code_blocks, digits_daemon, run_as_user, run_shell_blocks
from support.stream_wire import Stepped

needs_pictures = unittest.skipUnless("#define HAVE_STB" in (BUILD / "config.h").read_text(), "built without stb")
PAIR = ("float32", [2])
FILTER = onnx.model(
    [onnx.node("Conv", ["x", "w"], ["y"])],
    {"x": ("float32", [1, 1, "n"])},
    {"y": ("float32", [1, 1, "m"])},
    {"w": np.ones((1, 1, 5), "f4")},
)


@contextmanager
def watch(daemon, model):
    """The model's row in each of top's views, by heading."""
    words = ["--socket", daemon.socket, "top", "--interval", "0.01", "--count", str(100 * TIMEOUT)]
    with subprocess.Popen([BUILD / "xnnctl", *words], stdout=subprocess.PIPE, text=True) as top:
        lines = (re.split(r"  +", line.strip()) for line in top.stdout)
        headings = next(cells for cells in lines if cells[0] == "MODEL")
        try:
            yield (dict(zip(headings, cells, strict=True)) for cells in lines if cells[0] == model)
        finally:
            top.kill()


def with_external_weights(location):
    """y = x + w, where w is in another file."""
    entry = onnx.field(1, "location") + onnx.field(2, location)
    weights = onnx.field(1, 2) + onnx.field(2, 1) + onnx.field(8, "w") + onnx.field(13, entry) + onnx.field(14, 1)
    graph = onnx.field(1, onnx.node("Add", ["x", "w"], ["y"])) + onnx.field(5, weights)
    graph += onnx.field(11, onnx.port("x", *PAIR)) + onnx.field(12, onnx.port("y", *PAIR))
    return onnx.field(1, 8) + onnx.field(7, graph) + onnx.field(8, onnx.field(2, 17))


class Commands(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        files = {"two": onnx.identity(PAIR, PAIR), "one": onnx.affine(), "timed": onnx.affine(), "broken": b"nonsense"}
        models = {name: {"path": name} for name in files}
        models["timed"]["sharing"] = "per_model"
        files["filter"] = FILTER
        models |= {"open": {"path": "filter"}, "filter": {"path": "filter", "audio": {"block": 4, "history": 4}}}
        cls.daemon = cls.enterClassContext(digits_daemon(models, files))
        cls.a, cls.b = cls.daemon.write("a=1.json", b"[1, 2]"), cls.daemon.write("b.json", b"[3, 4]")

    def test_wrong_usage_is_status_2(self):
        lines = ["", "frob", "info", "info a b", "load m", "stats --top 1", "stats --json=no", "--json top"]
        lines += ["infer m --top 0", "infer m --top=", "infer m --out", "infer m --out y.npy", "infer m --out -"]
        lines += ["infer m --to 1", "wait --timeout 1,5", "bench m --via pigeon", "bench m --requests 1x"]
        lines += ["--hel", "--vers"]
        for line in lines:
            with self.subTest(line):
                done = run("xnnctl", "--socket", self.daemon.socket, *line.split(), status=2)
                self.assertRegex(done.stderr, r"^xnnctl: .+\n(Usage|Try)")
        self.assertIn("--json takes no value", run("xnnctl", "stats", "--json=no", status=2).stderr)
        self.assertIn("unload MODEL", run("xnnctl", "--help").stdout)

    def test_files_go_by_name_position_or_order(self):
        for words in ([self.a, self.b], [f"x1={self.b}", self.a], [self.b, f"0={self.a}"]):
            outputs = self.daemon.json("infer", "two", *words)["outputs"]
            self.assertEqual([output["data"] for output in outputs], [[1, 2], [3, 4]])
        self.assertIn('output 1 "y1": float32[2]\n  3 4\n', self.daemon.ctl("infer", "two", self.a, self.b))

    def test_several_files_make_several_requests(self):
        out = self.daemon.dir / "several"
        printed = self.daemon.ctl("infer", "two", self.b, self.a, f"x0={self.a}", f"--out={out}", "--json")
        self.assertEqual([json.loads(line)["file"] for line in printed.splitlines()], [str(self.b), str(self.a)])
        self.assertEqual([np.load(out / f"{i}/1.npy").tolist() for i in range(2)], [[3, 4], [1, 2]])

    def test_a_reused_folder_holds_the_new_result_alone(self):
        out = self.daemon.write("reused/notes.txt", b"mine").parent
        row = self.daemon.write("row.json", b"[1, 2, 3, 4]")
        for words, names in [
            (["two", self.a, self.b], "0.npy 1.npy"),
            (["one", row, row, row], "0 0/0.npy 1 1/0.npy 2 2/0.npy"),
            (["one", row, row], "0 0/0.npy 1 1/0.npy"),
            (["one", row], "0.npy"),
        ]:
            self.daemon.ctl("infer", *words, "--out", out)
            found = sorted(str(path.relative_to(out)) for path in out.rglob("*"))
            self.assertEqual(found, [*names.split(), "notes.txt"])
        np.save(out / "1.npy", [7])
        self.assertIn("1.npy would pass for", self.daemon.refusal("infer", "one", row, "--out", out))
        self.assertEqual((sorted(os.listdir(out)), np.load(out / "1.npy")), (["0.npy", "1.npy", "notes.txt"], [7]))

    def test_a_failed_write_keeps_the_earlier_result(self):
        out = self.daemon.dir / "full"
        self.daemon.ctl("infer", "two", self.a, self.b, "--out", out)
        before = {path: path.read_bytes() for path in out.iterdir()}
        for action, status in (signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ):

            def limit(action=action):
                signal.signal(signal.SIGXFSZ, action)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

            self.daemon.ctl("infer", "two", self.b, self.a, "--out", out, preexec_fn=limit, status=status)
            self.assertEqual({path: path.read_bytes() for path in out.iterdir()}, before)

    def test_failures_say_what_was_expected(self):
        cases = {
            'it has "x0", "x1"': ["two", f"z={self.a}"],
            "given twice": ["two", f"x0={self.a}", f"0={self.a}"],
            "no free input left": ["two", self.a, self.a, self.b],
            "x1": ["two", self.a],
            "nothing.npy: No such file": ["one", self.daemon.dir / "nothing.npy"],
            "Not a directory": ["two", self.a, self.b, "--out", self.b / "out"],
            "nobody": ["nobody", self.a],
        }
        for cause, words in cases.items():
            with self.subTest(cause):
                self.assertIn(cause, self.daemon.refusal("infer", *words))

    def test_a_failed_model_is_listed_and_fails_wait(self):
        reason = self.daemon.json("models")["models"]["broken"]["error"]
        self.assertIn(reason, self.daemon.ctl("models"))
        self.assertIn(reason, self.daemon.refusal("wait", "one", "broken"))

    def test_info_lists_the_tensors(self):
        self.assertRegex(
            self.daemon.ctl("info", "digits"), r"(?s)10 classes.*input 0 +picture +float32 +\[\?, 1, 8, 8\]"
        )

    def test_bench_sends_as_many_requests_as_it_reports(self):
        result = self.daemon.json("bench", "timed", "--requests", 101, "--clients", 3)
        self.assertEqual((result["requests"], result["errors"]), (101, 0))
        self.assertTrue(0 < result["compute_p50_us"] < result["p50_us"] <= result["p99_us"] <= result["max_us"], result)
        self.assertLessEqual(result["per_second"], 3 * 2e6 / result["p50_us"])
        self.assertRegex(self.daemon.ctl("stats"), r"timed +per_model +101 +0 ")

    def test_bench_makes_noise_as_long_as_an_audio_window(self):
        self.assertEqual(self.daemon.json("bench", "filter", "--requests", 2)["errors"], 0)
        for via in "socket", "stream":
            self.assertIn("give input files", self.daemon.refusal("bench", "open", "--requests", 2, "--via", via))

    def test_top_shows_what_happens_between_two_looks(self):
        with watch(self.daemon, "one") as rows:
            self.assertEqual(next(rows)["PER SECOND"], "0.0")
            self.daemon.ctl("bench", "one", "--requests", 50)
            self.assertTrue(any(row["COMPUTE"] != "0 us" for row in rows))
        self.assertRegex(self.daemon.ctl("top", "--interval", 0.01, "--count", 1), r"(?s)LOCK WAIT.*digits.*worker 0")

    def test_top_counts_a_streams_blocks_once(self):
        with Stepped(self.daemon.socket, "one") as stream, watch(self.daemon, "one") as rows:
            rates = (float(row["PER SECOND"]) for row in rows)
            self.assertEqual(next(rates), 0)
            stream.step(np.ones((1, 4), "f4"))
            self.assertTrue(any(rates))
            self.assertEqual(next(rates), 0)

    def test_the_manual_has_the_options_that_help_has(self):
        for program, page in ("xnnctl", "xnnctl.1"), ("xnnd", "xnnd.8"), ("xnnd-jack", "xnnd-jack.1"):
            if (BUILD / program).exists():
                manual = (SOURCE / "docs/man" / page).read_text().replace("\\-", "-")
                options = [set(re.findall(r"--[a-z]+", text)) for text in (manual, run(program, "--help").stdout)]
                self.assertEqual(*options, page)

    def test_load_passes_the_external_data_that_a_model_names(self):
        location = "data/" + "w" * 200
        self.daemon.write(f"new/{location}", np.float32([10, 20]).tobytes())
        self.daemon.write("new/m.onnx", with_external_weights(location))
        self.assertEqual(self.daemon.ctl("load", "new", "m.onnx", cwd=self.daemon.dir / "new"), "loaded new\n")
        assert_array_equal(self.daemon.infer("new", np.float32([1, 2]))[0], [11, 22])
        self.assertEqual(self.daemon.json("unload", "new")["unloaded"], ["new"])
        self.assertIn("not a regular file", self.daemon.refusal("load", "new", self.daemon.dir))

    def test_the_socket_comes_from_the_environment(self):
        (self.daemon.dir / "xnnd").mkdir()
        (self.daemon.dir / "xnnd/xnnd.sock").symlink_to(self.daemon.socket)
        for socket in (self.daemon.socket, self.daemon.dir / "stale"):
            env = os.environ | {"XNND_SOCKET": str(socket), "XDG_RUNTIME_DIR": str(self.daemon.dir)}
            self.assertIn("digits", run("xnnctl", "models", env=env).stdout)

    @needs_pictures
    def test_the_docs_commands_run(self):
        self.assertRegex(run_shell_blocks(self.daemon, "commands.md"), r"(?s)\d  one\n.*unloaded spare")
        self.assertEqual(np.load(self.daemon.dir / "results/0.npy").argmax(), 7)

    def test_the_docs_c_example_runs(self):
        self.assertEqual(code_blocks("c-library.md", "c")[0], (SOURCE / "examples/infer.c").read_text())
        self.assertRegex(run_as_user(self.daemon, BUILD / "examples/infer"), r"score of (0\.[5-9]|1\.0)")


class Restarts(unittest.TestCase):
    def test_wait_outlasts_a_stale_socket(self):
        with Daemon({"models": {"m": {"path": "m"}}}, {"m": onnx.affine()}) as daemon:
            daemon.stop(signal.SIGKILL)
            self.assertIn("no daemon listens", daemon.refusal("models"))
            self.assertIn("timed out", daemon.refusal("wait", "--timeout", 0.05))
            with subprocess.Popen(
                [BUILD / "xnnctl", "--socket", daemon.socket, "wait", "m", "--timeout", "60"]
            ) as wait:
                daemon.start()
            self.assertEqual(wait.returncode, 0)


class Demo(unittest.TestCase):
    @needs_pictures
    def test_it_reads_the_digits_and_shows_which_policies_lock(self):
        printed = run(SOURCE / "scripts/demo", "--no-build", env=os.environ | {"XNND_BUILD": str(BUILD)}).stdout
        self.assertRegex(printed, r"seven.png:\n[.\d]+  seven\n")
        rows = re.findall(r"^(\w+) +(\d+) +\d+ KiB +2000 +(\d+) ", printed, re.M)
        want = [("disabled", 16, False), ("per_model", 4, True), ("global", 1, True), ("per_worker", 4, False)]
        self.assertEqual([(policy, int(count), locks != "0") for policy, count, locks in rows], want)


if __name__ == "__main__":
    unittest.main()

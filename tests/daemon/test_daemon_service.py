"""The command line, the socket, the log, and who may do what."""

import errno
import fcntl
import os
import re
import signal
import stat
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from support import wire
from support.daemon import BUILD, POLICIES, Daemon, acting_as, comma_locale, run, wait_until
from support.onnx_writer import Layers, affine, model, node
from support.stream_wire import Shared, Stepped
from support.wire import Wire

X = np.ones((1, 4), "float32")
CONFIG, FILES = {"workers": 1, "models": {"m": {"path": "m"}}}, {"m": affine()}


class CommandLine(unittest.TestCase):
    def setUp(self):
        self.dir = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="xnnd-")))
        (self.dir / "net.onnx").write_bytes(Layers(rows="n").file)

    def xnnd(self, *words, status=0):
        return run("xnnd", *words, status=status, cwd=self.dir)

    def test_wrong_usage_is_status_2(self):
        for words in ["", "--bogus", "--config", "--config c net.onnx", "--inspect", "a/x.onnx b/x.onnx"]:
            self.assertIn("xnnd --help", self.xnnd(*words.split(), status=2).stderr)
        self.assertIn("x=1y2", self.xnnd("--profile", "net.onnx", "x=1y2", status=2).stderr)
        self.assertIn("--inspect", self.xnnd("--help").stdout)

    def test_without_a_config_models_are_named_after_their_files(self):
        command, env = (
            [BUILD / "xnnd", "net.onnx", "second=./net.onnx"],
            os.environ | {"XDG_RUNTIME_DIR": str(self.dir)},
        )
        env.pop("XNND_SOCKET", None)
        with subprocess.Popen(command, cwd=self.dir, env=env, stderr=subprocess.DEVNULL) as process:
            try:
                run("xnnctl", "--socket", self.dir / "xnnd/xnnd.sock", "wait", "net", "second", "--timeout", 30)
                with Wire(self.dir / "xnnd/xnnd.sock") as client:
                    (self.dir / "net.onnx").write_bytes(affine())
                    self.assertEqual(client.json(wire.RELOAD)["loaded"], ["net", "second"])
            finally:
                process.terminate()
        self.assertEqual(process.returncode, 0)

    def test_check_loads_everything_and_opens_no_socket(self):
        (self.dir / "c").write_text('{"socket": "s", "models": {"a": {"path": "net.onnx"}}}')
        self.assertEqual(self.xnnd("--config", "c", "--check").stdout, "a: ok\n")
        (self.dir / "c").write_text('{"socket": "s", "models": {"a": {"path": "net.onnx", "shapes": [{"x": [1]}]}}}')
        self.assertRegex(self.xnnd("--config", "c", "--check", status=1).stderr, r'"a".*"shapes".*\[\?, 16\]')
        self.assertIn("No such file", self.xnnd("--config", "none", status=1).stderr)
        self.assertEqual(sorted(os.listdir(self.dir)), ["c", "net.onnx"])

    def test_inspect_shows_ports_operators_steps_and_sizes(self):
        text = self.xnnd("--inspect", "net.onnx", "x=5x16").stdout
        for pattern in [
            r"x +float32\[\?, 16\], planned as \[5, 16\]",
            r"3 +MatMul",
            "in XNNPACK",
            "Weights:",
            "Scratch:",
        ]:
            self.assertRegex(text, pattern)

    def test_inspect_says_what_it_needs_for_a_plan(self):
        inputs = {"x": ("float32", ["n"]), "to": ("int64", [2])}
        (self.dir / "m.onnx").write_bytes(
            model([node("Reshape", ["x", "to"], ["y"])], inputs, {"y": ("float32", None)})
        )
        (self.dir / "c").write_text('{"models": {"m": {"path": "m.onnx", "constants": {"to": [2, 3]}}}}')
        self.assertRegex(self.xnnd("--inspect", "m.onnx").stdout, "(?s)Stage 2.*a size follows from the data")
        self.assertRegex(self.xnnd("--inspect", "--config", "c", "m").stdout, "No steps.*give shapes as")
        self.assertIn("give shapes as", self.xnnd("--profile", "--config", "c", "m", status=1).stderr)
        self.assertIn("planned as [2, 3]", self.xnnd("--inspect", "--config", "c", "m", "x=6").stdout)

    def test_inspect_lists_all_that_is_unsupported(self):
        port = ("float32", [1])
        nodes = [node("Frobnicate", ["x"], ["t"]), node("Twiddle", ["t"], ["y"])]
        (self.dir / "odd.onnx").write_bytes(model(nodes, {"x": port}, {"y": port}))
        self.assertRegex(
            self.xnnd("--inspect", "odd.onnx", status=1).stdout, r"(?s)Inputs.*Unsupported.*Frobnicate.*Twiddle"
        )

    def test_profile_times_each_step_of_a_file_or_a_configured_stream(self):
        (self.dir / "c").write_text('{"models": {"loop": {"path": "net.onnx", "state": {"y": "x"}}}}')
        for words, title in [(["net.onnx", "x=3x16"], "x [3, 16]"), (["--config", "c", "loop"], "as a stream")]:
            text = self.xnnd("--profile", *words).stdout
            self.assertIn(title, text)
            self.assertAlmostEqual(sum(map(float, re.findall(r"([\d.]+)%", text))), 100, delta=1)
        self.assertIn('"loop"', self.xnnd("--profile", "--config", "c", "lop", status=1).stderr)


class Surroundings(unittest.TestCase):
    def test_a_config_as_an_editor_saves_it_serves_like_a_clean_one(self):
        name, spellings = "mod\u00e8les d'\u00e9t\u00e9/m 1.onnx", ("Disabled", "PerModel", "Global")
        models = "".join(f'  "{word}": {{"path": "{name}", "sharing": "{word}",}}, // one\r\n' for word in spellings)
        config = f'\ufeff/* All of them. */ {{"models": {{\r\n{models}}},}}\r\n'.encode()
        with Daemon(config, {name: affine()}) as daemon, Wire(daemon.socket) as client:
            self.assertEqual([client.stats(word)["sharing"] for word in spellings], list(POLICIES[:3]))
            self.assertEqual([client.infer(word, X)[0, 0] for word in spellings], [3] * 3)

    def test_the_locale_changes_neither_a_config_nor_a_report(self):
        config = {"memory_limit": "1.5G", "models": {"m": {"path": "m", "controls": {"x": 1234.5}}}}
        with comma_locale() as env, Daemon(config, FILES, env) as daemon, Wire(daemon.socket) as client:
            self.assertEqual(client.infer("m")[0, 0], 2470)
            self.assertEqual(client.json(wire.INFO, "m")["inputs"][0]["value"], [1234.5] * 4)
            self.assertEqual(client.json(wire.STATS)["memory_limit"], 3 << 29)
            self.assertRegex(daemon.log(), r"loaded in \d+\.\d ms")

    def test_it_runs_with_its_standard_descriptors_closed(self):
        with Daemon(CONFIG, FILES, prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]) as daemon:
            self.assertEqual(daemon.infer("m", X)[0][0, 0], 3)
            self.assertEqual({os.readlink(f"/proc/{daemon.pid}/fd/{fd}") for fd in range(3)}, {os.devnull})


class Socket(unittest.TestCase):
    def test_a_restart_after_sigkill_takes_over_the_stale_socket(self):
        with Daemon(CONFIG, FILES) as daemon:
            daemon.stop(signal.SIGKILL)
            self.assertTrue(daemon.socket.exists())
            daemon.start()
            self.assertEqual(daemon.infer("m", X)[0][0, 0], 3)

    def test_a_second_daemon_refuses_and_leaves_the_socket_alone(self):
        with Daemon(CONFIG, FILES) as daemon:
            self.assertIn("already running", run("xnnd", *daemon.command[1:], status=1).stderr)
            self.assertEqual(daemon.infer("m", X)[0][0, 0], 3)
            second = run("xnnd", "--config", daemon.config, "--socket", daemon.config, status=1)
            self.assertIn("not a socket", second.stderr)
            self.assertTrue(daemon.config.is_file())

    def test_a_socket_that_cannot_be_made_is_explained(self):
        with Daemon(CONFIG, FILES) as daemon, open(daemon.dir / "second.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name, words in [("second", "already starting"), ("a/b/c", "folder"), ("s" * 108, "at most 107")]:
                done = run("xnnd", "--config", daemon.config, "--socket", daemon.dir / name, status=1)
                self.assertIn(words, done.stderr)

    def test_a_second_interrupt_does_not_wait_for_the_drain(self):
        with (
            self.assertRaisesRegex(AssertionError, "status 1"),
            Daemon(CONFIG | {"drain_ms": 3600000}, FILES) as daemon,
        ):
            daemon.process.send_signal(signal.SIGINT)
            wait_until(lambda: "stopping" in daemon.log(), "the drain")
            self.assertEqual(daemon.infer("m", X)[0][0, 0], 3)
            daemon.stop(signal.SIGINT)

    def test_an_old_daemon_leaves_its_successors_socket(self):
        with Daemon(CONFIG, FILES) as daemon:
            old = daemon.process
            self.addCleanup(old.kill)
            daemon.socket.unlink()
            daemon.start()
            old.terminate()
            self.assertEqual(old.wait(60), 0)
            self.assertEqual(daemon.infer("m", X)[0][0, 0], 3)


class Log(unittest.TestCase):
    def test_text_from_a_client_is_escaped_and_floods_are_cut(self):
        with Daemon(CONFIG, FILES) as daemon:
            daemon.refusal("load", "m", daemon.write("evil\n<0>\x1b[2J", b"no model"))
            for _ in range(100):
                with Wire(daemon.socket) as client:
                    self.assertEqual(client.call(bytes(64)).status, "malformed")
            lines = daemon.log().splitlines()
        self.assertTrue(all(line.startswith("xnnd: ") for line in lines))
        self.assertEqual(sum(r"evil\x0a<0>\x1b[2J" in line for line in lines), 1)
        self.assertEqual(sum("dropped a client" in line for line in lines), 20)

    def test_lines_for_the_journal_carry_priorities(self):
        daemon = Daemon({"models": {"m": {"path": "absent"}}}, {"log": b""})
        log = (daemon.dir / "log").stat()
        daemon.command = ["env", f"JOURNAL_STREAM={log.st_dev}:{log.st_ino}", *daemon.command]
        with daemon:
            self.assertRegex(daemon.log(), r'(?ms)^<6>listening.*^<3>model "m" failed')


@unittest.skipUnless(os.geteuid() == 0, "other users' credentials need root")
class Access(unittest.TestCase):
    def start(self, **config):
        models = {"open": {"path": "m"}, "private": {"path": "m", "users": [5001], "groups": [6001, "root"]}}
        self.daemon = self.enterContext(Daemon({"workers": 1, "models": models} | config, FILES))
        self.daemon.dir.chmod(0o755)

    def connect(self, user, group=6999, groups=()):
        with acting_as(user, group, groups):
            return self.enterContext(Wire(self.daemon.socket))

    def test_the_sockets_mode_and_group_decide_who_connects(self):
        self.start(socket_group=6000)
        status = self.daemon.socket.stat()
        self.assertEqual((stat.S_IMODE(status.st_mode), status.st_gid), (0o660, 6000))
        self.assertRaises(PermissionError, self.connect, 5000)
        self.assertEqual(self.connect(5000, groups=[6000]).infer("open", X)[0, 0], 3)

    def test_only_root_and_the_daemons_user_may_change_models(self):
        self.start(socket_mode="0666")
        client = self.connect(5001, 0)
        for frame in [wire.frame(wire.RELOAD), wire.frame(wire.UNLOAD, ["open"]), wire.frame(wire.LOAD, "abc")]:
            self.assertEqual(client.call(frame).status, "denied")
        self.assertEqual(client.infer("open", X)[0, 0], 3)

    def test_a_model_can_be_limited_to_users_and_groups(self):
        self.start(socket_mode="0666")
        for client in [
            self.connect(0),
            self.connect(5001),
            self.connect(5002, 6001),
            self.connect(5002, groups=[7, 6001]),
        ]:
            self.assertEqual(client.infer("private", X)[0, 0], 3)
        outsider = self.connect(5002, groups=[6002])
        for reply in [outsider.ask("private", X), outsider.call(wire.frame(wire.INFO, ["private"]))]:
            self.assertEqual(reply.status, "denied")
            self.assertIn('groups [6001,"root"]', reply.text)
        for frame in [wire.frame(wire.MODELS), wire.frame(wire.STATS), wire.infer_frame("privat0", X)]:
            self.assertNotIn("private", outsider.call(frame).text)
        self.assertEqual(self.daemon.json("stats")["models"]["private"]["errors"], 1)

    def test_losing_access_ends_a_stream_and_every_other_is_listed(self):
        self.start(socket_mode="0666")
        streams = []
        for user, group, kind in (5001, 6999, Stepped), (5001, 6999, Shared), (5002, 6001, Stepped):
            with acting_as(user, group):
                streams.append(self.enterContext(kind(self.daemon.socket, "private")))
        stepped, shared, other = streams
        self.daemon.configure(
            {"workers": 1, "socket_mode": "0666", "models": {"private": {"path": "m", "groups": [6001]}}}
        )
        self.daemon.ctl("reload")
        self.assertNotEqual(stepped.step(X).status, "ok")
        self.assertEqual(wait_until(shared.ended, "the stream's end"), errno.EACCES)
        self.daemon.ctl("unload", "private")
        self.assertEqual(other.step(X).status, "ok")
        listed = self.daemon.json("stats")["models"]["private"]
        self.assertEqual(
            (listed["state"], [stream["id"] for stream in listed["streams"]]), ("unloaded", [other.number])
        )
        self.assertIn("private (old version)", self.daemon.ctl("stats"))
        self.assertNotIn("private", self.connect(5003).call(wire.frame(wire.STATS)).text)

    def test_a_model_whose_threads_cannot_be_made_fails_alone(self):
        """The limit on tasks binds no root, and counts all of a user's, so the daemon gets a user of its own."""
        user = 70000 + os.getpid()
        keep = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        prefix = ["setpriv", f"--reuid={user}", *keep, "prlimit", "--nproc=20"]
        models = {name: {"path": "m", "threads": count} for name, count in {"many": 32, "few": 2}.items()}
        with Daemon({"workers": 1, "models": models}, FILES, prefix=prefix) as daemon:
            self.assertIn("cannot start 32 threads", daemon.refusal("wait", "many"))
            self.assertEqual(daemon.infer("few", X)[0][0, 0], 3)

    def test_one_user_cannot_take_all_connections_or_queued_bytes(self):
        self.start(
            socket_mode="0666", limits={"connections": 4, "connections_per_user": 2, "queued_bytes_per_user": "1M"}
        )
        hog, second = self.connect(5000), self.connect(5000)
        self.assertIn("connections_per_user", self.connect(5000).receive().text)
        large = wire.infer_frame("open", np.ones(200000, "float32"))
        hog.send(large[:-1])
        self.assertIn("queued_bytes_per_user", second.call(large).text)
        self.assertEqual(self.connect(5001).call(large).status, "invalid")
        self.assertEqual(self.connect(5002).infer("open", X)[0, 0], 3)
        self.assertIn("(connections)", self.connect(5003).receive().text)
        self.daemon.ctl("stats")  # root still gets in


if __name__ == "__main__":
    unittest.main()

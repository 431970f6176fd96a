"""What a service manager sees of the daemon, and the files that are installed beside it."""

import ctypes
import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import unittest
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from support import wire
from support.daemon import BUILD, SOURCE, TIMEOUT, Daemon, run, wait_until
from support.long_work import long_run, rows
from support.onnx_writer import affine
from support.probe import stalled
from support.wire import Wire

X = np.ones((1, 4), "float32")
CONFIG, FILES = {"workers": 1, "models": {"m": {"path": "m"}}}, {"m": affine()}
HAVE_SYSTEMD = "#define HAVE_SYSTEMD 1" in (BUILD / "config.h").read_text()


def needs(program):
    return unittest.skipUnless(HAVE_SYSTEMD and shutil.which(program), f"needs libsystemd and {program}")


class Manager:
    """The receiving end of sd_notify()."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.socket.settimeout(TIMEOUT)

    def receive(self):
        return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().splitlines())

    @contextmanager
    def ignoring(self):
        """Drops what comes meanwhile. Unread, ten messages would fill the socket and block their sender."""
        reader = threading.Thread(target=self.expect, args=["ENOUGH"])
        reader.start()
        try:
            yield
        finally:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"ENOUGH=1", self.socket.getsockname())
            reader.join()

    def expect(self, key, pattern=""):
        """The next message that has such a line."""
        for _ in range(1000):
            if key in (message := self.receive()) and re.search(pattern, message[key]):
                return message
        raise AssertionError(f"no {key}={pattern}")


@contextmanager
def activated(config=CONFIG, watchdog_ms=0, more_sockets=()):
    """A daemon that its first client will start. Its --socket is a path that it must not use."""
    daemon = Daemon(config, FILES, wait=False)
    manager, daemon.socket = Manager(daemon.dir / "notify"), daemon.dir / "activated"
    env = [f"NOTIFY_SOCKET={daemon.dir}/notify"] + [f"WATCHDOG_USEC={1000 * watchdog_ms}"] * bool(watchdog_ms)
    env += [name for name in os.environ if name.endswith("SAN_OPTIONS")]
    listen = [f"--listen={daemon.dir / name}" for name in ("activated", *more_sockets)]
    daemon.command = ["systemd-socket-activate", *listen, *(f"--setenv={word}" for word in env), *daemon.command]
    with manager.socket, daemon:
        wait_until(lambda: daemon.log().count("Listening on") == len(listen), "the socket")
        yield daemon, manager


@needs("systemd-socket-activate")
class Activation(unittest.TestCase):
    def test_the_request_that_starts_the_daemon_is_answered(self):
        with activated() as (daemon, manager), Wire(daemon.socket) as client:
            np.testing.assert_array_equal(client.infer("m", X), 3 * X)
            self.assertFalse((daemon.dir / "sock").exists())
            self.assertEqual(daemon.stop(), 0)
            manager.expect("STOPPING")
            self.assertTrue(daemon.socket.exists(), "the socket is the manager's")

    def test_readiness_comes_after_every_model_and_names_a_failed_one(self):
        config = {"models": {"gone": {"path": "none"}} | {f"m{i}": {"path": "m"} for i in range(20)}}
        with activated(config) as (daemon, manager), Wire(daemon.socket):
            first = manager.receive()
            self.assertEqual((first["STATUS"], first.get("READY")), ("Loading the models", None))
            self.assertEqual(manager.expect("READY")["STATUS"], "Models: 20 ready, 1 failed (gone)")
            self.assertEqual(daemon.log().count("is ready"), 20)

    def test_a_reload_is_announced_and_ends_in_readiness_even_if_it_fails(self):
        with activated() as (daemon, manager), Wire(daemon.socket):
            manager.expect("READY")
            for config in ({"models": {"a": {"path": "m"}, "b": {"path": "m"}}}, b"{"):
                daemon.configure(config)
                daemon.process.send_signal(signal.SIGHUP)
                self.assertIn("MONOTONIC_USEC", manager.expect("RELOADING"))
                self.assertEqual(manager.expect("READY")["STATUS"], "Models: 2 ready")
            daemon.ctl("unload", "a")
            manager.expect("STATUS", "Models: 1 ready")

    def test_a_second_socket_is_refused(self):
        with self.assertRaisesRegex(AssertionError, "(?s)status 1:.*exactly one ListenStream"):
            with activated(more_sockets=["other"]) as (daemon, _), Wire(daemon.socket):
                daemon.process.wait(TIMEOUT)


@needs("systemd-socket-activate")
class Watchdog(unittest.TestCase):
    def check_starves(self, manager, thread):
        manager.expect("STATUS", f"{thread}.* is stuck")
        manager.socket.settimeout(0.3)
        self.assertRaises(TimeoutError, manager.receive)
        manager.socket.settimeout(TIMEOUT)

    def test_a_sleeping_worker_is_healthy_and_a_stuck_one_is_not(self):
        with activated(watchdog_ms=200) as (daemon, manager), Wire(daemon.socket) as client:
            manager.expect("READY")
            with stalled(daemon, "xnnd-work-0"):
                for _ in range(8):
                    manager.expect("WATCHDOG")
                client.send(wire.infer_frame("m", X))
                self.check_starves(manager, "xnnd-work-0")
                self.assertIn("thread xnnd-work-0 is stuck", daemon.log())
            self.assertEqual(client.receive().status, "ok")
            manager.expect("STATUS", "Models: 1 ready")
            manager.expect("WATCHDOG")

    def test_it_is_fed_during_a_run_that_outlasts_its_period(self):
        with activated(watchdog_ms=400) as (daemon, manager), Wire(daemon.socket) as client:
            manager.expect("READY")
            with manager.ignoring():
                daemon.ctl("load", "long", daemon.write("long", long_run()))
                client.send(wire.infer_frame("long", rows(8000)))
                wait_until(lambda: (stats := client.stats("long"))["plans"] == 2 and not stats["queued"], "the run")
            for _ in range(7):  # four make a period
                manager.expect("WATCHDOG")
            self.assertEqual(client.stats("long")["requests"], 0)

    def test_it_is_fed_while_clients_hold_every_descriptor(self):
        with activated(watchdog_ms=200) as (daemon, manager), Wire(daemon.socket):
            manager.expect("READY")
            daemon.limit_descriptors(2)
            crowd = [self.enterContext(Wire(daemon.socket)) for _ in range(10)]
            self.assertIn("out of file descriptors", crowd[-1].receive().text)
            for _ in range(12):  # more than the socket can have kept from before
                manager.expect("WATCHDOG")

    def test_a_stuck_real_time_thread_counts_too(self):
        config = {"workers": 1, "models": {"m": {"path": "m", "realtime": {}}}}
        with activated(config, watchdog_ms=200) as (daemon, manager), Wire(daemon.socket):
            manager.expect("READY")
            wait_until(lambda: "xnnd-rt-0" in daemon.threads().values(), "the thread")
            with stalled(daemon, "xnnd-rt-0"):
                words = ["--socket", daemon.socket, "bench", "m", "--via", "stream", "--requests", "1"]
                client = self.enterContext(subprocess.Popen([BUILD / "xnnctl", *words], stdout=subprocess.DEVNULL))
                self.check_starves(manager, "xnnd-rt-0")
            manager.expect("WATCHDOG")
            client.wait(TIMEOUT)


@needs("systemd-analyze")
class Units(unittest.TestCase):
    def analyze(self, folder, *words):
        """Runs on a copy of the units that names the built programs, since they need not be installed."""
        with tempfile.TemporaryDirectory(prefix="xnnd-") as scratch:
            for name in ("xnnd.service", "xnnd.socket"):
                text = (BUILD / folder / name).read_text()
                Path(scratch, name).write_text(re.sub(r"(?m)^(Exec\w+=)/\S*/", rf"\1{BUILD}/", text))
            env = os.environ | {"XDG_RUNTIME_DIR": scratch, "LC_ALL": "C"}
            command = ["systemd-analyze", *words, f"{scratch}/xnnd.service"]
            done = subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.assertEqual(done.returncode, 0, done.stdout)
        return done.stdout

    def test_they_verify_cleanly(self):
        self.assertNotIn("xnnd", self.analyze("systemd", "verify"))
        self.assertNotIn("xnnd", self.analyze("systemd/user", "--user", "verify"))

    def test_every_setting_starts_under_the_filter_on_system_calls(self):
        def expand(name):
            if not name.startswith("@"):
                return {name}
            listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
            return {call for word in re.findall(r"(?m)^ +([@\w-]+)$", listing) for call in expand(word)}

        allowed = set()
        for deny, words in re.findall(r"(?m)^SystemCallFilter=(~?)(.*)", (BUILD / "systemd/xnnd.service").read_text()):
            calls = {call for word in words.split() for call in expand(word)}
            allowed = allowed - calls if deny else allowed | calls
        seccomp, fail, allow = ctypes.CDLL("libseccomp.so.2"), 0x50000 | errno.EPERM, 0x7FFF0000
        seccomp.seccomp_init.restype = ctypes.c_void_p
        rules = ctypes.c_void_p(seccomp.seccomp_init(fail))
        for call in allowed:
            seccomp.seccomp_rule_add(rules, allow, seccomp.seccomp_syscall_resolve_name(call.encode()), 0)

        def confine():
            if seccomp.seccomp_load(rules):
                raise OSError("seccomp is not available")

        realtime = {"priority": 10, "cpu": min(os.sched_getaffinity(0)), "poll_us": 10}
        models = {"m": {"path": "m", "threads": 2, "users": ["root"]}, "rt": {"path": "m", "realtime": realtime}}
        config = {"socket_group": os.getgid(), "socket_mode": "0660", "memory_limit": "1G", "models": models}
        if "#define HAVE_LLHTTP" in (BUILD / "config.h").read_text():
            config["http"] = {"listen": "http.sock"}
        if Daemon.is_sanitized():
            self.skipTest("a sanitizer makes system calls of its own")
        with Daemon(config, FILES, preexec_fn=confine) as daemon:
            np.testing.assert_array_equal(daemon.infer("m", X)[0], 3 * X)
            np.testing.assert_array_equal(daemon.infer("rt", X[None], command="stream")[0], 3 * X[None])

    def test_the_sandbox_is_tight(self):
        report = self.analyze("systemd", "security", "--offline=true")
        self.assertLessEqual(float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]), 1.5, report)


class InstalledFiles(unittest.TestCase):
    def test_the_shipped_config_serves(self):
        with Daemon((SOURCE / "systemd/xnnd.json").read_bytes()) as daemon:
            daemon.ctl("load", "m", daemon.write("m", affine()))
            np.testing.assert_array_equal(daemon.infer("m", X)[0], 3 * X)

    def test_the_manual_has_every_command_and_option(self):
        for page in ("xnnd.8", "xnnctl.1", "xnnd-jack.1"):
            if (BUILD / (program := page.partition(".")[0])).exists():
                text = (SOURCE / "docs/man" / page).read_text().replace("\\-", "-")
                for word in re.findall(r"(?m)--[a-z]+|(?<=^  )[a-z]+", run(program, "--help").stdout):
                    self.assertIn(word, text, page)

    def complete(self, program, *words):
        script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); "_${1##*/}" "$1" "${@: -1}" "${@: -2:1}"'
        command = ["bash", "-c", script + '; echo "${COMPREPLY[@]}"', SOURCE / "client/completion" / program]
        return subprocess.check_output([*command, BUILD / program, *words], text=True, timeout=TIMEOUT).split()

    def test_bash_completes_commands_options_and_models(self):
        self.assertEqual(self.complete("xnnd", "--c"), ["--check", "--config"])
        self.assertEqual(self.complete("xnnctl", "--json", "in"), ["info", "infer"])
        self.assertEqual(self.complete("xnnctl", "bench", "m", "--r"), ["--requests"])
        self.assertEqual(self.complete("xnnctl", "load", "m", "f", "--sharing", "g"), ["global"])
        with Daemon(CONFIG, FILES) as daemon:
            self.assertEqual(self.complete("xnnctl", "--socket", daemon.socket, "info", ""), ["m"])
            self.assertEqual(self.complete("xnnctl", "--socket", daemon.socket, "infer", "m", ""), [])


if __name__ == "__main__":
    unittest.main()

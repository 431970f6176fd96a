"""Runs the built xnnd on a private socket, for the length of a `with` block.

with Daemon({"models": {"m": {"path": "m.onnx"}}}, files={"m.onnx": affine()}) as daemon:
    (y,) = daemon.infer("m", x)
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

SOURCE = Path(os.environ.get("XNND_SOURCE", Path(__file__).resolve().parents[2]))
BUILD = Path(os.environ.get("XNND_BUILD", SOURCE / "build")).resolve()
POLICIES = ("disabled", "per_model", "global", "per_worker")
TIMEOUT = 60


def run(program: str, *words: object, status: int | None = 0, **options: Any) -> "subprocess.CompletedProcess[str]":
    """Runs a built program, and checks its exit status unless `status` is None."""
    command = [str(word) for word in (BUILD / program, *words)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT, **options)
    if status is not None and done.returncode != status:
        raise AssertionError(f"{' '.join(command)}: status {done.returncode}, not {status}: {done.stderr}")
    return done


@cache
def is_sanitized() -> bool:
    """A sanitizer has an allocator and threads of its own, so figures about those mean nothing."""
    image = (BUILD / "xnnd").read_bytes()
    return b"__asan_init" in image or b"__tsan_init" in image


def wait_until(condition: Callable[[], Any], what: str = "the condition") -> Any:
    """For events that announce themselves in no other way. Returns the condition's first true value."""
    deadline, pause = time.monotonic() + TIMEOUT, 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return value


@contextmanager
def comma_locale() -> Iterator[dict[str, str]]:
    """The environment of a locale that writes 1.234,5."""
    source = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    with tempfile.TemporaryDirectory() as folder:
        if shutil.which("localedef"):  # it complains about the other categories, and writes this one
            subprocess.run(["localedef", "-c", f"{folder}/comma"], input=source, text=True, capture_output=True)
        if not os.path.exists(f"{folder}/comma/LC_NUMERIC"):
            raise unittest.SkipTest("cannot make a locale")
        yield {"LOCPATH": folder, "LC_NUMERIC": "comma", "LC_ALL": ""}


@contextmanager
def acting_as(user, group, groups=()):
    """A socket keeps the credentials with which it connected."""
    before = os.getgroups()
    os.setgroups(groups)
    os.setegid(group)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


class Daemon:
    """`files` go beside the config. `options` go to Popen. Leaving the block checks that SIGTERM gives status 0."""

    def __init__(
        self,
        config: dict[str, Any] | bytes,
        files: dict[str, bytes] | None = None,
        env: dict[str, str] | None = None,
        prefix: Sequence[object] = (),
        wait: bool = True,
        **options: Any,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="xnnd-")
        self.dir = Path(self._scratch.name)
        self.socket, self.config = self.dir / "sock", self.dir / "config.json"
        self.command = [*prefix, BUILD / "xnnd", "--config", self.config, "--socket", self.socket]
        own_cache = {"CACHE_DIRECTORY": str(self.dir / "cache")}
        self._env, self._wait, self._options = os.environ | own_cache | (env or {}), wait, options
        self.configure(config)
        for name, data in (files or {}).items():
            self.write(name, data)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        status, log = self.stop(), self.log()
        self._scratch.cleanup()
        if status != 0:
            raise AssertionError(f"xnnd ended with status {status}:\n{log[-6000:]}")

    def write(self, name: str, data: bytes) -> Path:
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def configure(self, config: dict[str, Any] | bytes) -> None:
        self.config.write_bytes(config if isinstance(config, bytes) else json.dumps(config, indent=1).encode())

    def start(self) -> None:
        with open(self.dir / "log", "a") as log:
            command = [str(word) for word in self.command]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env, **self._options)
        self.pid = self.process.pid
        if not self._wait:
            return
        with subprocess.Popen([BUILD / "xnnctl", "--socket", self.socket, "wait", "--timeout", str(TIMEOUT)]) as waiter:
            wait_until(lambda: waiter.poll() is not None or self.process.poll() is not None, "xnnd to start")
            waiter.kill()
        if waiter.returncode != 0:
            self.process.kill()
            raise AssertionError(f"xnnd did not start (status {self.process.wait()}):\n{self.log()}")

    def stop(self, how: int = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        try:
            return self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def ctl(self, *words: object, **options: Any) -> str:
        """What xnnctl prints; it must succeed."""
        return run("xnnctl", "--socket", self.socket, *words, **options).stdout

    def refusal(self, *words: object, **options: Any) -> str:
        """xnnctl's error message; it must end with status 1."""
        return run("xnnctl", "--socket", self.socket, *words, status=1, **options).stderr

    def json(self, *words: object) -> Any:
        return json.loads(self.ctl("--json", *words))

    def infer(self, model: str, *arrays: Any, command: str = "infer", **named: Any) -> list[Any]:
        """The outputs of `xnnctl infer`, or of another command that takes and writes .npy files."""
        with tempfile.TemporaryDirectory(dir=self.dir) as name:
            folder, words = Path(name), []
            for i, (label, array) in enumerate([("", a) for a in arrays] + [(f"{k}=", a) for k, a in named.items()]):
                np.save(folder / f"{i}.npy", array)
                words.append(f"{label}{folder}/{i}.npy")
            self.ctl(command, model, *words, "--out", folder / "out")
            return [np.load(path) for path in sorted(folder.glob("out/*.npy"), key=lambda path: int(path.stem))]

    is_sanitized = staticmethod(is_sanitized)

    def n_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def limit_descriptors(self, n_more: int) -> None:
        limit = max(map(int, os.listdir(f"/proc/{self.pid}/fd"))) + 1 + n_more
        resource.prlimit(self.pid, resource.RLIMIT_NOFILE, (limit, limit))

    def threads(self) -> dict[int, str]:
        """Names by thread id."""
        return {
            int(task.name): (task / "comm").read_text().strip() for task in Path(f"/proc/{self.pid}/task").iterdir()
        }

    def status(self, key: str, thread: int | None = None) -> int:
        """A number from /proc's status file."""
        lines = Path(f"/proc/{self.pid}/task/{thread or self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))

    def thread_state(self, thread: int) -> str:
        return Path(f"/proc/{self.pid}/task/{thread}/stat").read_text().rpartition(")")[2].split()[0]

    def resident_bytes(self) -> int:
        return 1024 * self.status("VmRSS")

    def n_wakeups(self) -> int:
        return sum(self.status("voluntary_ctxt_switches", thread) for thread in self.threads())

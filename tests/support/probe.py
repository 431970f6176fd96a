"""Instruments for a running daemon: counting its lock and heap calls, failing its allocations, stalling a thread."""

import ctypes
import os
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .daemon import BUILD, Daemon, wait_until

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


class Probe:
    """The other end of probe.c: `Daemon(config, env=probe.env)`."""

    def __init__(self) -> None:
        if b"__tsan_init" in (BUILD / "xnnd").read_bytes():
            raise unittest.SkipTest("ThreadSanitizer must be the only one to interpose locks")
        self._file = tempfile.NamedTemporaryFile(prefix="xnnd-probe-")
        self._words = np.memmap(self._file, "int64", "w+", shape=3)
        self.env = {
            "LD_PRELOAD": str(BUILD / "tests/.libs/probe.so"),
            "XNND_PROBE": self._file.name,
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def counts(self) -> tuple[int, int]:
        """Lock calls and heap calls so far, by the workers and the real-time threads."""
        return int(self._words[0]), int(self._words[1])

    def fail_allocation(self, number: int) -> None:
        """Counting from 1, in any thread."""
        self._words[2] = number

    def disarm(self) -> bool:
        """True if the allocation was reached."""
        reached, self._words[2] = self._words[2] <= 0, 0
        return bool(reached)


@contextmanager
def stalled(daemon: Daemon, name: str) -> Iterator[None]:
    """Stops the daemon's thread of that name, once it is asleep, and lets the others run."""
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    thread = next(number for number, found in daemon.threads().items() if found == name)
    wait_until(lambda: daemon.thread_state(thread) == "S", f"{name} to sleep")
    if ptrace(PTRACE_SEIZE, thread, 0, 0) != 0:
        raise unittest.SkipTest("ptrace is not allowed here")
    ptrace(PTRACE_INTERRUPT, thread, 0, 0)
    os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, 0, 0)

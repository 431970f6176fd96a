"""A bare stream client, written from docs/protocol.md and docs/stream-memory.md."""

import ctypes
import mmap
import os
import platform
import socket
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .daemon import wait_until
from .wire import HEADER, Reply, Wire, frame, parse

OPEN, STEP, RESET, CLOSE = range(10, 14)
SHARED, STALE = 1, 4
N_SLOTS, PUSHED, DONE, IS_STALE, ENDED, DAEMON_SLEEPS = (offset // 4 for offset in (8, 128, 256, 260, 264, 384))
FUTEX_CALL = {"x86_64": 202, "aarch64": 98}[platform.machine()]
libc = ctypes.CDLL(None)


def addressed(data: bytes, stream: int = 0, flags: int = 0) -> bytes:
    return data[:32] + struct.pack("<II", stream, flags) + data[40:]


class Stepped(Wire):
    """A stream over the socket alone. `opened` is the reply to its opening."""

    def __init__(self, path: Path, model: str, flags: int = 0, n_slots: int = 0, **inputs: Any) -> None:
        super().__init__(path)
        request = frame(OPEN, [model], list(inputs.items()), numbers=[n_slots] if n_slots else [])
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.send(addressed(request, 0, flags))
            data, self.fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
            if not data:
                raise EOFError
            on_failure.pop_all()
        self.opened, self.number = parse(data), HEADER.unpack_from(data)[8]

    def request(self, kind: int, *arrays: Any, **named: Any) -> bytes:
        return addressed(frame(kind, [], [*(("", array) for array in arrays), *named.items()]), self.number)

    def step(self, *arrays: Any, **named: Any) -> Reply:
        return self.call(self.request(STEP, *arrays, **named))


class Shared(Stepped):
    """For models whose first input and first output are float32."""

    def __init__(self, path: Path, model: str, n_slots: int = 0) -> None:
        super().__init__(path, model, SHARED, n_slots)
        assert self.opened.status == "ok", self.opened.text
        self.memory = mmap.mmap(self.fds[0], 0)
        os.close(self.fds[0])
        self.words = np.frombuffer(self.memory, "uint32")
        self.strides = struct.unpack_from("<QQ", self.memory, 16)

    def slot(self, ring: int, number: int) -> Any:
        n_slots = int(self.words[N_SLOTS])
        start = 640 + ring * n_slots * self.strides[0] + number % n_slots * self.strides[ring]
        return self.words[start // 4 + 16 :].view("float32")

    def wake(self) -> None:
        libc.syscall(FUTEX_CALL, ctypes.c_void_p(self.words.ctypes.data + 4 * PUSHED), 1, 1, 0, 0, 0)

    def push(self, block: Any) -> int:
        number = int(self.words[PUSHED])
        self.slot(0, number)[: block.size] = block.ravel()
        libc.sched_yield()  # a system call, in place of the barrier that Python lacks
        self.words[PUSHED] = (number + 1) % 2**32
        self.wake()
        return number

    def run(self, block: Any) -> Any:
        number = self.push(block)
        wait_until(lambda: self.words[DONE] != number, "a result")
        return self.slot(1, number)[: block.size].reshape(block.shape).copy()

    def ended(self) -> int:
        return -int(self.words.view("int32")[ENDED])


def hide_futex_waitv() -> None:
    """For Popen's preexec_fn: the call fails with ENOSYS, as it does before Linux 5.16."""
    load_number, if_equal, give, errno, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, 449), (give, 0, 0, errno | 38), (give, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("<HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    zero, no_new_privileges, set_seccomp = ctypes.c_ulong(0), 38, 22
    if libc.prctl(no_new_privileges, ctypes.c_ulong(1), zero, zero, zero) or libc.prctl(set_seccomp, 2, program):
        raise OSError("seccomp is not available")

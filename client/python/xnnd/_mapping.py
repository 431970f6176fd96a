"""The client's end of the memory through which large tensors go. `client/mapping.c` follows the same rules."""

import fcntl
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ._wire import ALIGN, MAX_SIZE, Array

WORTHWHILE = 65536  # fewer bytes go as fast through the socket
PATIENCE = 64  # calls, over which the cost of asking for a mapping is spread
MAX_SLACK = 2 << 20  # so that growing tensors do not need a new mapping each, though all of it is resident
LIVE, TAIL = b"xmap", 64
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


class Mapping:
    def __init__(self) -> None:
        self.memory: mmap.mmap | None = None
        self.size = 0
        self.reply_size = 0  # of the last large reply's tensors
        self._n_oversized = 0  # calls in a row that needed under a quarter of it
        self._n_to_skip = 0  # calls before a daemon that refused is asked again

    def has_expired(self) -> bool:
        """True once the daemon has taken the pages back. What was read from them may then be zeros."""
        return self.memory is not None and self.memory[:4] != LIVE

    def close(self) -> None:
        self.memory, self.size, self._n_oversized = None, 0, 0

    def plan(self, input_size: int) -> int:
        """The size to ask the daemon for before a call, or 0 to go on as things are."""
        if self.has_expired():
            self.close()
            self.reply_size = 0
        needed = ALIGN + (input_size if input_size >= WORTHWHILE else 0) + self.reply_size
        self._n_oversized = self._n_oversized + 1 if needed < self.size // 4 else 0
        if needed == ALIGN or (needed <= self.size and self._n_oversized < PATIENCE):
            return 0
        if self._n_to_skip:
            self._n_to_skip -= 1
            return 0
        return min(needed + min(needed // 4, MAX_SLACK), MAX_SIZE)

    def open(self, fds: Sequence[int]) -> None:
        """Takes the daemon's answer to that, which has no descriptor if it refused."""
        self.close()
        with suppress(OSError):
            if fds and fcntl.fcntl(fds[0], fcntl.F_GET_SEALS) & SEALS == SEALS:
                self.memory = mmap.mmap(fds[0], 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
                self.size = len(self.memory) - TAIL
        for fd in fds:
            os.close(fd)
        self._n_to_skip = 0 if self.memory else PATIENCE

    def fill(self, arrays: Sequence[Array], offsets: Sequence[int]) -> None:
        for array, offset in zip(arrays, offsets, strict=True):
            np.ndarray(array.shape, array.dtype, self.memory, offset)[...] = array

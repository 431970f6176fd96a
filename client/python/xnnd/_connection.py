"""One request and its reply at a time, over a socket that comes back after the daemon restarts."""

import grp
import os
import socket
import stat
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from . import _wire
from ._errors import BY_STATUS, Denied, Error, Timeout, Unavailable

GRACE = 0.1  # seconds for the daemon's own timeout reply, which leaves the connection usable
MAX_LIKELY_SIZE = 1 << 20  # a wrong guess wastes this much, and a larger reply takes several reads anyway


class Unread(Unavailable):
    """The daemon went away without acting on the request."""


def usual_places() -> list[str]:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    places = (os.environ.get("XNND_SOCKET"), runtime and f"{runtime}/xnnd/xnnd.sock", "/run/xnnd/xnnd.sock")
    return [place for place in places if place]


def explain_denial(path: str) -> str:
    """What keeps us out is the socket or, if we cannot even see that, the deepest folder that we can see."""
    with suppress(StopIteration, KeyError):
        status = next(place.stat() for place in (Path(path), *Path(path).parents) if os.path.exists(place))
        if status.st_mode & (stat.S_IXGRP if stat.S_ISDIR(status.st_mode) else stat.S_IWGRP):
            group = grp.getgrgid(status.st_gid).gr_name
            return f'join the group "{group}" (sudo usermod -aG {group} $USER) and log in again'
    return "check the socket's mode and group"


def dial(places: Sequence[str], timeout: float | None) -> socket.socket:
    for path in places:
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(timeout)
        try:
            sock.connect(path)
            return sock
        except OSError as cause:
            sock.close()
            if isinstance(cause, PermissionError):
                raise Denied(f"{path}: permission denied; {explain_denial(path)}") from None
            if not isinstance(cause, FileNotFoundError | ConnectionRefusedError):
                raise Unavailable(f"{path}: {cause}") from None
    raise Unavailable(f"no daemon listens on {' or '.join(places)}")


def receive(sock: socket.socket, frame: bytearray, have: int, least: int) -> int:
    """Reads on until `frame` has `least` bytes or more, and returns how many."""
    while have < least:
        if not (count := sock.recv_into(memoryview(frame)[have:])):
            raise Unavailable("the daemon closed the connection")
        have += count
    return have


def exchange(sock: socket.socket, request: bytes, likely_size: int) -> bytearray:
    """Returns the reply. If it has the likely size, one read may get all of it."""
    frame, refused = bytearray(likely_size), False
    try:
        try:
            sock.sendall(request, socket.MSG_NOSIGNAL)
        except ConnectionError:
            refused = True  # but it may have said why
        have = sock.recv_into(frame)
        if have < _wire.HEADER_SIZE:
            have = receive(sock, frame, have, _wire.HEADER_SIZE)
        size = _wire.frame_size(frame)
        if size != likely_size:
            start, frame = frame[: min(have, size)], bytearray(size)
            frame[: len(start)] = start
        if have < size:
            receive(sock, frame, have, size)
    except TimeoutError:
        raise Timeout("timed out waiting for the daemon's reply") from None
    except ConnectionError as cause:
        # A Unix socket is reset, rather than ended, if its peer closed it with data unread.
        kind = Unread if refused or isinstance(cause, ConnectionResetError) else Unavailable
        raise kind("the daemon closed the connection") from None
    return frame


class Connection:
    """Threads take turns on it. A forked child gets a socket of its own."""

    def __init__(self, path: str | None) -> None:
        self._path, self._last_id = path, 0
        self._socket: socket.socket | None = None
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._last_size = _wire.ALIGN
        self._last_lists: _wire.Lists | None = None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def __del__(self) -> None:
        self.close()

    def call(
        self,
        kind: _wire.Type,
        timeout: float | None,
        strings: tuple[str, ...] = (),
        inputs: Iterable[tuple[str, _wire.Array]] = (),
        stream: int = 0,
        numbers: tuple[int, ...] = (),
    ) -> _wire.Reply:
        """Streams end with their socket, so a request that names one is never sent on a new one."""
        if self._pid != os.getpid():
            self._pid, self._lock = os.getpid(), threading.Lock()
            self.close()
        with self._lock:
            self._last_id += 1
            timeout_ns = 0 if timeout is None else max(int(timeout * 1e9), 1)
            request = _wire.encode(kind, self._last_id, timeout_ns, stream, strings, inputs, numbers)
            if stream and not self._socket:
                raise Unavailable("the stream has ended")
            if self._socket and not stream:
                with suppress(Unread):
                    return self._attempt(request, timeout)
            return self._attempt(request, timeout)

    def _attempt(self, request: bytes, timeout: float | None) -> _wire.Reply:
        limit = None if timeout is None else timeout + GRACE
        self._socket = self._socket or dial(usual_places() if self._path is None else [self._path], limit)
        if self._socket.gettimeout() != limit:
            self._socket.settimeout(limit)
        try:
            frame = exchange(self._socket, request, self._last_size)
            reply = _wire.Reply(frame, self._last_lists)
        except BaseException:  # also Ctrl-C, after which the next reply would be the wrong one
            self.close()
            raise
        self._last_size, self._last_lists = len(frame) if len(frame) <= MAX_LIKELY_SIZE else _wire.ALIGN, reply.lists
        if not reply.status and reply.id == self._last_id:
            return reply
        if reply.id != self._last_id or reply.status in (_wire.STOPPING, _wire.MALFORMED):
            self.close()
        if reply.status:
            raise (Unread if reply.status == _wire.STOPPING else BY_STATUS.get(reply.status, Error))(reply.lists.text)
        raise Error("the daemon answered another request")

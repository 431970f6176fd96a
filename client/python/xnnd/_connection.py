"""One request and its reply at a time, over a socket that comes back after the daemon restarts."""

import grp
import os
import socket
import stat
import struct
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from . import _wire
from ._errors import BY_STATUS, Denied, Error, Timeout, Unavailable
from ._mapping import WORTHWHILE, Mapping
from ._wire import ALIGN, MAGIC, MAPPED, START, VERSION, Array, Reply, Signature, Type

GRACE = 0.1  # seconds for the daemon's own timeout reply, which leaves the connection usable
RETRY = 0.005  # seconds between attempts to reach a daemon that is away
INFER = Type.INFER  # looking a member up takes as long as a call
MAX_LIKELY_SIZE = 1 << 20  # a wrong guess wastes this much, and a larger reply takes several reads anyway


class Unread(Unavailable):
    """The daemon went away without acting on the request."""


class Lost(Unavailable):
    """The daemon went away while it may have been acting on the request."""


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
            raise Lost("the daemon closed the connection")
        have += count
    return have


def receive_descriptor(sock: socket.socket, frame: bytearray, fds: list[int]) -> int:
    count, controls, _, _ = sock.recvmsg_into([frame], socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
    fds += [fd for _, _, data in controls for (fd,) in struct.iter_unpack("i", data)]
    return count


def exchange(sock: socket.socket, request: bytes, likely_size: int, fds: list[int] | None = None) -> bytearray:
    """Returns the reply. If it has the likely size, one read may get all of it.

    Descriptors in `fds` go with the request. If it is an empty list, it receives that of the reply.
    """
    frame, refused = bytearray(likely_size), False
    try:
        try:
            if fds:
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds)
                request = request[sock.sendmsg([request], [rights], socket.MSG_NOSIGNAL) :]
            if request:
                sock.sendall(request, socket.MSG_NOSIGNAL)
        except ConnectionError:
            refused = True  # but it may have said why
        have = sock.recv_into(frame) if fds is None or fds else receive_descriptor(sock, frame, fds)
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
        kind = Unread if refused or isinstance(cause, ConnectionResetError) else Lost
        raise kind("the daemon closed the connection") from None
    return frame


# A request's type, timeout, strings, stream, numbers and descriptors. A class would take a microsecond to make.
Request = tuple[Type, float | None, tuple[str, ...], int, tuple[int, ...], list[int] | None]


class Connection:
    """Threads take turns on it. A forked child gets a socket of its own.

    For `patience` seconds, a request that belongs to no stream waits for a daemon that is away.
    """

    def __init__(self, path: str | None, patience: float = 0) -> None:
        self._path, self.patience, self._last_id = path, patience, 0
        self._socket: socket.socket | None = None
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._last_size = ALIGN
        self._last_lists: _wire.Lists | None = None
        self._mapping = Mapping()
        self._is_interrupted = False

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._mapping.close()

    def __del__(self) -> None:
        self.close()

    def interrupt(self) -> None:
        """From another thread: ends the call under way with Unavailable. The connection is of no use after that."""
        self.patience, self._is_interrupted = 0, True
        if sock := self._socket:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def call(
        self,
        kind: Type,
        timeout: float | None,
        strings: tuple[str, ...] = (),
        inputs: Iterable[tuple[str, Array]] = (),
        stream: int = 0,
        numbers: tuple[int, ...] = (),
        fds: list[int] | None = None,
    ) -> Reply:
        """Streams end with their socket, so a request that names one is never sent on a new one."""
        if self._pid != os.getpid():
            self._pid, self._lock = os.getpid(), threading.Lock()
            self.close()
        request = kind, timeout, strings, stream, numbers, fds
        arrays, signatures = _wire.describe(inputs)
        with self._lock:
            was_connected = self._socket
            if stream and not was_connected:
                raise Unavailable("the stream has ended")
            try:
                return self._attempt(request, arrays, signatures)
            except Unavailable as cause:
                if stream or not (self.patience or (was_connected and isinstance(cause, Unread))):
                    raise
                return self._persist(request, arrays, signatures, isinstance(cause, Lost))

    def _persist(self, request: Request, arrays: list[Array], signatures: tuple[Signature, ...], lost: bool) -> Reply:
        """A request that two daemons have died on may be what kills them, so no third one gets it."""
        start = time.monotonic()
        while True:
            try:
                return self._attempt(request, arrays, signatures)
            except Unavailable as cause:
                if time.monotonic() >= start + self.patience or (lost and isinstance(cause, Lost)):
                    raise
                lost |= isinstance(cause, Lost)
            time.sleep(RETRY)

    def _attempt(self, request: Request, arrays: list[Array], signatures: tuple[Signature, ...]) -> Reply:
        kind, timeout, strings, _, numbers, _ = request
        layout = _wire.lay_out(numbers, strings, signatures)
        limit = None if timeout is None else timeout + GRACE
        sock = self._socket = self._socket or dial(usual_places() if self._path is None else [self._path], limit)
        if self._is_interrupted:
            raise Unavailable("the call was interrupted")
        if sock.gettimeout() != limit:
            sock.settimeout(limit)
        if kind is not INFER:
            return self._ask(sock, request, layout, arrays)
        mapping, reply = self._mapping, None
        if layout.data_size >= WORTHWHILE or mapping.reply_size:
            reply = self._infer_through_mapping(sock, request, arrays, signatures, layout.data_size)
        reply = reply or self._ask(sock, request, layout, arrays)
        if reply.data_size >= WORTHWHILE:
            mapping.reply_size = reply.data_size
        return reply

    def _ask_for_mapping(self, sock: socket.socket, size: int) -> None:
        """A refusal is no failure, since the socket takes tensors of any size."""
        fds: list[int] = []
        try:
            self._ask(sock, (Type.MAP, None, (), 0, (), fds), _wire.lay_out((size,), (), ()), [])
        except Lost as cause:
            raise Unread(str(cause)) from None
        except Error:
            if not self._socket:
                raise
        self._mapping.open(fds)

    def _infer_through_mapping(
        self, sock: socket.socket, request: Request, arrays: list[Array], signatures: tuple[Signature, ...], size: int
    ) -> Reply | None:
        """None if there is no mapping, or if it expired before the daemon had read the inputs, or we the outputs."""
        mapping = self._mapping
        if wanted := mapping.plan(size):
            self._ask_for_mapping(sock, wanted)
        if not mapping.size:
            return None
        _, _, strings, _, numbers, _ = request
        mapped = WORTHWHILE <= size <= mapping.size - ALIGN
        serial = numbers[0] if numbers else 0
        layout = _wire.lay_out((serial, ALIGN + size if mapped else ALIGN), strings, signatures, mapped)
        if mapped:
            mapping.fill(arrays, layout.offsets)
        try:
            reply = self._ask(sock, request, layout, None if mapped else arrays)
        except Error:
            if mapped and mapping.has_expired():
                return None
            raise
        return None if reply.flags & MAPPED and mapping.has_expired() else reply

    def _ask(self, sock: socket.socket, request: Request, layout: _wire.Layout, arrays: list[Array] | None) -> Reply:
        """`arrays` is None if they are in the mapping."""
        kind, timeout, _, stream, _, fds = request
        self._last_id += 1
        timeout_ns = 0 if timeout is None else max(int(timeout * 1e9), 1)
        n_fds, flags = len(fds) if fds else 0, MAPPED if arrays is None else 0
        start = START.pack(MAGIC, VERSION, n_fds, kind, layout.size, 0, self._last_id, timeout_ns, stream, flags)
        encoded = start + layout.lists if arrays is None else _wire.encode(start, layout, arrays)
        try:
            frame = exchange(sock, encoded, self._last_size, fds)
            reply = Reply(frame, self._last_lists, self._mapping.memory)
        except BaseException:  # also Ctrl-C, after which the next reply would be the wrong one
            self.close()
            raise
        self._last_size, self._last_lists = len(frame) if len(frame) <= MAX_LIKELY_SIZE else ALIGN, reply.lists
        if not reply.status and reply.id == self._last_id:
            return reply
        if reply.id != self._last_id or reply.status in (_wire.STOPPING, _wire.MALFORMED):
            self.close()
        if reply.status:
            raise (Unread if reply.status == _wire.STOPPING else BY_STATUS.get(reply.status, Error))(reply.lists.text)
        raise Error("the daemon answered another request")

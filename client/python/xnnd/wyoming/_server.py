"""Accepts peers, and gives each a thread and a connection to the daemon, so that none waits for another."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from wyoming.error import Error as ErrorEvent
from wyoming.event import Eventable, write_event
from wyoming.ping import Pong

from .._client import Client
from .._errors import Error, Invalid, Limit
from ._catalogue import Catalogue
from ._framing import Data, Reader, optional
from ._hearing import Hearing
from ._speaking import Speaking

MAX_PEERS = 128  # each may have several connections to the daemon, and a process has 1,024 descriptors by default
PATIENCE = 5.0  # seconds to wait for a daemon that has gone; systemd starts it again after 2
LINGER = 10.0  # seconds after an error until a silent peer is dropped
LOOPBACK = "127.0.0.1"
log = logging.getLogger("xnnd.wyoming")


@dataclass
class Settings:
    socket: str | None
    catalogue: Catalogue
    threshold: float
    language: str


def listen(uri: str) -> tuple[socket.socket, str]:
    """The socket, and its address as a URI."""
    parts = urlparse(uri)
    if parts.scheme == "tcp" and parts.port is not None:
        host = parts.hostname or LOOPBACK
        is_v6 = ":" in host
        server = socket.create_server((host, parts.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # peers' sockets inherit both
        server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return server, f"tcp://{f'[{host}]' if is_v6 else host}:{server.getsockname()[1]}"
    if parts.scheme == "unix" and (path := parts.netloc + parts.path):
        with socket.socket(socket.AF_UNIX) as probe:
            if Path(path).is_socket() and probe.connect_ex(path):  # left by a server that has gone
                os.unlink(path)
        return socket.create_server(path, family=socket.AF_UNIX), uri
    raise Invalid("expected tcp://HOST:PORT or unix://PATH")


class Peer:
    """Answers one connection's events in their order."""

    def __init__(self, connection: socket.socket, settings: Settings) -> None:
        self._connection, self._catalogue = connection, settings.catalogue
        self._input, self._output = connection.makefile("rb"), connection.makefile("wb")
        self._client = Client(settings.socket, patience=PATIENCE)
        self._hearing = Hearing(self._client, settings.catalogue, self.send, settings.threshold, settings.language)
        speaking = Speaking(self._client, settings.catalogue, self.send)
        self._handlers: dict[str, Callable[[Data], None]] = {
            "describe": self._describe,
            "ping": self._ping,
            "select-program": self._hearing.select,
            "detect": self._hearing.detect,
            "transcribe": self._hearing.transcribe,
            "audio-start": self._hearing.start,
            "audio-stop": self._hearing.stop,
            "synthesize": speaking.whole,
            "synthesize-start": speaking.start,
            "synthesize-chunk": speaking.chunk,
            "synthesize-stop": speaking.stop,
        }
        self._is_deaf = False  # the daemon has failed the last chunk of sound, and the peer has been told

    def send(self, message: Eventable) -> None:
        # Many versions of Home Assistant pass over an error, and wait for their answer until the connection ends.
        limit = LINGER if isinstance(message, ErrorEvent) else None
        try:
            if self._connection.gettimeout() != limit:
                self._connection.settimeout(limit)
            write_event(message.event(), self._output)
        except OSError:
            raise EOFError from None

    def refuse(self, error: Exception) -> None:
        self.send(ErrorEvent(str(error).encode(errors="replace").decode(), type(error).__name__))

    def serve(self) -> None:
        reader = Reader(self._input)
        with suppress(EOFError, OSError):
            while True:
                try:
                    self._handle(*reader.read())
                except Error as error:
                    if not isinstance(error, Invalid | Limit):
                        log.warning("%s", error)
                    self.refuse(error)

    def close(self) -> None:
        for owned in self._hearing, self._client, self._input, self._output, self._connection:
            with suppress(OSError):
                owned.close()

    def _handle(self, kind: str, data: Data, payload: bytes) -> None:
        try:
            if kind == "audio-chunk":
                self._chunk(data, payload)
            elif kind in self._handlers:  # the protocol has unknown events ignored
                self._handlers[kind](data)
        except (Error, EOFError):
            raise
        except Exception as cause:  # such as a model that is not of the kind that it was given as
            log.exception("%s failed", kind)
            raise Error(f"{kind} failed: {cause!r}") from None

    def _describe(self, _: Data) -> None:
        try:
            self.send(self._catalogue.describe(self._client))
        except Invalid as cause:  # the fault is in a file here, and so belongs in the log
            raise Error(str(cause)) from None

    def _ping(self, data: Data) -> None:
        text = optional(data, "text", str)
        self.send(Pong(text and text.encode(errors="replace").decode()))

    def _chunk(self, data: Data, pcm: bytes) -> None:
        """A microphone goes on sending while the daemon is away, so only the first chunk waits and is refused."""
        self._client.patience = 0 if self._is_deaf else PATIENCE
        try:
            self._hearing.chunk(data, pcm)
            self._is_deaf = False
        except Invalid:
            raise
        except Error:
            was_deaf, self._is_deaf = self._is_deaf, True
            if not was_deaf:
                raise
        finally:
            self._client.patience = PATIENCE


def serve(server: socket.socket, settings: Settings) -> None:
    places = threading.Semaphore(MAX_PEERS)

    def attend(peer: Peer) -> None:
        try:
            peer.serve()
        finally:
            peer.close()
            places.release()

    while True:
        try:
            connection, _ = server.accept()
        except OSError as cause:  # such as too many open files, which passes
            log.warning("cannot accept a peer: %s", cause)
            time.sleep(1)
            continue
        peer = Peer(connection, settings)
        if places.acquire(blocking=False):
            threading.Thread(target=attend, args=(peer,), daemon=True).start()
            continue
        with suppress(EOFError):
            peer.refuse(Limit(f"this server has {MAX_PEERS} peers already"))
        peer.close()

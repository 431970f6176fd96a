"""Runs Wyoming servers, and talks to them with the stock library's events. It needs `wyoming` from PyPI."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event, Eventable, read_event, write_event
from wyoming.ping import Ping
from wyoming.tts import Synthesize
from wyoming.wake import Detect

from .daemon import SOURCE, TIMEOUT, wait_until

# For the models of examples/voice.
EXAMPLE = "--wake hey_jarvis --asr whisper-encoder,whisper --tts en_US-ljspeech-medium".split()
BLOCK_BYTES = 2560  # 80 ms


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Server:
    """Runs a command with `--uri`, for the length of a `with` block."""

    def __init__(self, *command: object, **env: str) -> None:
        self.port, self._log = free_port(), tempfile.TemporaryFile("w+")
        words = [*map(str, command), "--uri", f"tcp://127.0.0.1:{self.port}"]
        self.process = subprocess.Popen(words, stdout=self._log, stderr=self._log, env=os.environ | env)
        self.pid = self.process.pid

    def __enter__(self) -> Self:
        def listens() -> bool:
            assert self.process.poll() is None, self.log()
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", self.port))

        try:
            wait_until(listens, "the server to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")


def bridge(daemon_socket: object, *options: str) -> Server:
    command = sys.executable, "-B", "-m", "xnnd.wyoming", "--socket", daemon_socket, *options
    return Server(*command, PYTHONPATH=str(SOURCE / "client/python"))


def utterance(pcm: bytes, rate: int = 16000, width: int = 2, channels: int = 1, size: int = 2048) -> list[Eventable]:
    chunks = [AudioChunk(rate, width, channels, pcm[start : start + size]) for start in range(0, len(pcm), size)]
    return [AudioStart(rate, width, channels), *chunks, AudioStop()]


def sound_of(events: Sequence[Event]) -> bytes:
    return b"".join(event.payload or b"" for event in events)


class Peer:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file: Any = self.socket.makefile("rwb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self.socket.close()

    def send(self, *messages: Eventable | Event) -> None:
        for message in messages:
            write_event(message if isinstance(message, Event) else message.event(), self._file)

    def until(self, *last: str) -> list[Event]:
        """The answers up to one of those types. An error that is not expected fails."""
        answers: list[Event] = []
        while not answers or answers[-1].type not in last:
            answer = read_event(self._file)
            assert answer and (answer.type != "error" or "error" in last), answer
            answers.append(answer)
        return answers

    def speak(self, text: str, **options: Any) -> list[Event]:
        self.send(Synthesize(text, **options))
        return self.until("audio-stop")

    def transcribe(self, sound: Sequence[Eventable | Event], **options: Any) -> dict[str, Any]:
        self.send(Transcribe(**options), *sound)
        return dict(self.until("transcript")[-1].data)


@contextmanager
def busy(port: int, text: str, pcm: bytes) -> Iterator[dict[str, int]]:
    """Keeps two peers asking for speech and for transcripts, and counts their answers."""
    counts, done, failures = {"speech": 0, "transcripts": 0}, threading.Event(), []

    def work(kind: str) -> None:
        try:
            with Peer(port) as peer:
                while not done.is_set():
                    _ = peer.speak(text) if kind == "speech" else peer.transcribe(utterance(pcm))
                    counts[kind] += 1
        except Exception as failure:
            failures.append(failure)

    threads = [threading.Thread(target=work, args=(kind,)) for kind in counts]
    for thread in threads:
        thread.start()
    try:
        yield counts
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures, failures


def wake_answers(port: int, pcm: bytes, n_utterances: int) -> tuple[list[float], int]:
    """The seconds that each block takes to be answered, and how many utterances were detected.

    A block has no answer of its own unless it is a hit, so a ping follows it. The first block's time includes the
    connection's and the stream's opening. Blocks come 10 ms after the last answer, at any point of the other work.
    """
    times, n_detected = [], 0
    for _ in range(n_utterances):
        start, types = time.perf_counter(), set()
        with Peer(port) as peer:
            first, *rest = utterance(pcm, size=BLOCK_BYTES)
            peer.send(Detect(), first)
            for message in rest:
                peer.send(message, Ping())
                types |= {answer.type for answer in peer.until("pong")}
                times.append(time.perf_counter() - start)
                time.sleep(0.01)
                start = time.perf_counter()
        n_detected += "detection" in types
    return times, n_detected

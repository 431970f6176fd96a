"""A bare client, written from docs/protocol.md, for tests that pipeline requests or send broken frames."""

import json
import mmap
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

INFER, DESCRIBE, WAIT, MODELS, INFO, STATS, RELOAD, LOAD, UNLOAD = range(1, 10)
MAP, HOLD = 15, 16
MAPPED = 16
STATUSES = (
    "ok invalid not_found busy timeout denied failed loading unsupported limit stopping malformed internal".split()
)
DTYPES = "- float32 float16 - float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool".split()
HEADER = struct.Struct("<4sBBHIIQQII4H")
RECORD = struct.Struct("<IfiHHHh")


def pad(data: bytes) -> bytes:
    return data + bytes(-len(data) % 64)


def string(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    return struct.pack("<I", len(data)) + data + b"\0"


def frame(
    kind: int,
    strings: Sequence[str] = (),
    inputs: Sequence[tuple[str, Any]] = (),
    id: int = 0,
    timeout_ns: int = 0,
    n_fds: int = 0,
    numbers: Sequence[int] = (),
    mapped_at: int = 0,
) -> bytes:
    """With `mapped_at`, the inputs' data is left out, and said to begin at that offset of the mapping."""
    tails = [struct.pack(f"<{a.ndim}q", *a.shape) + string(name) + string("") for name, a in inputs]
    lists, data = struct.pack(f"<{len(numbers)}q", *numbers) + b"".join(map(string, strings)), b""
    start = -(-(HEADER.size + len(lists) + sum(RECORD.size + len(tail) for tail in tails)) // 64) * 64
    for (_, array), tail in zip(inputs, tails, strict=True):
        offset = (mapped_at or start) + len(data)
        lists += RECORD.pack(offset, 0, 0, 65535, 0, DTYPES.index(array.dtype.name), array.ndim) + tail
        data += pad(array.tobytes())
    data, flags = (b"", MAPPED) if mapped_at else (data, 0)
    counts = (len(numbers), len(strings), len(inputs), 0)
    header = HEADER.pack(b"XNND", 1, n_fds, kind, start + len(data), 0, id, timeout_ns, 0, flags, *counts)
    return pad(header + lists) + data


def infer_frame(model: str, *arrays: Any, id: int = 0, timeout_ns: int = 0, **named: Any) -> bytes:
    return frame(INFER, [model], [*(("", array) for array in arrays), *named.items()], id, timeout_ns)


@dataclass
class Reply:
    id: int
    status: str
    text: str
    outputs: list[Any]
    numbers: tuple[int, ...]
    is_mapped: bool


def parse(data: bytes, mapping: Any = None) -> Reply:
    *_, status, id, _, _, flags, n_numbers, n_strings, n_inputs, n_outputs = HEADER.unpack_from(data)
    at = HEADER.size + 8 * n_numbers

    def take_string() -> str:
        nonlocal at
        (length,) = struct.unpack_from("<I", data, at)
        at += 5 + length
        return data[at - 1 - length : at - 1].decode(errors="replace")

    numbers = struct.unpack_from(f"<{n_numbers}q", data, HEADER.size)
    text = "".join(take_string() for _ in range(n_strings))
    reply = Reply(id, STATUSES[status], text, [], numbers, bool(flags & MAPPED))
    for _ in range(n_inputs + n_outputs):
        offset, *_, dtype, rank = RECORD.unpack_from(data, at)
        shape = struct.unpack_from(f"<{max(rank, 0)}q", data, at + RECORD.size)
        at += RECORD.size + 8 * len(shape)
        take_string(), take_string()
        if offset:
            reply.outputs.append(np.ndarray(shape, DTYPES[dtype], mapping if reply.is_mapped else data, offset))
    return reply


class Wire:
    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        if code := self.socket.connect_ex(str(path)):
            self.socket.close()
            raise OSError(code, f"cannot connect to {path}")
        self.socket.settimeout(60)
        self._file = self.socket.makefile("rb")
        self.mapping: Any = None

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_with(self, data: bytes, fds: Sequence[int]) -> None:
        socket.send_fds(self.socket, [data], fds)

    def receive(self) -> Reply:
        """Raises EOFError once the daemon has hung up."""
        try:
            head = self._file.read(HEADER.size)
        except ConnectionResetError:
            head = b""
        if not head:
            raise EOFError
        return parse(head + self._file.read(HEADER.unpack(head)[4] - HEADER.size), self.mapping)

    def call(self, data: bytes) -> Reply:
        self.send(data)
        return self.receive()

    def map(self, size: int) -> tuple[Reply, list[int]]:
        """Asks for a mapping, and maps it. The caller closes the descriptor."""
        self.send(frame(MAP, numbers=[size]))
        data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
        self.mapping = mmap.mmap(fds[0], 0) if fds else None
        return parse(data), fds

    def hold(self, files: dict[str, int]) -> Reply:
        """`files` are descriptors by name: the model's, and then its companions'."""
        self.send_with(frame(HOLD, list(files), n_fds=len(files)), list(files.values()))
        return self.receive()

    def ask(self, model: str, *arrays: Any, **options: Any) -> Reply:
        return self.call(infer_frame(model, *arrays, **options))

    def infer(self, model: str, *arrays: Any, **options: Any) -> Any:
        """The first output; the request must succeed."""
        reply = self.ask(model, *arrays, **options)
        assert reply.status == "ok", f"{reply.status}: {reply.text}"
        return reply.outputs[0]

    def json(self, kind: int, *strings: str) -> Any:
        reply = self.call(frame(kind, strings))
        assert reply.status == "ok", f"{reply.status}: {reply.text}"
        return json.loads(reply.text)

    def stats(self, model: str) -> Any:
        """Also a barrier: the daemon has by then taken in all that this connection sent before."""
        return self.json(STATS)["models"][model]

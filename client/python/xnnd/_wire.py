"""Frames, as docs/protocol.md specifies them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error, Invalid

Array = NDArray[Any]

HEADER = struct.Struct("<4sBBHIIQQII4H")
RECORD = struct.Struct("<IfiHHHh")
MAGIC, VERSION, ALIGN, NEXT_FREE = b"XNND", 1, 64, 0xFFFF
MAX_SIZE, MAX_RANK, MAX_ITEMS = 2**31, 8, 1024
STATEFUL, STALE = 2, 4
STOPPING, MALFORMED = 10, 11
ROLES = ("free", "constant", "control", "state")
TYPES = "unknown float32 float16 bfloat16 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool".split()
CODES = {np.dtype(name): code for code, name in enumerate(TYPES) if name not in ("unknown", "bfloat16")}


class Type(IntEnum):
    INFER = 1
    DESCRIBE = 2
    WAIT = 3
    MODELS = 4
    INFO = 5
    STATS = 6
    STREAM_OPEN = 10
    STREAM_STEP = 11
    STREAM_RESET = 12
    STREAM_CLOSE = 13


@dataclass(frozen=True)
class Port:
    """An input or an output. Unless `scale` is 0, an element q stands for (q - zero_point) * scale."""

    name: str
    alias: str
    position: int
    role: str
    dtype: str
    shape: tuple[int, ...] | None  # -1 is an open dimension, and None an open rank
    scale: float
    zero_point: int


def padding(size: int) -> bytes:
    return bytes(-size % ALIGN)


def pack_string(text: str) -> bytes:
    if "\0" in text:
        raise Invalid(f"the name {text!r} has a null character")
    data = text.encode(errors="surrogateescape")
    return struct.pack("<I", len(data)) + data + b"\0"


def dense(array: Array) -> tuple[int, Array]:
    """The type's number, and the elements as little-endian bytes in row-major order."""
    code = CODES.get(array.dtype)
    if code is None and array.dtype.name in TYPES:
        array, code = array.astype(array.dtype.newbyteorder("<")), TYPES.index(array.dtype.name)
    if code is None:
        raise Invalid(f"expected an array of numbers, got {array.dtype}")
    if array.ndim > MAX_RANK:
        raise Invalid(f"an array has at most {MAX_RANK} axes, not {array.ndim}")
    return code, array.ravel().view(np.uint8)


def encode(
    kind: Type, id: int, timeout_ns: int, stream: int, strings: Sequence[str], inputs: Sequence[tuple[str, Array]]
) -> bytes:
    """An input with an empty name is the next free one."""
    lists = [pack_string(text) for text in strings]
    tails = [struct.pack(f"<{a.ndim}q", *a.shape) + pack_string(name) + pack_string("") for name, a in inputs]
    size = HEADER.size + sum(map(len, lists + tails)) + RECORD.size * len(tails)
    payloads: list[Any] = [padding(size)]
    size += len(payloads[0])
    for (_, array), tail in zip(inputs, tails, strict=True):
        code, data = dense(array)
        lists += [RECORD.pack(size, 0, 0, NEXT_FREE, 0, code, array.ndim), tail]
        payloads += [data, padding(data.size)]
        size += data.size + len(payloads[-1])
        if size > MAX_SIZE or len(inputs) > MAX_ITEMS:
            raise Invalid(f"a request holds at most 2 GiB and {MAX_ITEMS} tensors")
    header = HEADER.pack(MAGIC, VERSION, 0, kind, size, 0, id, timeout_ns, stream, 0, 0, len(strings), len(inputs), 0)
    return b"".join([header, *lists, *payloads])


def frame_size(header: bytearray) -> int:
    magic, version, _, _, size, *_ = HEADER.unpack_from(header)
    if (magic, version) != (MAGIC, VERSION) or not ALIGN <= size <= MAX_SIZE:
        raise Error(f"the reply is not version {VERSION} of the xnnd protocol")
    return int(size)


class Reply:
    """A decoded frame. Its arrays are views of the frame."""

    def __init__(self, frame: bytearray) -> None:
        self._frame, self._at = frame, HEADER.size
        fields = HEADER.unpack_from(frame)
        self.status, self.id, self.time_ns, self.stream, self.flags = fields[5:10]
        n_numbers, n_strings, n_inputs, n_outputs = fields[10:]
        self.arrays: list[Array] = []
        try:
            self.numbers = self._take(f"<{n_numbers}q")
            self.text = ([self._take_string() for _ in range(n_strings)] or [""])[0]
            self.inputs = tuple(self._take_tensor() for _ in range(n_inputs))
            self.outputs = tuple(self._take_tensor() for _ in range(n_outputs))
        except (struct.error, IndexError, TypeError, ValueError) as cause:
            raise Error("the daemon's reply is malformed") from cause

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self._frame, self._at)
        self._at += struct.calcsize(layout)
        return values

    def _take_string(self) -> str:
        (length,) = self._take("<I")
        data: bytes = self._take(f"{length}sx")[0]
        return data.decode(errors="replace")

    def _take_tensor(self) -> Port:
        offset, scale, zero_point, position, role, code, rank = self._take(RECORD.format)
        shape, dtype = self._take(f"<{max(rank, 0)}q"), TYPES[code]
        if offset and dtype == "bfloat16":  # numpy has none; it is the upper half of a float32
            halves: Array = np.ndarray(shape, np.uint16, self._frame, offset)
            self.arrays.append((halves.ravel().astype(np.uint32) << 16).view(np.float32).reshape(shape))
        elif offset:
            self.arrays.append(np.ndarray(shape, dtype, self._frame, offset))
        name, alias = self._take_string(), self._take_string()
        return Port(name, alias, position, ROLES[role], dtype, shape if rank >= 0 else None, scale, zero_point)

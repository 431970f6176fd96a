"""Frames, as docs/protocol.md specifies them.

From one step to the next, frames differ only in their first bytes and their tensors' data. The lists between are
therefore made, and read, once for each layout.
"""

import math
import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import Error, Invalid

Array = NDArray[Any]
Signature = tuple[str, np.dtype[Any], tuple[int, ...]]  # an input's name, type and shape

START = struct.Struct("<4sBBHIIQQII")  # the header before its counts, which belong with the lists
COUNTS = struct.Struct("<4H")
HEADER_SIZE = START.size + COUNTS.size
RECORD = struct.Struct("<IfiHHHh")
MAGIC, VERSION, ALIGN, NEXT_FREE = b"XNND", 1, 64, 0xFFFF
MAX_SIZE, MAX_RANK, MAX_ITEMS = 2**31, 8, 1024
STATEFUL, STALE, MAPPED = 2, 4, 16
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
    STREAM_REWIND = 14
    MAP = 15
    HOLD = 16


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


def little_endian(array: Array) -> Array:
    if array.dtype.name not in TYPES or array.dtype.name == "bfloat16":
        raise Invalid(f"expected an array of numbers, got {array.dtype}")
    return array.astype(array.dtype.newbyteorder("<"))


class Layout(NamedTuple):
    """A request, apart from its first bytes and its tensors' data."""

    size: int
    lists: bytes  # from the counts to the first tensor's data
    paddings: tuple[bytes, ...]  # after each tensor in the frame
    offsets: tuple[int, ...]
    data_size: int


@lru_cache(maxsize=256)
def lay_out(
    numbers: tuple[int, ...], strings: tuple[str, ...], inputs: tuple[Signature, ...], mapped: bool = False
) -> Layout:
    """An input with an empty name is the next free one."""
    lists = [struct.pack(f"<{len(numbers)}q", *numbers), *map(pack_string, strings)]
    tails = [struct.pack(f"<{len(shape)}q", *shape) + pack_string(name) + pack_string("") for name, _, shape in inputs]
    head_size = HEADER_SIZE + sum(map(len, lists + tails)) + RECORD.size * len(tails)
    head_padding = padding(head_size)
    head_size += len(head_padding)
    begin = end = ALIGN if mapped else head_size
    offsets, paddings = [], []
    for (_, dtype, shape), tail in zip(inputs, tails, strict=True):
        if len(shape) > MAX_RANK:
            raise Invalid(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
        lists += [RECORD.pack(end, 0, 0, NEXT_FREE, 0, CODES[dtype], len(shape)), tail]
        offsets.append(end)
        end += math.prod(shape) * dtype.itemsize
        paddings.append(padding(end))
        end += len(paddings[-1])
        if end > MAX_SIZE or len(inputs) > MAX_ITEMS:
            raise Invalid(f"a request holds at most 2 GiB and {MAX_ITEMS} tensors")
    encoded = b"".join([COUNTS.pack(len(numbers), len(strings), len(inputs), 0), *lists, head_padding])
    return Layout(head_size if mapped else end, encoded, tuple(paddings), tuple(offsets), end - begin)


def describe(inputs: Iterable[tuple[str, Array]]) -> tuple[list[Array], tuple[Signature, ...]]:
    """The arrays in the wire's byte order, and their signatures."""
    arrays, signatures = [], []
    for name, array in inputs:
        if array.dtype not in CODES:
            array = little_endian(array)
        arrays.append(array)
        signatures.append((name, array.dtype, array.shape))
    return arrays, tuple(signatures)


def encode(start: bytes, layout: Layout, arrays: Iterable[Array]) -> bytes:
    parts: list[Any] = [start, layout.lists]
    for array, pad in zip(arrays, layout.paddings, strict=True):
        parts += (array.ravel(), pad)
    return b"".join(parts)


def frame_size(frame: bytearray) -> int:
    magic, version, _, _, size, _, _, _, _, _ = START.unpack_from(frame)
    if magic != MAGIC or version != VERSION or not ALIGN <= size <= MAX_SIZE:
        raise Error(f"the reply is not version {VERSION} of the xnnd protocol")
    return int(size)


class Lists:
    """What a reply has between its first bytes and its tensors' data."""

    def __init__(self, frame: bytearray) -> None:
        n_numbers, n_strings, n_inputs, n_outputs = COUNTS.unpack_from(frame, START.size)
        self._frame, self._at = frame, HEADER_SIZE
        self.places: list[tuple[tuple[int, ...], np.dtype[Any], int]] = []  # of the tensors that have data
        self.bfloat16: list[int] = []  # those among them of a type that numpy lacks
        self.numbers = self._take(f"<{n_numbers}q")
        self.text = ([self._take_string() for _ in range(n_strings)] or [""])[0]
        self.inputs = tuple(self._take_tensor() for _ in range(n_inputs))
        self.outputs = tuple(self._take_tensor() for _ in range(n_outputs))
        self.names = tuple(port.name for port in self.outputs)
        self.encoded = bytes(frame[START.size : self._at])
        del self._frame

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
        if offset and dtype == "bfloat16":
            self.bfloat16.append(len(self.places))
        if offset:
            self.places.append((shape, np.dtype("uint16" if dtype == "bfloat16" else dtype), offset))
        name, alias = self._take_string(), self._take_string()
        return Port(name, alias, position, ROLES[role], dtype, shape if rank >= 0 else None, scale, zero_point)


def widen(halves: Array) -> Array:
    """A bfloat16 is the upper half of a float32."""
    return (halves.ravel().astype(np.uint32) << 16).view(np.float32).reshape(halves.shape)


class Reply:
    """A decoded frame. Its arrays are views of the frame, or copies of what was in `mapping`.

    `earlier` are lists that it may well have again.
    """

    __slots__ = ("arrays", "data_size", "flags", "id", "lists", "status", "stream", "time_ns")

    def __init__(self, frame: bytearray, earlier: Lists | None = None, mapping: mmap.mmap | None = None) -> None:
        _, _, _, _, self.data_size, self.status, self.id, self.time_ns, self.stream, self.flags = START.unpack_from(
            frame
        )
        try:
            self.lists = earlier if earlier and frame.startswith(earlier.encoded, START.size) else Lists(frame)
            self.arrays: list[Array] = []
            if self.flags & MAPPED:
                self._copy_from(mapping or b"")
            else:
                for shape, dtype, offset in self.lists.places:
                    self.arrays.append(np.ndarray(shape, dtype, frame, offset))
        except (struct.error, IndexError, TypeError, ValueError) as cause:
            raise Error("the daemon's reply is malformed") from cause
        for index in self.lists.bfloat16:
            self.arrays[index] = widen(self.arrays[index])

    def _copy_from(self, mapping: mmap.mmap | bytes) -> None:
        self.arrays = [np.ndarray(shape, dtype, mapping, offset).copy() for shape, dtype, offset in self.lists.places]
        self.data_size = sum(array.nbytes + -array.nbytes % ALIGN for array in self.arrays)

"""Writes a TFLite model that gives its input back, with the metadata that describes pictures and classes."""

import io
import struct
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

TYPES = {"float32": 0, "uint8": 3, "int8": 9}


def place(out: bytearray, item: Any) -> int:
    """Appends a string, an array, a list of tables, or a table: a dict by field number, with bytes for a scalar."""
    out += bytes(-(len(out) + 4) % 8)
    start, links = len(out), []
    if isinstance(item, str | np.ndarray):
        out += struct.pack("<I", len(item)) + (item.encode() + b"\0" if isinstance(item, str) else item.tobytes())
    elif isinstance(item, list):
        out += struct.pack("<I", len(item)) + bytes(4 * len(item))
        links = [(start + 4 + 4 * i, table) for i, table in enumerate(item)]
    else:
        n_fields = max(item, default=0) // 2 * 2 + 2
        offsets = [4 + 4 * i if i in item else 0 for i in range(n_fields)]
        out += struct.pack(f"<{2 + n_fields}H", 4 + 2 * n_fields, 4 + 4 * n_fields, *offsets)
        start = len(out)
        out += struct.pack("<i", 4 + 2 * n_fields)
        for i in range(n_fields):
            value = item.get(i, b"")
            if not isinstance(value, bytes):
                links.append((len(out), value))
            out += (value if isinstance(value, bytes) else b"").ljust(4, b"\0")
    for where, child in links:
        struct.pack_into("<I", out, where, place(out, child) - where)
    return start


def flatbuffer(identifier: bytes, root: dict[int, Any]) -> bytes:
    out = bytearray(bytes(4) + identifier)
    struct.pack_into("<I", out, 0, place(out, root))
    return bytes(out)


def described(
    dtype: str,
    shape: Sequence[int],
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    labels: str = "",
    quantisation: tuple[float, int] | None = None,
) -> bytes:
    units = [{0: b"\1", 1: {0: np.array(mean, "f4"), 1: np.array(std, "f4")}}] if mean else []
    files = [{0: "notes.txt", 2: b"\1"}, {0: "labels.txt", 2: b"\2"}] if labels else []
    metadata = flatbuffer(b"M001", {3: [{2: [{4: units}], 3: [{6: files}]}]})
    tensor = {0: np.array(shape, "i4"), 1: bytes([TYPES[dtype]]), 3: "x"}
    if quantisation:
        tensor[4] = {2: np.array(quantisation[:1], "f4"), 3: np.array(quantisation[1:], "i8")}
    subgraph = {0: [tensor], 1: np.array([0], "i4"), 2: np.array([0], "i4")}
    buffers = [{}, {0: np.frombuffer(metadata, "u1")}]
    file = io.BytesIO(flatbuffer(b"TFL3", {0: b"\3", 2: [subgraph], 4: buffers, 6: [{0: "TFLITE_METADATA", 1: b"\1"}]}))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes.txt", "not\nthese\nones")
        archive.writestr("labels.txt", labels)
    return file.getvalue()

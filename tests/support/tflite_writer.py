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


def flex_map(values: dict[str, float]) -> bytes:
    """A FlexBuffer with fields of four bytes, as a custom operator's options are."""
    out, starts, keys = bytearray(), [], sorted(values)
    for key in keys:
        starts.append(len(out))
        out += key.encode() + b"\0"
    out += bytes(-len(out) % 4) + struct.pack("<I", len(keys))
    key_list = len(out)
    for start in starts:
        out += struct.pack("<I", len(out) - start)
    out += struct.pack("<3I", len(out) - key_list, 4, len(keys))
    root = len(out)
    out += b"".join(struct.pack("<i" if type(values[key]) is int else "<f", values[key]) for key in keys)
    out += bytes((1 if type(values[key]) is int else 3) << 2 | 2 for key in keys)
    return bytes(out + bytes([len(out) - root, 9 << 2 | 2, 1]))


def detector() -> bytes:
    """An SSD's end, for one anchor. It takes the scores of the background and of two classes."""
    options = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2}
    numbers = {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 1.0 for axis in "yxhw"}
    shapes = [[1, 1, 4], [1, 1, 3], [1, 4], [1, 2, 4], [1, 2], [1, 2], [1]]
    tensors: list[dict[int, Any]] = [{0: np.array(shape, "i4"), 3: f"t{i}"} for i, shape in enumerate(shapes)]
    tensors[0][2], tensors[2][2] = b"\1", b"\2"
    buffers = [{}, *({0: np.array(data, "f4").view("u1")} for data in ([0] * 4, [0.5, 0.4, 0.2, 0.4]))]
    outputs = np.arange(3, 7, dtype="i4")
    operator = {1: np.arange(3, dtype="i4"), 2: outputs, 5: np.frombuffer(flex_map(options | numbers), "u1")}
    subgraph = {0: tensors, 1: np.array([1], "i4"), 2: outputs, 3: [operator]}
    code = {0: b"\x20", 1: "TFLite_Detection_PostProcess", 3: b"\x20"}
    return flatbuffer(b"TFL3", {0: b"\3", 1: [code], 2: [subgraph], 4: buffers})

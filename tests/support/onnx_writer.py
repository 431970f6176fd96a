"""Writes small ONNX models with numpy alone.

model([node("Relu", ["x"], ["y"])], inputs={"x": ("float32", ["n", 4])}, outputs={"y": ("float32", ["n", 4])})
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

TYPES = "- float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64".split()
Ports = Mapping[str, tuple[str, Sequence[int | str] | None]]  # a string is an open dimension, None an open rank


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: Any) -> bytes:
    """A protobuf field; a list repeats it."""
    if isinstance(value, list | tuple):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int | np.integer):
        return varint(number << 3) + varint(int(value))
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def tensor(name: str, array: Any) -> bytes:
    return field(1, array.shape) + field(2, TYPES.index(array.dtype.name)) + field(8, name) + field(9, array.tobytes())


class Graph(bytes):
    """A branch or a loop's body, as an attribute."""


def attribute(name: str, value: Any) -> bytes:
    if isinstance(value, Graph):
        return field(1, name) + field(6, value) + field(20, 5)
    if isinstance(value, np.ndarray):
        return field(1, name) + field(5, tensor("", value)) + field(20, 4)
    repeated = isinstance(value, list | tuple)
    first = (value or [0])[0] if repeated else value
    kind = 1 if isinstance(first, float) else 3 if isinstance(first, str) else 2
    return field(1, name) + field(kind + 1 + 5 * repeated, value) + field(20, kind + 5 * repeated)


def node(operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> bytes:
    listed = [attribute(name, value) for name, value in attributes.items()]
    return field(1, inputs) + field(2, outputs) + field(4, operator) + field(5, listed)


def port(name: str, dtype: str, shape: Sequence[int | str] | None) -> bytes:
    dims = b"" if shape is None else field(2, field(1, [field(1 + isinstance(dim, str), dim) for dim in shape]))
    return field(1, name) + field(2, field(1, field(1, TYPES.index(dtype)) + dims))


def graph(nodes: Sequence[bytes], inputs: Sequence[str], outputs: Sequence[str], types: Ports | None = None) -> Graph:
    ports = [field(11, field(1, name)) for name in inputs]
    ports += [field(12, port(name, *types[name]) if types and name in types else field(1, name)) for name in outputs]
    return Graph(field(1, nodes) + field(2, "body") + b"".join(ports))


def model(
    nodes: Sequence[bytes], inputs: Ports, outputs: Ports, weights: Mapping[str, Any] | None = None, opset: int = 17
) -> bytes:
    main = field(1, nodes) + field(2, "test")
    main += field(5, [tensor(name, np.asarray(array)) for name, array in (weights or {}).items()])
    main += field(11, [port(name, *kind) for name, kind in inputs.items()])
    main += field(12, [port(name, *kind) for name, kind in outputs.items()])
    return field(1, 8) + field(7, main) + field(8, field(1, "") + field(2, opset))


def affine(gain: float = 2, offset: float = 1, shape: Sequence[int | str] = (1, 4)) -> bytes:
    """y = x * gain + offset."""
    nodes = [node("Mul", ["x", "gain"], ["t"]), node("Add", ["t", "offset"], ["y"])]
    weights = {"gain": np.float32(gain), "offset": np.float32(offset)}
    return model(nodes, {"x": ("float32", shape)}, {"y": ("float32", shape)}, weights)


def identity(*kinds: tuple[str, Sequence[int | str] | None]) -> bytes:
    """Gives each input x0, x1... back as y0, y1..."""
    nodes = [node("Identity", [f"x{i}"], [f"y{i}"]) for i in range(len(kinds))]
    return model(nodes, *({f"{letter}{i}": kind for i, kind in enumerate(kinds)} for letter in "xy"))


def stored_beside(location: str, weights: Any) -> bytes:
    """y = x + weights, for float32 rows. The caller writes their bytes to `location`."""
    row = "float32", [1, len(weights)]
    stored = field(1, weights.shape) + field(2, TYPES.index("float32")) + field(8, "w")
    stored += field(13, field(1, "location") + field(2, location)) + field(14, 1)
    main = field(1, node("Add", ["x", "w"], ["y"])) + field(5, stored)
    main += field(11, port("x", *row)) + field(12, port("y", *row))
    return field(1, 8) + field(7, main) + field(8, field(2, 17))


def properties(pairs: Mapping[str, str]) -> bytes:
    """Metadata, to be appended to a model."""
    return field(14, [field(1, key) + field(2, value) for key, value in pairs.items()])


def scratch_hungry(side: int | str) -> bytes:
    """Small at both ends, with a square of that side between. As attention, with Softmax, it would need none."""
    nodes = [node("MatMul", ["a", "b"], ["square"]), node("LogSoftmax", ["square"], ["soft"])]
    nodes.append(node("MatMul", ["soft", "a"], ["y"]))
    column, row = ("float32", [side, 2]), ("float32", [2, side])
    return model(nodes, {"a": column, "b": row}, {"y": column})


class Layers:
    """`depth` dense tanh layers, all `width` by `width` and each with its own seeded weights. Calling it runs it."""

    def __init__(self, width: int = 16, depth: int = 3, rows: int | str = 1, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        self.weights = [(random.standard_normal((width, width)) / width**0.5).astype("float32") for _ in range(depth)]
        names, nodes = ["x", *(f"h{i}" for i in range(1, depth)), "y"], []
        for i in range(depth):
            nodes += [node("MatMul", [names[i], f"w{i}"], [f"m{i}"]), node("Tanh", [f"m{i}"], [names[i + 1]])]
        kind = ("float32", [rows, width])
        self.file = model(nodes, {"x": kind}, {"y": kind}, {f"w{i}": w for i, w in enumerate(self.weights)})

    def __call__(self, x: Any) -> Any:
        for weights in self.weights:
            x = np.tanh(x @ weights)
        return x

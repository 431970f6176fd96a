"""Writes small .tflite files with LiteRT's schema classes, and runs them in LiteRT."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Array = Any
Shape = Sequence[int]
ABSENT = -1
SAME, VALID = 0, 1
TYPES = {"f4": "FLOAT32", "f2": "FLOAT16", "f8": "FLOAT64", "c8": "COMPLEX64", "b1": "BOOL"}
TYPES |= {f"{kind}{size}": f"{name}{8 * size}" for kind, name in (("i", "INT"), ("u", "UINT")) for size in (1, 2, 4, 8)}
QUANTISED = ("i1", "u1", "i2")


@dataclass
class Type:
    """A numpy code such as "i1", or the schema's name of another type, with an optional quantisation."""

    code: str
    scale: Any = None
    zero: int = 0
    axis: int = 0

    def encode(self, real: Array) -> Array:
        if self.scale is None:
            return np.asarray(real).astype(self.code)
        limits = np.iinfo(self.code)
        return np.clip(np.round(real / self.scale) + self.zero, limits.min, limits.max).astype(self.code)


def table(name: str, /, **fields: Any) -> Any:
    made = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        if not hasattr(made, field):
            raise AttributeError(f"{name} has no {field}")
        setattr(made, field, value)
    return made


class Graph:
    """A subgraph with values for its inputs. `form` is the type of its activations: a float, or a quantised integer."""

    def __init__(self, rng: np.random.Generator, form: str = "f4", parent: "Graph | None" = None) -> None:
        self.rng, self.form = rng, form
        self.model: Any = parent.model if parent else table("Model", version=3, buffers=[table("Buffer")])
        if not parent:
            self.model.operatorCodes, self.model.subgraphs, self.model.signatureDefs = [], [], []
        self.index = len(self.model.subgraphs)
        self.own = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.own)
        self.types: list[Type] = []
        self.values: list[Array] = []
        self.resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.tolerance = 2e-5  # of the largest float in an output
        self.steps = 1  # of a quantised output
        self.calls = 1  # above 1, a stream
        self.outside = False  # buffers follow the FlatBuffer

    def child(self) -> "Graph":
        return Graph(self.rng, self.form, self)

    def number(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def pick(self, *choices: Any) -> Any:
        return choices[self.number(0, len(choices) - 1)]

    def flip(self) -> bool:
        return bool(self.number(0, 1))

    def dims(self, least: int = 1, most: int = 4, longest: int = 5) -> list[int]:
        return [self.number(1, longest) for _ in range(self.number(least, most))]

    def real(self, reach: float = 2) -> Type:
        """A type of the graph's form for values of about +-reach."""
        if self.form not in QUANTISED:
            return Type(self.form)
        scale = float(np.float32(reach * self.rng.uniform(0.8, 1.3) / (32767 if self.form == "i2" else 127)))
        return Type(
            self.form, scale, {"i1": 0, "u1": 128}[self.form] + self.number(-30, 30) if self.form != "i2" else 0
        )

    def fixed(self, scale: float, zero: int) -> Type:
        """The type that LiteRT demands of some results, given as it is for int8."""
        forms = {"i1": (scale, zero), "u1": (scale, zero + 128), "i2": (2**-15, 0)}
        return Type(self.form, *forms.get(self.form, (None, 0)))

    def tensor(self, kind: Type | str, shape: Shape | None = None, **fields: Any) -> int:
        kind = Type(kind) if isinstance(kind, str) else kind
        made = table("Tensor", name=f"t{len(self.types)}", shape=list(shape or []), hasRank=shape is not None, **fields)
        made.type = getattr(schema.TensorType, TYPES.get(kind.code, kind.code))
        if kind.scale is not None:
            scales = np.ravel(kind.scale).astype("f4")
            made.quantization = table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[kind.zero] * len(scales),
                quantizedDimension=kind.axis,
            )
        self.own.tensors.append(made)
        self.types.append(kind)
        return len(self.types) - 1

    def shape(self, tensor: int) -> list[int]:
        return list(self.own.tensors[tensor].shape)

    def stored(self, kind: Type | str, shape: Shape, data: Array, **fields: Any) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data.tobytes(), "u1")))
        return self.tensor(kind, shape, buffer=len(self.model.buffers) - 1, **fields)

    def constant(self, value: Array, kind: Type | str = "i4") -> int:
        data = (Type(kind) if isinstance(kind, str) else kind).encode(np.asarray(value))
        return self.stored(kind, data.shape, data)

    def feed(self, value: Array, kind: Type | str = "i4") -> int:
        """An input with this value."""
        self.values.append((Type(kind) if isinstance(kind, str) else kind).encode(np.asarray(value)))
        self.own.inputs.append(self.tensor(kind, np.shape(value)))
        return int(self.own.inputs[-1])

    def noise(self, shape: Shape, least: float = -2, most: float = 2) -> Array:
        return self.rng.uniform(least, most, tuple(shape))

    def input(self, shape: Shape, least: float = -2, most: float = 2, kind: Type | None = None) -> int:
        kind = kind or self.real(max(-least, most))
        if kind.code == "c8":
            return self.feed(self.noise(shape) + 1j * self.noise(shape), kind)
        whole = kind.scale is None and kind.code[0] in "iu"
        return self.feed(self.noise(shape, least, most) * (10 if whole else 1), kind)

    def variable(self, shape: Shape, kind: Type | str = "f4") -> int:
        self.calls = 4
        return self.tensor(kind, shape, isVariable=True)

    def weights(self, shape: Shape, axis: int, storage: str, reach: float = 1) -> int:
        """Stored as "f4", "f2", "u1", "i1", or with a scale for each position along `axis` as "channel" or "int4"."""
        if storage == "f4":
            return self.constant(self.noise(shape, -reach, reach), "f4")
        if storage == "f2":
            return self.op("DEQUANTIZE", [self.constant(self.noise(shape, -reach, reach), "f2")], "f4", shape=shape)
        top = 7 if storage == "int4" else 127
        data = self.rng.integers(-top, top + 1, tuple(shape))
        scale = reach / top * self.rng.uniform(0.5, 1, shape[axis] if storage in ("channel", "int4") else 1)
        if storage == "u1":
            return self.stored(Type("u1", scale, self.number(110, 140)), shape, (data + 128).astype("u1"))
        if storage == "int4":
            return self.stored(Type("INT4", scale, 0, axis), shape, pack_bits(data, 4))
        return self.stored(Type("i1", scale, 0, axis), shape, data.astype("i1"))

    def bias(self, count: int, x: int, weights: int) -> int:
        if self.types[x].scale is None:
            return self.constant(self.noise([count], -1, 1), "f4")
        scale = np.float32(self.types[x].scale) * np.float32(self.types[weights].scale)
        return self.constant(self.noise([count], -1, 1), Type("i8" if self.form == "i2" else "i4", scale))

    def add(self, name: str, inputs: Sequence[int], outputs: Sequence[int], options: str = "", **fields: Any) -> Any:
        custom = name.removeprefix("CUSTOM:") if name.startswith("CUSTOM:") else None
        code = getattr(schema.BuiltinOperator, "CUSTOM" if custom else name)
        entry = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        entry.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it
        self.model.operatorCodes.append(entry)
        made = table("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=outputs)
        if hasattr(schema.BuiltinOptions2, f"{options}Options"):
            made.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
            made.builtinOptions2 = table(f"{options}Options", **fields)
        elif options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            made.builtinOptions = table(f"{options}Options", **fields)
        self.own.operators.append(made)
        return made

    def op(
        self,
        name: str,
        inputs: Sequence[int],
        kind: Type | str | None = None,
        options: str = "",
        shape: Any = None,
        **fields: Any,
    ) -> int:
        """An operator with one result, by default of its first input's type."""
        result = self.tensor(kind or self.types[inputs[0]], shape)
        self.add(name, inputs, [result], options, **fields)
        return result

    def settle(self, tensor: int) -> int:
        """Declares the shape that LiteRT finds for a tensor."""
        self.own.outputs = [tensor]
        self.own.tensors[tensor].shape = list(self.expected()[0].shape)
        return tensor

    def pack(self) -> bytes:
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def file(self) -> bytes:
        if not self.outside:
            return self.pack()
        inside, tail = self.model.buffers, b""
        start = (len(self.pack()) + 64 * len(inside)) // 64 * 64 + 64
        self.model.buffers = [table("Buffer")]
        for buffer in inside[1:]:
            self.model.buffers.append(table("Buffer", offset=start + len(tail), size=len(buffer.data)))
            tail += buffer.data.tobytes() + bytes(-len(buffer.data) % 64)
        head, self.model.buffers = self.pack(), inside
        return head.ljust(start, b"\0") + tail

    def inputs(self) -> list[Array]:
        """For a stream, with a row for each call."""
        if self.calls == 1:
            return self.values
        return [np.stack([np.roll(value, call) for call in range(self.calls)]) for value in self.values]

    def expected(self) -> list[Array]:
        peer = Interpreter(model_content=self.pack(), experimental_op_resolver_type=self.resolver, num_threads=1)
        peer.allocate_tensors()
        rows = []
        for values in [self.values] if self.calls == 1 else zip(*self.inputs(), strict=True):
            for tensor, value in zip(self.own.inputs, values, strict=True):
                peer.set_tensor(tensor, np.asarray(value))
            peer.invoke()
            rows.append([result_of(peer, tensor) for tensor in self.own.outputs])
        return rows[0] if self.calls == 1 else [np.stack(column) for column in zip(*rows, strict=True)]


def result_of(peer: Interpreter, tensor: int) -> Array:
    """LiteRT does not hand out a tensor without elements."""
    (details,) = (entry for entry in peer.get_tensor_details() if entry["index"] == tensor)
    return (
        np.zeros(details["shape"], details["dtype"]) if 0 in details["shape"] else np.asarray(peer.get_tensor(tensor))
    )


def pack_bits(data: Array, bits: int) -> Array:
    return np.packbits((data.reshape(-1, 1) >> np.arange(bits) & 1).astype("u1"), bitorder="little")


def sparse(g: Graph, dense: Array, code: str, block: Sequence[int], order: Sequence[int]) -> int:
    """`dense` in blocks, with its axes in `order` and the last of those compressed."""
    rank, blocked = dense.ndim, [axis for axis, size in enumerate(block) if size > 1]
    tiles = dense.reshape([n for length, size in zip(dense.shape, block, strict=True) for n in (length // size, size)])
    tiles = tiles.transpose([2 * axis for axis in order] + [2 * axis + 1 for axis in range(rank)])
    segments, indices, values = [0], [], []
    for row in itertools.product(*map(range, tiles.shape[: rank - 1])):
        kept = [i for i, tile in enumerate(tiles[row]) if tile.any()]
        indices += kept
        values += [tiles[row][i] for i in kept]
        segments.append(len(indices))
    vector = g.pick("Int32Vector", "Uint16Vector")
    number = getattr(schema.SparseIndexVector, vector)
    compressed = table("DimensionMetadata", format=1, arraySegmentsType=number, arrayIndicesType=number)
    compressed.arraySegments, compressed.arrayIndices = table(vector, values=segments), table(vector, values=indices)
    levels = [table("DimensionMetadata", denseSize=length) for length in tiles.shape[: rank - 1]]
    levels += [compressed] + [table("DimensionMetadata", denseSize=block[axis]) for axis in blocked]
    traversal = [*order, *range(rank, rank + len(blocked))]
    layout = table("SparsityParameters", traversalOrder=traversal, blockMap=blocked, dimMetadata=levels)
    return g.stored(code, dense.shape, np.array(values, code), sparsity=layout)

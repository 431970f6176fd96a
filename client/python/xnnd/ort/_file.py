"""What an ONNX file says about itself. The daemon checks the file; this only steps over its nodes and weights."""

import mmap
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

# By the numbers of ONNX's element types.
ELEMENTS = """undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64
complex128 bfloat16""".split()
# Wherever a tensor is, protobuf writes the name of its external file after these bytes.
LOCATION = b"\x0a\x08location\x12"
FIRST_IR_WITH_OVERRIDES = 4

Data = bytes | mmap.mmap


@dataclass(eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def read_varint(data: Data, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError("a number has no end")


class Message:
    """A protobuf message whose sized fields stay where they are."""

    def __init__(self, data: Data, span: slice) -> None:
        self._data, at = data, span.start
        self._numbers: dict[int, int] = {}
        self._spans: dict[int, list[slice]] = {}
        while at < span.stop:
            tag, at = read_varint(data, at)
            number, kind = divmod(tag, 8)
            if kind == 0:
                self._numbers[number], at = read_varint(data, at)
            elif kind == 2:
                size, at = read_varint(data, at)
                self._spans.setdefault(number, []).append(slice(at, at + size))
                at += size
            elif kind in (1, 5):
                at += 8 if kind == 1 else 4
            else:
                raise ValueError("a field has no known type")
        if at > span.stop:
            raise ValueError("a field is cut short")

    def spans(self, number: int) -> list[slice]:
        return self._spans.get(number, [])

    def number(self, number: int, default: int) -> int:
        value = self._numbers.get(number, default)
        return value - 2**64 if value >= 2**63 else value

    def text(self, number: int) -> str:
        spans = self.spans(number)
        return self._data[spans[-1]].decode(errors="surrogateescape") if spans else ""

    def each(self, number: int) -> list["Message"]:
        return [Message(self._data, span) for span in self.spans(number)]

    def one(self, number: int) -> "Message":
        spans = self.spans(number)
        return Message(self._data, spans[-1] if spans else slice(0, 0))


def read_dimension(dimension: Message, fixed: Mapping[tuple[str, str], int]) -> int | str | None:
    if (length := dimension.number(1, -1)) >= 0:
        return length
    name, denotation = dimension.text(2), dimension.text(3).lower()
    return fixed.get(("name", name), fixed.get(("denotation", denotation), name or None))


def read_port(port: Message, fixed: Mapping[tuple[str, str], int]) -> NodeArg:
    tensor = port.one(2).one(1)
    element = tensor.number(1, 0)
    shape = [read_dimension(dimension, fixed) for dimension in tensor.one(2).each(1)]
    return NodeArg(port.text(1), f"tensor({ELEMENTS[element if 0 <= element < len(ELEMENTS) else 0]})", shape)


def find_locations(data: Data, span: slice) -> Iterator[str]:
    at = span.start
    while (at := data.find(LOCATION, at, span.stop)) >= 0:
        size, at = read_varint(data, at + len(LOCATION))
        yield data[at : at + min(size, 4096)].decode(errors="surrogateescape")


def stays_inside(name: str) -> bool:
    """A model must not make us hand over files from outside its folder."""
    return bool(name) and "\0" not in name and not posixpath.isabs(name) and ".." not in name.split("/")


def without_dots(name: str) -> str:
    """As the daemon names a companion."""
    while name.startswith("./"):
        name = name[1:].lstrip("/")
    return name


@dataclass
class Contents:
    metadata: ModelMetadata
    outputs: list[NodeArg]
    inputs: list[NodeArg] = field(default_factory=list)
    overridable: list[NodeArg] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)  # the files of its external data


def read_contents(data: Data, fixed: Mapping[tuple[str, str], int]) -> Contents:
    """`fixed` are the options' dimensions. Raises ValueError or IndexError if it is no ONNX model."""
    model = Message(data, slice(0, len(data)))
    if not model.spans(7):
        raise ValueError("it has no graph")
    graph = model.one(7)
    metadata = ModelMetadata(
        producer_name=model.text(2),
        graph_name=graph.text(2),
        domain=model.text(4),
        description=model.text(6),
        graph_description=graph.text(10),
        version=model.number(5, 2**63 - 1),
        custom_metadata_map={entry.text(1): entry.text(2) for entry in model.each(14)},
    )
    contents = Contents(metadata, [read_port(port, fixed) for port in graph.each(12)])
    tensors = graph.each(5)
    weights = {tensor.text(8) for tensor in tensors} | {sparse.one(1).text(8) for sparse in graph.each(15)}
    for port in (read_port(port, fixed) for port in graph.each(11)):
        if port.name not in weights:
            contents.inputs.append(port)
        elif model.number(1, 0) >= FIRST_IR_WITH_OVERRIDES:
            contents.overridable.append(port)
    # Nodes and functions have tensors at any depth, and so are searched.
    spans = [span for tensor in tensors for span in tensor.spans(13)]
    spans += graph.spans(1) + graph.spans(15) + model.spans(25)
    names = (without_dots(name) for span in spans for name in find_locations(data, span) if stays_inside(name))
    contents.companions = list(dict.fromkeys(names))
    return contents

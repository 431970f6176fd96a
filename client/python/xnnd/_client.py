"""Clients, streams and their results."""

import json
import operator
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._connection import RETRY, Connection
from ._errors import Error, Invalid, Timeout, Unavailable
from ._wire import STALE, STATEFUL, Array, Port, Reply, Type

STEP = Type.STREAM_STEP  # looking a member up takes as long as a call
# What numpy makes of Python's numbers, with the names that a dtype is slow to give.
WIDE = {np.dtype(order + code): np.dtype(code).name for order in "<>" for code in ("f8", "i8")}


class StatefulWarning(UserWarning):
    """`infer` was called on a model whose state only a stream keeps."""


@dataclass(frozen=True)
class Audio:
    """A model's `audio` settings. `input` and `output` are positions."""

    rate: int
    block: int
    history: int
    channels: int
    input: int
    output: int
    axis: int
    latency: int = 0  # frames by which the output is late


@dataclass(frozen=True)
class Description:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    stateful: bool
    audio: Audio | None


def description(reply: Reply) -> Description:
    audio = Audio(*(reply.lists.numbers + (0,) * len(fields(Audio)))[: len(fields(Audio))])
    return Description(
        reply.lists.inputs, reply.lists.outputs, bool(reply.flags & STATEFUL), audio if audio.block else None
    )


def find(ports: Sequence[Port], name: str) -> Port | None:
    """By name, else by alias, else by position, as the daemon does."""
    for key in ("name", "alias", "position"):
        for port in ports:
            if str(getattr(port, key)) == name:
                return port
    return None


class Outputs(dict[str, Array]):
    """Arrays by name, in the model's order. `outputs[key]` also takes an alias or a position."""

    def __init__(self, reply: Reply) -> None:
        self.update(zip(reply.lists.names, reply.arrays, strict=True))
        self._ports, self._arrays = reply.lists.outputs, reply.arrays
        self.compute_ns: int = reply.time_ns

    def __getitem__(self, key: str | int) -> Array:
        array = self.get(key) if type(key) is str else None
        return self._arrays[self._index(key)] if array is None else array

    def _index(self, key: str | int) -> int:
        if not isinstance(key, str):
            return key
        if not (port := find(self._ports, key)):
            raise KeyError(f"no output {key!r}; there are {list(self)}")
        return self._ports.index(port)

    def real(self, key: str | int = 0) -> Array:
        """An output as the real numbers that it stands for, if it is quantised."""
        port, array = self._ports[self._index(key)], self[key]
        return (
            np.asarray((array.astype(np.float32) - port.zero_point) * np.float32(port.scale)) if port.scale else array
        )


def narrow(array: Array, port: Port | None, untyped: bool) -> Array:
    """Converts what keeps its meaning, and leaves the rest for the daemon to refuse."""
    if not port or array.dtype not in WIDE or port.dtype in ("unknown", "bfloat16", WIDE[array.dtype]):
        return array
    wants_floats = np.dtype(port.dtype).kind == "f"
    if wants_floats != (array.dtype.kind == "f") and not (untyped and wants_floats):
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(port.dtype)
    if not np.array_equal(*((np.isinf(narrowed), np.isinf(array)) if wants_floats else (narrowed, array))):
        raise Invalid(f'input "{port.name}": expected {port.dtype}, which cannot hold these values')
    return narrowed


def gather(
    unnamed: Sequence[ArrayLike], named: Mapping[str, ArrayLike], get_ports: Callable[[], Sequence[Port]]
) -> list[tuple[str, Array]]:
    """Asks for the model's ports only if an input may need converting."""
    inputs = [(name, np.asarray(value)) for name, value in named.items()]
    if unnamed:
        inputs += [("", np.asarray(value)) for value in unnamed]
    if WIDE.keys().isdisjoint([array.dtype for _, array in inputs]):
        return inputs
    values = [*named.values(), *unnamed]
    ports = get_ports()
    targets = [find(ports, name) for name in named]
    if unnamed:
        targets += [port for port in ports if port.role == "free" and port not in targets] + [None] * len(unnamed)
    return [
        (name, narrow(array, port, untyped=isinstance(value, (list, tuple, int))))
        for (name, array), port, value in zip(inputs, targets, values, strict=False)
    ]


class Client:
    """Connects when it is first used, and again after the daemon has restarted.

    Without `socket` it tries $XNND_SOCKET, $XDG_RUNTIME_DIR/xnnd/xnnd.sock and /run/xnnd/xnnd.sock. `timeout` is in
    seconds, for each call. Threads may share a client, but then take turns. For `patience` seconds, a call waits for
    a daemon that is away, and is sent again if the daemon died during it.
    """

    def __init__(
        self, socket: str | os.PathLike[str] | None = None, timeout: float | None = None, patience: float = 0
    ) -> None:
        self.timeout = timeout
        self._path = None if socket is None else os.fspath(socket)
        self._connection = Connection(self._path, patience)

    @property
    def patience(self) -> float:
        return self._connection.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._connection.patience = seconds

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def wait(self, *models: str) -> None:
        """Waits until there is a daemon and it has finished loading. Raises ModelFailed if a named model failed."""
        start, left = time.monotonic(), self.timeout
        while True:
            try:
                self._connection.call(Type.WAIT, left, models)
                return
            except Unavailable as cause:
                time.sleep(RETRY)
                if self.timeout is not None and (left := start + self.timeout - time.monotonic()) <= 0:
                    raise Timeout(f"timed out: {cause}") from None

    def infer(self, model: str, /, *unnamed: ArrayLike, **named: ArrayLike) -> Outputs:
        """Runs a model once. Inputs without a name fill its free inputs in order."""
        return self._infer((model,), unnamed, named)

    def infer_only(self, model: str, outputs: Sequence[str], /, *unnamed: ArrayLike, **named: ArrayLike) -> Outputs:
        """Like `infer`, but computes and gives only those outputs, in the model's order."""
        if isinstance(outputs, str) or not outputs:
            raise Invalid("expected a list of outputs' names")
        return self._infer((model, *outputs), unnamed, named)

    def _infer(self, strings: tuple[str, ...], unnamed: Sequence[ArrayLike], named: Mapping[str, ArrayLike]) -> Outputs:
        model = strings[0]
        inputs = gather(unnamed, named, lambda: self.describe(model).inputs)
        reply = self._connection.call(Type.INFER, self.timeout, strings, inputs)
        if reply.flags & STATEFUL:
            message = f'model "{model}" has state, which infer() does not keep between calls; use stream()'
            warnings.warn(message, StatefulWarning, stacklevel=3)
        return Outputs(reply)

    def stream(self, model: str, /, *unnamed: ArrayLike, **named: ArrayLike) -> "Stream":
        """Opens a stream. An input with open dimensions needs a sample block here, which is not run."""
        inputs = gather(unnamed, named, lambda: self.describe(model).inputs)
        connection = Connection(self._path, self.patience)
        return Stream(connection, connection.call(Type.STREAM_OPEN, self.timeout, (model,), inputs), self.timeout)

    def stream_at(self, model: str, rate: int) -> "Stream":
        """Opens a stream whose signals are at `rate`. Its `audio` gives the block and the latency at that rate."""
        connection = Connection(self._path, self.patience)
        opened = connection.call(Type.STREAM_OPEN, self.timeout, (model,), numbers=(0, rate))
        stream = Stream(connection, opened, self.timeout)
        if stream.audio and stream.audio.rate not in (0, rate):  # a daemon from before resampling ignores it
            stream.close()
            raise Error(f"this daemon cannot convert from {rate} Hz to the model's {stream.audio.rate} Hz")
        return stream

    def describe(self, model: str) -> Description:
        return description(self._connection.call(Type.DESCRIBE, self.timeout, (model,)))

    def models(self) -> dict[str, Any]:
        """The models' states, by name."""
        return dict(self._json(Type.MODELS)["models"])

    def info(self, model: str) -> dict[str, Any]:
        return self._json(Type.INFO, model)

    def stats(self) -> dict[str, Any]:
        return self._json(Type.STATS)

    def _json(self, kind: Type, *strings: str) -> dict[str, Any]:
        return dict(json.loads(self._connection.call(kind, self.timeout, strings).lists.text))


class Stream:
    """Keeps a model's state between blocks, on a connection of its own. `Client.stream` makes it."""

    def __init__(self, connection: Connection, opened: Reply, timeout: float | None) -> None:
        self._connection, self._number, self.timeout = connection, opened.stream, timeout
        self.inputs, self.outputs, self.audio = opened.lists.inputs, opened.lists.outputs, description(opened).audio
        self._wide_inputs = {(port.name, dtype) for port in self.inputs for dtype in WIDE if WIDE[dtype] == port.dtype}
        self.stale = False  # the model has been replaced or unloaded, and this stream is on the old version
        self.length = 0  # for a decoder, the tokens so far

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(self, /, *unnamed: ArrayLike, **named: ArrayLike) -> Outputs:
        """Runs one block. A control that is left out keeps its value. For a decoder, it adds `input_ids`."""
        inputs = self._as_they_are(unnamed, named) or gather(unnamed, named, lambda: self.inputs)
        reply = self._connection.call(STEP, self.timeout, (), inputs, self._number)
        self.stale = bool(reply.flags & STALE)
        if reply.lists.numbers:
            self.length = reply.lists.numbers[0]
        return Outputs(reply)

    def reset(self) -> None:
        self._call(Type.STREAM_RESET)
        self.length = 0

    def rewind(self, length: int) -> None:
        """Has a decoder forget all but its first `length` tokens. The inputs of the first step stay."""
        number = max(-(2**63), min(operator.index(length), 2**63 - 1))
        self._connection.call(Type.STREAM_REWIND, self.timeout, stream=self._number, numbers=(number,))
        self.length = number

    def close(self) -> None:
        with suppress(Unavailable, Timeout):
            self._call(Type.STREAM_CLOSE)
        self._connection.close()

    def _as_they_are(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """The inputs if none needs converting, which is the usual case and has to be quick. Otherwise none."""
        inputs = list(named.items())
        for value in unnamed:
            inputs.append(("", value))
        for name, value in inputs:
            if type(value) is not np.ndarray or (value.dtype in WIDE and (name, value.dtype) not in self._wide_inputs):
                return []
        return inputs

    def _call(self, kind: Type) -> None:
        self._connection.call(kind, self.timeout, stream=self._number)

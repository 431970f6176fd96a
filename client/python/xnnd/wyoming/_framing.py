"""Reads Wyoming's events within limits. The library's own reader has none, and ends a connection at its first fault."""

import json
from io import BufferedIOBase
from typing import Any, TypeVar

from .._errors import Invalid, Limit

MAX_JSON = 1 << 20
MAX_PAYLOAD = 16 << 20  # a whole utterance may come as one chunk, and this is 87 seconds of 48 kHz stereo

T = TypeVar("T")
Data = dict[str, Any]
KINDS = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}


def optional(data: Data, key: str, kind: type[T]) -> T | None:
    value = data.get(key)
    if value is not None and type(value) is not kind:
        raise Invalid(f'"{key}" must be {KINDS[kind]}')
    return value


def required(data: Data, key: str, kind: type[T]) -> T:
    value = optional(data, key, kind)
    if value is None:
        raise Invalid(f'"{key}" is missing')
    return value


def parse(text: bytes, what: str) -> Data:
    try:
        value = json.loads(text.decode())
    except (ValueError, RecursionError) as cause:
        raise Invalid(f"{what} is not JSON in UTF-8: {cause}") from None
    if not isinstance(value, dict):
        raise Invalid(f"{what} is not a JSON object")
    return value


class Reader:
    """After a refusal, the next `read` passes over the rest of that event, so that the refusal is sent first."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self._is_in_line = False
        self._n_unread = 0

    def read(self) -> tuple[str, Data, bytes]:
        """The type, data and payload of an event. Raises EOFError when the peer has closed its end."""
        self._skip_refused()
        header = parse(self._line(), "the event's first line")
        n_data, n_payload = (optional(header, key, int) or 0 for key in ("data_length", "payload_length"))
        if min(n_data, n_payload) < 0:
            raise Invalid("an event's lengths must not be negative")
        if n_data > MAX_JSON or n_payload > MAX_PAYLOAD:
            self._n_unread = n_data + n_payload
            raise Limit(f"an event may have {MAX_JSON} bytes of data and {MAX_PAYLOAD} of payload")
        text = self._take(n_data)
        payload = self._take(n_payload)
        data = optional(header, "data", dict) or {}
        if text:
            data |= parse(text, "the event's data")
        return required(header, "type", str), data, payload

    def _line(self) -> bytes:
        while (line := self._file.readline(MAX_JSON)).isspace():
            pass
        if line.endswith(b"\n"):
            return line
        if len(line) < MAX_JSON:
            raise EOFError
        self._is_in_line = True
        raise Limit(f"an event's first line may have {MAX_JSON} bytes")

    def _take(self, size: int) -> bytes:
        taken = self._file.read(size)
        if len(taken) < size:
            raise EOFError
        return taken

    def _skip_refused(self) -> None:
        while self._is_in_line:
            piece = self._file.readline(MAX_JSON)
            self._is_in_line = bool(piece) and not piece.endswith(b"\n")
        while self._n_unread:
            self._n_unread -= len(self._take(min(self._n_unread, MAX_JSON)))

"""A daemon that serves HTTP on loopback, and a client that shows every byte of it."""

import http.client
import json
import re
import socket
import unittest
from dataclasses import dataclass
from typing import Any

import numpy as np

from .daemon import BUILD, TIMEOUT, Daemon, wait_until

JSON_LENGTH = "Inference-Header-Content-Length"


def need_http() -> None:
    if "#define HAVE_LLHTTP" not in (BUILD / "config.h").read_text():
        raise unittest.SkipTest("built without llhttp")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def datatype(array: Any) -> str:
    return str(array.dtype.name.upper().replace("FLOAT", "FP"))


def json_input(name: str, array: Any) -> dict[str, Any]:
    return {"name": name, "datatype": datatype(array), "shape": array.shape, "data": array.ravel().tolist()}


def request(path: str, body: bytes | None = None, headers: dict[str, Any] | None = None, method: str = "") -> bytes:
    """A header whose value is None is left out."""
    fields = {"Host": "localhost", "Content-Length": None if body is None else len(body)} | (headers or {})
    lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in fields.items() if value is not None]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def json_request(model: str, arrays: dict[str, Any], headers: dict[str, Any] | None = None, **more: Any) -> bytes:
    body = {"inputs": [json_input(name, array) for name, array in arrays.items()], **more}
    return request(f"/v2/models/{model}/infer", json.dumps(body).encode(), headers)


def binary_request(model: str, arrays: dict[str, Any], **more: Any) -> bytes:
    inputs = [
        {"name": name, "datatype": datatype(a), "shape": a.shape, "parameters": {"binary_data_size": a.nbytes}}
        for name, a in arrays.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}, **more}).encode()
    body = b"".join([text, *(array.tobytes() for array in arrays.values())])
    return request(f"/v2/models/{model}/infer", body, {JSON_LENGTH: len(text)})


def in_chunks(whole: bytes, size: int, trailers: bytes = b"") -> bytes:
    head, _, body = whole.partition(b"\r\n\r\n")
    pieces = [body[i : i + size] for i in range(0, len(body), size)]
    head = re.sub(rb"\nContent-Length: \d+", b"\nTransfer-Encoding: chunked", head)
    return head + b"\r\n\r\n" + b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in pieces) + b"0\r\n" + trailers + b"\r\n"


@dataclass
class Reply:
    status: int
    headers: Any
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body[: int(self.headers.get(JSON_LENGTH, len(self.body)))])

    def outputs(self) -> dict[str, Any]:
        assert self.status == 200, self.body
        arrays, offset = {}, int(self.headers.get(JSON_LENGTH, len(self.body)))
        for output in self.json()["outputs"]:
            dtype = output["datatype"].replace("FP", "FLOAT").lower()
            if "data" in output:
                flat = np.array(output["data"], dtype)
            else:
                size = output["parameters"]["binary_data_size"]
                flat, offset = np.frombuffer(self.body[offset : offset + size], dtype), offset + size
            arrays[output["name"]] = flat.reshape(output["shape"])
        assert offset == len(self.body)
        return arrays


class Connection:
    """To a port on loopback, or to a socket's path."""

    def __init__(self, address: int | str) -> None:
        self.socket = socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.file, self.send = self.socket.makefile("rb"), self.socket.sendall
        try:
            self.socket.connect(("127.0.0.1", address) if isinstance(address, int) else address)
        except OSError:
            self.close()
            raise

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def receive(self, has_body: bool = True) -> Reply:
        if not (line := self.file.readline()):
            raise ConnectionError("closed without a reply")
        headers = http.client.parse_headers(self.file)
        size = int(headers.get("Content-Length", 0)) if has_body else 0
        return Reply(int(line.split()[1]), headers, self.file.read(size))

    def ask(self, message: bytes) -> Reply:
        self.send(message)
        return self.receive()

    def is_closed(self) -> bool:
        """Waits for the next byte or the end."""
        return self.file.read(1) == b""


def ask(address: int | str, message: bytes) -> Reply:
    with Connection(address) as connection:
        return connection.ask(message)


class WebDaemon(Daemon):
    """Listens on a port that the kernel chooses, unless the config names one."""

    def __init__(self, config: dict[str, Any], files: dict[str, bytes] | None = None, **options: Any) -> None:
        super().__init__(config | {"http": {"listen": "127.0.0.1:0"} | config.get("http", {})}, files, **options)

    def start(self) -> None:
        super().start()
        self.port = int(wait_until(lambda: re.findall(r"serving HTTP on \S+:(\d+)", self.log()), "the port")[-1])

    def ask(self, message: bytes) -> Reply:
        return ask(self.port, message)

"""Detectors that give what they are told to, and a client that speaks as Frigate's ZMQ detector does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import onnx_writer
from .daemon import SOURCE, TIMEOUT, Daemon, wait_until


def fixed(outputs: dict[str, Any], shape: tuple[int | str, ...] = (1, 3, 64, 96), dtype: str = "float32") -> bytes:
    """Gives `outputs` for any picture. They pass through a sum with it, so that they are not constants."""
    node = onnx_writer.node
    nodes = [node("Cast", ["images"], ["real"], to=1), node("ReduceMax", ["real"], ["top"], keepdims=0)]
    nodes.append(node("Mul", ["top", "nought"], ["zero"]))
    weights, ports = {"nought": np.float32(0)}, {}
    for name, value in outputs.items():
        kind = "int64" if np.asarray(value).dtype.kind == "i" else "float32"
        weights[f"{name}/stored"], ports[name] = np.float32(value), (kind, np.shape(value))
        nodes.append(node("Add", [f"{name}/stored", "zero"], [f"{name}/real"]))
        nodes.append(node("Cast", [f"{name}/real"], [name], to=onnx_writer.TYPES.index(kind)))
    return onnx_writer.model(nodes, {"images": (dtype, shape)}, ports, weights)


def pipeline(path: object, format: str, **keys: object) -> dict[str, Any]:
    return {"pipeline": [{"path": str(path)}, {"boxes": {"format": format, **keys}}]}


class Bridge:
    """Runs `python -m xnnd.frigate` for a `with` block. Leaving it checks that SIGTERM gives status 0."""

    def __init__(self, daemon: Daemon, model: str, endpoint: str = "tcp://127.0.0.1:*") -> None:
        self.command = [sys.executable, "-B", "-m", "xnnd.frigate", "--endpoint", endpoint, model]
        self.env = os.environ | {"PYTHONPATH": str(SOURCE / "client/python"), "XNND_SOCKET": str(daemon.socket)}
        self.command += ["--socket", str(daemon.socket)]
        self._log = Path(daemon.dir, f"bridge-{id(self)}.log")

    def __enter__(self) -> Self:
        with open(self._log, "w") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stderr=log)
        wait_until(lambda: "listening on" in self.log() or self.process.poll() is not None, "the bridge")
        assert self.process.poll() is None, self.log()
        self.endpoint = re.findall(r"listening on (.*)", self.log())[0]
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0 and "Traceback" not in self.log(), self.log()

    def log(self) -> str:
        return self._log.read_text()

    def refusal(self) -> str:
        """What it says when it must not start."""
        done = subprocess.run(self.command, env=self.env, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
        return done.stderr


class Camera:
    """One of Frigate's detectors, for a `with` block: a REQ socket that asks for its model, and then sends tensors."""

    def __init__(self, endpoint: str, file: str = "model.onnx", model_type: str = "ssd") -> None:
        import zmq

        self.file, self.model_type = file, model_type
        self.socket = zmq.Context.instance().socket(zmq.REQ)
        self.socket.rcvtimeo, self.socket.linger = 1000 * TIMEOUT, 0
        self.socket.connect(endpoint)

    def __enter__(self) -> Self:
        (reply,) = self.ask({"model_request": True, "model_name": self.file})
        assert json.loads(reply) == {"model_available": True, "model_loaded": True}, reply
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def send(self, *frames: Any) -> None:
        self.socket.send_multipart([json.dumps(frame).encode() if type(frame) is dict else frame for frame in frames])

    def ask(self, *frames: Any) -> list[bytes]:
        self.send(*frames)
        return list(self.socket.recv_multipart())

    def frames(self, tensor: Any) -> tuple[dict[str, Any], bytes]:
        header = {"shape": list(tensor.shape), "dtype": tensor.dtype.name, "model_type": self.model_type}
        return header, tensor.tobytes()

    def rows(self) -> Any:
        (reply,) = self.socket.recv_multipart()
        assert len(reply) == 480, reply
        return np.frombuffer(reply, np.float32).reshape(20, 6)

    def detect(self, tensor: Any) -> Any:
        self.send(*self.frames(tensor))
        return self.rows()

    def error(self, *frames: Any) -> str:
        (reply,) = self.ask(*frames)
        assert len(reply) != 480, "Frigate would take this for detections"
        return str(json.loads(reply)["error"])

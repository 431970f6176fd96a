"""Small models for streams, with their config entries and what they should give."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from .onnx_writer import affine, model, node
from .staged_models import positives

RATE, BLOCK = 48000, 64


def echo(level: float = 0.5) -> bytes:
    """y[t] = gain * (x[t] + level * x[t - 3])."""
    nodes = [node("Conv", ["x", "taps"], ["wet"]), node("Mul", ["wet", "gain"], ["y"])]
    inputs = {"x": ("float32", [1, 1, "window"]), "gain": ("float32", [1])}
    taps = np.array([[[level, 0, 0, 1]]], "float32")
    return model(nodes, inputs, {"y": ("float32", [1, 1, "block"])}, {"taps": taps})


def echoed(signal: Any, gain: Any = 2) -> Any:
    """Time is the first axis."""
    return gain * (signal + 0.5 * np.concatenate([np.zeros_like(signal[:3]), signal[:-3]]))


def echo_config(channels: int = 1, block: int = BLOCK, **more: Any) -> dict[str, Any]:
    audio = {"rate": RATE, "block": block, "history": 3, "channels": channels}
    return {"path": "echo.onnx", "audio": audio, "controls": {"gain": 2}, **more}


def sums() -> bytes:
    """y = the sum of x so far + 100 * the x before. The two states' names sort one way in, and the other way out."""
    nodes = [
        node("Add", ["a", "x"], ["z_out"]),
        node("Identity", ["x"], ["b_out"]),
        node("Mul", ["z", "hundred"], ["before"]),
        node("Add", ["z_out", "before"], ["y"]),
    ]
    kind = ("float32", [1, 4])
    weights = {"hundred": np.float32(100)}
    return model(nodes, dict.fromkeys(["x", "a", "z"], kind), dict.fromkeys(["b_out", "y", "z_out"], kind), weights)


def summed(rows: Any) -> Any:
    return np.cumsum(rows, 0, "float32") + 100 * np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])


def sums_config(**more: Any) -> dict[str, Any]:
    return {"path": "sums.onnx", "state": {"z_out": "a", "b_out": "z"}, **more}


def lookup() -> bytes:
    """y = 10 * index, for an index below 8."""
    table = np.arange(8, dtype="float32") * 10
    nodes = [node("Gather", ["table", "index"], ["y"])]
    return model(nodes, {"index": ("int64", [1])}, {"y": ("float32", [1])}, {"table": table})


def read_wav(path: Path) -> Any:
    """Frames by channels, from 32-bit floats or integers."""
    data = path.read_bytes()
    tag, n_channels = struct.unpack_from("<HH", data, data.index(b"fmt ") + 8)
    samples = np.frombuffer(data[data.index(b"data") + 8 :], "float32" if tag == 3 else "int32")
    return samples.reshape(-1, n_channels) / (1 if tag == 3 else 2**31)


FILES = {
    "affine.onnx": affine(),
    "echo.onnx": echo(),
    "louder-echo.onnx": echo(1),
    "lookup.onnx": lookup(),
    "open.onnx": affine(shape=["n"]),
    "positives.onnx": positives(4),
    "same.onnx": affine(1, 0, [1, "n"]),
    "sums.onnx": sums(),
}

"""Models whose runs, or whose planning, last as long as a test likes."""

from typing import Any

import numpy as np

from .onnx_writer import model, node

WIDTH = 256


def long_run(depth: int = 400, rows: int | str = "n") -> bytes:
    """Gives [rows, WIDTH] back unchanged, after `depth` products that share one small matrix."""
    names = ["x", *(f"h{i}" for i in range(1, depth)), "y"]
    nodes = [node("MatMul", [names[i], "same"], [names[i + 1]]) for i in range(depth)]
    kind = ("float32", [rows, WIDTH])
    return model(nodes, {"x": kind}, {"y": kind}, {"same": np.eye(WIDTH, dtype="float32")})


def long_planning(depth: int = 4000) -> bytes:
    """Adds a constant of the input's shape, which planning works out by `depth` products."""
    nodes = [node("Shape", ["x"], ["shape"]), node("Expand", ["one", "shape"], ["c0"])]
    nodes += [node("MatMul", [f"c{i}", "same"], [f"c{i + 1}"]) for i in range(depth)]
    nodes.append(node("Add", ["x", f"c{depth}"], ["y"]))
    kind = ("float32", ["n", "width"])
    return model(nodes, {"x": kind}, {"y": kind}, {"one": np.float32(1), "same": np.eye(WIDTH, dtype="float32")})


def rows(count: int) -> Any:
    return np.arange(count * WIDTH, dtype="float32").reshape(count, WIDTH)

"""Small ONNX models whose sizes, branches and loops follow from their data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .onnx_writer import graph, model, node

ROW, NUMBER, FLAG = ("float32", ["n"]), ("int64", []), ("bool", [])
FLOATS = ("float32", None)
ZERO, ONE = np.float32(0), np.float32(1)


def branch(condition: str, results: Sequence[str], *sides: tuple[Sequence[bytes], Sequence[str]]) -> bytes:
    if_true, if_false = (graph(nodes, [], outputs) for nodes, outputs in sides)
    return node("If", [condition], results, then_branch=if_true, else_branch=if_false)


def positives(length: int | str = "n") -> bytes:
    """x -> (the elements above 0, their positions)"""
    nodes = [node("Greater", ["x", "zero"], ["mask"]), node("Compress", ["x", "mask"], ["y"])]
    nodes.append(node("NonZero", ["mask"], ["at"]))
    return model(nodes, {"x": ("float32", [length])}, {"y": ROW, "at": ("int64", [1, "n"])}, {"zero": ZERO})


def sum_of_positives(declared: Sequence[int | str] = (1,)) -> bytes:
    """(x[4], total) -> total plus the elements above 0, twice. Only inside is there a size that varies."""
    nodes = [node("Greater", ["x", "zero"], ["mask"]), node("Compress", ["x", "mask"], ["kept"])]
    nodes += [node("ReduceSum", ["kept"], ["sum"]), node("Add", ["sum", "total"], ["y"])]
    nodes.append(node("Identity", ["y"], ["next"]))
    outputs = {"y": ("float32", declared), "next": ("float32", [1])}
    return model(nodes, {"x": ("float32", [4]), "total": ("float32", [1])}, outputs, {"zero": ZERO})


def guarded_lookup() -> bytes:
    """(x[4], i) -> x[i], or -1 if i is too large"""
    sides = ([node("Gather", ["x", "i"], ["found"])], ["found"]), ([node("Neg", ["one"], ["none"])], ["none"])
    nodes = [node("Less", ["i", "four"], ["fits"]), branch("fits", ["y"], *sides)]
    return model(nodes, {"x": ("float32", [4]), "i": NUMBER}, {"y": FLOATS}, {"four": np.int64(4), "one": ONE})


def gate() -> bytes:
    """(x[4], i, a, b) -> (y, a, b). If x sums above 0, a gains x[i]; otherwise a and b swap. y is x times the new a."""
    adding = [node("Gather", ["x", "i"], ["found"]), node("Add", ["a", "found"], ["more"])]
    nodes = [node("ReduceSum", ["x"], ["sum"]), node("Greater", ["sum", "zero"], ["open"])]
    nodes += [branch("open", ["a2", "b2"], (adding, ["more", "b"]), ([], ["b", "a"])), node("Mul", ["x", "a2"], ["y"])]
    cell, block = ("float32", [1]), ("float32", [4])
    inputs = {"x": block, "i": NUMBER, "a": cell, "b": cell}
    return model(nodes, inputs, {"y": block, "a2": cell, "b2": cell}, {"zero": ZERO})


def collatz() -> bytes:
    """n -> the numbers that lead from it to 1. A branch in a loop that only the data ends."""
    halving = [node("Div", ["n0", "two"], ["half"])], ["half"]
    tripling = [node("Mul", ["n0", "three"], ["thrice"]), node("Add", ["thrice", "one"], ["odd"])], ["odd"]
    body = [node("Mod", ["n0", "two"], ["rest"]), node("Less", ["rest", "one"], ["even"])]
    body += [branch("even", ["n1"], halving, tripling), node("Equal", ["n1", "one"], ["done"])]
    body.append(node("Not", ["done"], ["more"]))
    turn = graph(body, ["turn", "c", "n0"], ["more", "n1", "n1"], {"n1": NUMBER})
    loop = node("Loop", ["", "go", "n"], ["", "path"], body=turn)
    numbers = {name: np.int64(value) for value, name in enumerate(["one", "two", "three"], 1)}
    nodes = [node("Equal", ["n", "one"], ["there"]), node("Not", ["there"], ["go"]), loop]
    return model(nodes, {"n": NUMBER}, {"path": ("int64", ["turns"])}, numbers)


def repetition(limit: int | str | None, ends: str = "never", grows: bool = False, stacks: bool = False) -> bytes:
    """(x[1], n) -> x, less 1 or doubled in length at each turn. The limit may be "n". It ends by "turn" or "value"."""
    tests = {"never": ("Identity", ["c"]), "turn": ("Less", ["turn", "five"]), "value": ("Greater", ["b", "one"])}
    body = [node("Concat", ["a", "a"], ["b"], axis=0) if grows else node("Sub", ["a", "one"], ["b"])]
    body.append(node(*tests[ends], ["more"]))
    turn = graph(body, ["turn", "c", "a"], ["more", "b", "b"][: 2 + stacks])
    weights = {"one": ONE, "five": np.int64(5)} | ({"most": np.int64(limit)} if isinstance(limit, int) else {})
    first = "most" if isinstance(limit, int) else limit or ""
    loop = node("Loop", [first, "", "x"], ["last", "y"] if stacks else ["y"], body=turn)
    return model([loop], {"x": ("float32", [1]), "n": NUMBER}, {"y": FLOATS}, weights)


def smoother(length: int | str) -> bytes:
    """x[length, 2] -> (the last, all) of h = tanh(h / 2 + row)"""
    body = [node("Mul", ["h", "half"], ["old"]), node("Add", ["old", "row"], ["sum"]), node("Tanh", ["sum"], ["new"])]
    scan = node("Scan", ["start", "x"], ["last", "all"], body=graph(body, ["h", "row"], ["new"] * 2), num_scan_inputs=1)
    weights = {"half": np.float32(0.5), "start": np.zeros(2, "float32")}
    return model([scan], {"x": ("float32", [length, 2])}, {"last": FLOATS, "all": FLOATS}, weights)


def smooth(x: Any) -> Any:
    rows, h = [], np.zeros(2, "float32")
    for row in x:
        rows.append(h := np.tanh(h / 2 + row))
    return np.reshape(rows, (-1, 2))


def window_sums() -> bytes:
    """(x, n) -> x[i:i + 3].sum() for each i below n, and the same from a sequence that the loop grows"""
    body = [node("Reshape", ["turn", "one"], ["start"]), node("Add", ["start", "three"], ["stop"])]
    body += [node("Slice", ["x", "start", "stop"], ["window"]), node("ReduceSum", ["window"], ["sum"], keepdims=0)]
    body.append(node("SequenceInsert", ["list", "sum"], ["longer"]))
    turn = graph(body, ["turn", "c", "list"], ["c", "longer", "sum"])
    nodes = [node("SequenceEmpty", [], ["none"]), node("Loop", ["n", "", "none"], ["all", "sums"], body=turn)]
    nodes.append(node("ConcatFromSequence", ["all"], ["again"], axis=0, new_axis=1))
    weights = {"one": np.int64([1]), "three": np.int64([3])}
    return model(nodes, {"x": ROW, "n": NUMBER}, {"sums": FLOATS, "again": FLOATS}, weights)


def layer_on_ones(weights: Any) -> bytes:
    """n -> ones[n, width] @ weights"""
    nodes = [node("Concat", ["n", "width"], ["shape"], axis=0)]
    nodes += [node("ConstantOfShape", ["shape"], ["ones"], value=np.float32([1])), node("MatMul", ["ones", "w"], ["y"])]
    return model(nodes, {"n": ("int64", [1])}, {"y": FLOATS}, {"w": weights, "width": np.int64([len(weights)])})


def vocoder() -> bytes:
    """x[n] -> sound, from the elements above 0, by an upsampling and residual convolutions"""
    random = np.random.default_rng(0)
    shapes = {"up": (1, 32, 7), "w0": (32, 32, 3), "w1": (32, 32, 5), "w2": (32, 32, 3), "down": (1, 32, 4)}
    weights = {name: (random.standard_normal(shape) / 8).astype("float32") for name, shape in shapes.items()}
    nodes = [node("Greater", ["x", "zero"], ["mask"]), node("Compress", ["x", "mask"], ["kept"])]
    nodes += [node("Reshape", ["kept", "shape"], ["row"])]
    nodes += [node("ConvTranspose", ["row", "up"], ["h0"], strides=[4], pads=[2, 1])]
    for i, (dilation, pads) in enumerate([(1, [1, 1]), (3, [12, 0]), (9, [9, 9])]):
        nodes += [node("LeakyRelu", [f"h{i}"], [f"a{i}"]), node("Add", [f"h{i}", f"c{i}"], [f"h{i + 1}"])]
        nodes.append(node("Conv", [f"a{i}", f"w{i}"], [f"c{i}"], dilations=[dilation], pads=pads))
    nodes += [node("Conv", ["h3", "down"], ["mixed"], strides=[2], pads=[1, 2]), node("Tanh", ["mixed"], ["y"])]
    return model(nodes, {"x": ROW}, {"y": FLOATS}, weights | {"zero": ZERO, "shape": np.int64([1, 1, -1])})


def suppression() -> bytes:
    """(boxes, scores) -> rows, at an overlap of 0.5 and scores above 0.3"""
    nodes = [node("NonMaxSuppression", ["boxes", "scores", "most", "overlap", "least"], ["rows"])]
    weights = {"most": np.int64([2**63 - 1]), "overlap": np.float32([0.5]), "least": np.float32([0.3])}
    inputs = {"boxes": ("float32", [2, "n", 4]), "scores": ("float32", [2, 3, "n"])}
    return model(nodes, inputs, {"rows": ("int64", ["m", 3])}, weights)


def suppress(boxes: Any, scores: Any) -> Any:
    rows = []
    for picture, label in np.ndindex(scores.shape[:2]):
        low, high = np.sort(boxes[picture].reshape(-1, 2, 2), axis=1).swapaxes(0, 1)
        areas, kept = (high - low).prod(axis=1), []
        for i in np.argsort(-scores[picture, label], kind="stable"):
            common = (np.minimum(high[kept], high[i]) - np.maximum(low[kept], low[i])).clip(0).prod(axis=1)
            if scores[picture, label, i] > 0.3 and not (common / (areas[kept] + areas[i] - common) > 0.5).any():
                kept.append(i)
        rows += [(picture, label, i) for i in kept]
    return np.reshape(rows, (-1, 3))


def distinct_rows(ascending: bool) -> bytes:
    nodes = [node("Unique", ["x"], ["y", "firsts", "inverse", "counts"], axis=0, sorted=int(ascending))]
    outputs = dict.fromkeys(["y", "firsts", "inverse", "counts"], ("int64", None))
    return model(nodes, {"x": ("int64", ["n", 2])}, outputs)


def too_many_axes(after_a_size: bool) -> bytes:
    """Two nodes that only planning finds unsupported, perhaps in a later stage."""
    nodes = [node("NonZero", ["x"], ["t"]) if after_a_size else node("Cast", ["x"], ["t"], to=7)]
    nodes += [node("Unsqueeze", ["t", "axes"], ["y"]), node("SplitToSequence", ["long"], ["parts"])]
    nodes.append(node("SequenceLength", ["parts"], ["z"]))
    outputs = {"y": ("int64", None)} | ({} if after_a_size else {"z": NUMBER})
    return model(nodes, {"x": ROW}, outputs, {"axes": np.arange(8), "long": np.zeros(10001, "bool")})

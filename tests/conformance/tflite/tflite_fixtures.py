#!/usr/bin/env python3
"""Writes tests/data/tflite/, the files of tests/formats/test-tflite.c and test_operators.py. Needs ai-edge-litert.

After a model come the bytes of each call's inputs and LiteRT's outputs, then the number of calls and the model's size.
"""

import struct
import sys
from pathlib import Path

import numpy as np
from tflite_cases import CASES, Case
from tflite_differential import allowance, as_pairs, make_graph
from tflite_graph import VALID, Graph, table
from tflite_layers import convolve

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from support import records

FOLDER = Path(__file__).resolve().parents[2] / "data" / "tflite"
COMPARED = (
    "UNIDIRECTIONAL_SEQUENCE_LSTM-f4 branch-f4 composite-f4 conv-u1 depthwise-i1 embedding_lookup-f4 fast_nms-u1 "
    "fourier-f4 integer_lstm-i1 loop-f4 matrices-f4 mediapipe_transposed-f4 regular_nms-u1 resources-i1 "
    "sparse_weights-f4 strided_slice-i1"
)


def dilated(g: Graph) -> int:
    """A one-dimensional convolution with a dilation of 4, as TensorFlow writes it, with its buffers outside."""
    block, edges = g.constant([4]), g.constant([[0, 3]])
    x = g.op("SPACE_TO_BATCH_ND", [g.input([1, 21, 3]), block, edges])
    x = g.settle(g.op("EXPAND_DIMS", [x, g.constant(-3)]))
    x = g.op("SQUEEZE", [convolve(g, x, False, [1, 3], "f4", padding=VALID, strideW=1, strideH=1)], None, "Squeeze")
    g.own.operators[-1].builtinOptions.squeezeDims, g.outside = [1], True
    return g.op("BATCH_TO_SPACE_ND", [g.op("ADD", [x, g.constant(0.5, "f4")]), block, edges])


def narrow_transposed(g: Graph) -> int:
    """A quantised transposed convolution whose output is narrower than its stride."""
    g.form = "i1"
    operands = [g.constant([1, 9, 1, 2]), g.weights([2, 3, 4, 5], 0, "channel"), g.input([1, 5, 1, 5])]
    return g.op("TRANSPOSE_CONV", operands, g.real(4), "TransposeConv", strideW=3, strideH=2)


def signatures(g: Graph) -> int:
    """Two methods whose batch is open."""
    for graph, key, name in ((g, "negate", "NEG"), (g.child(), "square", "SQUARE")):
        x = graph.input([1, 2])
        graph.own.tensors[x].shapeSignature = [-1, 2]
        graph.own.outputs = [graph.op(name, [x])]
        ports = [[table("TensorMap", name=f"{key}_{end}", tensorIndex=i)] for i, end in enumerate(("in", "out"))]
        g.model.signatureDefs.append(
            table("SignatureDef", inputs=ports[0], outputs=ports[1], signatureKey=key, subgraphIndex=graph.index)
        )
    return int(g.own.outputs[0])


def unsupported(g: Graph) -> int:
    x = g.input([2, 2])
    g.op("CUSTOM:FlexErf", [g.op("LSH_PROJECTION", [x, x], "i4")], "STRING")
    g.op("ADD", [x, x], None, "Add", fusedActivationFunction=5)
    g.op("FULLY_CONNECTED", [x, x], None, "FullyConnected", weightsFormat=1)
    g.op("ABS", [x], None, "LeakyRelu", alpha=0.5)
    g.op("READ_VARIABLE", [g.op("VAR_HANDLE", [], "RESOURCE", "VarHandle", sharedName="unset")], "f4")
    return g.op("TANH", [g.op("CAST", [x], "c8")])


def endless(g: Graph) -> int:
    test, body = g.child(), g.child()
    test.input([1])
    test.own.outputs, body.own.outputs = [test.constant(True, "b1")], [body.input([1])]
    return g.op("WHILE", [g.input([1])], None, "While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)


def recursive(g: Graph) -> int:
    return g.op("STABLEHLO_COMPOSITE", [g.input([1])], None, "StableHLOComposite", decompositionSubgraphIndex=0)


def random_numbers(seed: int) -> records.Record:
    """For test_random.py, which judges the numbers by their distributions."""
    g = Graph(np.random.default_rng(0))
    operands = {"RANDOM_UNIFORM": [g.constant([40_000])], "RANDOM_STANDARD_NORMAL": [g.constant([200, 200])]}
    operands["MULTINOMIAL"] = [g.input([2, 4]), g.constant(10_000)]
    g.own.outputs = [
        g.op(name, inputs, "i8" if name == "MULTINOMIAL" else "f4", "Random", seed2=seed)
        for name, inputs in operands.items()
    ]
    g.expected()  # LiteRT takes it
    return records.Record(f"random-{seed}", g.file(), [], [], [])


def backward_indices() -> list[records.Record]:
    """For test_operators.py. Each has an input that LiteRT refuses."""
    made = []
    for name in "GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "SCATTER_ND":
        g = Graph(np.random.default_rng(0))
        index, rows = g.feed([[-1]] if name.endswith("ND") else [-1]), g.weights([3, 2], 0, "f4")
        operands = {"EMBEDDING_LOOKUP": [index, rows], "SCATTER_ND": [index, g.constant([1], "f4"), g.constant([3])]}
        g.own.outputs = [g.op(name, operands.get(name, [rows, index]), "f4", "Gather" * (name == "GATHER"))]
        try:
            g.expected()
        except RuntimeError:
            made.append(records.Record(name, g.file(), g.inputs(), [], []))
    return made


def write(case: Case, name: str, compared: bool) -> None:
    graph = make_graph(case, f"{name}-0")
    model, columns = graph.file(), graph.inputs() + graph.expected() if compared else []
    calls = [columns] if graph.calls == 1 else zip(*columns, strict=True)
    data = b"".join(np.asarray(array).tobytes() for call in calls for array in call)
    trailer = struct.pack("<II", graph.calls if compared else 0, len(model))
    (FOLDER / f"{name.lower().replace('_', '-')}.tflite").write_bytes(model + data + trailer)


def record(case: Case) -> records.Record:
    """Of the first seeds, the one that is closest to a modest size."""
    tried = []
    for seed in range(6):
        graph = make_graph(case, f"{case.name}-{case.form}-{seed}")
        inputs, outputs = ([as_pairs(x) for x in side] for side in (graph.inputs(), graph.expected()))
        allowed = [allowance(graph, tensor, y) for tensor, y in zip(graph.own.outputs, outputs, strict=True)]
        tried.append(
            records.Record(f"{case.name}-{case.form}", graph.file(), inputs, outputs, allowed, graph.calls > 1)
        )
    return min(tried, key=lambda r: len(r.model) + abs(sum(x.nbytes for x in [*r.inputs, *r.outputs]) - 300))


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for case in CASES:
        if (name := f"{case.name}-{case.form}") in COMPARED.split():
            write(case, name, True)
    for make in (dilated, narrow_transposed, signatures, unsupported, endless, recursive):
        write(Case(make.__name__, "f4", make), make.__name__, make in (dilated, narrow_transposed))
    records.write(FOLDER / "operators.json.xz", [record(case) for case in CASES])
    records.write(FOLDER / "random.json.xz", [random_numbers(seed) for seed in (0, 5)])
    records.write(FOLDER / "backward-indices.json.xz", backward_indices())


if __name__ == "__main__":
    main()

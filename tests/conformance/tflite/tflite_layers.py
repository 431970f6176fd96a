"""Random graphs for TFLite's layers, weight formats, variables, control flow and custom operators."""

import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from tflite_cases import broadcastable, case
from tflite_graph import ABSENT, SAME, VALID, Graph, Type, pack_bits, sparse, table

DYNAMIC_TOLERANCE = 0.04  # each runtime rounds the activations to 8 bits in its own way, or not at all
TANH = 4
WEIGHTED = "f4 i1 u1 i2 dynamic"


def storage(g: Graph, *quantised: str) -> str:
    """How weights are stored in the graph's form. The form "dynamic" has float activations."""
    if g.form == "dynamic":
        g.form, g.tolerance = "f4", DYNAMIC_TOLERANCE
    elif g.form in ("f4", "u1"):
        return str(g.pick("f4", "f2")) if g.form == "f4" else "u1"
    return str(g.pick(*quantised))


def window(g: Graph, axes: str = "HW", dilated: bool = True) -> dict[str, Any]:
    fields = {f"stride{axis}": g.pick(1, 1, 2, 3) for axis in axes}
    fields |= {f"dilation{axis}Factor": g.pick(1, 1, 2) for axis in axes if dilated}
    return fields | {"padding": g.pick(SAME, VALID), "fusedActivationFunction": g.pick(0, 0, 1, 2, 3)}


def convolve(g: Graph, x: int, depthwise: bool, size: list[int], stored: str, groups: int = 1, **fields: Any) -> int:
    channels = g.shape(x)[3]
    if depthwise:
        multiplier = g.pick(1, 1, 2)
        count, fields = channels * multiplier, fields | {"depthMultiplier": multiplier}
        weights = g.weights([1, *size, count], 3, stored, 0.6)
    else:
        count = groups * g.pick(1, 3, 8, 17)
        weights = g.weights([count, *size, channels // groups], 0, stored, 0.4)
    name, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if depthwise else ("CONV_2D", "Conv2D")
    return g.op(name, [x, weights, g.bias(count, x, weights)], g.real(4), options, **fields)


@case(WEIGHTED, "conv", "depthwise")
def convolution(g: Graph, name: str) -> int:
    is_dynamic = g.form == "dynamic"
    stored = storage(
        g, "channel", *(["i1"] if name == "conv" or not is_dynamic else []), *(["int4"] * (g.form == "i1"))
    )
    groups, fields = g.pick(1, 1, 2), window(g)
    if is_dynamic and groups > 1:  # LiteRT then demands a scale for each channel
        stored = "channel"
    x = g.input([g.number(1, 2), g.number(5, 11), g.number(5, 11), groups * g.pick(1, 3, 8, 10)])
    g.outside, g.resolver = g.flip(), g.resolver.BUILTIN_REF
    if is_dynamic:  # the bound is a share of the largest value, and a clamp shrinks that but not the rounding noise
        fields["fusedActivationFunction"] = g.pick(0, 1)
    return convolve(g, x, name == "depthwise", g.dims(2, 2, 3), stored, groups, **fields)


def transposed_lengths(g: Graph, lengths: list[int], size: list[int], fields: dict[str, Any], axes: str) -> list[int]:
    result = []
    for length, taps, axis in zip(lengths, size, axes, strict=True):
        stride, extent = fields[f"stride{axis}"], (taps - 1) * fields.get(f"dilation{axis}Factor", 1) + 1
        result.append((length - 1) * stride + (1 if fields["padding"] == SAME else extent) + g.number(0, stride - 1))
    return result


@case("f4 i1 u1 i2")
def transposed(g: Graph) -> int:
    stored, fields, shape, size = storage(g, "channel"), window(g, dilated=False), g.dims(4, 4), g.dims(2, 2, 4)
    x, count = g.input(shape), g.number(1, 9)
    weights = g.weights([count, *size, shape[3]], 0, stored)
    target = g.constant([shape[0], *transposed_lengths(g, shape[1:3], size, fields, "HW"), count])
    bias = [g.bias(count, x, weights)] * g.flip()
    g.resolver = g.resolver.BUILTIN_REF
    return g.op("TRANSPOSE_CONV", [target, weights, x, *bias], g.real(4), "TransposeConv", **fields)


@case("f4")
def mediapipe_transposed(g: Graph) -> int:
    shape, taps, count, same = g.dims(4, 4), g.number(2, 4), g.number(1, 5), g.flip()
    x, weights = g.input(shape), g.weights([count, taps, taps, shape[3]], 0, "f4")
    y = g.tensor("f4", [shape[0], *[2 * n if same else 2 * n - 2 + taps for n in shape[1:3]], count])
    made = g.add("CUSTOM:Convolution2DTransposeBias", [x, weights, g.bias(count, x, weights)], [y])
    made.customOptions = list(struct.pack("<3i", 1 if same else 2, 2, 2))
    g.resolver = g.resolver.BUILTIN  # only the XNNPACK delegate has it
    return y


@case("f4")
def volumes(g: Graph) -> list[int]:
    fields, size, shape = window(g, "DHW"), g.dims(3, 3, 3), [g.number(1, 2), 5, 6, 5, g.number(1, 3)]
    x, weights = g.input(shape), g.weights([*size, shape[4], 4], 0, "f4")
    forward = g.op("CONV_3D", [x, weights, g.bias(4, x, weights)], None, "Conv3D", **fields)
    small, target = g.input([1, 2, 3, 2, 4]), [1, *transposed_lengths(g, [2, 3, 2], size, fields, "DHW"), shape[4]]
    operands = [g.constant(target), weights, small, g.bias(shape[4], x, weights)]
    g.resolver = g.resolver.BUILTIN_REF
    return [forward, g.op("CONV_3D_TRANSPOSE", operands, "f4", "Conv3D", **fields)]


@case("f4 i1 u1 i2", "AVERAGE_POOL_2D", "MAX_POOL_2D")
@case("f4", "L2_POOL_2D")
def pooling(g: Graph, name: str) -> int:
    x = g.input([g.number(1, 2), g.number(4, 9), g.number(4, 9), g.number(1, 9)])
    fields = window(g, dilated=False) | {"filterWidth": g.number(1, 4), "filterHeight": g.number(1, 4)}
    return g.op(name, [x], None, "Pool2D", **fields)


@case(WEIGHTED)
def fully_connected(g: Graph) -> int:
    stored, depth, count = storage(g, "i1", "channel", "int4"), 2 * g.number(1, 20), g.number(1, 20)
    keep = g.flip()
    x = g.input([*g.dims(1, 3), depth] if keep or g.flip() else [g.number(1, 3), 2, depth // 2])
    weights = g.weights([count, depth], 0, stored, 0.4)
    fields = {"keepNumDims": keep, "fusedActivationFunction": g.number(0, 3)}
    bias = g.bias(count, x, weights) if g.number(0, 3) else ABSENT
    return g.op("FULLY_CONNECTED", [x, weights, bias], g.real(4), "FullyConnected", **fields)


@case("i1")
def two_bits(g: Graph) -> int:
    data = g.rng.integers(-2, 2, [g.number(1, 9), 4 * g.number(1, 9)])
    x, weights = g.input([3, data.shape[1]]), g.stored(Type("INT2", 0.1), data.shape, pack_bits(data, 2))
    return g.op("FULLY_CONNECTED", [x, weights, g.bias(len(data), x, weights)], g.real(4), "FullyConnected")


@case("f4")
def blockwise(g: Graph) -> int:
    count, n_blocks = g.number(2, 9), g.number(2, 3)
    data = g.rng.integers(-8, 8, [count, 32 * n_blocks])
    scales = g.constant(2.0 ** g.rng.integers(-6, -2, [count, n_blocks]), "f2")
    details = table("BlockwiseQuantization", scales=scales, zeroPoints=ABSENT, blockSize=32)
    quantisation = table("QuantizationParameters", detailsType=2, details=details)
    weights = g.stored("INT4", data.shape, pack_bits(data, 4), quantization=quantisation)
    g.tolerance, g.resolver = DYNAMIC_TOLERANCE, g.resolver.BUILTIN
    x = g.input([3, 32 * n_blocks])
    return g.op("FULLY_CONNECTED", [x, weights, g.bias(count, x, weights)], "f4", "FullyConnected", shape=[3, count])


@case("f4 i1 i2 dynamic")
def batch_matmul(g: Graph) -> int:
    is_dynamic, batch, (m, k, n) = g.form == "dynamic", g.dims(0, 2, 3), g.dims(3, 3, 9)
    batch = batch[is_dynamic:]  # with two batch axes, LiteRT's dynamic-range kernel can disagree with numpy
    stored, flips = storage(g, "i1"), {"adjX": g.flip(), "adjY": g.flip()}
    left, right = [m, k][:: 1 - 2 * flips["adjX"]], [k, n][:: 1 - 2 * flips["adjY"]]
    x = g.input(broadcastable(g, batch) + left)
    is_stored = is_dynamic or (g.form != "i2" and g.flip())
    y = g.weights(right, 0, stored) if is_stored else g.input(broadcastable(g, batch) + right)
    return g.op("BATCH_MATMUL", [x, y], g.real(8), "BatchMatMul", **flips)


@case("f4")
def sparse_weights(g: Graph) -> list[int]:
    results = []
    for code in ("f4", "f2"):
        block = g.pick([1, 1], [1, 4], [2, 2], [1, 1, 1, 1])
        shape = [size * g.number(1, 4) for size in block]
        dense = g.noise(shape) * (g.noise(shape) > 1)
        dense.flat[0] = 1
        order = [int(axis) for axis in g.rng.permutation(len(shape))] if max(block) == 1 else [0, 1]
        weights = g.op("DENSIFY", [sparse(g, dense, code, block, order)], shape=shape)
        results.append(g.op("ADD", [g.input(shape), weights if code == "f4" else g.op("DEQUANTIZE", [weights], "f4")]))
    return results


@case("f4 i1")
def dilated(g: Graph) -> int:
    """Some have a stride or a bias for each position, and then equal no dilated convolution."""
    stored, block, depthwise, flaw = storage(g, "channel"), g.dims(1, 2, 3), g.flip(), g.pick("", "", "stride", "bias")
    edges = [[g.number(0, 3), g.number(0, 3)] for _ in block]
    lengths = [size * g.number(7, 9) - sum(pair) for size, pair in zip(block, edges, strict=True)]
    x = g.input([g.number(1, 2), *lengths, 3])
    x = g.settle(g.op("SPACE_TO_BATCH_ND", [x, g.constant(block), g.constant(edges)]))
    size, new_axis = g.dims(2, 2, 3), g.number(1, 2)
    if len(block) == 1:
        x, size[new_axis - 1] = g.settle(g.op("EXPAND_DIMS", [x, g.constant(new_axis)])), 1
    stride = 2 if flaw == "stride" else 1
    y = convolve(g, x, depthwise, size, stored, padding=g.pick(SAME, VALID), strideW=stride, strideH=stride)
    if len(block) == 1:
        y = g.op("SQUEEZE", [y], None, "Squeeze", squeezeDims=[new_axis])
    if g.form == "f4":
        bias = g.constant(g.noise(g.shape(g.settle(y))[-2 if flaw == "bias" else -1 :]), "f4")
        y = g.op("ADD", g.pick([y, bias], [bias, y]), None, "Add", fusedActivationFunction=g.number(0, 1))
    return g.op(
        "BATCH_TO_SPACE_ND", [y, g.constant(block), g.constant([[g.number(0, 1), g.number(0, 1)] for _ in block])]
    )


def random_layer(g: Graph, x: int, earlier: list[int]) -> int:
    shape, kind = (
        g.shape(x),
        g.pick("conv", "conv", "depthwise", "pool", "binary", "unary", "turn", "pad", "join", "mean"),
    )
    other = g.pick(*[tensor for tensor in earlier if g.shape(tensor) == shape])
    if kind in ("conv", "depthwise"):
        return convolve(g, x, kind == "depthwise", g.dims(2, 2, 3), storage(g), **window(g) | {"padding": SAME})
    if kind == "pool":
        fields = window(g, dilated=False) | {"padding": SAME, "filterWidth": 2, "filterHeight": 3}
        return g.op(g.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], None, "Pool2D", **fields)
    if kind == "binary":
        operand = g.pick(other, g.constant(g.noise(broadcastable(g, shape), -1, 1), "f4"))
        return g.op(g.pick("ADD", "MUL", "SUB", "PRELU", "MAXIMUM"), [x, operand])
    if kind == "turn":
        return g.op("TRANSPOSE", [x, g.constant([0, *(1 + g.rng.permutation(3))])])
    if kind == "pad":
        return g.op("PAD", [x, g.constant([[0, 0], *g.rng.integers(0, 3, [2, 2]), [0, g.pick(0, 0, 2)]])])
    if kind == "join":
        return g.op("CONCATENATION", [x, other], None, "Concatenation", axis=g.number(1, 3))
    if kind == "mean":
        return g.op(
            "MUL", [x, g.op("LOGISTIC", [g.op("MEAN", [x, g.constant([1, 2])], None, "Reducer", keepDims=True)])]
        )
    return g.op(g.pick("RELU", "RELU6", "HARD_SWISH", "TANH", "LOGISTIC"), [x])


@case("f4", "network3", "network5", "network8", "network12")
def network(g: Graph, name: str) -> list[int]:
    tensors = [g.input([g.number(1, 2), g.number(3, 12), g.number(3, 12), g.number(1, 9)])]
    for _ in range(int(name.removeprefix("network"))):
        tensors.append(g.settle(random_layer(g, tensors[-1], tensors)))
    g.tolerance = 1e-4
    return list({g.pick(*tensors[1:]), tensors[-1]})


def lstm_weights(g: Graph, depth: int, units: int, width: int, stored: str) -> list[int]:
    """One direction's 17 inputs. It projects if `width` is not `units`."""
    coupled, peeps, projects = g.flip(), g.flip(), width != units

    def gates(shape: list[int], stored: str, count: int = 4) -> list[int]:
        return [ABSENT if coupled and not gate else g.weights(shape, 0, stored, 0.6) for gate in range(count)]

    peepholes = gates([units], stored, 3) if peeps else [ABSENT] * 3
    projection = [g.weights([width, units], 0, stored), g.weights([width], 0, "f4")] if projects else [ABSENT] * 2
    return gates([units, depth], stored) + gates([units, width], stored) + peepholes + gates([units], "f4") + projection


def recurrent_storage(g: Graph) -> str:
    return "f4" if g.form == "f4" else storage(g, "i1")


@case("f4 dynamic", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(g: Graph, name: str) -> int:
    stored, (steps, batch, depth), units = recurrent_storage(g), g.dims(3, 3), g.number(4, 9)
    width, options = g.pick(units, units, 3), "LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM"
    fields = {"fusedActivationFunction": g.pick(TANH, TANH, 3), "cellClip": g.pick(0, 0.7), "projClip": g.pick(0, 0.8)}
    if name != "LSTM":
        fields["timeMajor"] = g.flip()
    x = g.input([*([batch] if name == "LSTM" else [steps, batch] if fields["timeMajor"] else [batch, steps]), depth])
    weights, norms = lstm_weights(g, depth, units, width, stored), []
    if stored == "f4" and not g.number(0, 2):
        norms = [ABSENT if w == ABSENT else g.weights([units], 0, "f4") for w in weights[:4]]
        g.tolerance = 2e-4
    return g.op(
        name, [x, *weights, g.variable([batch, width]), g.variable([batch, units]), *norms], None, options, **fields
    )


@case("i1")
def integer_lstm(g: Graph) -> int:
    steps, batch, depth, units = g.dims(4, 4)
    x, kind = g.input([batch, steps, depth]), Type("i1", 1 / 127, g.number(-5, 5))
    weights = [g.weights([units, n], 0, "i1", 0.6) for n in [depth] * 4 + [units] * 4]
    biases = [g.bias(units, x, w) for w in weights[:4]]
    states = [g.variable([batch, units], kind), g.variable([batch, units], Type("i2", 2**-11))]
    operands = [x, *weights, *[ABSENT] * 3, *biases, ABSENT, ABSENT, *states, *[ABSENT] * 4]
    y = g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, kind, "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    g.own.operators[-1].intermediates = [g.tensor(Type("i2", 2**-12), [0]) for _ in range(4)] + [g.tensor(kind, [0])]
    return y


@case("i1", "saturating_lstm", "normalised_integer_lstm")
def wide_integer_lstm(g: Graph, name: str) -> int:
    """The input's term of a gate overflows 16 bits, and the recurrent term then pulls the other way."""
    (batch, depth), units, is_normalised = g.dims(2, 2), 8, name.startswith("normalised")
    x, kind = g.input([batch, 2, depth], -8, 8), Type("i1", 1 / 127, g.number(-5, 5))
    weights = [g.weights([units, n], 0, "i1", reach) for n, reach in [(depth, 4)] * 4 + [(units, 3)] * 4]
    norms, biases = [ABSENT] * 4, [g.bias(units, x, w) for w in weights[:4]]
    projection, hidden = [ABSENT] * 2, kind
    if is_normalised:
        norms = [g.constant(g.noise([units], 0.5, 1), Type("i2", 2**-14)) for _ in range(4)]
        biases = [g.constant(g.noise([units], -1, 1), Type("i4", 2**-24)) for _ in range(4)]
        projection, hidden = [g.weights([units, units], 0, "i1", 0.4), ABSENT], Type("i1", 0.3 / 127, 0)
    states = [g.variable([batch, units], kind), g.variable([batch, units], Type("i2", 2**-11))]
    operands = [x, *weights, *[ABSENT] * 3, *biases, *projection, *states, *norms]
    y = g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, kind, "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    g.own.operators[-1].intermediates = [g.tensor(t, [0]) for t in [Type("i2", 2**-12)] * 4 + [hidden]]
    # Weights this large make several steps of the next output from one step in the last, so there are only two.
    g.calls, g.steps = 1, 4
    return y


def sequence(g: Graph) -> tuple[int, int, int, dict[str, Any]]:
    (steps, batch, depth), time_major = g.dims(3, 3), g.flip()
    x = g.input([steps, batch, depth] if time_major else [batch, steps, depth])
    return x, batch, depth, {"timeMajor": time_major, "fusedActivationFunction": TANH}


def rnn_operands(g: Graph, batch: int, depth: int, stored: str) -> list[int]:
    weights = [g.weights([4, depth], 0, stored), g.weights([4, 4], 0, stored, 0.5), g.weights([4], 0, "f4")]
    return [*weights, g.variable([batch, 4])]


@case("f4", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(g: Graph, name: str) -> list[int]:
    cell = name.split("_")[-1]
    (x, batch, depth, fields), merge = sequence(g), g.flip()
    if cell == "LSTM":
        width = g.pick(5, 3)
        operands = lstm_weights(g, depth, 5, width, "f4") + lstm_weights(g, depth, 5, width, "f4")
        operands += [g.variable([batch, n]) for n in (width, 5, width, 5)] + [ABSENT] * 9
    else:
        operands = rnn_operands(g, batch, depth, "f4") + rnn_operands(g, batch, depth, "f4") + [ABSENT] * 3
    merge &= fields["timeMajor"] or cell == "RNN"  # otherwise LiteRT leaves some of the output unwritten
    results, options = [g.tensor("f4") for _ in range(2 - merge)], f"BidirectionalSequence{cell}"
    g.add(name, [x, *operands], results, options, mergeOutputs=merge, **fields)
    return results


@case("f4 dynamic")
def rnn(g: Graph) -> list[int]:
    stored = recurrent_storage(g)
    x, batch, depth, fields = sequence(g)
    operands = [g.input([batch, depth]), *rnn_operands(g, batch, depth, stored)]
    step = g.op("RNN", operands, None, "RNN", fusedActivationFunction=g.pick(0, 1, TANH))
    operands = [x, *rnn_operands(g, batch, depth, stored)]
    return [step, g.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, None, "SequenceRNN", **fields)]


@case("f4 i1")
def svdf(g: Graph) -> int:
    (batch, depth, units, memory), rank = g.dims(4, 4), g.number(1, 2)
    x, is_float = g.input([batch, depth]), g.form == "f4"
    features = g.weights([units * rank, depth], 0, g.form)
    time = g.constant(g.noise([units * rank, memory], -1, 1), "f4" if is_float else Type("i2", 2**-9))
    state = g.variable([batch, memory * units * rank], "f4" if is_float else Type("i2", 2**-10))
    operands = [x, features, time, g.bias(units, state, time), state]
    return g.op("SVDF", operands, g.real(5), "SVDF", rank=rank, fusedActivationFunction=1)


def handle(g: Graph, name: str) -> int:
    return g.op("VAR_HANDLE", [], "RESOURCE", "VarHandle", container="", sharedName=name)


@case("f4 i1")
def resources(g: Graph) -> list[int]:
    """A delay line, and a variable that is only read."""
    kind, start = g.real(), g.child()
    for name in ("past", "fixed"):
        start.add("ASSIGN_VARIABLE", [handle(start, name), start.constant(g.noise([3, 2]), kind)], [])
    g.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    past, g.calls = handle(g, "past"), 4
    old, fixed = (g.op("READ_VARIABLE", [variable], kind, shape=[3, 2]) for variable in (past, handle(g, "fixed")))
    line = g.op("CONCATENATION", [old, g.input([2, 2], kind=kind)], kind, "Concatenation", shape=[5, 2])
    g.add("ASSIGN_VARIABLE", [past, g.op("SLICE", [line, g.constant([2, 0]), g.constant([3, 2])], shape=[3, 2])], [])
    return [line, g.op("ADD", [g.op("READ_VARIABLE", [past], kind, shape=[3, 2]), fixed], g.real(4))]


def subgraph(g: Graph, name: str, shape: list[int], result_shape: list[int], **fields: Any) -> int:
    inner = g.child()
    inner.own.outputs = [inner.op(name, [inner.input(shape), inner.input(shape)], shape=result_shape, **fields)]
    return inner.index


@case("f4")
def branch(g: Graph) -> list[int]:
    shape = g.dims()
    pair, doubled = [g.input(shape), g.input(shape)], [2 * shape[0], *shape[1:]]
    total = g.op("SUM", [pair[0], g.constant(range(len(shape)))], None, "Reducer", shape=[])
    by_data = g.op("GREATER", [total, g.constant(0, "f4")], "b1", shape=[])
    add, mul = subgraph(g, "ADD", shape, shape), subgraph(g, "MUL", shape, shape)
    join = subgraph(g, "CONCATENATION", shape, doubled, options="Concatenation")
    same = g.op("IF", [by_data, *pair], "f4", "If", thenSubgraphIndex=add, elseSubgraphIndex=mul)
    return [
        same,
        g.op("IF", [g.feed([g.flip()], "b1"), *pair], "f4", "If", thenSubgraphIndex=join, elseSubgraphIndex=add),
    ]


@case("f4")
def loop(g: Graph) -> list[int]:
    """A recurrent layer as Keras writes one: a counter picks each step's row."""
    steps, test, body = g.number(1, 5), g.child(), g.child()
    (count, limit, _, _), (i, end, rows, h) = (
        [inner.feed(0), inner.feed(0), inner.input([steps, 3]), inner.input([3])] for inner in (test, body)
    )
    test.own.outputs = [test.op("LESS", [count, limit], "b1", shape=[])]
    row = body.op("GATHER", [rows, i], None, "Gather", shape=[3])
    h = body.op("TANH", [body.op("SUB", [row, h], shape=[3])], shape=[3])
    body.own.outputs = [body.op("ADD", [i, body.constant(1)], shape=[]), end, rows, h]
    operands = [g.constant(0), g.feed(g.number(0, steps)), g.input([steps, 3]), g.input([3])]
    results = [g.tensor(g.types[tensor], g.shape(tensor)) for tensor in operands]
    g.add("WHILE", operands, results, "While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    return results


@case("f4")
def guarded_branch(g: Graph) -> int:
    """The branch that is not taken would read out of range, and gives another shape."""
    shape, inside, outside = g.dims(2, 2), g.child(), g.child()
    (table_in, at), (table_out, _) = ((inner.input(shape), inner.feed(0)) for inner in (inside, outside))
    inside.own.outputs = [inside.op("GATHER", [table_in, at], None, "Gather", shape=shape[1:])]
    outside.own.outputs = [outside.op("NEG", [table_out], shape=shape)]
    x, index = g.input(shape), g.feed(g.number(0, 2 * shape[0]))
    fits = g.op("LESS", [index, g.constant(shape[0])], "b1", shape=[])
    return g.op("IF", [fits, x, index], "f4", "If", thenSubgraphIndex=inside.index, elseSubgraphIndex=outside.index)


@case("f4")
def loop_on_data(g: Graph) -> list[int]:
    """Halves a vector until it is small, and keeps a list of the sums that grows with each turn."""
    n, test, body = g.number(1, 5), g.child(), g.child()
    (tested, _), (x, sums) = ((inner.input([n]), inner.input([1])) for inner in (test, body))
    for inner in test, body:
        inner.own.tensors[inner.own.inputs[1]].shapeSignature = [-1]
    total = test.op("SUM", [tested, test.constant([0])], None, "Reducer", shape=[])
    test.own.outputs = [test.op("GREATER", [total, test.constant(1, "f4")], "b1", shape=[])]
    latest = body.op("SUM", [x, body.constant([0])], None, "Reducer", shape=[1], keepDims=True)
    longer = body.op("CONCATENATION", [sums, latest], None, "Concatenation", shape=[2])
    body.own.tensors[longer].shapeSignature = [-1]
    body.own.outputs = [body.op("MUL", [x, body.constant(0.5, "f4")], shape=[n]), longer]
    results = [g.tensor("f4", [n]), g.tensor("f4")]
    operands = [g.input([n], 0, g.pick(0.1, 5, 500)), g.input([1])]
    g.add("WHILE", operands, results, "While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    return results


@case("f4")
def composite(g: Graph) -> int:
    shape = g.dims()
    x, y = g.input(shape), g.input(shape)
    fields = {
        "decompositionSubgraphIndex": subgraph(g, "SUB", shape, shape),
        "compositeAttributes": flexbuffers.Dumps({}),
    }
    for _ in range(2):
        result = g.tensor("f4", shape)
        g.add("STABLEHLO_COMPOSITE", [y, x], [result], "StableHLOComposite", **fields).builtinOptions2.name = "minus"
        x, y = y, result
    return y


@case("f4 u1", "fast_nms", "regular_nms")
def detection(g: Graph, name: str) -> list[int]:
    """LiteRT leaves the rows after the last box undefined, so there are enough boxes for all rows."""
    n, classes, regular = 60, g.number(2, 11), name == "regular_nms"
    per_box = 1 if regular or g.form != "f4" else g.number(1, 2)
    options = {"max_detections": g.number(2, 6), "max_classes_per_detection": per_box, "num_classes": classes}
    options |= {"use_regular_nms": regular, "detections_per_class": g.number(3, 5), "_output_quantized": True}
    limits = {"nms_score_threshold": 0.1, "nms_iou_threshold": g.pick(0.2, 0.5)}
    limits |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = g.constant(np.hstack([g.noise([n, 2], 0, 1), g.noise([n, 2], 0.3, 0.5)]), g.real(1))
    operands = [g.input([1, n, 4]), g.input([1, n, classes + g.flip()], 0, 1, g.fixed(1 / 256, -128)), anchors]
    results = [g.tensor("f4") for _ in range(4)]
    made = g.add("CUSTOM:TFLite_Detection_PostProcess", operands, results)
    made.customOptions = list(flexbuffers.Dumps(options | limits))
    return results

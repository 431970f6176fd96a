"""Random graphs for TFLite's elementwise, shape, index and reduction operators. A case returns its graph's outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tflite_graph import QUANTISED, Graph, Type

Make = Callable[..., int | list[int]]


@dataclass
class Case:
    name: str
    form: str
    make: Make


CASES: list[Case] = []
MOVED = "f4 i1 u1 i2 i4"
TABLE_STEPS = 2  # LiteRT interpolates some int16 functions from tables, and we round their true values


def case(forms: str, *names: str) -> Callable[[Make], Make]:
    """Registers a function for each form. With names, it is also given each of them."""

    def register(make: Make) -> Make:
        makers: dict[str, Make] = {name: partial(make, name=name) for name in names} or {make.__name__: make}
        CASES.extend(Case(name, form, maker) for name, maker in makers.items() for form in forms.split())
        return make

    return register


def broadcastable(g: Graph, shape: list[int]) -> list[int]:
    return [g.pick(n, n, 1) for n in shape[g.pick(0, 0, g.number(0, len(shape))) :]]


def operand(g: Graph, value: Any, kind: Type | str = "i4") -> int:
    """Mostly a constant, sometimes an input."""
    return g.constant(value, kind) if g.number(0, 3) else g.feed(value, kind)


def any_axis(g: Graph, rank: int) -> int:
    return g.number(-rank, rank - 1)


@case("f4", "CEIL", "COS", "ELU", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE")
@case("f4 i1 i2", "ABS")
@case("f4 i1 i2", "EXP")
@case("f4 i1 u1", "HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1")
@case("f4 i1 u1 i2", "RELU", "RELU6")
def unary(g: Graph, name: str) -> int:
    reach = 2 if name == "EXP" else 7
    g.steps = TABLE_STEPS if (name, g.form) == ("EXP", "i2") else 1
    return g.op(name, [g.input(g.dims(), -reach, reach)], g.real(7))


@case("f4 i1", "LOG", "RSQRT", "SQRT")
def positive_unary(g: Graph, name: str) -> int:
    return g.op(name, [g.input(g.dims(), 0.3, 4)], g.real())


@case("f4 i1 u1 i2", "LOGISTIC", "TANH")
def squashing(g: Graph, name: str) -> int:
    g.steps = TABLE_STEPS if (name, g.form) == ("TANH", "i2") else 1
    return g.op(name, [g.input(g.dims(), -5, 5)], g.fixed(1 / 128, 0) if name == "TANH" else g.fixed(1 / 256, -128))


@case("f4 i1 u1")
def gelu(g: Graph) -> int:
    return g.op("GELU", [g.input(g.dims())], g.real(), "Gelu", approximate=g.flip())


@case("f4 i1 u1 i2")
def leaky_relu(g: Graph) -> int:
    return g.op("LEAKY_RELU", [g.input(g.dims())], g.real(), "LeakyRelu", alpha=g.rng.uniform(0, 1.5))


@case("f4 i1 u1 i2 i4 i8", "ADD", "SUB", "MUL")
@case("c8", "MUL")
def arithmetic(g: Graph, name: str) -> int:
    shape = g.dims(1, 5)
    x, y = g.input(shape), g.input(broadcastable(g, shape))
    fields = {"fusedActivationFunction": 0 if g.form == "c8" else g.pick(0, 0, 1, 2, 3)}
    fields |= {} if name == "MUL" else {"potScaleInt16": False}
    return g.op(name, g.pick([x, y], [y, x]), g.real(4), name.title(), **fields)


@case("f4 i4", "DIV", "FLOOR_DIV", "FLOOR_MOD")
def division(g: Graph, name: str) -> int:
    shape = g.dims()
    other = broadcastable(g, shape)
    divisor = g.noise(other, 1, 5) * g.rng.choice([-1, 1], other)
    return g.op(name, [g.input(shape, -9, 9), operand(g, divisor, g.form)])


@case("f4", "POW", "ATAN2", "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")
def same_shapes(g: Graph, name: str) -> int:
    shape = g.dims()
    return g.op(name, [g.input(shape, 0.1, 3), g.input(shape)])


@case("f4 i1", "SQUARED_DIFFERENCE")
@case("f4 i1 u1", "PRELU")
def rescaling(g: Graph, name: str) -> int:
    shape = g.dims()
    other = g.noise(broadcastable(g, shape), -1, 1)
    return g.op(name, [g.input(shape), operand(g, other, g.real(1))], g.real(5))


@case(MOVED, "MAXIMUM", "MINIMUM")
@case("f4 i1 u1 i4 i8", "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
def ordering(g: Graph, name: str) -> int:
    shape, kind = g.dims(), g.real()
    pair = [g.feed(np.round(g.noise(dims)), kind) for dims in (shape, broadcastable(g, shape))]
    return g.op(name, pair, kind if name.endswith("IMUM") else "b1")


@case("i1 u1 i2")
def unequal_scales(g: Graph) -> list[int]:
    """LiteRT works on the stored integers of these, as if all had the result's scale."""
    shape = g.dims(4, 4)
    x, y, mask = g.input(shape), g.input(shape, -5, 5), g.feed(g.noise(shape) > 0, "b1")
    window = {"filterWidth": 2, "filterHeight": 2, "strideW": 1, "strideH": 2, "fusedActivationFunction": g.pick(0, 2)}
    results = [g.op(name, [x, y], g.real(3)) for name in ("MAXIMUM", "MINIMUM")]
    results += [g.op(name, [mask, x, y], g.real(3), shape=shape) for name in ("SELECT", "SELECT_V2")]
    results += [g.op(name, [x], g.real(3), "Pool2D", **window) for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D")]
    if g.form != "i1":  # there it demands equal scales; and for uint8 it does rescale
        results.append(g.op("CONCATENATION", [x, y], g.real(3), "Concatenation"))
    g.resolver = g.resolver.BUILTIN_REF  # the optimised kernels find positions in fixed point
    if g.form != "i2":  # there even the reference kernel does
        results.append(g.op("RESIZE_BILINEAR", [x, g.constant([3, 4])], g.real(3), "ResizeBilinear"))
    return results


@case("b1")
def logic(g: Graph) -> list[int]:
    shape = g.dims()
    x, y = (g.feed(g.noise(dims) > 0, "b1") for dims in (shape, broadcastable(g, shape)))
    reduced = [g.op(name, [x, g.constant([0])], None, "Reducer") for name in ("REDUCE_ANY", "REDUCE_ALL")]
    return [g.op("LOGICAL_AND", [x, y]), g.op("LOGICAL_OR", [x, y]), g.op("LOGICAL_NOT", [x]), *reduced]


@case("i4", "BITWISE_XOR", "RIGHT_SHIFT")
def bits(g: Graph, name: str) -> int:
    shape = g.dims()
    return g.op(name, [g.input(shape, -99, 99), g.input(broadcastable(g, shape), *g.pick((0, 0.9), (-0.5, 4)))])


@case("f4 i4")
def add_n(g: Graph) -> int:
    shape = g.dims()
    return g.op("ADD_N", [g.input(shape) for _ in range(g.number(2, 4))])


@case(MOVED, "SELECT", "SELECT_V2")
def select(g: Graph, name: str) -> int:
    shape, kind = g.dims(2), g.real()
    mask, other = (g.pick(shape, shape[:1]), shape) if name == "SELECT" else (broadcastable(g, shape) for _ in "ab")
    operands = [g.feed(g.noise(mask) > 0, "b1"), g.input(shape, kind=kind), g.input(other, kind=kind)]
    return g.op(name, operands, kind, shape=shape)


@case("f4 i4 i8 c8")
def cast(g: Graph) -> list[int]:
    x = g.input(g.dims(), 0, 9)
    return [g.op("CAST", [x], code) for code in ("f4", "i4", "i8", "i2", "c8")]


@case("f4")
def bitcast(g: Graph) -> list[int]:
    narrow = g.op("BITCAST", [g.input(g.dims())], g.pick("u1", "i2"))
    return [narrow, g.op("BITCAST", [narrow], "i4")]


@case("i1 u1 i2")
def conversions(g: Graph) -> list[int]:
    x, real = g.input(g.dims()), g.input(g.dims(), kind=Type("f4"))
    other = Type("i1", 0.021, 5) if g.form != "i1" else g.pick(Type("u1", 0.013, 120), Type("i2", 0.001))
    return [g.op("DEQUANTIZE", [x], "f4"), g.op("QUANTIZE", [real], g.real()), g.op("QUANTIZE", [x], other)]


@case("f4")
def binning(g: Graph) -> list[int]:
    x = g.input(g.dims())
    faked = g.op("FAKE_QUANT", [x], None, "FakeQuant", min=-g.rng.uniform(0, 2), max=1.5, numBits=g.number(2, 8))
    return [faked, g.op("BUCKETIZE", [x], "i4", "Bucketize", boundaries=sorted(g.noise([4])))]


@case(MOVED + " c8")
def reshaping(g: Graph) -> list[int]:
    shape = [*g.dims(), 1]
    x, target = g.input(shape), [-1, *shape[:0:-1]]
    wider = g.op("EXPAND_DIMS", [x, g.constant(any_axis(g, len(shape) + 1))])
    narrower = g.op("SQUEEZE", [x], None, "Squeeze", squeezeDims=g.pick([], [-1], [len(shape) - 1]))
    by_option = g.op("RESHAPE", [x], None, "Reshape", newShape=target)
    measured = g.op("SHAPE", [x], "i4", "Shape", outType=2)
    again = g.op("RESHAPE", [by_option, measured])
    return [wider, narrower, by_option, g.op("RESHAPE", [x, operand(g, target)]), again, g.op("RANK", [x], "i4")]


@case("f4 i4")
def making(g: Graph) -> list[int]:
    shape = g.dims()
    other = broadcastable(g, shape)
    x, step = g.input(other), g.pick(1, 2, -1.5, -3)
    both = g.op("BROADCAST_ARGS", [g.constant(other), operand(g, shape)])
    ends = [operand(g, value, g.form) for value in (2, 2 + np.sign(step) * g.number(1, 9), step)]
    filled = g.op("FILL", [operand(g, shape), g.input([])], g.form)
    return [both, g.op("BROADCAST_TO", [x, g.constant(shape)]), filled, g.op("ZEROS_LIKE", [x]), g.op("RANGE", ends)]


@case(MOVED)
def reordering(g: Graph) -> list[int]:
    shape = g.dims(1, 5)
    x = g.input(shape)
    turned = g.op("TRANSPOSE", [x, g.constant(g.rng.permutation(len(shape)))])
    return [turned, g.op("REVERSE_V2", [x, g.constant([any_axis(g, len(shape))])])]


@case("f4 i1 u1 i4")
def tile(g: Graph) -> int:
    shape = g.dims()
    return g.op("TILE", [g.input(shape), operand(g, [g.number(1, 3) for _ in shape])])


@case(MOVED)
def joining(g: Graph) -> list[int]:
    shape, kind, count = g.dims(), g.real(), g.number(1, 3)
    axis = any_axis(g, len(shape))
    same = [g.input(shape, kind=kind) for _ in range(count)]
    stacked = g.op("PACK", same, kind, "Pack", valuesCount=count, axis=any_axis(g, len(shape) + 1))
    shape[axis] += 1
    longer = g.input(shape, kind=g.real() if g.form == "u1" else kind)
    return [stacked, g.op("CONCATENATION", [*same, longer], kind, "Concatenation", axis=axis)]


@case(MOVED)
def cutting(g: Graph) -> list[int]:
    shape, count = g.dims(), g.number(2, 3)
    axis = any_axis(g, len(shape))
    shape[axis] = count * g.number(1, 2)
    x, sizes = g.input(shape), g.rng.permutation([1] * (count - 1) + [-1])
    equal, uneven, rows = ([g.tensor(g.types[x]) for _ in range(n)] for n in (count, count, shape[axis]))
    g.add("SPLIT", [g.constant(axis), x], equal, "Split", numSplits=count)
    g.add("SPLIT_V", [x, g.constant(sizes), g.constant(axis)], uneven, "SplitV", numSplits=count)
    g.add("UNPACK", [x], rows, "Unpack", num=shape[axis], axis=axis)
    begin = [g.number(0, n - 1) for n in shape]
    size = [g.pick(-1, g.number(1, n - start)) for n, start in zip(shape, begin, strict=True)]
    anywhere = g.op("SLICE", [x, g.feed(begin), g.constant(np.abs(size))])
    return [*equal, *uneven, *rows, anywhere, g.op("SLICE", [x, operand(g, begin), g.constant(size)])]


def one_strided_slice(g: Graph, x: int, computed: bool = False) -> int:
    shape = g.shape(x)
    entries: list[tuple[int, int, int]] = []
    masks = dict.fromkeys(("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask"), 0)
    skipped = g.pick(None, None, g.number(0, len(shape) - 1))
    for axis, n in enumerate(shape):
        if not masks["newAxisMask"] and not g.number(0, 5):
            masks["newAxisMask"] |= 1 << len(entries)
            entries.append((0, 0, 1))
        bit, step = 1 << len(entries), g.pick(1, 1, 2, -1, -2)
        first, last = sorted((g.number(0, n - 1), g.number(0, n - 1)))[:: np.sign(step)]
        end = last + 1 if step > 0 else last - 1 - n
        if axis == skipped:
            masks["ellipsisMask"] |= bit
            first, end, step = 0, 0, 1
        elif step == 1 and g.flip():
            masks["shrinkAxisMask"] |= bit
        else:
            masks["beginMask"] |= bit * g.pick(0, 0, 1)
            masks["endMask"] |= bit * g.pick(0, 0, 1)
        entries.append((first - g.pick(0, n) * (axis != skipped), end, step))
    begins, ends, steps = map(list, zip(*entries, strict=True))
    bounds = map(g.feed if computed else g.constant, (begins, ends))
    return g.op("STRIDED_SLICE", [x, *bounds, g.constant(steps)], None, "StridedSlice", **masks)


@case(MOVED)
def strided_slice(g: Graph) -> list[int]:
    x = g.input(g.dims(1, 4, 7))
    by_length = g.op(
        "STRIDED_SLICE", [g.input([9]), *map(g.constant, ([2], [5], [2]))], None, "StridedSlice", offset=True
    )
    return [by_length] + [one_strided_slice(g, x) for _ in range(6)]


@case("f4 i1")
def computed_windows(g: Graph) -> list[int]:
    x = g.input(g.dims(1, 4, 7))
    return [one_strided_slice(g, x, computed=True) for _ in range(6)]


@case("f4 i1")
def computed_slices(g: Graph) -> list[int]:
    shape = g.dims(2, 3, 6)
    x, ones, at = g.input(shape), g.constant([1, 1]), g.number(-shape[1], shape[1] - 1)
    masks = {"beginMask": 1, "endMask": 1, "shrinkAxisMask": 2}
    column = g.op("STRIDED_SLICE", [x, g.feed([0, at]), g.feed([0, at + 1]), ones], None, "StridedSlice", **masks)
    bounds = [g.feed([g.number(-7, 2), g.number(0, 2)]), g.feed([g.number(1, 7), g.number(-3, 7)])]
    return [column, g.op("STRIDED_SLICE", [x, *bounds, ones], None, "StridedSlice")]


@case("f4 i4 i8 b1")
def where(g: Graph) -> list[int]:
    """Often nothing is true, or all of it. What follows has a size that only the data tells."""
    shape = g.dims()
    truths = g.noise(shape) > g.pick(-3, 0, 1, 3)
    places = g.op("WHERE", [g.feed(truths * g.pick(1, -2), g.form)], "i8")
    taken = g.op("GATHER_ND", [g.input(shape, kind=Type("f4")), places])
    count = g.op("SHAPE", [taken], "i4", "Shape", outType=2)
    return [places, g.op("TANH", [taken]), g.op("FILL", [count, g.constant(1.5, "f4")], "f4")]


@case("f4 i1 i4 i8")
def unique(g: Graph) -> list[int]:
    x, code = g.feed(np.round(g.noise(g.dims(1, 1, 20))), g.real()), g.pick("i4", "i8")
    results = [g.tensor(g.types[x]), g.tensor(code)]
    g.add("UNIQUE", [x], results, "Unique", idxOutType=2 if code == "i4" else 4)
    return results


@case("f4", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(g: Graph, name: str) -> list[int]:
    """Whole corners, in either order, make overlaps that equal the threshold. No box is without area, since LiteRT
    then picks it again and again."""
    n, is_soft = g.number(1, 30), name.endswith("5")
    corners = g.rng.integers(0, 3, [n, 2])
    boxes = np.hstack([corners, corners + g.rng.choice([-2, 1, 2], [n, 2])])
    numbers = [g.pick(0, 0.25, 0.5, 0.5), g.pick(-1, 0.3, 2)] + [g.pick(0, 0.1, 0.5)] * is_soft
    operands = [g.feed(boxes, "f4"), g.input([n], 0, 1), operand(g, g.number(1, 12))]
    results = [g.tensor(code) for code in ["i4", *["f4"] * is_soft, "i4"]]
    g.add(name, operands + [operand(g, number, "f4") for number in numbers], results)
    return results


@case(MOVED)
def padding(g: Graph) -> list[int]:
    shape = g.dims()
    x, mode = g.input(shape), g.number(0, 1)
    amounts = g.constant([[g.number(0, n - 1 + mode) for _ in "ab"] for n in shape])
    value = operand(g, [1], g.types[x])
    mirrored = g.op("MIRROR_PAD", [x, amounts], None, "MirrorPad", mode=mode)
    return [g.op("PAD", [x, amounts]), g.op("PADV2", [x, amounts, value]), mirrored]


@case("f4 i1 u1 i4")
def blocks(g: Graph) -> list[int]:
    size = g.number(1, 3)
    x = g.input([g.number(1, 2), size * g.number(1, 3), size * g.number(1, 3), size * size * g.number(1, 2)])
    deeper = g.op("SPACE_TO_DEPTH", [x], None, "SpaceToDepth", blockSize=size)
    wider = g.op("DEPTH_TO_SPACE", [x], None, "DepthToSpace", blockSize=size)
    block = g.dims(1, 2, 3)
    y = g.input([2, *[3 * n - 3 + 3 * (n == 1) for n in block], 3])
    spread = g.op("SPACE_TO_BATCH_ND", [y, g.constant(block), g.constant([[1, 2]] * len(block))])
    crops = [[g.number(0, 2), g.number(0, 2)] for _ in block]
    return [deeper, wider, spread, g.op("BATCH_TO_SPACE_ND", [spread, g.constant(block), g.constant(crops)])]


@case(MOVED)
def gathering(g: Graph) -> list[int]:
    shape = g.dims()
    x, axis, depth = g.input(shape), g.number(0, len(shape) - 1), g.number(1, len(shape))
    batch = g.number(0, axis)
    indices = operand(g, g.rng.integers(0, shape[axis], shape[:batch] + g.dims(0, 2)), g.pick("i4", "i8"))
    taken = g.op("GATHER", [x, indices], None, "Gather", axis=axis - g.pick(0, len(shape)), batchDims=batch)
    return [taken, g.op("GATHER_ND", [x, operand(g, g.rng.integers(0, shape[:depth], [*g.dims(1, 2), depth]))])]


@case("f4")
def embedding_lookup(g: Graph) -> list[int]:
    ids = g.feed(g.rng.integers(0, 6, g.number(1, 5)))
    return [g.op("EMBEDDING_LOOKUP", [ids, g.weights([6, 4], 0, s)], "f4") for s in ("f4", "i1", "channel", "int4")]


@case("f4 i4")
def scattering(g: Graph) -> list[int]:
    shape = g.dims(2, 3)
    places = g.rng.integers(0, shape[0], [4, 1])
    added = g.op("SCATTER_ND", [operand(g, places), g.input([4, *shape[1:]]), g.constant(shape)], g.form)
    spots = np.argwhere(g.noise(shape) > 0) if min(shape) > 2 else [[0] * len(shape)]
    values = g.input(g.pick([], [len(spots)]))
    dense = g.op(
        "SPARSE_TO_DENSE", [operand(g, spots), g.constant(shape), values, g.input([])], g.form, "SparseToDense"
    )
    classes = [g.feed(g.rng.integers(-1, 5, shape)), g.constant(4), g.input([]), g.input([])]
    return [added, dense, g.op("ONE_HOT", classes, g.form, "OneHot", axis=g.number(-1, len(shape)))]


@case("f4 i4")
def segments(g: Graph) -> list[int]:
    x = g.input([5, *g.dims(0, 2)])
    operands = [x, g.feed(g.rng.integers(-1, 4, 5)), g.constant([4])]
    unsorted = [g.op(f"UNSORTED_SEGMENT_{name}", operands) for name in ("SUM", "PROD", "MAX", "MIN")]
    for result in unsorted[2:]:
        unsorted.append(g.op("MINIMUM", [g.op("MAXIMUM", [result, g.constant(-99, g.form)]), g.constant(99, g.form)]))
    return [*unsorted, g.op("SEGMENT_SUM", [x, operand(g, [0, 0, 1, 2, 2])])]


@case("f4 i4")
def matrices(g: Graph) -> list[int]:
    shape = g.dims(2, 4)
    x, box = g.input(shape), [g.number(1, n) for n in shape]
    diagonal = g.input([*shape[:-2], min(shape[-2:])])
    axis, batch = map(int, g.rng.permutation(len(shape))[:2])
    lengths = operand(g, g.rng.integers(1, shape[axis] + 1, shape[batch]))
    turned = g.op("REVERSE_SEQUENCE", [x, lengths], None, "ReverseSequence", seqDim=axis, batchDim=batch)
    start, update = [g.number(-1, n) for n in shape], g.input(box)
    updated = [g.op("DYNAMIC_UPDATE_SLICE", [x, update, place(start)]) for place in (g.constant, g.feed)]
    return [g.op("MATRIX_DIAG", [diagonal]), g.op("MATRIX_SET_DIAG", [x, diagonal]), turned, *updated]


@case("f4 i1 u1 i2 i4", "MEAN", "REDUCE_MAX", "REDUCE_MIN")
@case("f4 i1 u1 i4", "SUM")
@case("f4", "REDUCE_PROD")
def reduction(g: Graph, name: str) -> int:
    shape = g.dims()
    x, axes = g.input(shape), [any_axis(g, len(shape)) for _ in range(g.number(1, 3))]
    kind = g.real(8 if name == "SUM" else 2) if name in ("MEAN", "SUM") else None
    return g.op(name, [x, g.constant(axes)], kind, "Reducer", keepDims=g.flip())


@case("f4 i1 u1 i4")
def sorting(g: Graph) -> list[int]:
    shape = g.dims()
    x, axis = g.input(shape), g.constant(any_axis(g, len(shape)))
    best = [g.tensor(g.types[x]), g.tensor("i4")]
    g.add("TOPK_V2", [x, g.constant(g.number(1, shape[-1]))], best)
    largest = g.op("ARG_MAX", [x, axis], "i4", "ArgMax", outputType=2)
    return [*best, largest, g.op("ARG_MIN", [x, axis], "i8", "ArgMin", outputType=4)]


@case("f4 i4")
def cumsum(g: Graph) -> int:
    shape = g.dims()
    operands = [g.input(shape), g.constant(any_axis(g, len(shape)))]
    return g.op("CUMSUM", operands, None, "Cumsum", exclusive=g.flip(), reverse=g.flip())


@case("i2")
def wide_softmax(g: Graph) -> int:
    g.steps = 12  # as for TABLE_STEPS, but with one table for the exponential and another for the reciprocal
    return g.op("SOFTMAX", [g.input(g.dims(1, 4, 9))], g.fixed(1 / 256, -128), "Softmax", beta=1.0)


@case("f4 i1 u1")
def normalising(g: Graph) -> list[int]:
    x = g.input(g.dims(1, 4, 9))
    soft = g.op("SOFTMAX", [x], g.fixed(1 / 256, -128), "Softmax", beta=g.pick(1.0, 0.6))
    unit = g.op("L2_NORMALIZATION", [x], g.fixed(1 / 128, 0), "L2Norm")
    return [soft, unit, g.op("LOG_SOFTMAX", [x], g.fixed(1 / 16, 127))]


@case("f4")
def local_response(g: Graph) -> int:
    fields = {"radius": g.number(0, 4), "bias": 1.5, "alpha": 0.3, "beta": g.pick(0.5, 0.75)}
    return g.op(
        "LOCAL_RESPONSE_NORMALIZATION", [g.input(g.dims(4, 4, 7))], None, "LocalResponseNormalization", **fields
    )


@case("f4 i1 u1", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(g: Graph, name: str) -> list[int]:
    x, size = g.input(g.dims(4, 4, 7)), g.constant(g.dims(2, 2, 12))
    options = name.title().replace("_", "")
    if g.form in QUANTISED:
        g.resolver = g.resolver.BUILTIN_REF  # the optimised kernels find positions in fixed point
    return [g.op(name, [x, size], None, options, **f) for f in ({}, {"alignCorners": True}, {"halfPixelCenters": True})]


@case("f4")
def fourier(g: Graph) -> list[int]:
    spectrum = g.op("RFFT2D", [g.input(g.dims(2, 3, 9)), g.constant([g.pick(1, 4, 8), g.pick(2, 8, 16)])], "c8")
    return [spectrum] + [g.op(name, [spectrum], "f4") for name in ("REAL", "IMAG", "COMPLEX_ABS")]

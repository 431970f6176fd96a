"""The 1,000 single layers that operators.py times: one of each rarer operator, and seeded draws of the usual ones."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save, shape_inference
from probe import Array

N_LAYERS = 1000
MIN_PRODUCTS, MAX_PRODUCTS = 50_000, 120_000_000  # multiply-adds in a drawn layer
MAX_ELEMENTS = 2_500_000  # in any of its tensors
WIDTHS = 8, 12, 16, 24, 32, 40, 48, 58, 64, 72, 80, 96, 112, 116, 128, 144, 160, 192, 240, 256, 320, 384, 480, 512
WIDTHS_OF_SMALL_MAPS = 576, 672, 768, 960, 1024, 1280, 2048
SIDES = 7, 8, 10, 13, 14, 16, 19, 20, 26, 28, 32, 38, 40, 52, 56, 64, 80, 112, 128, 160
MODEL_WIDTHS = 64, 96, 128, 192, 256, 312, 384, 512, 768, 1024
TOKENS = 1, 1, 4, 8, 16, 32, 49, 50, 64, 77, 128, 196, 197, 256, 512, 1500
STEPS = 25, 50, 100, 200, 256, 500, 1000, 2000, 4000, 8000

T = TypeVar("T")
DRAW = random.Random(0)
RANDOM = np.random.default_rng(0)
POOL = RANDOM.standard_normal(2 * MAX_ELEMENTS, np.float32)


@dataclass
class Fixed:
    """An operand that is in the file, not an input."""

    value: Array


@dataclass
class Layer:
    op: str
    operands: tuple[Array | Fixed | None, ...]
    attributes: dict[str, Any]

    def name(self) -> str:
        inputs = " ".join(f"{x.dtype.name}{list(x.shape)}" for x in self.inputs()).replace("float32", "")
        fixed = [x.value for x in self.operands if isinstance(x, Fixed)][:2]
        values = " ".join(str(x.tolist() if x.size <= 8 else x.shape) for x in fixed)
        return " ".join([self.op, inputs, values, *(f"{key}={value}" for key, value in self.attributes.items())])

    def inputs(self) -> list[Array]:
        return [x for x in self.operands if isinstance(x, np.ndarray)]

    def write(self, path: Path) -> None:
        named = [("" if x is None else f"x{i}", x) for i, x in enumerate(self.operands)]
        outputs = ["y", "z"] if self.op == "TopK" else ["y"]
        graph = helper.make_graph(
            [helper.make_node(self.op, [name for name, _ in named], outputs, **self.attributes)],
            "layer",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in named
                if isinstance(x, np.ndarray)
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(x.value, name) for name, x in named if isinstance(x, Fixed)],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        save(shape_inference.infer_shapes(model), path)


def layer(op: str, *operands: Array | Fixed | None, **attributes: Any) -> Layer:
    return Layer(op, operands, attributes)


def noise(*shape: int) -> Array:
    """A stretch of one pool, since drawing the numbers would take longer than timing the layer."""
    start = RANDOM.integers(POOL.size - prod(shape))
    return POOL[start : start + prod(shape)].reshape(shape).copy()


def weights(*shape: int) -> Fixed:
    return Fixed(noise(*shape) * np.float32(np.prod(shape[1:]) ** -0.5))


def ints(*values: int) -> Fixed:
    return Fixed(np.array(values, np.int64))


def scalar(value: float) -> Fixed:
    return Fixed(np.array(value, np.float32))


def elementwise() -> Iterator[Layer]:
    x, y = noise(128, 512), noise(128, 512)
    positive, whole, mask = np.abs(x) + np.float32(0.1), (100 * x).astype(np.int64), y > 0
    for op in "Atan Ceil Celu Cos Erf Floor IsNaN Mish Round Selu Sign Sin Softplus Softsign ThresholdedRelu".split():
        yield layer(op, x)
    for op in "Equal Greater Max Pow".split():
        yield layer(op, positive, y)
    for exponent in 0.3, 0.5, 2, 3, -1:
        yield layer("Pow", positive, scalar(exponent))
    for op in "Add Equal Mul".split():
        yield layer(op, whole, whole[0])
    yield layer("Less", x, scalar(0))
    yield layer("And", mask, x > 0)
    yield layer("Not", mask)
    yield layer("Where", mask, x, y)
    yield layer("Where", mask[0], scalar(-1e9), y)
    for source in mask, whole, whole.astype(np.uint8), whole.astype(np.int16), x.astype(np.float16):
        yield layer("Cast", source, to=TensorProto.FLOAT)
    for to in TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT8:
        yield layer("Cast", positive, to=to)


def along_axes() -> Iterator[Layer]:
    image, rows = noise(1, 32, 56, 56), noise(128, 512)
    for op in "L1 L2 LogSumExp Max Mean Prod SumSquare".split():
        yield layer("Reduce" + op, rows, ints(1))
    yield layer("ReduceSum", image, ints(1))
    yield layer("ReduceSum", (100 * rows).astype(np.int64), ints(1))
    for op in "ArgMax", "LogSoftmax", "Softmax", "LpNormalization":
        yield layer(op, image, axis=1)
        yield layer(op, rows, axis=1)
    yield layer("CumSum", rows, Fixed(np.array(1)))
    for shape, k in ((1, 1000), 5), ((1, 20000), 300), ((128, 512), 1), ((128, 512), 8), ((1, 2000), 2000):
        yield layer("TopK", noise(*shape), ints(k))
    yield layer("InstanceNormalization", image, weights(32), weights(32))
    yield layer("GroupNormalization", image, weights(32), weights(32), num_groups=8)
    yield layer("LRN", image, size=5)


def movement() -> Iterator[Layer]:
    image, rows = noise(1, 32, 56, 56), noise(128, 512)
    for mode in "nearest", "linear", "cubic":
        for factor in 0.5, 2, 4:
            yield layer("Resize", image, None, Fixed(np.array([1, 1, factor, factor], np.float32)), mode=mode)
    yield layer("GridSample", image, np.tanh(noise(1, 56, 56, 2)))
    yield layer("Pad", image, ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect")
    yield layer("DepthToSpace", image, blocksize=2, mode="CRD")
    yield layer("SpaceToDepth", image, blocksize=2)
    yield layer("Slice", image, ints(0, 0), ints(56, 56), ints(2, 3), ints(2, 2))
    yield layer("Tile", rows, ints(2, 2))
    yield layer("Trilu", noise(8, 128, 128))
    yield layer("Transpose", rows.astype(np.float16))
    yield layer("Transpose", rows.astype(np.int64))
    indices = RANDOM.integers(0, 512, (128, 512))
    yield layer("Gather", rows, indices[0], axis=1)
    yield layer("Gather", noise(512, 16), indices[:8])
    yield layer("GatherElements", rows, indices, axis=1)
    yield layer("GatherND", rows, indices.reshape(-1, 2) // 4)
    yield layer("ScatterElements", rows, indices, noise(128, 512), axis=1, reduction="add")
    yield layer("ScatterND", rows, np.arange(0, 128, 2)[:, None], noise(64, 512))


def windows() -> Iterator[Layer]:
    image, sound, video = noise(1, 32, 56, 56), noise(1, 64, 2000), noise(1, 16, 8, 28, 28)
    for size, dilation in (3, 4), (7, 1), (13, 1):
        pads = [size // 2 * dilation] * 4
        yield layer("Conv", image, weights(32, 1, size, size), group=32, dilations=[dilation] * 2, pads=pads)
    yield layer("Conv", image, weights(64, 1, 3, 3), group=32, pads=[1] * 4)
    yield layer("Conv", image, weights(32, 4, 3, 3), group=8, pads=[1] * 4)
    yield layer("Conv", image, weights(3, 32, 9, 9), pads=[4] * 4)
    yield layer("Conv", sound, weights(64, 1, 31), group=64, pads=[15, 15])
    yield layer("Conv", sound, weights(64, 64, 11), dilations=[5], pads=[25, 25])
    yield layer("Conv", noise(1, 1, 16000), weights(128, 1, 10), strides=[5])
    yield layer("Conv", video, weights(16, 16, 3, 3, 3), pads=[1] * 6)
    yield layer("Conv", video, weights(16, 1, 3, 3, 3), group=16, pads=[1] * 6)
    yield layer("ConvTranspose", image, weights(32, 16, 4, 4), strides=[2, 2], pads=[1] * 4)
    yield layer("ConvTranspose", image, weights(32, 1, 4, 4), group=32, strides=[2, 2], pads=[1] * 4)
    yield layer("ConvTranspose", sound, weights(64, 32, 16), strides=[8], pads=[4, 4])
    yield layer("ConvTranspose", noise(1, 514, 50), weights(514, 1, 512), strides=[128])
    yield layer("ConvTranspose", video, weights(16, 8, 2, 2, 2), strides=[2] * 3)
    for op in "AveragePool", "MaxPool", "LpPool":
        yield layer(op, image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        yield layer(op, image, kernel_shape=[13, 13], pads=[6] * 4)
        yield layer(op, sound, kernel_shape=[4], strides=[4])
        yield layer(op, video, kernel_shape=[2] * 3, strides=[2] * 3)


def products() -> Iterator[Layer]:
    yield layer("MatMul", noise(64, 8, 8), noise(64, 8, 8))
    yield layer("MatMul", noise(12, 1, 64), noise(12, 64, 256))
    yield layer("MatMul", noise(1, 1024), noise(1024, 1024))
    yield layer("MatMul", weights(80, 257), noise(257, 300))
    yield layer("Gemm", noise(1, 512), noise(1000, 512), transB=1)
    yield layer("Einsum", noise(8, 64, 32), noise(8, 64, 32), equation="hid,hjd->hij")
    yield layer("MatMulInteger", *RANDOM.integers(0, 255, (2, 8, 64, 64), np.uint8))
    yield layer("DFT", noise(100, 512, 1), onesided=1)
    for op, n_gates in ("LSTM", 4), ("GRU", 3):
        for batch in 1, 16:
            operands = noise(50, batch, 64), weights(1, n_gates * 128, 64), weights(1, n_gates * 128, 128)
            yield layer(op, *operands, hidden_size=128)
            yield layer(op, *operands, None, RANDOM.integers(40, 51, batch, np.int32), hidden_size=128)
        yield layer(op, *operands, hidden_size=128, clip=3.0)
        if op == "LSTM":
            yield layer(op, *operands, None, None, None, None, weights(1, 3 * 128), hidden_size=128)


def pick(*options: T) -> T:
    return DRAW.choice(options)


class UnrealisticError(Exception):
    """A draw is smaller or larger than the layers of models that are run on one core."""


def require_size(n_products: int, *shapes: tuple[int, ...]) -> None:
    if not MIN_PRODUCTS <= n_products <= MAX_PRODUCTS or any(prod(shape) > MAX_ELEMENTS for shape in shapes):
        raise UnrealisticError


def picture() -> tuple[int, ...]:
    side = pick(*SIDES)
    return side, pick(side, side, side, side * 4 // 3)


def width() -> int:
    return pick(*WIDTHS, *WIDTHS_OF_SMALL_MAPS)


def near(channels: int) -> int:
    """The channels that a layer with so many inputs may have."""
    return pick(*(n for n in WIDTHS + WIDTHS_OF_SMALL_MAPS if channels <= 6 * n <= 36 * channels))


def conv(
    size: tuple[int, ...],
    n_in: int,
    n_out: int,
    kernel: tuple[int, ...],
    stride: int = 1,
    dilation: int = 1,
    group: int = 1,
    batch: int = 1,
    padded: bool = True,
) -> Layer:
    x, w = (batch, n_in, *size), (n_out, n_in // group, *kernel)
    y = batch, n_out, *(n // stride for n in size)
    require_size(prod(y) * prod(w[1:]), x, w, y)
    options = {
        "strides": [stride] * len(size) if stride > 1 else None,
        "dilations": [dilation] * len(size) if dilation > 1 else None,
        "group": group if group > 1 else None,
        "pads": [k // 2 * dilation for k in kernel] * 2 if padded and max(kernel) > 1 else None,
    }
    return layer("Conv", noise(*x), weights(*w), weights(n_out), **{k: v for k, v in options.items() if v})


def pointwise() -> Layer:
    n_in = width()
    return conv(picture(), n_in, pick(*[near(n_in)] * 9, 1, 2, 4, 21, 255), (1, 1), pick(*[1] * 9, 2))


def dense() -> Layer:
    n_in = width()
    n_out = pick(n_in, n_in, 2 * n_in, near(n_in), near(n_in), pick(1, 3, 4, 12))
    return conv(picture(), n_in, n_out, (3, 3), pick(1, 1, 2), batch=pick(*[1] * 9, 4))


def depthwise() -> Layer:
    channels, k = width(), pick(3, 3, 3, 5, 5, 7)
    return conv(picture(), channels, channels, (k, k), pick(1, 1, 2), group=channels)


def first() -> Layer:
    side, (k, stride) = pick(96, 128, 192, 224, 256, 320, 416), pick((3, 2), (3, 2), (3, 1), (5, 2), (7, 2), (4, 4))
    n_out = pick(8, 16, 24, 32, 48, 64, 96)
    return conv((side, side), pick(3, 3, 3, 1), n_out, (k, k), stride, padded=k != stride)


def grouped() -> Layer:
    size, group, k = pick(4, 8, 16, 24, 32, 48), pick(2, 3, 4, 8, 16, 32), pick(3, 3, 3, 1)
    return conv(picture(), size * group, size * group, (k, k), pick(1, 1, 2), group=group)


def wide() -> Layer:
    """Dilated, large or lopsided windows."""
    n_in, dilation = width(), pick(1, 1, 1, 2, 4, 6, 12)
    kernel = (3, 3) if dilation > 1 else pick((5, 5), (7, 7), (1, 7), (7, 1), (1, 3), (3, 1))
    return conv(picture(), n_in, near(n_in), kernel, dilation=dilation)


def temporal() -> Layer:
    n_in, k, (stride, dilation) = width(), pick(1, 3, 3, 5, 7, 11), pick((1, 1), (1, 1), (2, 1), (1, 2), (1, 8))
    if pick(*[False] * 4, True):
        return conv((pick(*STEPS),), n_in, n_in, (pick(3, 5, 9, 15, 31),), group=n_in)
    return conv((pick(*STEPS),), n_in, pick(n_in, near(n_in)), (k,), stride, dilation if k > 1 else 1)


def filter_bank() -> Layer:
    k, stride, n_out = pick(
        (10, 5, 512), (16, 8, 256), (251, 10, 80), (256, 128, 258), (400, 160, 402), (512, 160, 257)
    )
    return conv((pick(640, 4000, 16000, 48000),), 1, n_out, (k,), stride, batch=pick(1, 1, 8), padded=False)


def transposed() -> Layer:
    size, n_in = pick(picture(), picture(), (pick(*STEPS),)), pick(*WIDTHS)
    k, stride = pick((2, 2), (3, 2), (4, 2)) if len(size) == 2 else pick((4, 2), (8, 4), (16, 8))
    x, w = (1, n_in, *size), (n_in, pick(n_in, n_in // 2, n_in // 2, 3), *[k] * len(size))
    require_size(prod(size) * prod(w), x, w, (w[1], *(stride * n for n in size)))
    pads = [(k - stride + 1) // 2] * 2 * len(size)
    return layer("ConvTranspose", noise(*x), weights(*w), strides=[stride] * len(size), pads=pads)


def linear() -> Layer:
    rows, n = pick(*TOKENS), pick(*MODEL_WIDTHS)
    n_in, n_out = pick((n, n), (n, 3 * n), (n, 4 * n), (4 * n, n), (n, pick(2, 10, 80, 1000)))
    require_size(rows * n_in * n_out, (rows, n_in), (n_in, n_out), (rows, n_out))
    return layer("MatMul", noise(1, rows, n_in), weights(n_in, n_out))


def batched() -> Layer:
    """The two products of attention."""
    heads, keys, size = pick(2, 4, 6, 8, 12), pick(*TOKENS[4:]), pick(32, 64)
    queries, (depth, columns) = pick(keys, keys, 1), pick((size, keys), (keys, size))
    require_size(heads * queries * keys * size, (heads, queries, keys))
    return layer("MatMul", noise(heads, queries, depth), noise(heads, depth, columns))


def on_maps() -> Layer:
    shape = 1, width(), *picture()
    require_size(prod(shape), (4, *shape))
    x, k = noise(*shape), pick(2, 3)
    window = {"kernel_shape": [k, k], "strides": [2, 2], "pads": [k % 2] * 4}
    doubled = Fixed(np.array([1, 1, 2, 2], np.float32))
    return pick(
        layer("MaxPool", x, **window),
        layer("AveragePool", x, **window),
        layer("GlobalAveragePool", x),
        layer("Resize", x, None, doubled, mode=pick("nearest", "linear")),
        layer(pick("Sigmoid", "HardSwish", "Relu"), x),
    )


def on_tokens() -> Layer:
    shape = 1, pick(*TOKENS), pick(*MODEL_WIDTHS)
    require_size(prod(shape), shape)
    x = noise(*shape)
    return pick(layer("LayerNormalization", x, weights(shape[2]), weights(shape[2])), layer(pick("Softmax", "Gelu"), x))


# How often each kind is drawn, roughly as the layers of vision, audio and text models occur.
SHARES: dict[Callable[[], Layer], int] = {
    pointwise: 20,
    dense: 16,
    depthwise: 12,
    linear: 11,
    temporal: 8,
    first: 5,
    grouped: 5,
    wide: 5,
    on_maps: 5,
    transposed: 4,
    batched: 4,
    on_tokens: 3,
    filter_bank: 2,
}


def all_layers() -> Iterator[tuple[str, Layer]]:
    """Each with its kind. No draw repeats an earlier layer, and they are the same on every call."""
    DRAW.seed(0)
    names: list[str] = []
    for family in elementwise, along_axes, movement, windows, products:
        for case in family():
            names.append(case.name())
            yield family.__name__, case
    while len(names) < N_LAYERS:
        kind = DRAW.choices(list(SHARES), list(SHARES.values()))[0]
        try:
            case = kind()
        except UnrealisticError:
            continue
        if case.name() not in names:
            names.append(case.name())
            yield kind.__name__, case

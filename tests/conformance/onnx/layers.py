"""Random layers. Each adds nodes that read x, and returns their result.

All are continuous and gentle, so that a rounding error in one does not become a large one in a later one.
"""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from draft import Draft, Tensor, Unfit

Layer = Callable[[Draft, Tensor], Tensor]
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 35, 64)


def grow(d: Draft, x: Tensor, choices: Mapping[Layer, int], same_shape: bool = False) -> Tensor:
    """Adds one of the layers that fit x."""
    while True:
        (layer,) = d.random.choices(list(choices), list(choices.values()))
        n_nodes, n_made, n_ends, feeds = len(d.nodes), len(d.made), len(d.ends), dict(d.feeds)
        with contextlib.suppress(Unfit):
            y = layer(d, x)
            if not same_shape or y.shape == x.shape:
                return y
        del d.nodes[n_nodes:], d.made[n_made:], d.ends[n_ends:]
        d.feeds = feeds


def need_rank(x: Tensor, least: int, most: int = 8) -> None:
    if not least <= x.rank <= most:
        raise Unfit


def some_axis(d: Draft, x: Tensor) -> int:
    need_rank(x, 1)
    axis = 1 if x.rank > 2 and d.chance(0.3) else d.random.randrange(x.rank)
    return axis - x.rank if d.opset >= 11 and d.chance() else axis


def some_axes(d: Draft, x: Tensor) -> list[int]:
    need_rank(x, 1)
    return sorted(d.random.sample(range(x.rank), d.random.randint(1, min(x.rank, 3))))


def fresh(d: Draft, shape: Any, scale: float = 1) -> Tensor:
    return (d.input if d.chance(0.25) else d.constant)(d.noise(shape, scale))


def partner(d: Draft, x: Tensor) -> Tensor:
    """Something that broadcasts with x: an earlier result if one does, or new data."""
    earlier = [
        y for y in d.made if all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
    ]
    if earlier and d.chance():
        return d.random.choice(earlier)
    if x.rank > 2 and d.chance(0.3):
        return fresh(d, (x.shape[1],) + (1,) * (x.rank - 2))
    return fresh(d, [n if d.chance(0.6) else 1 for n in x.shape[d.random.randint(0, x.rank) :]])


def activation(d: Draft, x: Tensor) -> Tensor:
    names = "Relu Relu Relu Sigmoid Tanh LeakyRelu Elu Selu HardSigmoid HardSwish Softplus Softsign Abs Neg Erf Gelu"
    return d.add(d.random.choice([*names.split(), "Mish", "Identity"]), x)


def clip(d: Draft, x: Tensor) -> Tensor:
    low, high = d.random.choice([(0.0, 6.0), (-1.0, 1.0), (-0.3, 2.5), (0.2, 0.7)])
    if d.opset < 11:
        return d.add("Clip", x, min=low, max=high)
    return d.add("Clip", x, *(d.constant(bound, np.float32) if d.chance(0.8) else None for bound in (low, high)))


def arithmetic(d: Draft, x: Tensor) -> Tensor:
    operands = [x, partner(d, x)]
    d.random.shuffle(operands)
    names = "Add Add Add Mul Mul Sub".split() + ["Max", "Min"] * (d.opset >= 8)  # since when those broadcast
    return d.add(d.random.choice(names), *operands)


def idiom(d: Draft, x: Tensor) -> Tensor:
    """Several nodes that exporters write for one function, which a pass may recognise."""

    def scalar(operator: str, y: Tensor, value: float) -> Tensor:
        return d.add(operator, y, d.constant(value, np.float32))

    match d.random.randrange(8):
        case 0:
            return d.add("Mul", x, d.add(d.random.choice(["Sigmoid", "HardSigmoid"]), x))
        case 1:
            erf = d.add("Erf", scalar("Div", x, d.random.choice([2**0.5, 2**0.5, 1.5])))
            return scalar("Mul", d.add("Mul", x, scalar("Add", erf, 1)), d.random.choice([0.5, 0.5, 0.6]))
        case 2:
            axes = {"axes": [x.rank - 1] if d.chance(0.7) and x.rank else some_axes(d, x)}
            centred = d.add("Sub", x, d.add_listing("ReduceMean", 18, x, axes))
            variance = d.add_listing("ReduceMean", 18, scalar("Pow", centred, 2), axes)
            return d.add("Div", centred, d.add("Sqrt", scalar("Add", variance, 0.1)))
        case 3:
            return d.add("Div", x, scalar("Add", d.add("Abs", partner(d, x)), 0.7))
        case 4:
            return d.add("Log", scalar("Add", d.add("Exp", d.add("Tanh", x)), 0.5))
        case 5:
            return d.add("PRelu", x, fresh(d, [n if d.chance() else 1 for n in x.shape[1:]], 0.3))
        case 6:
            mask = d.numbers.random([n if d.chance(0.7) else 1 for n in x.shape]) < 0.5
            return d.add("Where", (d.input if d.chance() else d.constant)(np.asarray(mask)), x, partner(d, x))
        case _:
            return d.add("Mul", x, d.add("Sigmoid", convolution(d, d.add("GlobalAveragePool", x), x.shape[1:2])))


def transpose(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 2)
    rest = list(range(2, x.rank))
    orders = [[0, *rest, 1], [0, x.rank - 1, *range(1, x.rank - 1)], d.random.sample(range(x.rank), x.rank)]
    return d.add("Transpose", x, perm=d.random.choice(orders))


def reshape(d: Draft, x: Tensor) -> Tensor:
    shape = list(x.shape)
    for _ in range(d.random.randint(1, 2)):
        axis = d.random.randint(0, len(shape))
        if axis + 1 < len(shape) and d.chance():
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        elif axis < len(shape):
            part = d.random.choice([n for n in range(1, min(shape[axis], 64) + 1) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [part, shape[axis] // part]
    if shape and d.chance(0.3):
        shape[d.random.randrange(len(shape))] = -1
    return d.add("Reshape", x, d.ints(shape))


def reaxis(d: Draft, x: Tensor) -> Tensor:
    if 1 in x.shape and d.chance(0.6):
        return d.add_listing("Squeeze", 13, x, {"axes": [x.shape.index(1)]})
    if d.chance(0.2):
        return d.add("Flatten", x, axis=d.random.randint(0, x.rank))
    return d.add_listing("Unsqueeze", 13, x, {"axes": [d.random.randint(0, x.rank)]})


def shuffle(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 4, 4)
    n, channels, height, width = x.shape
    if channels % 4 == 0 and d.chance(0.4):
        modes = {"mode": d.random.choice(["DCR", "CRD"])} if d.opset >= 11 else {}
        return d.add("DepthToSpace", x, blocksize=2, **modes)
    if height % 2 == width % 2 == 0 and d.chance(0.4):
        return d.add("SpaceToDepth", x, blocksize=2)
    groups = d.random.choice([g for g in range(1, 6) if channels % g == 0])
    y = d.add("Reshape", x, d.ints([n, groups, channels // groups, height, width]))
    return d.add("Reshape", d.add("Transpose", y, perm=[0, 2, 1, 3, 4]), d.ints(x.shape))


def cut(d: Draft, x: Tensor) -> Tensor:
    lists: dict[str, list[int]] = {"starts": [], "ends": [], "axes": some_axes(d, x), "steps": []}
    for length in (x.shape[axis] for axis in lists["axes"]):
        step = d.random.choice([1, 1, 1, 1, 2, 3, -1, -2]) if d.opset >= 10 else 1
        first, last = d.random.randint(0, length // 2) % length, d.random.randint(length // 2, length - 1)
        lists["starts"].append((first if step > 0 else last) - d.random.choice([0, length]))
        lists["ends"].append(d.random.choice([last + 1, 2**62] if step > 0 else [first - 1 - length, -(2**62)]))
        lists["steps"].append(step)
    if d.opset < 10:
        del lists["steps"]
    elif d.chance(0.2):
        lists["ends"][0] = d.random.choice([2**31 - 1, 2**63 - 1])
        return d.add_measured("Slice", x, *map(d.ints, lists.values()))
    return d.add_listing("Slice", 10, x, lists)


def split(d: Draft, x: Tensor) -> Tensor:
    axis = some_axis(d, x)
    first = d.random.choice([x.shape[axis] // 2, d.random.randint(1, x.shape[axis])])
    sizes = [first, x.shape[axis] - first]
    if d.opset < 13:
        parts = d.add_all("Split", 2, x, axis=axis, split=sizes)
    else:
        parts = d.add_all("Split", 2, x, d.ints(sizes), axis=axis)
    d.made += parts
    return d.random.choice(parts)


def concat(d: Draft, x: Tensor) -> Tensor:
    axis, parts = some_axis(d, x), [x]

    def others(y: Tensor) -> list[int]:
        return list(np.delete(y.shape, axis)) if y.rank == x.rank else [0]

    for _ in range(d.random.randint(1, 3)):
        earlier = [y for y in d.made if others(y) == others(x)]
        shape = list(x.shape)
        shape[axis] = d.random.randint(1, 5)
        parts.append(d.random.choice(earlier) if earlier and d.chance(0.7) else fresh(d, shape))
    d.random.shuffle(parts)
    return d.add("Concat", *parts, axis=axis)


def pad(d: Draft, x: Tensor) -> Tensor:
    mode = d.random.choice(["constant"] * 3 + ["reflect", "edge"])
    axes = range(2, x.rank) if x.rank > 2 and d.chance(0.7) else some_axes(d, x)
    pads = [d.random.randint(0, min(3, n - 1)) if i in axes else 0 for _ in range(2) for i, n in enumerate(x.shape)]
    value = d.random.choice([0.0, 0.0, 0.5])
    if d.opset < 11:
        return d.add("Pad", x, mode=mode, pads=pads, value=value)
    return d.add("Pad", x, d.ints(pads), d.constant(value, np.float32) if d.chance() else None, mode=mode)


def repeat(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 1)
    if d.chance():
        return d.add("Expand", x, d.ints([d.random.randint(1, 3) if n == 1 else 1 for n in x.shape]))
    return d.add("Tile", x, d.ints([d.random.choice([1, 1, 1, 2, 3]) for _ in x.shape]))


def gather(d: Draft, x: Tensor) -> Tensor:
    axis = some_axis(d, x)
    shape = d.random.choice([(), (1,), (3,), (5,), (2, 2)])
    indices = np.asarray(d.numbers.integers(-x.shape[axis] if d.opset >= 11 else 0, x.shape[axis], shape))
    return d.add("Gather", x, (d.input if d.chance(0.3) else d.constant)(indices), axis=axis)


def scatter(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 1)
    depth = d.random.randint(1, x.rank)
    places = np.argwhere(np.ones(x.shape[:depth]))
    start = d.random.randrange(len(places))
    places = (d.numbers.permutation(places) if d.chance() else places)[start : start + d.random.randint(1, 40)]
    return d.add("ScatterND", x, d.ints(places), fresh(d, (len(places), *x.shape[depth:])))


def window(d: Draft, x: Tensor, dilated: bool) -> dict[str, Any]:
    """Attributes whose window fits x, and whose padding is less than its size."""
    need_rank(x, 3, 5)
    alike, attributes = d.chance(0.6), {}
    draws = [(d.random.choice([1, 1, 2, 3, 3, 3, 5]), d.random.choice([1, 1, 1, 2, 2, 3])) for _ in x.shape[2:]]
    sizes, strides = zip(*(draws[:1] * len(draws) if alike else draws), strict=True)
    dilations = [d.random.randint(1, 3) if dilated and d.chance(0.25) else 1 for _ in sizes]
    pads = [size // 2 if alike else d.random.randrange(size) for size in sizes * 2]
    for i, length in enumerate(x.shape[2:]):
        if (sizes[i] - 1) * dilations[i] >= length + pads[i] + pads[len(sizes) + i]:
            raise Unfit
    # SAME goes without dilation, which ONNX Runtime refuses or leaves out of the padding. And where a stride skips two
    # or more elements after a window, that pads by a negative amount, while we follow TensorFlow, whose term SAME is.
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    elif d.chance(0.15) and all(size + 1 >= stride for size, stride in zip(sizes, strides, strict=True)):
        return {"kernel_shape": sizes, "strides": strides, "auto_pad": d.random.choice(["SAME_UPPER", "SAME_LOWER"])}
    return attributes | {"kernel_shape": sizes, "strides": strides, "pads": pads}


def convolution_shape(d: Draft, x: Tensor, channels: Any = CHANNELS) -> tuple[dict[str, Any], tuple[int, ...]]:
    """The attributes, and the shape of the weights."""
    attributes, n_in = window(d, x, True), x.shape[1]
    groups = d.random.choice([1, 1, 1, n_in, n_in, d.random.choice([g for g in range(1, 5) if n_in % g == 0])])
    n_out = d.random.choice(channels) if groups == 1 else groups * d.random.choice([1, 1, 1, 2, 3])
    return attributes | {"group": groups}, (n_out, n_in // groups, *attributes["kernel_shape"])


def convolution(d: Draft, x: Tensor, channels: Any = CHANNELS) -> Tensor:
    attributes, shape = convolution_shape(d, x, channels)
    weights = (d.input if d.chance(0.05) else d.constant)(d.noise(shape, math.prod(shape[1:]) ** -0.5))
    return d.add("Conv", x, weights, d.constant(d.noise(shape[:1])) if d.chance(0.7) else None, **attributes)


def deconvolution(d: Draft, x: Tensor) -> Tensor:
    attributes, shape = convolution_shape(d, x)
    weights = d.constant(
        d.noise((x.shape[1], shape[0] // attributes["group"], *shape[2:]), math.prod(shape[1:]) ** -0.5)
    )
    if "pads" in attributes:
        attributes["output_padding"] = [d.random.randrange(stride) for stride in attributes["strides"]]
    return d.add("ConvTranspose", x, weights, d.constant(d.noise(shape[:1])) if d.chance() else None, **attributes)


def pool(d: Draft, x: Tensor) -> Tensor:
    is_max = d.chance()
    attributes = window(d, x, d.opset >= (10 if is_max else 19))
    if d.chance(0.15):
        return d.add(d.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
    # A window that steps over the whole input holds only padding. Its maximum is minus infinity for PyTorch and us, and
    # the lowest float for ONNX Runtime.
    if any(step > length for step, length in zip(attributes.get("dilations", []), x.shape[2:], strict=False)):
        raise Unfit
    if d.opset >= 10:
        attributes["ceil_mode"] = int(d.chance())
    if is_max:
        return d.add_measured("MaxPool", x, **attributes)
    return d.add_measured("AveragePool", x, count_include_pad=int(d.chance()), **attributes)


def resize(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 4, 4)
    mode = d.random.choice(["nearest", "linear", "linear"] + ["cubic"] * (d.opset >= 11))
    factors = [1, 1.1, 1.5, 1.7, 2, 2, 3] + [0.3, 0.5, 0.75] * (d.opset >= 10)
    scales = d.constant([1, 1, *d.random.choices(factors, k=2)], np.float32)
    if d.opset < 11:
        return d.add("Upsample" if d.opset < 10 else "Resize", x, scales, mode=mode)
    grids = ["half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"] + ["half_pixel_symmetric"] * (
        d.opset >= 19
    )
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": d.random.choice(grids)}
    if mode == "nearest":
        attributes["nearest_mode"] = d.random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    elif d.opset >= 18:
        attributes["antialias"] = int(d.chance(0.3))
    if mode == "cubic":
        attributes |= {"exclude_outside": int(d.chance()), "cubic_coeff_a": d.random.choice([-0.5, -0.75])}
    if d.opset >= 13 and d.chance():
        sizes = d.ints([*x.shape[:2], d.random.randint(1, 15), d.random.randint(1, 15)])
        return d.add("Resize", x, None, None, sizes, **attributes)
    return d.add("Resize", x, d.constant([], np.float32), scales, **attributes)


def attention(d: Draft, x: Tensor) -> Tensor:
    """Masks and lengths often leave a query no key at all."""
    need_rank(x, 4, 4)
    batch, heads, n_queries, size = x.shape
    n_keys = d.random.randint(1, 9)
    keys, values = (fresh(d, (batch, heads, n_keys, size), 0.5) for _ in range(2))
    allowed = d.numbers.random((d.random.choice([1, batch]), 1, n_queries, n_keys)) < 0.5
    bias = np.where(allowed, d.noise(allowed.shape), np.float32(-np.inf))
    mask = d.input(allowed if d.chance() else bias) if d.chance(0.7) else None
    lengths = [None, None, d.input(d.numbers.integers(0, n_keys + 1, batch))] if d.opset >= 24 and d.chance() else []
    return d.add("Attention", d.add("Tanh", x), keys, values, mask, *lengths, is_causal=int(d.chance()))


def regions(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 4, 4)
    if d.opset >= 22:  # ONNX Runtime lacks that version, which only adds a type
        raise Unfit
    n = d.random.randint(1, 4)
    corners = d.numbers.uniform(-2, max(x.shape[2:]), (n, 2))
    boxes = d.input(np.hstack([corners, corners + d.numbers.uniform(0, 12, (n, 2))]).astype(np.float32))
    attributes = {name: d.random.randint(1, 4) for name in ("output_height", "output_width")}
    attributes["sampling_ratio"] = d.random.randint(0, 3)
    pictures = d.ints(d.numbers.integers(0, x.shape[0], n))
    return d.add("RoiAlign", x, boxes, pictures, mode=d.random.choice(["avg", "avg", "max"]), **attributes)


def product(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 1)
    inner, n = x.shape[-1], d.random.choice(CHANNELS)
    if x.rank == 2 and d.chance():
        transposed = d.chance()
        weights = d.constant(d.noise((n, inner) if transposed else (inner, n), inner**-0.5))
        bias = fresh(d, d.random.choice([(n,), (n,), (1,), (x.shape[0], n)]))
        return d.add("Gemm", x, weights, bias, transB=int(transposed), alpha=d.random.choice([1.0, 1.0, 0.5]))
    if x.rank > 1 and d.chance(0.25):
        other = d.add("Transpose", d.add("Tanh", x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = d.add("Mul", d.add("MatMul", x, other), d.constant(1 / inner, np.float32))
        scores = d.add("Add", scores, partner(d, scores)) if d.chance() else scores
        return d.add("MatMul", d.add("Softmax", scores, axis=scores.rank - 1), x)
    batch = [length if d.chance() else 1 for length in x.shape[:-2]] if d.chance(0.3) else []
    return d.add("MatMul", x, fresh(d, (*batch, inner, n), inner**-0.5))


def einsum(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 1, 4)
    sizes = dict(zip("abcd", x.shape, strict=False)) | {"y": 2, "Z": 3}
    left, right = "abcd"[: x.rank], "".join(d.random.sample(list(sizes), d.random.randint(1, 3)))
    labels = sorted(set(left + right))
    result = "".join(d.random.sample(labels, d.random.randint(len(labels) // 2, len(labels))))
    scale = math.prod(sizes[label] for label in labels if label not in result) ** -1
    weights = fresh(d, [sizes[label] for label in right], scale)
    y = d.add("Einsum", x, weights, equation=f"{left},{right}->{result}")
    return Tensor(y.name, tuple(sizes[label] for label in result))


def normalise(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 2)
    scale, shift, mean = (d.constant(d.noise(x.shape[1:2])) for _ in range(3))
    match d.random.randrange(6):
        case 0 if x.rank > 2:
            return d.add("InstanceNormalization", x, scale, shift, epsilon=0.1)
        case 1:
            axis = some_axis(d, x)
            scale, shift = (fresh(d, x.shape[axis:]) for _ in range(2))
            return d.add("LayerNormalization", x, scale, shift, axis=axis, epsilon=0.1)
        case 2 | 3:
            return d.add(d.random.choice(["Softmax", "LogSoftmax"]), x, axis=some_axis(d, x))
        case _:
            return d.add("BatchNormalization", x, scale, shift, mean, d.constant(abs(d.noise(x.shape[1:2])) + 0.5))


def reduce(d: Draft, x: Tensor) -> Tensor:
    name = "Reduce" + d.random.choice("Mean Mean Sum Max Min L2 LogSumExp".split())
    axes = some_axes(d, x)
    y = d.add_listing(name, 13 if name == "ReduceSum" else 18, x, {"axes": axes}, keepdims=int(d.chance(0.7)))
    count = math.prod(x.shape[axis] for axis in axes)
    return d.add("Div", y, d.constant(count, np.float32)) if name in ("ReduceSum", "ReduceL2") else y


def recurrent(d: Draft, x: Tensor) -> Tensor:
    need_rank(x, 3, 3)
    name, gates = d.random.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, units = d.random.choice(["forward", "reverse", "bidirectional"]), d.random.choice(CHANNELS[:9])
    n, batch = 1 + (direction == "bidirectional"), x.shape[1]
    inputs: list[Tensor | None] = [
        d.constant(d.noise((n, gates * units, size), 0.5 * size**-0.5)) for size in (x.shape[2], units)
    ]
    inputs.append(d.constant(d.noise((n, 2 * gates * units), 0.3)) if d.chance(0.7) else None)
    inputs.append(d.input(d.numbers.integers(0, x.shape[0] + 1, batch, np.int32)) if d.chance(0.2) else None)
    inputs += [fresh(d, (n, batch, units), 0.5) if d.chance() else None for _ in range(1 + (name == "LSTM"))]
    attributes = {"linear_before_reset": int(d.chance())} if name == "GRU" else {}
    if name == "LSTM" and d.chance(0.2):
        inputs.append(d.constant(d.noise((n, 3 * units), 0.3)))
    outputs = d.add_all(name, 2 + (name == "LSTM"), x, *inputs, hidden_size=units, direction=direction, **attributes)
    d.made += outputs
    return d.random.choice(outputs)


MOVES: dict[Layer, int] = {transpose: 5, reshape: 4, reaxis: 2, shuffle: 2, cut: 3, repeat: 1, gather: 1}
LAYERS: dict[Layer, int] = MOVES | {
    activation: 6,
    clip: 2,
    arithmetic: 8,
    idiom: 4,
    split: 2,
    concat: 4,
    pad: 3,
    scatter: 1,
    convolution: 16,
    deconvolution: 2,
    pool: 4,
    resize: 4,
    attention: 6,
    regions: 1,
    product: 3,
    einsum: 1,
    normalise: 4,
    reduce: 2,
    recurrent: 2,
}

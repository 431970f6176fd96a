"""Writes more records for tests/formats/test_operators.py: edges at which ONNX Runtime settles the meaning."""

import itertools
from typing import Any

import differential
import numpy as np
import onnx.parser
from numpy import float16, float32, int32, int64, uint8
from operators import RECORDS, TESTS, Fed, noise, op, records, x
from serving import reference

LOWEST = np.finfo(float32).min


def written(text: str, *inputs: Any, right: list[Any] | None = None, allowed: float = 1e-5) -> None:
    """A model in ONNX's text syntax. Unless its `right` outputs are given, they are ONNX Runtime's."""
    model = onnx.parser.parse_model(text)
    model.ir_version = 10
    file = model.SerializeToString()
    outputs = right or reference(file).run(None, dict(zip((i.name for i in model.graph.input), inputs, strict=True)))
    name = f"{model.graph.name}-{len(RECORDS)}"
    RECORDS.append(records.Record(name, file, list(inputs), outputs, [allowed] * len(outputs)))


def resizing() -> None:
    image = x(1, 1, 5, 7)
    for mode in "nearest", "linear", "cubic":
        for scales in [0.5, 0.5], [1.7, 0.3], [1.1, 1.1], [1.1, 2]:
            for grid in "align_corners", "half_pixel", "asymmetric":
                op("Resize", image, None, float32([1, 1, *scales]), mode=mode, coordinate_transformation_mode=grid)
    op("Resize", x(1, 1, 7), None, float32([1, 1, 1.1]), mode="linear")
    op("Resize", image, float32([1, 1, 1.1, 1.1]), mode="linear", opset=10)
    op("Resize", image, None, float32([1, 1, 1.1, 2]), mode="linear", antialias=1)
    op("Upsample", image, float32([1, 1, 1.1, 1.1]), opset=9)


def standard_attention() -> None:
    heads = x(2, 2, 3, 4), x(2, 1, 4, 4), x(2, 1, 4, 4)
    left_padded = np.arange(4) >= int64([0, 2])[:, None, None, None]
    mask = left_padded & np.tri(3, 4, dtype=bool)
    op("Attention", *heads, Fed(mask), results=4, qk_matmul_output_mode=3, opset=23)
    op("Attention", *heads, Fed(left_padded.repeat(3, 2)), is_causal=1, softcap=2.0, opset=23)
    for hidden in -np.inf, LOWEST, -1e4:
        op("Attention", x(2, 2, 3, 4, low=0, high=0), *heads[1:], Fed(float32(np.where(mask, 0, hidden))), opset=23)
    halves = [Fed(part.array.astype(float16)) for part in heads]
    op("Attention", *halves, Fed(float16(np.where(mask, 0, np.finfo(float16).min))), opset=23)
    for lengths in [4, 3], [0, 2]:
        for is_causal in 0, 1:
            op("Attention", *heads, None, None, None, Fed(lengths), is_causal=is_causal, opset=24)
    unwritten = noise(2, 1, 4, 4)
    unwritten[:, :, 3] = np.nan
    op("Attention", heads[0], Fed(unwritten), heads[2], Fed(mask), None, None, Fed([3, 3]), is_causal=1, opset=24)


def grouped_attention() -> None:
    def step(
        length: int, room: int, last: list[int], total: int, ids: Any, bias: Any = None, **attributes: Any
    ) -> None:
        """The caches hold NaN wherever no earlier step has written."""
        n_written = np.maximum(int64(last) + 1 - length, 0)[:, None, None, None]
        past = [
            Fed(np.where(np.arange(room)[:, None] < n_written, noise(len(last), 1, room, 16), np.nan)) for _ in "kv"
        ]
        parts = [x(len(last), length, width) for width in (32, 16, 16)]
        operands = *parts, *(past if room else [None] * 2), Fed(int32(last)), int32(total), noise(12, 8), noise(12, 8)
        attributes |= {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
        op("com.microsoft::GroupQueryAttention", *operands, ids and Fed(ids), bias, results=3, **attributes)

    step(3, 0, [2, 1], 3, [[5, 9, 7], [1, 3, 2]])
    step(3, 5, [2], 3, [[4, 0, 0]])
    step(2, 2, [3], 4, [[5, 9, 7]])
    step(1, 5, [3, 1], 4, [[8], [2]])
    step(4, 0, [3, 1], 4, None, local_window_size=2)
    step(3, 0, [2], 3, None, Fed(float32(np.where(np.arange(3) < 1, -np.inf, noise(1, 1, 3, 3)))))


def fused_attention() -> None:
    name, mask = "com.microsoft::MultiHeadAttention", Fed(int32([[0, 0, 1, 1]]))
    for hidden in LOWEST, -np.inf:
        parts = x(1, 4, 4), x(1, 4, 4), x(1, 4, 4)
        op(name, *parts, None, mask, num_heads=2, unidirectional=1, mask_filter_value=float(hidden))
    op(name, x(1, 2, 4), x(1, 4, 4), x(1, 4, 4), num_heads=2, unidirectional=1)


def empty_sequences() -> None:
    for name, n_gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        weights = noise(2, 2 * n_gates, 2), noise(2, 2 * n_gates, 2)
        states = [x(2, 3, 2) for _ in range(1 + (name == "LSTM"))]
        for lengths in Fed(int32([2, 0, 1])), int32([0, 0, 0]):
            operands = x(2, 3, 2), *weights, None, lengths, *states
            op(name, *operands, results=1 + len(states), hidden_size=2, direction="bidirectional")
    op("RNN", x(0, 1, 2), noise(1, 2, 2), noise(1, 2, 2), None, None, x(1, 1, 2), results=2, hidden_size=2)


def slices() -> None:
    for end in 2**63 - 1, 2**31 - 1, 2**62:
        op("Slice", x(2, 5), [-1], [end], [1], [-2])
        op("Slice", x(2, 5), Fed([3]), Fed([end]), [1], [-1])
    op("Slice", x(5), *int32([[-9], [2**31 - 1], [0], [-1]]))


def windows() -> None:
    for padding in "SAME_UPPER", "SAME_LOWER":
        op("ConvTranspose", x(1, 2, 3, 2), noise(2, 1, 1, 2), strides=[2, 3], auto_pad=padding)
    grid = float32(0.1), uint8(7)
    for channels_last in 0, 1:
        for counted in 0, 1:
            window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
            window |= {"count_include_pad": counted, "channels_last": channels_last}
            op(
                "com.microsoft::QLinearAveragePool",
                x(1, 4, 4, 4, low=99, high=250, dtype=uint8),
                *grid,
                *grid,
                **window,
            )


def functions() -> None:
    for exponent in 0.5, -0.5:
        op("Pow", Fed(float32([-np.inf, -0.0, 0, 4, -4, np.inf])), float32(exponent))
        op("Pow", Fed(np.float64([-np.inf, -0.0, 4])), np.float64(exponent))
    for base, n in (2, 31), (10, 11):
        text = f"""<opset_import: ["" : 17]> logarithm (float[{n}] x) => (float[{n}] y) <float k = {{{np.log(base)}}}>
            {{ l = Log (x) y = Div (l, k) }}"""
        written(text, float32(float(base) ** np.arange(n)), right=[np.arange(n, dtype=float32)], allowed=0)


def angles() -> None:
    """At the origin and at x = -0, the right answers are PyTorch's."""
    y, x = float32([[0, 0, 1, -1, 1, -1, 2, 0, 0, 0], [0, -0.0, -0.0, 0, -1, -1, 1, 3, -3, np.nan]])
    for comparison, along_axis in ("Greater", -np.pi), ("GreaterOrEqual", np.pi):
        for name, dtype in ("float", float32), ("float16", float16):
            right = np.where(y == 0, np.where(x < 0, along_axis, 0 * x), np.arctan2(y, x)).astype(dtype)
            text = f"""<opset_import: ["" : 17]> angle ({name}[10] y, {name}[10] x) => ({name}[10] z)
                <float wide_zero = {{0}}, float wide_pi = {{3.14159265}}> {{
                zero = CastLike (wide_zero, x) pi = CastLike (wide_pi, x)
                slope = Div (y, x) a = Atan (slope) more = Add (a, pi) less = Sub (a, pi)
                above = {comparison} (y, zero) turned = Where (above, more, less)
                behind = Less (x, zero) z = Where (behind, turned, a) }}"""
            written(text, y.astype(dtype), x.astype(dtype), right=[right], allowed=4 * float(np.finfo(dtype).eps))
    alone = (
        '<opset_import: ["" : 17]> slope (float[10] y, float[10] x) => (float[10] z) { s = Div (y, x) z = Atan (s) }'
    )
    written(alone, y, x)


def imports() -> None:
    graph = "(float[2,2,2] x) => (float[2,2,2] y)"
    written(f'<opset_import: ["" : 17]> unimported {graph} {{ y = com.microsoft.FastGelu (x) }}', noise(2, 2, 2))
    for first, last in (11, 13), (13, 11):
        header = f'<opset_import: ["" : {first}, "" : {last}]>'
        written(f"{header} imported_twice {graph} {{ y = Softmax <axis = 1> (x) }}", noise(2, 2, 2))


def regions() -> None:
    """Some lie partly or wholly outside, are far larger than the picture, smaller than a pixel, or upside down."""
    boxes = [[1, 2, 9, 7], [-5, -3, 4, 30], [3.3, 3.3, 3.4, 3.5], [40, 40, 50, 50], [9, 8, 2, 1], [-900, 0, 900, 5]]
    operands = x(2, 3, 5, 6), Fed(float32(boxes)), Fed([0, 1, 1, 0, 1, 0])
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    for mode in "avg", "max":
        for samples in 0, 2:
            for opset in 10, 16:
                op("RoiAlign", *operands, mode=mode, sampling_ratio=samples, opset=opset, **bins)
    op("RoiAlign", x(1, 1, 4, 4), float32(boxes[:1]), [0], coordinate_transformation_mode="output_half_pixel")
    op("RoiAlign", x(1, 2, 4, 4), x(0, 4), Fed(int64([])), **bins)


def staged_graphs() -> None:
    """Small ones from the differential test. Through the records they seed the fuzzer too."""
    found = (differential.make(seed) for seed in itertools.count(3, 5))
    small = (made for made in found if len(made[0]) + sum(x.nbytes for x in made[1][0].values()) < 2500)
    for model, (feeds, *_) in itertools.islice(small, 30):
        outputs = reference(model).run(None, feeds)
        if sum(y.size for y in outputs) < 500:
            allowed = [differential.TOLERANCE * float(abs(y).max(initial=1)) for y in outputs]
            RECORDS.append(records.Record(f"staged-{len(RECORDS)}", model, list(feeds.values()), outputs, allowed))


if __name__ == "__main__":
    attention = standard_attention, grouped_attention, fused_attention
    for family in resizing, *attention, empty_sequences, slices, windows, functions, angles, imports, regions:
        family()
    staged_graphs()
    records.write(TESTS / "data/onnx/edges.json.xz", RECORDS)
    print(f"{len(RECORDS)} records")

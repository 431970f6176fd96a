"""Writes the records of tests/formats/test_operators.py: a model for each line below, with ONNX Runtime's answers.

The models also seed the fuzzer.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import float16, float32, int8, int32, int64, uint8
from onnx import TensorProto, helper, numpy_helper
from serving import reference

TESTS = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(TESTS))
from support import records  # noqa: E402

RANDOM = np.random.default_rng(0)
RECORDS: list[records.Record] = []


@dataclass
class Fed:
    """An input of the model. Any other operand is a constant, or None for an absent one."""

    array: Any


def noise(*shape: int, low: float = -2, high: float = 2, dtype: Any = float32) -> Any:
    return np.asarray(np.round(RANDOM.uniform(low, high, shape) * 256) / 256).astype(dtype)


def x(*shape: int, **options: Any) -> Fed:
    return Fed(noise(*shape, **options))


def whole(*shape: int, low: int = -9, high: int = 9, dtype: Any = int64) -> Any:
    return RANDOM.integers(low, high, shape).astype(dtype)


def op(operator: str, *operands: Any, results: int = 1, opset: int = 21, **attributes: Any) -> None:
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    feeds = {name: np.asarray(operand.array) for name, operand in given.items() if isinstance(operand, Fed)}
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in given.items() if name not in feeds]
    domain, _, op_type = operator.rpartition("::")
    node = helper.make_node(op_type, names, [f"y{k}" for k in range(results)], domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    graph = helper.make_graph([node], "g", inputs, list(map(helper.make_empty_tensor_value_info, node.output)), stored)
    opsets = [helper.make_opsetid(name, version) for name, version in ({domain: 1} | {"": opset}).items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    outputs = [np.asarray(y) for y in reference(model.SerializeToString()).run(None, feeds)]
    steps = "Quantize" in op_type or op_type.startswith("QLinear")
    shares = {"float16": 2e-3, "float32": 2e-5, "float64": 2e-5}
    allowed = [
        shares[y.dtype.name] * float(np.abs(y[np.isfinite(y)]).max(initial=1)) if y.dtype.kind == "f" else int(steps)
        for y in outputs
    ]
    name = f"{op_type}-{len(RECORDS)}"
    RECORDS.append(records.Record(name, model.SerializeToString(), list(feeds.values()), outputs, allowed))


def elementwise() -> None:
    for name in "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Neg Sigmoid Sign Sin Sinh Tan Tanh".split():
        op(name, x(5, low=-0.9, high=0.9))
    for name in "Acosh Log Reciprocal Sqrt".split():
        op(name, x(5, low=1))
    for name in "Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu".split():
        op(name, x(6))
        op(name, x(6), alpha=0.7)
    for name in "Gelu HardSwish Identity Mish Relu Round Shrink Softplus Softsign".split():
        op(name, x(6))
    for name in "Add Div Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum".split():
        op(name, x(2, 3), x(3))
    for name in "BitwiseAnd BitwiseOr BitwiseXor Div Equal Mod".split():
        op(name, Fed(whole(2, 3)), [-3, 2, 5])
    for name in "And Or Xor".split():
        op(name, Fed([[True], [False]]), [True, False])
    odd = Fed(float32([np.inf, -np.inf, np.nan, 1]))
    op("IsNaN", odd)
    for negative, positive in (1, 1), (1, 0), (0, 0):
        op("IsInf", odd, detect_negative=negative, detect_positive=positive)
    op("Not", Fed([True, False]))
    op("BitwiseNot", Fed(whole(3)))
    op("BitShift", Fed(uint8([200, 3])), uint8([1, 5]), direction="LEFT")
    op("BitCast", x(3), to=TensorProto.INT32, opset=26)
    op("Cast", x(4), to=TensorProto.INT32)
    op("CastLike", x(4), float16(0))
    op("Clip", x(6), x(low=-1, high=0), float32(1))
    op("Clip", Fed(whole(6)), None, 2)
    op("Dropout", x(3), float32(0.5), False, results=2)
    op("Gelu", x(6), approximate="tanh")
    op("Mod", x(6), float32(-0.7), fmod=1)
    op("Pow", x(4), 3)
    op("Pow", Fed([2, 9]), float32(0.5))
    op("Relu", Fed(whole(6, dtype=int32)))
    op("Shrink", Fed(whole(6)), bias=1.0, lambd=2.0)
    op("Swish", x(6), alpha=2.0, opset=24)
    op("Where", Fed([True, False, True]), x(2, 3), x(1))


def shapes() -> None:
    op("CenterCropPad", x(2, 5, 3), [2, 6], axes=[1, -1])
    op("Compress", x(2, 3), [True, False, True], axis=1)
    op("Compress", x(2, 3), [False, True, True, False, True])
    op("Concat", x(2, 1), x(2, 0), x(2, 3), axis=-1)
    for value in {"value_float": 2.5}, {"value_floats": [1.0, 2.0]}, {"value_int": 7}:
        op("Constant", **value)
    op("ConstantOfShape", Fed([2, 3]), value=numpy_helper.from_array(int32([7])))
    op("ConstantOfShape", [2, 1])
    for mode in "DCR", "CRD":
        op("DepthToSpace", x(1, 8, 1, 2), blocksize=2, mode=mode)
    op("Expand", x(2, 1), [2, 1, 3])
    op("EyeLike", x(3, 4), k=1, dtype=TensorProto.INT32)
    op("Flatten", x(2, 3, 2), axis=-1)
    op("NonZero", whole(3, 3, low=0, high=2))
    for mode in "constant", "reflect", "edge", "wrap":
        op("Pad", x(2, 4), [2, 1], float32(3), [-1], mode=mode)
    op("Range", float32(1), float32(-2), float32(-0.75))
    op("Range", 0, 2**60, 2**58 + 1)
    op("Reshape", x(2, 3, 2), [0, -1])
    op("Shape", x(2, 3, 1), start=-2)
    op("Size", x(2, 3))
    op("Slice", x(4, 5), [-1, 1], [-9, 4], [1, 0], [-2, 1])
    op("SpaceToDepth", x(1, 2, 2, 4), blocksize=2)
    op("Split", x(2, 7), results=3, axis=1, num_outputs=3)
    op("Split", x(5), [2, 0, 3], results=3)
    op("Squeeze", x(1, 3, 1))
    op("Squeeze", x(1, 3, 1), [-1])
    op("Tile", x(2, 1, 2), [2, 3, 1])
    op("Transpose", x(2, 3, 2))
    op("Unsqueeze", x(2, 3), [-1, 0])


def indexing() -> None:
    op("Gather", x(3, 4), Fed([[0, -1]]), axis=1)
    op("GatherElements", x(3, 2), Fed([[2, 0], [-1, 1]]))
    op("GatherND", x(2, 3, 2), Fed([[1], [2]]), batch_dims=1)
    op("OneHot", Fed([[0, -1], [2, 7]]), 3, float32([2, 5]), axis=1)
    op("ReverseSequence", x(2, 4, 2), Fed([3, 1]), batch_axis=0, time_axis=1)
    op("Scatter", x(2, 3), Fed([[2], [0]]), x(2, 1), axis=1, opset=9)
    for reduction in "add", "max":
        op("ScatterElements", x(2, 3), Fed([[1, 1], [0, -1]]), x(2, 2), axis=1, reduction=reduction)
    op("ScatterND", x(3, 2), Fed([[2], [0]]), x(2, 2), reduction="mul")
    op("TensorScatter", x(2, 1, 4, 2), x(2, 1, 2, 2), Fed([3, 0]), mode="circular", opset=24)
    op("Trilu", x(2, 3, 4))
    op("Trilu", x(3, 4), Fed(-1), upper=0)


def reductions() -> None:
    for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split():
        op(f"Reduce{name}", x(2, 3, 2, low=-0.2), [0, -1], keepdims=0)
    op("ReduceL2", Fed(int32([[3, 4]])))
    op("ReduceSum", x(2, 2), int64([]), noop_with_empty_axes=1)
    op("ArgMax", Fed(float32([[1, 3, 3]])), axis=1, select_last_index=1)
    op("ArgMin", x(3, 2), keepdims=0)
    op("CumSum", x(2, 4), 1, exclusive=1, reverse=1)
    op("CumProd", x(4), 0, opset=26)
    op("TopK", x(2, 5), [2], results=2, largest=0)
    for name in "Hardmax", "LogSoftmax", "Softmax":
        for opset in 11, 13:
            op(name, x(2, 3, 2), axis=1, opset=opset)
    for reduction in "mean", "sum", "none":
        op("NegativeLogLikelihoodLoss", x(3, 4), Fed([0, 3, 1]), noise(4, low=1), reduction=reduction, ignore_index=1)
    op("SoftmaxCrossEntropyLoss", x(2, 3, 2), Fed(whole(2, 2, low=0, high=3)), results=2)


def norms() -> None:
    statistics = noise(3), noise(3), noise(3), noise(3, low=1)
    op("BatchNormalization", x(2, 3, 2), *statistics, epsilon=0.1)
    op("BatchNormalization", x(2, 3, 2), *statistics, results=3, training_mode=1)
    op("GroupNormalization", x(1, 4, 3), noise(4), noise(4), num_groups=2)
    op("GroupNormalization", x(1, 4, 3), noise(2), noise(2), num_groups=2, opset=18)
    op("ImageScaler", x(1, 3, 1, 2), scale=0.5, bias=[1.0, 2.0, 3.0], opset=8)
    op("InstanceNormalization", x(2, 2, 3), noise(2), noise(2))
    op("LRN", x(1, 4, 1, 2), size=3, alpha=0.5)
    op("LayerNormalization", x(2, 2, 3), noise(2, 3), noise(2, 3), results=3, axis=1)
    op("LayerNormalization", x(2, 4, dtype=float16), noise(4, dtype=float16))
    for p in 1, 2:
        op("LpNormalization", x(2, 3), p=p, axis=0)
    op("MeanVarianceNormalization", x(2, 2, 2, 2))
    op("RMSNormalization", x(2, 4), noise(4), opset=23)


def windows() -> None:
    image = x(1, 2, 4, 5)
    op("Conv", image, noise(4, 1, 2, 3), noise(4), group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2])
    op("Conv", image, noise(3, 2, 3, 3), pads=[1, 1, 1, 1])
    op("Conv", x(1, 2, 7), x(1, 2, 2), auto_pad="SAME_LOWER", strides=[2])
    op("Conv", x(1, 1, 3, 3, 2), noise(2, 1, 2, 2, 2), auto_pad="VALID")
    op("ConvTranspose", x(1, 2, 2, 3), noise(2, 1, 3, 2), strides=[2, 2], pads=[1, 0, 0, 1], output_padding=[1, 0])
    op("ConvTranspose", x(1, 2, 3), noise(2, 2, 3), noise(4), group=2, strides=[2], auto_pad="SAME_UPPER")
    op("ConvTranspose", x(1, 1, 2, 2), noise(1, 1, 3, 3), strides=[2, 2], output_shape=[4, 6])
    op("CausalConvWithState", x(1, 2, 3), noise(2, 1, 3), noise(2), x(1, 2, 2), results=2, activation="silu", opset=27)
    op("DeformConv", image, noise(2, 2, 2, 2), x(1, 8, 3, 4))
    spread = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 0]}
    op("DeformConv", x(2, 4, 3, 6), noise(2, 2, 2, 3), x(2, 24, 2, 2), noise(2), x(2, 12, 2, 2), **spread)
    op("AveragePool", image, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], count_include_pad=1, ceil_mode=1)
    op("AveragePool", x(1, 1, 6), kernel_shape=[3], auto_pad="SAME_UPPER")
    op("MaxPool", image, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, results=2)
    op("MaxUnpool", x(1, 1, 1, 2), Fed([[[[4, 3]]]]), kernel_shape=[2, 2], strides=[2, 2])
    op("LpPool", image, kernel_shape=[2, 3], pads=[1, 0, 0, 1])
    for name in "Average", "Lp", "Max":
        op(f"Global{name}Pool", image)


def sampling() -> None:
    image = x(1, 1, 3, 4)
    for grid in "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric":
        op("Resize", image, None, float32([1, 1, 2, 0.75]), mode="linear", coordinate_transformation_mode=grid)
    op("Resize", image, None, None, [1, 1, 2, 6], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    op("Resize", image, None, None, [1, 1, 2, 2], mode="linear", antialias=1)
    for policy in "not_larger", "not_smaller":
        op("Resize", image, None, None, [6, 6], axes=[2, 3], keep_aspect_ratio_policy=policy)
    # Sizes at which float32 and exact arithmetic choose different pixels.
    op("Resize", x(14), None, None, [4], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for length, size in (14, 19), (28, 62), (14, 39), (30, 9):
        for rounding in "round_prefer_floor", "round_prefer_ceil":
            op("Resize", x(length), None, None, [size], nearest_mode=rounding)
    op("Upsample", image, scales=[1.0, 1.0, 2.0, 1.5], opset=7)
    op("AffineGrid", x(1, 2, 3), [1, 1, 2, 3])
    op("AffineGrid", x(1, 3, 4), [1, 1, 2, 2, 2], align_corners=1)
    op("GridSample", x(1, 1, 2, 2, 3), x(1, 1, 2, 2, 3, low=-1, high=1))
    for name in "Blackman", "Hamming", "Hann":
        op(f"{name}Window", 6, periodic=name != "Hann")
    op("DFT", x(1, 6, 1), onesided=1)
    op("DFT", x(1, 3, 2, 2), 4, 1, inverse=1)
    op("STFT", x(1, 10, 1), 3, noise(4))
    op("MelWeightMatrix", 4, 16, 8000, float32(0), float32(4000))


def products() -> None:
    op("MatMul", x(2, 1, 2, 3), x(2, 3, 2))
    op("MatMul", x(3), noise(3, 4))
    op("Gemm", x(2, 3), noise(4, 3), noise(4), transB=1)
    op("Gemm", x(3, 2), x(3, 4), x(2, 1), transA=1, alpha=0.5, beta=2.0)
    op("Einsum", x(2, 3), x(3, 2), equation="ij,jk->ki")
    op("RNN", x(3, 1, 2), noise(1, 2, 2), noise(1, 2, 2), noise(1, 4), None, x(1, 1, 2), results=2, hidden_size=2)
    op("GRU", x(1, 3, 2), noise(1, 6, 2), noise(1, 6, 2), results=2, hidden_size=2)
    states = x(1, 1, 2), x(1, 1, 2), noise(1, 6)
    op("LSTM", x(2, 1, 2), noise(1, 8, 2), noise(1, 8, 2), None, None, *states, results=3, hidden_size=2)
    heads, past = (x(1, 2, 2, 4), x(1, 1, 2, 4), x(1, 1, 2, 4)), (x(1, 1, 1, 4), x(1, 1, 1, 4))
    op("Attention", *heads, x(2, 3), *past, results=4, is_causal=1, qk_matmul_output_mode=3, opset=23)
    op("Attention", x(1, 2, 4), x(1, 3, 4), x(1, 3, 4), q_num_heads=2, kv_num_heads=2, softcap=1.0, opset=23)
    op("Attention", *heads, Fed([[True, False], [True, True]]), None, None, Fed([1]), opset=24)
    op("RotaryEmbedding", x(1, 2, 2, 4), noise(3, 2), noise(3, 2), Fed([[2, 0]]), opset=23)
    op("RotaryEmbedding", x(1, 2, 8), x(1, 2, 1), x(1, 2, 1), num_heads=2, rotary_embedding_dim=2, opset=23)


def quantised() -> None:
    def octets(*shape: int) -> Any:
        return whole(*shape, low=0, high=256, dtype=uint8)

    def narrow(dtype: int, *shape: int) -> Any:
        return whole(*shape, low=0, high=8).astype(helper.tensor_dtype_to_np_dtype(dtype))

    source, target = (float32(0.02), uint8(120)), (float32(0.05), uint8(130))
    scales, weights = noise(3, low=0.01, high=0.02), whole(3, 2, 2, 2, low=-60, high=60, dtype=int8)
    op("QuantizeLinear", x(2, 3), scales, int8([1, 2, 3]))
    op("DequantizeLinear", Fed(octets(3, 2)), scales, octets(3), axis=0)
    op("DynamicQuantizeLinear", x(6), results=3)
    op("ConvInteger", Fed(octets(1, 2, 3, 3)), octets(2, 2, 2, 2), uint8(7), uint8(100), pads=[1, 0, 0, 1])
    op("MatMulInteger", Fed(octets(2, 3)), octets(3, 2), uint8(7), uint8(100))
    op("QLinearConv", Fed(octets(1, 2, 3, 3)), *source, weights, scales, int8([0] * 3), *target, int32([9, -900, 0]))
    op("QLinearMatMul", Fed(octets(2, 8)), *source, weights.reshape(8, 3), scales, int8([0] * 3), *target)
    parts = Fed(octets(2)), *source, Fed(octets(2)), *target
    op("com.microsoft::QLinearWhere", Fed([True, False]), *parts, *target)
    gates = whole(1, 2, 8, low=-60, high=60, dtype=int8), whole(1, 2, 8, low=0, high=1, dtype=int8)
    # The ends of the range make the steps exact, which ONNX Runtime rounds to.
    steps, grids = Fed(float32([[[0, 255]], [[255, 3]]]) / 128), [float32([0.01]), int8([0])] * 2
    op("com.microsoft::DynamicQuantizeLSTM", steps, *gates, *[None] * 5, *grids, hidden_size=2)
    rows, blocks, gather = Fed([[2, 0]]), noise(3, 3, low=0.1), "com.microsoft::GatherBlockQuantized"
    op(gather, octets(3, 24), rows, blocks, block_size=16)
    op(gather, octets(3, 24), rows, blocks, octets(3, 2), block_size=16)
    op(gather, octets(3, 48), rows, blocks, octets(3, 3), block_size=16, bits=8)
    op(gather, narrow(TensorProto.UINT4, 3, 40), rows, blocks, block_size=16)
    op(gather, narrow(TensorProto.INT4, 3, 48), rows, blocks, narrow(TensorProto.INT4, 3, 3), block_size=16)


if __name__ == "__main__":
    for family in elementwise, shapes, indexing, reductions, norms, windows, sampling, products, quantised:
        family()
    records.write(TESTS / "data/onnx/operators.json.xz", RECORDS)
    print(f"{len(RECORDS)} records")

"""The common torch.nn layers, each exported with and without the partitioner. The reference is eager PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from exporter import Case, stir
from torch import nn

FLAT, SEQUENCE, SIGNAL, PICTURE, VOLUME = (3, 8), (2, 5, 8), (2, 4, 13), (2, 4, 9, 10), (1, 4, 5, 6, 7)
TOKENS = "tokens"
TRANSFORMER: dict[str, Any] = {"d_model": 8, "nhead": 2, "dim_feedforward": 16, "batch_first": True}

ACTIVATIONS = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish ReLU ReLU6 SELU
    SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink Softmax2d Dropout Identity Flatten""".split()

# Name: how to make the layer, then the shape of each input.
TABLE: dict[str, tuple[Any, ...]] = {
    "Linear": (partial(nn.Linear, 8, 5), SEQUENCE),
    "Bilinear": (partial(nn.Bilinear, 8, 8, 4), FLAT, FLAT),
    "Conv1d": (partial(nn.Conv1d, 4, 6, 3, stride=2, padding=2, dilation=2), SIGNAL),
    "Conv2d": (partial(nn.Conv2d, 4, 6, (3, 2), stride=(2, 1), padding=(1, 0), groups=2), PICTURE),
    "Conv2d-depthwise": (partial(nn.Conv2d, 4, 8, 3, padding=1, groups=4), PICTURE),
    "Conv2d-same": (partial(nn.Conv2d, 4, 3, 4, padding="same", bias=False), PICTURE),
    "Conv3d": (partial(nn.Conv3d, 4, 3, 3, padding=1), VOLUME),
    "ConvTranspose1d": (partial(nn.ConvTranspose1d, 4, 6, 4, stride=2, padding=1), SIGNAL),
    "ConvTranspose2d": (partial(nn.ConvTranspose2d, 4, 6, 3, stride=2, padding=1, groups=2), PICTURE),
    "ConvTranspose2d-padded": (partial(nn.ConvTranspose2d, 4, 3, 3, stride=2, output_padding=1), PICTURE),
    "ConvTranspose3d": (partial(nn.ConvTranspose3d, 4, 2, 2, stride=2), VOLUME),
    "MaxPool1d": (partial(nn.MaxPool1d, 3, 2, 1), SIGNAL),
    "MaxPool2d": (partial(nn.MaxPool2d, 3, 2, 1, ceil_mode=True), PICTURE),
    "MaxPool2d-indices": (partial(nn.MaxPool2d, 2, return_indices=True), PICTURE),
    "MaxPool3d": (partial(nn.MaxPool3d, 2), VOLUME),
    "AvgPool1d": (partial(nn.AvgPool1d, 3, 2, 1), SIGNAL),
    "AvgPool2d": (partial(nn.AvgPool2d, 3, 2, 1, count_include_pad=False), PICTURE),
    "AvgPool2d-divisor": (partial(nn.AvgPool2d, 3, 2, 1, ceil_mode=True, divisor_override=5), PICTURE),
    "AvgPool3d": (partial(nn.AvgPool3d, 2), VOLUME),
    "LPPool2d": (partial(nn.LPPool2d, 2, 2), PICTURE),
    "AdaptiveAvgPool1d": (partial(nn.AdaptiveAvgPool1d, 4), SIGNAL),
    "AdaptiveAvgPool2d": (partial(nn.AdaptiveAvgPool2d, (4, 3)), PICTURE),
    "AdaptiveAvgPool2d-global": (partial(nn.AdaptiveAvgPool2d, 1), PICTURE),
    "AdaptiveMaxPool2d": (partial(nn.AdaptiveMaxPool2d, (3, 5)), PICTURE),
    "BatchNorm1d": (partial(nn.BatchNorm1d, 4), SIGNAL),
    "BatchNorm2d": (partial(nn.BatchNorm2d, 4), PICTURE),
    "BatchNorm3d": (partial(nn.BatchNorm3d, 4), VOLUME),
    "InstanceNorm1d": (partial(nn.InstanceNorm1d, 4), SIGNAL),
    "InstanceNorm2d": (partial(nn.InstanceNorm2d, 4, affine=True), PICTURE),
    "GroupNorm": (partial(nn.GroupNorm, 2, 4), PICTURE),
    "LayerNorm": (partial(nn.LayerNorm, (5, 8)), SEQUENCE),
    "RMSNorm": (partial(nn.RMSNorm, 8), SEQUENCE),
    "LocalResponseNorm": (partial(nn.LocalResponseNorm, 3, alpha=0.5), PICTURE),
    "PReLU": (partial(nn.PReLU, 4), PICTURE),
    "Threshold": (partial(nn.Threshold, 0.1, 2.0), FLAT),
    "GELU-tanh": (partial(nn.GELU, "tanh"), FLAT),
    "Softmax": (partial(nn.Softmax, -1), SEQUENCE),
    "Softmin": (partial(nn.Softmin, 1), SEQUENCE),
    "LogSoftmax": (partial(nn.LogSoftmax, 1), SEQUENCE),
    "ConstantPad1d": (partial(nn.ConstantPad1d, (3, -1), 1.5), SIGNAL),
    "ZeroPad2d": (partial(nn.ZeroPad2d, (1, 2, 0, 3)), PICTURE),
    "ReflectionPad1d": (partial(nn.ReflectionPad1d, (2, 3)), SIGNAL),
    "ReflectionPad2d": (partial(nn.ReflectionPad2d, (1, 2, 3, 0)), PICTURE),
    "ReplicationPad2d": (partial(nn.ReplicationPad2d, (1, 2, 3, 0)), PICTURE),
    "CircularPad2d": (partial(nn.CircularPad2d, (1, 2, 1, 0)), PICTURE),
    "Upsample-nearest": (partial(nn.Upsample, scale_factor=1.7), PICTURE),
    "Upsample-nearest1d": (partial(nn.Upsample, scale_factor=2), SIGNAL),
    "Upsample-linear": (partial(nn.Upsample, 20, mode="linear"), SIGNAL),
    "Upsample-bilinear": (partial(nn.Upsample, (13, 7), mode="bilinear"), PICTURE),
    "Upsample-bicubic": (partial(nn.Upsample, scale_factor=2, mode="bicubic"), PICTURE),
    "UpsamplingBilinear2d": (partial(nn.UpsamplingBilinear2d, scale_factor=2), PICTURE),
    "PixelShuffle": (partial(nn.PixelShuffle, 2), PICTURE),
    "PixelUnshuffle": (partial(nn.PixelUnshuffle, 2), (1, 2, 4, 6)),
    "ChannelShuffle": (partial(nn.ChannelShuffle, 2), PICTURE),
    "Unflatten": (partial(nn.Unflatten, 1, (2, 4)), FLAT),
    "Unfold": (partial(nn.Unfold, 3, padding=1, stride=2), PICTURE),
    "Fold": (partial(nn.Fold, (4, 5), 2), (1, 8, 12)),
    "Embedding": (partial(nn.Embedding, 20, 6), TOKENS),
    "EmbeddingBag": (partial(nn.EmbeddingBag, 20, 6), TOKENS),
    "CosineSimilarity": (nn.CosineSimilarity, FLAT, FLAT),
    "PairwiseDistance": (nn.PairwiseDistance, FLAT, FLAT),
    "RNN": (partial(nn.RNN, 8, 4), SEQUENCE),
    "LSTM": (partial(nn.LSTM, 8, 4, bidirectional=True), SEQUENCE),
    "GRU": (partial(nn.GRU, 8, 4), SEQUENCE),
    "LSTMCell": (partial(nn.LSTMCell, 8, 4), FLAT),
    "GRUCell": (partial(nn.GRUCell, 8, 4), FLAT),
    "MultiheadAttention": (partial(nn.MultiheadAttention, 8, 2), SEQUENCE, SEQUENCE, SEQUENCE),
    "TransformerEncoderLayer": (partial(nn.TransformerEncoderLayer, **TRANSFORMER), SEQUENCE),
    "TransformerDecoderLayer": (partial(nn.TransformerDecoderLayer, **TRANSFORMER), SEQUENCE, SEQUENCE),
    "MSELoss": (nn.MSELoss, FLAT, FLAT),
    **{name: (getattr(nn, name), PICTURE) for name in ACTIVATIONS},
}


def layer(name: str, delegate: bool) -> Case:
    make, *shapes = TABLE[name]
    inputs = tuple(torch.randint(20, (2, 5)) if shape == TOKENS else 3 * torch.randn(shape) for shape in shapes)
    return Case(stir(make()), [inputs], delegate=delegate, eager=True)


LAYERS: dict[str, Callable[[], Case]] = {
    f"{name}-{kind}": partial(layer, name, kind == "xnnpack") for kind in ("portable", "xnnpack") for name in TABLE
}

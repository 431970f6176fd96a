"""Random pieces of PyTorch models, at the settings where runtimes part: odd lengths, fractional scales, masks.

A piece draws its settings from a seeded generator, and returns a function or a module with its inputs.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, randn
from torch.nn import functional as F


@dataclass
class Piece:
    text: str  # its settings, for a report
    call: Callable[..., Any]
    inputs: tuple[Tensor, ...]


Maker = Callable[[random.Random], Piece]
MAKERS: dict[Maker, int] = {}


def weight(share: int) -> Callable[[Maker], Maker]:
    def register(make: Maker) -> Maker:
        MAKERS[make] = share
        return make

    return register


def applied(function: Callable[..., Any], *inputs: Tensor, **settings: Any) -> Piece:
    shapes = ", ".join(str(list(x.shape)) for x in inputs)
    return Piece(f"{function.__name__}({shapes}, {settings})", partial(function, **settings), inputs)


def layer(module: nn.Module, *inputs: Tensor) -> Piece:
    return Piece(f"{type(module).__name__}({module.extra_repr()}) on {list(inputs[0].shape)}", module, inputs)


def flip(r: random.Random) -> bool:
    return r.random() < 0.5


def picture(r: random.Random, n_axes: int, least: int = 1, channels: int = 2) -> Tensor:
    return randn(r.randint(1, 2), channels, *(r.randint(least, (0, 29, 15, 7)[n_axes]) for _ in range(n_axes)))


@weight(10)
def interpolate(r: random.Random) -> Piece:
    modes = "nearest nearest nearest-exact linear bilinear bilinear bilinear bicubic trilinear area"
    mode = r.choice(modes.split())
    n_axes = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode) or r.choice([1, 2, 2])
    x = picture(r, n_axes, 3)
    settings: dict[str, Any] = {"mode": mode}
    if flip(r):
        scales = [r.choice([0.35, 0.5, 0.75, 1.0, 1.05, 1.1, 4 / 3, 1.5, 1.7, 2.0, 2.5]) for _ in range(n_axes)]
        settings |= {"scale_factor": r.choice([scales[0], scales]), "recompute_scale_factor": r.random() < 0.2}
    else:
        settings["size"] = [r.choice([1, length, r.randint(1, 25), r.randint(1, 25)]) for length in x.shape[2:]]
    if "linear" in mode or mode == "bicubic":
        settings["align_corners"] = flip(r)
    if mode in ("bilinear", "bicubic"):
        settings["antialias"] = r.random() < 0.25
    return applied(F.interpolate, x, **settings)


@weight(2)
def grid_sample(r: random.Random) -> Piece:
    x = picture(r, 2)
    settings = {"mode": r.choice(["bilinear", "nearest", "bicubic"]), "align_corners": flip(r)}
    grid = randn(len(x), 3, 4, 2)
    return applied(F.grid_sample, x, grid, padding_mode=r.choice(["zeros", "border", "reflection"]), **settings)


@weight(5)
def pool(r: random.Random) -> Piece:
    n_axes, size = r.choice([1, 2, 2, 3]), r.randint(1, 4)
    settings = {"kernel_size": size, "stride": r.randint(1, 3), "ceil_mode": flip(r)}
    kind = r.choice(["avg", "avg", "max", "max", "lp"])
    if kind != "lp":
        settings["padding"] = r.randint(0, size // 2)
    extra: dict[str, dict[str, Any]] = {
        "avg": {"count_include_pad": flip(r)},
        "max": {"dilation": r.choice([1, 1, 2]), "return_indices": r.random() < 0.3},
        "lp": {"norm_type": 2},
    }
    return applied(getattr(F, f"{kind}_pool{n_axes}d"), picture(r, n_axes, 2 * size - 1), **settings, **extra[kind])


@weight(1)
def adaptive_pool(r: random.Random) -> Piece:
    function = r.choice([F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
    return applied(function, picture(r, 2), output_size=(r.randint(1, 4), r.randint(1, 4)))


@weight(4)
def convolution(r: random.Random) -> Piece:
    n_axes, size, stride, dilation = r.choice([1, 2, 2]), r.randint(1, 4), r.randint(1, 3), r.choice([1, 1, 2])
    settings: dict[str, Any] = {"dilation": dilation, "groups": r.choice([1, 2, 4]), "padding": r.randint(0, size - 1)}
    if flip(r):
        kind = f"ConvTranspose{n_axes}d"
        settings["output_padding"] = r.randrange(max(stride, dilation))
    else:
        kind = f"Conv{n_axes}d"
        settings["padding_mode"] = r.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
        settings["padding"] = "same" if stride == 1 else settings["padding"]
    return layer(getattr(nn, kind)(4, r.choice([4, 8]), size, stride, **settings), picture(r, n_axes, 7, 4))


@weight(2)
def pad(r: random.Random) -> Piece:
    mode, n_axes = r.choice(["constant", "reflect", "replicate", "circular"]), r.randint(1, 2)
    amounts = [r.randint(-1, 3) for _ in range(2 * n_axes)]
    return applied(F.pad, picture(r, n_axes, 5), pad=amounts, mode=mode)


def padding_mask(r: random.Random, batch: int, length: int) -> Tensor:
    """True for real tokens. Padding is on either side, and may be all that there is."""
    counts = torch.tensor([r.randint(0, length) for _ in range(batch)])
    mask = torch.arange(length) < counts[:, None]
    return mask.flip(1) if flip(r) else mask


@weight(5)
def attention(r: random.Random) -> Piece:
    n_queries, n_keys, key_heads = r.randint(1, 5), r.randint(1, 7), r.choice([1, 2, 4, 4])
    inputs = [randn(2, 4, n_queries, 8), randn(2, key_heads, n_keys, 8), randn(2, key_heads, n_keys, 8)]
    settings = {"enable_gqa": key_heads < 4, "scale": r.choice([None, 0.7])}
    form = r.choice(["bool", "bool", "infinite", "lowest", "causal"])
    if form == "causal":
        return applied(F.scaled_dot_product_attention, *inputs, is_causal=True, **settings)
    mask = padding_mask(r, 2, n_keys)[:, None, None] & torch.ones(n_queries, n_keys).tril(n_keys - n_queries).bool()
    if form != "bool":
        mask = torch.where(mask, randn(mask.shape), -math.inf if form == "infinite" else torch.finfo().min)
    return applied(F.scaled_dot_product_attention, *inputs, mask, **settings)


class Masked(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x: Tensor, is_real: Tensor) -> Any:
        return self.attention(x, x * 2, x, key_padding_mask=~is_real, need_weights=False)[0]


@weight(1)
def padded_attention(r: random.Random) -> Piece:
    length = r.randint(1, 6)
    return layer(Masked(), randn(2, length, 8), padding_mask(r, 2, length))


@weight(1)
def recurrent(r: random.Random) -> Piece:
    module = r.choice([nn.RNN, nn.GRU, nn.LSTM])(3, r.randint(1, 5), bidirectional=flip(r), batch_first=flip(r))
    return layer(module, randn(r.randint(1, 3), r.randint(1, 3), 3))


@weight(2)
def norm(r: random.Random) -> Piece:
    """Some rows are constant, or far from zero."""
    x = picture(r, 2, 2, 4) * r.choice([1, 1, 0]) + r.choice([0, 0, 16])
    choices = [
        applied(F.layer_norm, x, normalized_shape=x.shape[-r.randint(1, 2) :], eps=0.01),
        applied(F.rms_norm, x, normalized_shape=x.shape[-1:]),
        applied(F.group_norm, x, num_groups=2, eps=0.01),
        applied(F.instance_norm, x, eps=0.01),
        applied(F.normalize, x, p=r.choice([1.0, 2.0]), dim=r.randint(-1, 2)),
        applied(F.local_response_norm, x, size=r.randint(2, 3), alpha=0.5),
    ]
    return r.choice(choices)


def landmarks(r: random.Random) -> Tensor:
    """Numbers at which functions are exact, change their rule, or have no value."""
    numbers = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2.5, 3, -3, 4, 10, 20, -20, 100, -100, 1e3, 2.0**13, 1e20, -1e20]
    numbers += [math.inf, -math.inf, math.nan]
    return torch.tensor(r.sample(numbers, len(numbers)))


@weight(8)
def unary(r: random.Random) -> Piece:
    plain = "abs acos asinh atan atanh ceil erf exp exp2 expm1 floor frac log log10 log1p log2 reciprocal round rsqrt"
    plain += " sigmoid sign sqrt tanh trunc isfinite nan_to_num"
    neural = "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu silu"
    neural += " softplus softshrink softsign"
    functions = [getattr(torch, name) for name in plain.split()] + [getattr(F, name) for name in neural.split()]
    if r.random() < 0.15:
        return applied(torch.pow, landmarks(r), exponent=r.choice([0, 0.5, -0.5, 2, 3, -1, -2, 1.5]))
    return applied(r.choice(functions), landmarks(r))


@weight(1)
def digits(r: random.Random) -> Piece:
    base = r.choice([2, 10])
    x = torch.tensor([float(base) ** n for n in range(0, 31 if base == 2 else 11)])
    return Piece(f"floor(log{base}(x))", lambda x: (x.log2() if base == 2 else x.log10()).floor(), (x,))


@weight(3)
def binary(r: random.Random) -> Piece:
    if flip(r):
        x, y = torch.tensor([-7, -4, -1, 0, 1, 6, 7])[:, None], torch.tensor([-3, -1, 2, 7])
        x, y = (x / 2, y / 2) if flip(r) else (x, y)
        mode = r.choice(["floor", "trunc", None])
        return r.choice(
            [applied(torch.div, x, y, rounding_mode=mode), applied(torch.remainder, x, y), applied(torch.fmod, x, y)]
        )
    function = r.choice([torch.atan2, torch.maximum, torch.minimum, torch.pow, torch.ge, torch.ne])
    x, y = landmarks(r)[:, None], landmarks(r)
    # ONNX's spelling of atan2 has no value at the origin, and there we give 0 whatever the signs of the zeros.
    return applied(function, x, y + 0.0 if function is torch.atan2 else y)


@weight(4)
def reduction(r: random.Random) -> Piece:
    """Whole numbers make ties, and masks make rows of minus infinity."""
    x, dim = (randn(3, r.randint(1, 19)) * 2).round(), r.randint(-1, 1)
    if flip(r):
        x = x.masked_fill(~padding_mask(r, *x.shape), -math.inf)
    names = "amax argmax argmin cumsum log_softmax logsumexp max mean min prod softmax std sum var"
    return applied(getattr(torch, r.choice(names.split())), x, dim=dim)


@weight(3)
def movement(r: random.Random) -> Piece:
    x = randn(r.randint(1, 5), r.randint(3, 9))
    start, stop, step = r.randint(-11, 2), r.choice([None, -1, 3, 99]), r.randint(1, 3)
    index = torch.tensor([r.randrange(-x.shape[1], x.shape[1]) for _ in range(4)])
    choices = [
        Piece(f"x[:, {start}:{stop}:{step}] of {list(x.shape)}", lambda x: x[:, start:stop:step], (x,)),
        Piece("x[:, index]", lambda x, index: x[:, index], (x, index)),
        applied(torch.flip, x, dims=[r.randint(-1, 1)]),
        applied(torch.roll, x, shifts=r.randint(-11, 11), dims=1),
        applied(r.choice([torch.tril, torch.triu]), x, diagonal=r.randint(-3, 3)),
        applied(torch.chunk, x, chunks=r.randint(2, 4), dim=1),
        applied(torch.repeat_interleave, x, repeats=2, dim=r.randint(0, 1)),
        applied(F.unfold, picture(r, 2, 3), kernel_size=r.randint(1, 3), padding=1, stride=r.randint(1, 2)),
    ]
    return r.choice(choices)


@weight(1)
def spectrum(r: random.Random) -> Piece:
    size = r.choice([6, 8, 15, 16])
    settings = {"hop_length": r.randint(1, 5), "center": flip(r), "normalized": flip(r), "onesided": flip(r)}

    def stft(x: Tensor, window: Tensor, **settings: Any) -> Tensor:
        return torch.stft(x, size, win_length=len(window), window=window, return_complex=False, **settings)

    return applied(stft, randn(1, 37), torch.rand(size - r.choice([0, 0, 3])), **settings)


def written(x: Tensor, mask: Tensor) -> Tensor:
    y = x.clone()
    y[mask] = x[mask].tanh()
    return y


def repeated(x: Tensor, mask: Tensor) -> Tensor:
    y = x[0].repeat_interleave(mask.sum(0))
    torch._check(y.shape[0] <= x.numel())
    return y


def first_rows(x: Tensor, mask: Tensor) -> Any:
    n = mask.sum().item()
    torch._check(n >= 0)
    torch._check(n <= x.numel())
    return x.flatten()[:n], torch.arange(n)


@weight(4)
def counted(r: random.Random) -> Piece:
    x = randn(r.randint(2, 4), r.randint(2, 5))
    mask = torch.rand(x.shape) < r.choice([0, 0.5, 0.5, 1])
    functions: dict[str, Callable[[Tensor, Tensor], Any]] = {
        "nonzero": lambda x, mask: (x * mask).nonzero(),
        "masked_select": lambda x, mask: x.masked_select(mask[0]) * 2,
        "masked_scatter": lambda x, mask: x.masked_scatter(mask, -x),
        "x[mask]": lambda x, mask: x[mask].exp(),
        "x[rows]": lambda x, mask: x[mask[:, 0]],
        "repeat_interleave": repeated,
        "written": written,
        "first_rows": first_rows,
    }
    name = r.choice(list(functions))
    return Piece(f"{name} of {list(x.shape)} with {int(mask.sum())} true", functions[name], (x, mask))


def draw(r: random.Random, only: str | None = None) -> Piece:
    makers = {make: share for make, share in MAKERS.items() if only in (None, make.__name__)}
    (make,) = r.choices(list(makers), list(makers.values()))
    return make(r)

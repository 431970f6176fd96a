"""Tiny programs, one or two for each feature of the format. pack.py turns them into tests/data/pte."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import models
import torch
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from exporter import Case, Function, stir
from torch import Tensor, nn, randn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.nn import functional as F

HALF_TOLERANCE = 5e-3


def delegated_elementwise(x: Tensor, y: Tensor) -> Any:
    size = x.abs() + 1
    smooth = (x.sigmoid(), x.tanh(), x.exp(), x.sin(), x.cos(), size.log(), size.sqrt(), size.rsqrt(), x**2, -x)
    kinked = (x.floor(), x.ceil(), x.clamp(-0.5, 1), F.hardswish(x), F.leaky_relu(x, 0.2), F.elu(x, 0.7), x.relu())
    pairs = (x - y, x * y, y / size, torch.maximum(x, y), torch.minimum(x, y), (x + y).relu())
    return torch.cat([*smooth, *kinked, *pairs, F.gelu(x), F.gelu(x, approximate="tanh"), x.softmax(-1)])


def delegated_movement(x: Tensor, y: Tensor) -> Any:
    joined = torch.cat([x, y, x], 2).permute(0, 2, 1)[:, 1:7]
    padded = F.pad(joined, (1, 2), value=0.5).reshape(2, 3, -1)
    return padded.unsqueeze(-1) + 1, torch.bmm(x, y.transpose(1, 2)), torch.cat([x, y, x, y], 0)


def delegated_windows(conv: Any, depthwise: Any, grow: Any, prelu: Any, x: Tensor) -> Any:
    y = grow(prelu(depthwise(conv(x).relu())))
    pooled = (F.max_pool2d(y, 3, 2, 1), F.avg_pool2d(y, 2, count_include_pad=False), y.mean((2, 3), keepdim=True))
    resized = (F.interpolate(x, (7, 9), mode="bilinear", align_corners=corners) for corners in (False, True))
    return *pooled, *resized, y.amax(2, keepdim=True)


def windows() -> nn.Module:
    depthwise = nn.Conv2d(4, 8, 3, padding=1, groups=4)
    layers = (nn.Conv2d(2, 4, 3, 2, 1, groups=1), depthwise, nn.ConvTranspose2d(8, 2, 3, 2, 1, groups=2), nn.PReLU(8))
    return stir(Function(delegated_windows, *layers))


def portable_arithmetic(x: Tensor, n: Tensor) -> Any:
    unit = x.tanh() * 0.9
    floats = (torch.add(x, n, alpha=2), 3 - x, n / 2, x % 1.5, x.fmod(1.5), 2**x, x**3, x.atan2(n), unit.asin())
    more = (x.erf(), x.expm1(), x.abs().log1p(), x.abs().log2(), x.abs().log10(), x.reciprocal(), x.round(), n.sin())
    chosen = (x.clamp(min=unit), x.masked_fill(n > 1, 7), torch.where((x > 0) & ~(n == 2), x, n), x.sign(), x.trunc())
    ints = (n // 2, n % 3, torch.div(n, 2, rounding_mode="trunc"), n.clamp(-1, 2), n.abs() ^ 5, x.long(), n * n)
    truths = (x >= n, n < 0.5, torch.logical_or(n, x < 0), torch.logical_not(n), x.isnan(), (x > 1).unsqueeze(1).any(1))
    return torch.stack([*floats, *more, *chosen]), torch.stack(ints), torch.stack(truths)


def portable_movement(x: Tensor) -> Any:
    first, second = x.split([1, 3], 2)
    patched = x.clone()
    patched[:, 1] = 5
    patched[:, :, ::2] = first
    views = (x.flip(0, 2), x.roll((1, -1), (1, 2)), x.repeat(2, 1, 1, 2), x.unfold(2, 2, 2), x.diagonal(1, 1, 2))
    strided = x.as_strided((2, 2), (5, 2), 1)
    return first.squeeze(2), second.expand(2, -1, -1, -1), patched, *x.unbind(0), *views, strided, x.tril(), x.triu(1)


def portable_indexing(x: Tensor, i: Tensor) -> Any:
    rows = i.view(1, 3, 1).expand(2, 3, 4)
    read = (x[:, i], x[i % 2, :, i], x[:, i[:, None], i], x.index_select(2, i), x.gather(1, rows[:, :2, :3]))
    put = (x.index_put((i % 2, i), x[0], accumulate=True), x.index_copy(1, i, x * 2))
    return *read, *put, x.scatter(1, rows, 2.5), x.scatter_add(1, rows, x), F.one_hot(i, 4)


def portable_reductions(x: Tensor) -> Any:
    sums = (x.sum((0, 2)), x.mean(), x.prod(1), x.amin(-1, True), x.var(1), x.std(), (x > 0).sum(1), x.cumsum(2))
    return *sums, *x.max(1), x.min(), x.argmax(), x.argmin(2, True), *x.topk(2), x.norm(dim=1), x.logsumexp(1)


def portable_rarities(x: Tensor, n: Tensor) -> Any:
    unit, size, truth = x.tanh() * 0.9, x.abs() + 1, x > 0
    floats = (unit.acos(), size.acosh(), x.asinh(), x.atan(), unit.atanh(), x.ceil(), x.cos(), x.cosh(), x.sinh())
    pairs = (unit.tan(), x.fmod(size), x % size, size**x, x.maximum(unit), x // unit, x.cumprod(0), *x.sort()[:1])
    ints = (n & 5, n | 2, n | n.flip(0), n ^ n.flip(0), n << 2, n >> 1, n << n.abs(), n >> n.abs(), x.argsort())
    orders = (x > n, x <= n, x < n, n != 1, n != n.flip(0), (x / n).isinf(), truth.logical_xor(n), truth.logical_and(n))
    whole = (x.max(), x.prod(), truth.any(), truth.all(), *x.min(0), torch.bucketize(x, torch.tensor([-1.0, 0.0, 0.5])))
    return torch.stack([*floats, *pairs]), torch.stack(ints), torch.stack(orders), *whole


def undecomposed() -> Case:
    """Operators that ExecuTorch has kernels for, though today's exporter decomposes them unless told not to."""
    aten = torch.ops.aten
    calls = {
        aten.glu.default: (1,),
        aten.hardswish.default: (),
        aten.silu.default: (),
        aten.logit.default: (0.1,),
        aten.rsub.Scalar: (2, 3),
        aten.fill.Scalar: (2,),
        aten.narrow_copy.default: (2, -3, 2),
        aten.pixel_shuffle.default: (2,),
        aten.pixel_unshuffle.default: (2,),
        aten.reflection_pad2d.default: ([1, 0, 0, 2],),
        aten.replication_pad2d.default: ([2, 1, 1, 0],),
        aten.roll.default: ([5],),
        aten.split_copy.Tensor: (3, 1),
        aten.transpose_copy.int: (1, -1),
        aten.tril.default: (-1,),
        aten.triu.default: (1,),
        aten.unbind_copy.int: (3,),
        aten.var_mean.correction: ([1, 2],),
        aten._upsample_bilinear2d_aa.default: ([3, 3], False),
        aten._upsample_bicubic2d_aa.default: ([2, 3], False),
    }
    others = (aten.stack, aten.linear, aten.t_copy, aten.select_scatter)

    def function(x: Tensor) -> Any:
        matrix, single = x[0, 0], [call(x, *args) for call, args in calls.items()]
        products = (F.linear(x, matrix, matrix[:, 0]), aten.t_copy(matrix) @ matrix)
        return single, products, torch.stack([x, -x], -2), x.select_scatter(-x[:, 0], 1, -2), x.masked_fill(x > 0, 3)

    preserve = [*calls, *(other.default for other in others), aten.masked_fill.Scalar]
    return Case(Function(function), [(randn(1, 4, 4, 2),)], delegate=False, eager=True, preserve=preserve)


def quantized_operators(x: Tensor, table: Tensor, scales: Tensor, rows: Tensor) -> Any:
    ops, whole = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
    grid = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
    tokens = ops.dequantize_per_token(ops.quantize_per_token(x, *grid, *whole), *grid, *whole, torch.float32)
    channels = ops.quantize_per_channel(x, scales[:3, 0].double(), rows[:3], 0, *whole)
    narrow = ops.quantize_per_tensor(x, 0.1, 3, 0, 15, torch.uint8)
    embedded = (
        ops.embedding_byte(table, scales, scales * 9, 0, 255, rows),
        ops.embedding_4bit(table, scales, None, -8, 7, rows),
        ops.embedding_2bit(table, scales, None, -2, 1, rows),
    )
    return tokens, channels, narrow, *embedded


def quantized_by_hand() -> Case:
    inputs = (randn(3, 5), torch.randint(256, (4, 4)).byte(), torch.rand(4, 2) / 10 + 0.01, torch.tensor([3, 0, 1, 3]))
    return Case(Function(quantized_operators), [inputs], delegate=False)


def symbolic_arithmetic(x: Tensor, k: Tensor) -> Any:
    n, start = x.shape[0], k.item()
    torch._check(start >= 0)
    torch._check(start <= 2)
    rounded = (math.ceil(n / 4), math.trunc(n * 0.7), round(n / 4), torch.sym_max(n, 6), torch.sym_min(n, 6))
    return x[:4].narrow(0, start, 2), n % 3, -n, *rounded


def symbols() -> Case:
    runs = [(randn(n), torch.tensor(k)) for n, k in ((5, 1), (10, 2))]
    return Case(Function(symbolic_arithmetic), runs, ({0: Dim.AUTO(min=5, max=32)}, None), delegate=False, eager=True)


def attention(delegate: bool) -> Case:
    """The second row is masked throughout, and must come out as zeros."""

    def function(x: Tensor, mask: Tensor) -> Any:
        attend = partial(F.scaled_dot_product_attention, x, x.flip(2), x * 2)
        return attend(mask), attend(), attend(is_causal=True)

    mask = torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 1]]).bool()
    return Case(Function(function), [(randn(1, 2, 3, 4), mask)], delegate=delegate, eager=True)


def attention_node() -> Case:
    """The first row is masked throughout."""
    return Case(
        Function(lambda q, k, v, scale, mask: F.scaled_dot_product_attention(q * scale, k, v, mask, scale=1)),
        [(*(randn(1, 2, 4, 4) for _ in range(3)), randn(4), torch.rand(4, 4).tril(-1).log())],
        eager=True,
        stand_in=lambda q, k, v, scale, mask: q + k + v + scale + mask,
        node=lambda *ids: schema.XNNScaledDotProductAttention(*ids, flags=0),
    )


def arg_max_node() -> Case:
    return Case(
        Function(lambda x: [part.float() for part in x.max(1, keepdim=True)]),
        [(randn(1, 4, 3, 2),)],
        eager=True,
        stand_in=lambda x: ((row := x[:, :1]).abs(), -row),
        node=lambda *ids: schema.XNNArgMaxPooling2d(0, 0, 0, 0, 4, 1, *ids, flags=0),
    )


def portable_sampling(x: Tensor, grid: Tensor) -> Any:
    choices = itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True))
    samples = torch.stack([F.grid_sample(x, grid, *choice) for choice in choices])
    return samples, *(torch.cdist(x, x[:, :1, 1:] * 2, p) for p in (0, 1, 2, 3, math.inf))


def portable_layers(instance: Any, batch: Any, bilinear: Any, x: Tensor) -> Any:
    """The resized lengths are those at which float32 and exact arithmetic choose different pixels."""
    row, matrix, masked = x[:1, :1, :1], x[0, 0, :, :4], x.clone()
    masked[x > 0] = 2
    resized = (F.interpolate(row, (1, 46)), F.interpolate(row, (2, 82)), F.interpolate(row, scale_factor=(1, 1.7)))
    sums = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5)
    adaptive = (F.adaptive_avg_pool2d(x, (2, 3)), F.adaptive_max_pool2d(x[0], (3, 4)))
    products = (bilinear(matrix, matrix), torch.addmm(matrix[:, :1], matrix, matrix.T, beta=2, alpha=0.5))
    floors = matrix.round().reshape(-1, 1) // torch.tensor([0.1, -0.1, 0.0, 3.0])
    return instance(x), batch(x), masked, *resized, sums, *adaptive, *products, floors


def layers() -> Case:
    module = Function(portable_layers, nn.InstanceNorm2d(2, affine=True), nn.BatchNorm2d(2), nn.Bilinear(4, 4, 2))
    preserve = [torch.ops.aten.adaptive_max_pool2d.default]
    return Case(stir(module), [(randn(1, 2, 3, 14),)], delegate=False, eager=True, preserve=preserve)


def spectrogram(x: Tensor) -> Any:
    spectrum = torch.stft(x, 8, 2, window=torch.linspace(0.1, 1, 8), return_complex=True)
    plane = torch.fft.rfft2(x.view(4, 5), norm="ortho")
    return spectrum.abs(), torch.view_as_real(spectrum[:, 1:]), torch.fft.irfft2(plane[1:], (3, 5))


def sizes(linear: Any, x: Tensor) -> Any:
    length = x.shape[1]
    y = linear(x) + torch.arange(length).unsqueeze(1) + torch.ones(length, 1) / length
    return y.reshape(length * 2, -1), y[:, -1], torch.arange(length // 2 + 1), length - 1


def dynamic(delegate: bool) -> Case:
    runs = [(randn(1, length, 3),) for length in (5, 9, 4)]
    return Case(Function(sizes, nn.Linear(3, 4)), runs, ({1: Dim("length", min=4, max=64)},), delegate)


def scalars() -> Case:
    module = Function(lambda x, n, gain, flag: (x[:n] * gain, n + 1, 2.5, flag))
    runs = [(randn(8), n, 1.5, True) for n in (3, 5)]
    return Case(module, runs, (None, Dim.DYNAMIC, None, None), delegate=False, eager=True)


def branches(delegate: bool) -> Case:
    module = Function(lambda x: torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x * 3, (x,)) - x)
    return Case(module, [(torch.rand(4),), (-torch.rand(4),)], delegate=delegate)


def guarded_branches(first: Any, second: Any, x: Tensor, index: Tensor) -> Any:
    """The first branch would read out of range if it ran when the second is taken. Both read one layer."""

    def inside(x: Tensor, index: Tensor) -> Any:
        row = first(x.index_select(0, index))
        return row.relu(), torch.cond(row.sum() > 0, torch.sin, torch.cos, (row,))

    def outside(x: Tensor, index: Tensor) -> Any:
        return first(x[:1]), second(x[1:2])

    return torch.cond(index.sum() < len(x), inside, outside, (x, index)), first(x)


def guards() -> Case:
    runs = [(randn(3, 4) * 3, torch.tensor([index])) for index in (1, 7, 0, 2, 2)]
    return Case(Function(guarded_branches, nn.Linear(4, 4), nn.Linear(4, 4)), runs, delegate=False, eager=True)


def loops(linear: Any, x: Tensor, start: Tensor) -> Any:
    def step(carried: Any, rows: Any) -> Any:
        state = (linear(carried[0]) + rows[0] * rows[1]).tanh()
        return (state, carried[1] + state), (state * 2, state.sum(0, keepdim=True))

    def inner(row: Tensor, start: Tensor) -> Tensor:
        doubled = map_rows(lambda element: element * 2, row)
        return torch.cond(row.sum() > 0, lambda a, b: a + b, lambda a, b: a * b, (doubled, start))

    return scan(step, (start, -start), (x, x.flip(1))), map_rows(inner, x, start)


def loop(keeps_views: bool) -> Case:
    """The linear layer takes a view of the carried tensor, which the exporter loses unless it keeps views."""
    runs = [(randn(5, 4), randn(4)) for _ in range(2)]
    return Case(Function(loops, nn.Linear(4, 4)), runs, delegate=False, eager=True, keeps_views=keeps_views)


def counted_results(x: Tensor, mask: Tensor) -> Any:
    written, filled = x.clone(), x.clone()
    written[mask] = x[mask] * 2
    filled[:, mask[0]] = 7
    n = mask.sum().item()
    torch._check(n >= 0)
    torch._check(n <= x.numel())
    picked = (mask.nonzero(), x.masked_select(mask[0]), x[mask[:, 0]], x.masked_scatter(mask, -x), written, filled)
    repeated = torch.repeat_interleave(mask.sum(0))
    torch._check(repeated.shape[0] <= x.numel())
    sized = (torch.arange(n), x.flatten()[:n], torch.ones(n, 2), repeated)
    return picked, sized, torch.unique(mask.cumsum(1), return_inverse=True, return_counts=True)


def counted() -> Case:
    runs = [(randn(3, 4), torch.rand(3, 4) < share) for share in (0.5, 0, 1, 0.3)]
    return Case(Function(counted_results), runs, delegate=False, eager=True)


def computed_positions(x: Tensor, k: Tensor) -> Any:
    start = k.item()
    torch._check(start >= 0)
    torch._check(start <= 3)
    return x.select(0, start), x[start : start + 2], x.slice_scatter(-x[:2], 0, start, start + 2)


def positions() -> Case:
    return Case(
        Function(computed_positions), [(randn(5, 2), torch.tensor(k)) for k in (1, 3)], delegate=False, eager=True
    )


def exact_answers(twos: Tensor, tens: Tensor, x: Tensor) -> Any:
    """The floor and the ceiling of a logarithm agree only if it is exact."""
    logarithms = torch.cat([twos.log2(), tens.log10()])
    same_size = [F.interpolate(x, scale_factor=1.1, mode=mode) for mode in ("nearest", "bilinear")]
    aligned = [
        F.interpolate(x, scale_factor=scales, mode="bilinear", align_corners=True, antialias=antialias)
        for scales in ((0.5, 0.5), (0.3, 1.7))
        for antialias in (False, True)
    ]
    return logarithms.floor().long(), logarithms.ceil().long(), same_size, aligned


def edges() -> Case:
    inputs = (2.0 ** torch.arange(-126, 128), 10.0 ** torch.arange(11), randn(1, 1, 5, 7))
    return Case(Function(exact_answers), [inputs], delegate=False, eager=True)


def random_numbers(weights: Tensor) -> Any:
    """For test_random.py, which judges them by their distributions."""
    ones = torch.ones(20_000)
    fractions = (torch.rand(ones.shape), torch.rand_like(ones), (ones.clone().uniform_(2, 6) - 2) / 4)
    others = (torch.randn(ones.shape), torch.randn_like(ones), ones.clone().exponential_(2))
    coins = (torch.bernoulli(ones * 0.3), F.dropout(ones, 0.75, training=True))
    dice = torch.stack([torch.randint(2, 5, ones.shape), torch.randint(3, ones.shape) + 2])
    dice = torch.cat([dice, torch.stack([torch.randint_like(ones, 3) + 2, torch.randint_like(ones, 2, 5)]).long()])
    classes = (weights.expand(10_000, 4).multinomial(2), weights.multinomial(10_000, replacement=True))
    return *fractions, *others, *coins, dice, *classes, torch.randperm(5000)


class Counter(nn.Module):
    """Two buffers of one shape that do not start at zero, and a cache that is written by position."""

    total: Tensor
    last: Tensor
    cache: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, shape in (("total", (3,)), ("last", (3,)), ("cache", (4, 3))):
            self.register_buffer(name, randn(shape))

    def forward(self, x: Tensor, position: Tensor) -> Any:
        change = x - self.last
        self.total.add_(self.last)
        self.last.copy_(x)
        self.cache[position] = x
        return change, self.total * 2, self.cache.sum(0)


def counter() -> Case:
    runs = [(randn(3), torch.tensor([k])) for k in (1, 3, 1)]
    return Case(Counter(), runs, delegate=False, stream=True, saved_buffers=["total", "last", "cache"], eager=True)


def small_cnn() -> nn.Module:
    first = (nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, groups=4), nn.ReLU6())
    return nn.Sequential(*first, nn.GroupNorm(2, 4), nn.Conv2d(4, 6, 1), nn.Flatten(), nn.Linear(24, 5))


def channels_last(delegate: bool) -> Case:
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softplus(), nn.Conv2d(4, 2, 1))
    if not delegate:  # the partitioner cannot take channels-last weights
        module.to(memory_format=torch.channels_last)
    return Case(module, [(randn(1, 3, 5, 6).to(memory_format=torch.channels_last),)], delegate=delegate, eager=True)


def half(delegate: bool) -> Case:
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Linear(3, 4), nn.LayerNorm(4)).half()
    return Case(module, [(randn(1, 2, 4, 5).half(),)], delegate=delegate, tolerance=HALF_TOLERANCE, eager=True)


def quantized(make: Callable[[], nn.Module], shape: tuple[int, ...], how: str, delegate: bool = True) -> Case:
    return models.quantized(Case(make(), [(randn(shape),)], delegate=delegate), how)


def plain(function: Callable[..., Any], *inputs: Callable[[], Tensor], delegate: bool = False) -> Case:
    return Case(Function(function), [tuple(make() for make in inputs)], delegate=delegate, eager=not delegate)


def narrow_stack() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 3))


box = partial(randn, 2, 3, 4)

FIXTURES: dict[str, Callable[[], Case]] = {
    "dynamic-xnnpack": partial(dynamic, True),
    "scalars": scalars,
    "branches": partial(branches, False),
    "branches-xnnpack": partial(branches, True),
    "buffers": counter,
    "channels-last-xnnpack": partial(channels_last, True),
    "channels-last-portable": partial(channels_last, False),
    "dynamic-portable": partial(dynamic, False),
    "causal-conv": partial(models.causal, 2, 2, 6),
    "xnnpack-elementwise": partial(
        plain, delegated_elementwise, partial(randn, 2, 5), partial(randn, 5), delegate=True
    ),
    "xnnpack-movement": partial(plain, delegated_movement, box, box, delegate=True),
    "xnnpack-attention": attention_node,
    "xnnpack-arg-max": arg_max_node,
    "xnnpack-windows": lambda: Case(windows(), [(randn(1, 2, 6, 5),)]),
    "portable-windows": lambda: Case(windows(), [(randn(1, 2, 6, 5),)], delegate=False, eager=True),
    "portable-arithmetic": partial(plain, portable_arithmetic, partial(randn, 6), lambda: torch.arange(-3, 3)),
    "portable-movement": partial(plain, portable_movement, box),
    "portable-indexing": partial(plain, portable_indexing, box, lambda: torch.tensor([2, 0, 1])),
    "portable-reductions": partial(plain, portable_reductions, box),
    "portable-rarities": partial(plain, portable_rarities, partial(randn, 6), lambda: torch.arange(-3, 3)),
    "portable-sampling": partial(plain, portable_sampling, partial(randn, 1, 2, 4, 5), partial(randn, 1, 3, 3, 2)),
    "portable-layers": layers,
    "portable-undecomposed": undecomposed,
    "portable-quantized": quantized_by_hand,
    "spectrogram": partial(plain, spectrogram, partial(randn, 1, 20)),
    "symbols": symbols,
    "attention-xnnpack": partial(attention, True),
    "attention-portable": partial(attention, False),
    "guards": guards,
    "loop": partial(loop, True),
    "loop-stray-view": partial(loop, False),
    "loop-row-view": partial(plain, lambda x: map_rows(lambda row: row.view(6, 2).sin().view(12), x), box),
    "counted": counted,
    "positions": positions,
    "edges": edges,
    "random": lambda: Case(Function(random_numbers), [(torch.rand(4),)], delegate=False, eager=True, has_answers=False),
    "several-delegates": lambda: Case(stir(small_cnn()), [(randn(1, 3, 8, 8),)]),
    "half-xnnpack": partial(half, True),
    "half-portable": partial(half, False),
    "int8-per-tensor": partial(quantized, small_cnn, (1, 3, 8, 8), "tensor"),
    "int8-per-channel": partial(quantized, small_cnn, (1, 3, 8, 8), "channel"),
    "int8-portable": partial(quantized, small_cnn, (1, 3, 8, 8), "channel", False),
    "int8-dynamic": partial(quantized, narrow_stack, (2, 64), "dynamic"),
    "int8-dynamic-portable": partial(quantized, narrow_stack, (2, 64), "dynamic", False),
    "int4-grouped": partial(quantized, narrow_stack, (2, 64), "int4"),
    "int4-per-channel": partial(quantized, narrow_stack, (2, 64), "int4-channel"),
    "two-methods": partial(models.two_methods, 4),
    "external-weights": partial(models.external, 4, 6),
    "unsupported": partial(plain, lambda x: (x.lgamma(), x.erfinv()), partial(randn, 3)),
}

"""Whole networks, whose reference is ExecuTorch's own runtime."""

from collections.abc import Callable
from functools import partial

import torch
from exporter import Case, Function, Inputs, stir
from torch import Tensor, nn
from torch.nn import functional as F

# One rounding that falls the other way spreads through the layers behind it.
QUANTIZED_TOLERANCE = 0.05


def pictures(count: int, size: int = 224) -> list[Inputs]:
    """Noise with structure at every scale, like a normalised photograph."""
    return [
        (sum(F.interpolate(torch.randn(1, 3, n, n), size, mode="bicubic") * n**-0.4 for n in (3, 7, 20, 60)),)
        for _ in range(count)
    ]


def resnet18(quantize: str = "") -> Case:
    import timm

    case = Case(timm.create_model("resnet18.a1_in1k", pretrained=True), pictures(3), classifier=True)
    return quantized(case, quantize)


def quantized(case: Case, how: str) -> Case:
    if how:
        case.quantize, case.tolerance = how, QUANTIZED_TOLERANCE
    return case


def mobilenet(name: str) -> Case:
    import torchvision

    module = torchvision.models.get_model(name)
    # With initial statistics the signal dies out, and any answer near zero would pass.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    module.train()(torch.cat([picture for (picture,) in pictures(4)]))
    return Case(module, pictures(2), classifier=True)


def minilm(quantize: str = "") -> Case:
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "A small daemon serves neural networks to the other programs on the machine, and never stalls. "
    batches = (
        tokenizer(text * 8, max_length=128, truncation=True, return_tensors="pt"),
        tokenizer("Hello there", return_tensors="pt"),
        tokenizer(text, max_length=37, padding="max_length", return_tensors="pt"),
    )
    module = Function(lambda bert, ids, mask: bert(ids, mask)[0], transformers.AutoModel.from_pretrained(name))
    length = {1: torch.export.Dim("length", min=2, max=256)}
    runs = [(batch["input_ids"], batch["attention_mask"]) for batch in batches]
    return quantized(Case(module, runs, dynamic=(length, length)), quantize)


def linear_stack(width: int, depth: int) -> nn.Module:
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.SiLU())))


def recurrent(kind: Callable[..., nn.Module], width: int, steps: int, layers: int) -> Case:
    return Case(kind(width, 2 * width, layers, batch_first=True), [(torch.randn(1, steps, width),)])


class CausalConv(nn.Module):
    """A dilated convolution that keeps the end of its last input."""

    past: Tensor

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 3, dilation=dilation)
        self.register_buffer("past", torch.zeros(1, channels, 2 * dilation))

    def forward(self, x: Tensor) -> Tensor:
        window = torch.cat([self.past, x], 2)
        self.past.copy_(window[:, :, -self.past.shape[2] :])
        return x + torch.tanh(self.conv(window))


def causal(channels: int, depth: int, block: int) -> Case:
    blocks = (CausalConv(channels, 2**k) for k in range(depth))
    module = nn.Sequential(nn.Conv1d(1, channels, 1), *blocks, nn.Conv1d(channels, 1, 1))
    return Case(module, [(torch.randn(1, 1, block),) for _ in range(4)], stream=True, saved_buffers=["past"])


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            first = (nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())
            return nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, padding=1), nn.ReLU())

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width), block(2 * width, 4 * width)])
        self.grow = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up = nn.ModuleList([block(4 * width, 2 * width), block(3 * width, width)])
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.down[0](x)
        middle = self.down[1](F.max_pool2d(top, 2))
        bottom = self.down[2](F.max_pool2d(middle, 2))
        middle = self.up[0](torch.cat([middle, self.grow(bottom)], 1))
        return self.head(self.up[1](torch.cat([top, F.interpolate(middle, scale_factor=2, mode="bilinear")], 1)))


def two_methods(width: int) -> Case:
    encoder = linear_stack(width, 3)
    whole = nn.Sequential(encoder, nn.LayerNorm(width), nn.Linear(width, 10))
    encode = Case(encoder, [(torch.randn(4, width),)])
    return Case(stir(whole), [(torch.randn(8, width),)], methods={"encode": encode}, getters={"get_width": width})


def external(width: int, size: int) -> Case:
    convs = (nn.Conv2d(3, width, 3), nn.GroupNorm(2, width), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU())
    module = nn.Sequential(*convs, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))
    return Case(stir(module), pictures(1, size), external=True)


MODELS: dict[str, Callable[[], Case]] = {
    "resnet18": resnet18,
    "minilm": minilm,
    "linear-int4": lambda: quantized(Case(linear_stack(1024, 6), [(torch.randn(1, 8, 1024),)]), "int4"),
    "causal-conv": partial(causal, 32, 6, 256),
    "two-methods": partial(two_methods, 512),
    "external-weights": partial(external, 32, 64),
    "unet": lambda: Case(stir(UNet(16)), pictures(1, 128)),
    "resnet18-int8": partial(resnet18, "channel"),
    "minilm-int8": partial(minilm, "dynamic"),
    "mobilenet-v2": partial(mobilenet, "mobilenet_v2"),
    "mobilenet-v3": partial(mobilenet, "mobilenet_v3_small"),
    "lstm": partial(recurrent, nn.LSTM, 64, 16, 2),
    "gru": partial(recurrent, nn.GRU, 64, 16, 2),
}

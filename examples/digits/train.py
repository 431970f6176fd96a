#!/usr/bin/env python3
"""Trains the digit reader, and writes digits.onnx, labels.txt and two pictures beside this file.

It needs torch, onnx, scikit-learn and pillow. The data is scikit-learn's copy of "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository): 1,797 labelled digits of 8 by 8 pixels. The
pictures are enlargements of two digits from that set that training did not see.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

HERE = Path(__file__).resolve().parent
NAMES = "zero one two three four five six seven eight nine".split()
N_TRAINING = 1400


def distort(images: torch.Tensor) -> torch.Tensor:
    """Moves, leans, blurs and fades digits, as other hands and the shrinking of a picture do."""
    count = len(images)
    warp = torch.eye(2, 3) + 0.1 * torch.randn(count, 2, 3)
    images = functional.grid_sample(
        images, functional.affine_grid(warp, list(images.shape), align_corners=False), align_corners=False
    )
    blurred = torch.lerp(images, functional.avg_pool2d(images, 3, 1, 1), 0.6 * torch.rand(count, 1, 1, 1))
    return blurred * (0.5 + 0.7 * torch.rand(count, 1, 1, 1))


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Sequential:
    convolutions = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 24, 3, padding=1), nn.ReLU()]
    net = nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(24 * 4 * 4, len(NAMES)))
    optimiser, n_steps = torch.optim.AdamW(net.parameters()), 1200
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=n_steps)
    for _ in range(n_steps):
        batch = torch.randint(len(images), (64,))
        optimiser.zero_grad()
        torch.autograd.backward(functional.cross_entropy(net(distort(images[batch])), labels[batch]))
        optimiser.step()
        schedule.step()
    return net


def export(net: nn.Sequential) -> onnx.ModelProto:
    nodes = [
        helper.make_node("Conv", ["picture", "0.weight", "0.bias"], ["a"], pads=[1] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "2.weight", "2.bias"], ["c"], pads=[1] * 4),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("MaxPool", ["d"], ["e"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["e"], ["f"]),
        helper.make_node("Gemm", ["f", "6.weight", "6.bias"], ["g"], transB=1),
        helper.make_node("Softmax", ["g"], ["scores"]),
    ]
    picture = helper.make_tensor_value_info("picture", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", len(NAMES)])
    weights = [numpy_helper.from_array(value.numpy(), name) for name, value in net.state_dict().items()]
    graph = helper.make_graph(nodes, "digits", [picture], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
    net = train(images[:N_TRAINING], labels[:N_TRAINING])
    right = net(images[N_TRAINING:]).argmax(1) == labels[N_TRAINING:]
    print(f"{right.sum()} of {len(right)} unseen digits are read correctly")

    onnx.save(export(net), HERE / "digits.onnx")
    (HERE / "labels.txt").write_text("".join(f"{name}\n" for name in NAMES))
    for digit in (3, 7):
        ink = digits.images[N_TRAINING:][digits.target[N_TRAINING:] == digit][0] / 16
        picture = Image.fromarray((255 * (1 - ink)).round().astype(np.uint8))
        picture.resize((64, 64), Image.Resampling.BICUBIC).save(HERE / f"{NAMES[digit]}.png")


if __name__ == "__main__":
    main()

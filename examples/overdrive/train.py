#!/usr/bin/env python3
"""Trains the overdrive example and writes it as ONNX. Needs torch, numpy and onnx; takes under a minute.

The teacher is a simulated pedal: a bass cut, a gain that the drive knob sets, an asymmetric clipper and a treble cut.
The student is a stack of dilated convolutions, each scaled and shifted by the knob. It learns from synthetic plucks.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

RATE = 48000
CHANNELS = 8
KERNEL = 4
DILATIONS = (16, 4, 1)
HISTORY = (KERNEL - 1) * sum(DILATIONS)


def plucks(random: np.random.Generator, count: int, length: int) -> torch.Tensor:
    """Two decaying strings and a little noise in each row, at levels from a whisper to a hard strum."""
    time = np.arange(length) / RATE
    harmonic = np.arange(1, 13)[:, None]
    pitch = 80 * 2 ** random.uniform(0, 3.5, (count, 2, 1, 1))
    phase = random.uniform(0, 2 * np.pi, (count, 2, 12, 1))
    level = random.uniform(0, 1, (count, 2, 12, 1)) / harmonic
    signal = (level * np.exp(-3 * harmonic * time) * np.sin(2 * np.pi * pitch * harmonic * time + phase)).sum((1, 2))
    signal += 0.01 * random.standard_normal(signal.shape)
    signal *= 10 ** random.uniform(-1.7, -0.1, (count, 1)) / np.abs(signal).max(1, keepdims=True)
    return torch.from_numpy(signal[:, None].astype(np.float32))


def low_pass(signal: torch.Tensor, hertz: float) -> torch.Tensor:
    pole = np.exp(-2 * np.pi * hertz / RATE)
    taps = (1 - pole) * pole ** torch.arange(95, -1, -1, dtype=torch.float32)
    return torch.conv1d(torch.nn.functional.pad(signal, (95, 0)), taps[None, None])


def pedal(signal: torch.Tensor, drive: torch.Tensor) -> torch.Tensor:
    boosted = (signal - 0.6 * low_pass(signal, 700)) * 2 * 15**drive
    clipped = torch.tanh(boosted + 0.2) - np.tanh(0.2)
    return low_pass(clipped, 6000) * (0.6 - 0.3 * drive)


class Layer(torch.nn.Module):
    def __init__(self, inputs: int, dilation: int) -> None:
        super().__init__()
        self.conv = torch.nn.Conv1d(inputs, CHANNELS, KERNEL, dilation=dilation)
        self.slope = torch.nn.Parameter(torch.ones(1, CHANNELS, 1))
        self.shift = torch.nn.Parameter(torch.zeros(1, CHANNELS, 1))

    def forward(self, signal: torch.Tensor, drive: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.conv(signal) * (1 + self.slope * drive) + self.shift * drive)


class Overdrive(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer(CHANNELS if i else 1, d) for i, d in enumerate(DILATIONS))
        self.mix = torch.nn.Conv1d(CHANNELS, 1, 1)

    def forward(self, signal: torch.Tensor, drive: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            signal = layer(signal, drive)
        return torch.as_tensor(self.mix(signal))


def train(steps: int) -> tuple[Overdrive, float]:
    """Returns the model and its error-to-signal ratio on plucks that it has not seen."""
    random = np.random.default_rng(1)
    torch.manual_seed(1)
    signal, drive = plucks(random, 1152, 512), torch.rand(1152, 1, 1)
    signal[::16] = 0  # silence must stay silent at every setting
    target = pedal(signal, drive)[..., HISTORY:]
    model = Overdrive()
    optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps, cycle_momentum=False)

    def error(rows: torch.Tensor) -> torch.Tensor:
        return torch.square(model(signal[rows], drive[rows]) - target[rows]).mean() / target.square().mean()

    for _ in range(steps):
        optimiser.zero_grad()
        torch.autograd.backward(error(torch.randint(1024, (24,))))
        optimiser.step()
        schedule.step()
    return model, error(torch.arange(1024, 1152)).item()


def export(model: Overdrive) -> onnx.ModelProto:
    """Spells the graph out, so that the file holds nothing of the machine that trained it."""
    weights = [numpy_helper.from_array(value.numpy(), name) for name, value in model.state_dict().items()]
    weights.append(numpy_helper.from_array(np.ones(1, np.float32), "one"))
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: list[int]) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], None, None, None, None, **attributes))
        return f"t{len(nodes) - 1}"

    signal = "input"
    for i, dilation in enumerate(DILATIONS):
        name = f"layers.{i}"
        signal = add("Conv", signal, f"{name}.conv.weight", f"{name}.conv.bias", dilations=[dilation])
        signal = add("Mul", signal, add("Add", add("Mul", f"{name}.slope", "drive"), "one"))
        signal = add("Tanh", add("Add", signal, add("Mul", f"{name}.shift", "drive")))
    nodes.append(helper.make_node("Conv", [signal, "mix.weight", "mix.bias"], ["output"]))
    inputs = [
        helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 1, "window"]),
        helper.make_tensor_value_info("drive", TensorProto.FLOAT, [1]),
    ]
    outputs = [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 1, "block"])]
    graph = helper.make_graph(nodes, "overdrive", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("overdrive.onnx"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    model, error = train(args.steps)
    file = export(model)
    onnx.checker.check_model(file, full_check=True)
    onnx.save(file, args.out)
    print(f"{args.out}: history {HISTORY}, error-to-signal ratio {error:.2%}")


if __name__ == "__main__":
    main()

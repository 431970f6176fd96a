#!/usr/bin/env python3
"""Writes the fixture "old-exporter" into FOLDER/fixtures. Run it with executorch 0.5.0.

That version keeps a delegate's weights inside its payload, and writes views as instructions.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class Attention(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 3, padding=1)
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(self.conv(x), self.linear(x), x * 2, mask)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder / "fixtures" / "old-exporter"
    torch.manual_seed(0)
    module, inputs = Attention().eval(), (torch.randn(1, 2, 3, 4), torch.randn(3, 3))
    edge = to_edge_transform_and_lower(torch.export.export(module, inputs), partitioner=[XnnpackPartitioner()])
    for side, tensors in (("in", inputs), ("out", [module(*inputs)])):
        (folder / side).mkdir(parents=True, exist_ok=True)
        for k, tensor in enumerate(tensors):
            np.save(folder / side / f"{k}.npy", tensor.detach().numpy())
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)
    summary = {"runs": [{"folder": ".", "method": "forward"}], "tolerance": 2e-4, "classifier": False}
    (folder / "case.json").write_text(json.dumps(summary) + "\n")


if __name__ == "__main__":
    main()

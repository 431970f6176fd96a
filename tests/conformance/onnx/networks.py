"""Checks MiniLM from the model hub, and networks as torch.onnx.export writes them, against ONNX Runtime."""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from serving import Feeds, Refused, Server, disagreement, reference, serve

TOLERANCE = 2e-4
# Dynamic quantisation rounds each layer's input, so a tiny difference grows: see least_similarity().
QUANTISED_SIMILARITY = 0.99
SENTENCES = ((1, 1), (1, 8), (1, 128), (2, 33), (5, 17), (8, 64))


def resnet18() -> tuple[Any, tuple[int, ...]]:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True), (3, 224, 224)


def vit_tiny() -> tuple[Any, tuple[int, ...]]:
    """With seeded weights."""
    import transformers

    config = transformers.ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000)
    return transformers.ViTForImageClassification(config), (3, 224, 224)


def whisper_encoder() -> tuple[Any, tuple[int, ...]]:
    import transformers

    return transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder, (80, 3000)


def export(make: Callable[[], tuple[Any, tuple[int, ...]]], path: Path, dynamo: bool) -> None:
    import torch

    torch.manual_seed(0)
    network, shape = make()
    batch = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    example = (torch.zeros(2 if dynamo else 1, *shape),)
    with torch.no_grad():
        torch.onnx.export(network.eval(), example, path, input_names=["x"], dynamo=dynamo, verbose=False, **batch)


def sentences(batch: int, length: int) -> Feeds:
    """Token numbers, with padding after all but the first sentence."""
    random = np.random.default_rng(length)
    mask = np.arange(length) < np.append(length, random.integers(1, length + 1, batch - 1))[:, None]
    ids = random.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def least_similarity(got: Any, want: Any) -> float:
    """The lowest cosine between a token's two embeddings."""
    return float(((got * want).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(want, axis=-1)).min())


def check(server: Server, path: Path, requests: list[Feeds], is_quantised: bool = False) -> bool:
    session, passed = reference(path), True
    server.load(path)
    for feeds in requests:
        got, want = server.infer(feeds), session.run(None, feeds)
        fault = disagreement(got, want, np.inf if is_quantised else TOLERANCE)
        if not fault and is_quantised and not least_similarity(got[0], want[0]) >= QUANTISED_SIMILARITY:
            fault = f"a cosine of {least_similarity(got[0], want[0]):.5f}"
        if not fault:
            error = np.abs(got[0] - want[0]).max() / np.abs(want[0]).max()
            verdict = f"agrees: error {error:.1e} of the largest value, cosine {least_similarity(got[0], want[0]):.5f}"
        print(f"{path.name} {list(next(iter(feeds.values())).shape)}: {fault or verdict}", flush=True)
        passed &= not fault
    return passed


def check_all(server: Server, folder: Path) -> bool:
    passed = True
    for name in ("model", "model_quantized"):
        if not (path := folder / f"minilm-{name}.onnx").exists():
            from huggingface_hub import hf_hub_download

            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)
        passed &= check(server, path, [sentences(*size) for size in SENTENCES], name != "model")
    for make, batches in ((resnet18, (1, 3)), (vit_tiny, (1, 2)), (whisper_encoder, (1,))):
        for exporter in ("script", "dynamo"):
            if not (path := folder / f"{make.__name__}-{exporter}.onnx").exists():
                export(make, path, exporter == "dynamo")
            shape = reference(path).get_inputs()[0].shape[1:]
            noise = np.random.default_rng(0).standard_normal
            passed &= check(server, path, [{"x": noise((batch, *shape), np.float32)} for batch in batches])
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models between runs")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with serve() as server:
        try:
            return not check_all(server, folder)
        except Refused as error:
            print(f"refused: {error}")
            return 1


if __name__ == "__main__":
    sys.exit(main())

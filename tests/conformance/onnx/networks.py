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


def report(path: Path, feeds: Feeds, passed: bool, detail: str) -> bool:
    shape = list(next(iter(feeds.values())).shape)
    print(f"{path.name} {shape}: {'agrees' if passed else 'DIFFERS'}: {detail}", flush=True)
    return passed


def check(server: Server, path: Path, requests: list[Feeds]) -> bool:
    session, passed = reference(path), True
    server.load(path)
    for feeds in requests:
        got, want = server.infer(feeds), session.run(None, feeds)
        fault = disagreement(got, want, TOLERANCE)
        detail = fault or f"within {np.abs(got[0] - want[0]).max() / np.abs(want[0]).max():.1e} of the largest value"
        passed &= report(path, feeds, not fault, detail)
    return passed


def distance(a: Any, b: Any) -> float:
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def check_quantised(server: Server, path: Path, original: Path, requests: list[Feeds]) -> bool:
    """Each layer rounds its input, so a difference in the last bit can flip a step, and later layers spread that.

    ONNX Runtime differs from itself in this way. The bound is therefore what quantising the model costs there.
    """
    sessions, passed = [reference(path), reference(path, optimised=True), reference(original)], True
    server.load(path)
    for feeds in requests:
        (got,), (want, again, exact) = server.infer(feeds), (session.run(None, feeds)[0] for session in sessions)
        apart, cost = distance(got, want), distance(want, exact)
        detail = f"{apart:.1e} apart; ONNX Runtime is {distance(again, want):.1e} from itself and {cost:.1e} from float"
        passed &= report(path, feeds, got.shape == want.shape and apart <= cost, detail)
    return passed


def minilm(folder: Path, name: str) -> Path:
    if not (path := folder / f"minilm-{name}.onnx").exists():
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"), path)
    return path


def check_all(server: Server, folder: Path) -> bool:
    requests = [sentences(*size) for size in SENTENCES]
    passed = check(server, minilm(folder, "model"), requests)
    passed &= check_quantised(server, minilm(folder, "model_quantized"), minilm(folder, "model"), requests)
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

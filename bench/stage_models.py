"""Voices and detectors, with inputs for them. Run it to fetch the first and to export the second."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from probe import Array

PIPER, KOKORO = "rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"
VOICES = {
    "piper": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "piper-john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "piper-cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
KOKOROS = {"kokoro": "onnx/model.onnx", "kokoro-quantised": "onnx/model_quantized.onnx"}
SIDES = {"yolo11n": 640, "ssdlite": 320, "fasterrcnn": 320}

# The parts of a sentence, in the phonetic alphabet.
PHRASES = [
    ["ðə lˈaɪt", "jʊɹ tˈaɪmɚ", "ðə fɹˈʌnt dˈoːɹ", "ɐ nˈuː mˈɛsɪdʒ", "ðə wˈɔːʃɪŋ məʃˈiːn"],  # noqa: RUF001
    ["ɪz ˈɑːn", "hæz stˈɑːpt", "wʌz tʃˈɛkt", "wɪl biː ɹˈɛdi"],  # noqa: RUF001
    ["nˈaʊ", "ɪn ðə kˈɪtʃən", "æt sˈɛvən ðɪs mˈɔːɹnɪŋ"],  # noqa: RUF001
    [
        "",
        "æz juː ˈæskt",
        "ænd ˈɛvɹɪθˌɪŋ ˈɛls ɪz fˈaɪn",
        "sˌoʊ ðɛɹ ɪz nˈʌθɪŋ mˈoːɹ tə dˈuː tədˈeɪ",
        "ɐɡˈɛn",
        "tˈuː",
        "stˈɪl",
    ],  # noqa: RUF001
]


@dataclass
class Workload:
    name: str
    kind: str  # piper, kokoro or detector
    path: Path
    inputs: Callable[[int], list[Array]]  # different for each number


def sentence(number: int) -> str:
    return " ".join(choices[number % len(choices)] for choices in PHRASES).strip() + "."


def piper_inputs(path: Path, number: int) -> list[Array]:
    """Without noise, so that two runtimes can be compared."""
    table = json.loads(path.with_suffix(".onnx.json").read_text())["phoneme_id_map"]
    ids = [i for sign in "^" + "".join(f"_{sign}" for sign in sentence(number)) + "_$" for i in table[sign]]
    return [np.array([ids]), np.array([len(ids)]), np.array([0, 1, 0], np.float32)]


def kokoro_inputs(folder: Path, number: int) -> list[Array]:
    """The style is noise, in place of a voice's."""
    table = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    ids = [0, *(table[sign] for sign in sentence(number) if sign in table), 0]
    style = 0.1 * np.random.default_rng(number).standard_normal((1, 256), np.float32)
    return [np.array([ids]), style, np.ones(1, np.float32)]


def picture(side: int, number: int) -> list[Array]:
    return [np.random.default_rng(number).random((1, 3, side, side), np.float32)]


def workloads(folder: Path) -> list[Workload]:
    voices, kokoro = folder / PIPER.partition("/")[2], folder / KOKORO.partition("/")[2]
    found = [Workload(name, "piper", voices / at, partial(piper_inputs, voices / at)) for name, at in VOICES.items()]
    found += [Workload(name, "kokoro", kokoro / at, partial(kokoro_inputs, kokoro)) for name, at in KOKOROS.items()]
    for name, side in SIDES.items():
        for file in name, f"{name}-none":
            found.append(Workload(file, "detector", folder / f"detectors/{file}.onnx", partial(picture, side)))
    return found


def calibrate(network: Any, pictures: Any) -> None:
    """Sets the batch norms from one batch, since random weights would otherwise let the signal die out."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(pictures)
    network.eval()


def export_torchvision(name: str, path: Path) -> None:
    import torch
    from torchvision.models import detection

    pictures = torch.rand(2, 3, SIDES[name], SIDES[name])
    if name == "ssdlite":
        model = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, score_thresh=0.02)
        calibrate(model.backbone, 2 * pictures - 1)
        for key, weights in model.head.named_parameters():
            if key.endswith("1.weight") and weights.dim() == 4:
                torch.nn.init.normal_(weights, 0, 0.25)
    else:
        model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights=None, weights_backbone=None)
        torch.nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, 0, 0.15)
        calibrate(model.backbone, (pictures - 0.45) / 0.225)
    torch.onnx.export(model.eval(), (pictures[:1],), path, opset_version=17, dynamo=False, input_names=["images"])


def export_yolo(name: str, path: Path) -> None:
    import torch

    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=scratch)
        from ultralytics import YOLO

        yolo = YOLO(f"{name}.yaml")
        calibrate(yolo.model, torch.rand(2, 3, SIDES[name], SIDES[name]))
        for classifier in yolo.model.model[-1].cv3:
            torch.nn.init.normal_(classifier[-1].weight, 0, 0.15)
            torch.nn.init.constant_(classifier[-1].bias, -5.5)
        yolo.model.pt_path = str(Path(scratch, f"{name}.pt"))  # the export goes beside it
        Path(yolo.export(format="onnx", nms=True, simplify=False, opset=17)).rename(path)


def find_nothing(path: Path, copy: Path) -> None:
    """The same detector, with a threshold that no score reaches."""
    import onnx

    model = onnx.load(path)
    thresholds = {node.input[1] for node in model.graph.node if node.op_type == "Greater"}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in thresholds:
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.array(2, np.float32)))
    onnx.save(model, copy)


def main(folder: Path) -> None:
    import torch
    from huggingface_hub import hf_hub_download

    files = [(PIPER, at + end) for at in VOICES.values() for end in ("", ".json")]
    for repository, file in [*files, *((KOKORO, at) for at in [*KOKOROS.values(), "tokenizer.json"])]:
        hf_hub_download(repository, file, local_dir=folder / repository.partition("/")[2])
    (folder / "detectors").mkdir(exist_ok=True)
    for name in SIDES:
        path = folder / f"detectors/{name}.onnx"
        torch.manual_seed(0)
        if not path.exists():
            (export_yolo if name.startswith("yolo") else export_torchvision)(name, path)
        find_nothing(path, path.with_stem(f"{name}-none"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

"""Compares the stage "boxes", and Frigate's bridge, with each detector's own package.

The SSD goes through the bridge for four cameras at once, against LiteRT. The others are exported, and their boxes are
compared with what their package decodes from ONNX Runtime's outputs.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from support.daemon import Daemon
from support.detectors import Bridge, Camera, pipeline

HEIGHT, WIDTH = 128, 192  # not square, so that x and y cannot be mistaken for each other
TOLERANCE = 1e-3  # of an edge or a score
SSD_SCORE, SSD_EDGE, SSD_SCORE_TOLERANCE = 0.4, 0.02, 0.04  # Frigate's threshold; LiteRT's own kernels differ as much
N_TURNS = 5


def count_matches(ours, theirs, tolerance):
    """How many of their rows have one of ours to themselves."""
    left = list(ours)
    for row in theirs:
        near = [i for i, other in enumerate(left) if (abs(other - row) <= tolerance).all()]
        if near:
            del left[near[0]]
    return len(ours) - len(left)


def verdict(name, is_right, details):
    print(f"{'ok' if is_right else 'FAIL':5}{name:16}{details}", flush=True)
    return is_right


def litert_rows(path, picture):
    """As Frigate's own detector for TFLite makes them, but with all scores."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], picture)
    interpreter.invoke()
    boxes, classes, scores, count = (interpreter.get_tensor(o["index"])[0] for o in interpreter.get_output_details())
    return np.column_stack([classes, scores, boxes.clip(0, 1)])[: int(count)]


def check_frigate(name, models, exports):
    path, photo = models / "ssd-mobilenet-v1-uint8/model.tflite", np.load(models / "ssd-mobilenet-v1-uint8/in/0.npy")
    views = [photo, photo[:, :, ::-1], np.roll(photo, 30, 1), np.roll(photo, -40, 2)]
    tolerance = np.array([0, SSD_SCORE_TOLERANCE, *[SSD_EDGE] * 4])

    def watch(view):
        with Camera(bridge.endpoint, path.name) as camera:
            return [camera.detect(view) for _ in range(N_TURNS)]

    with Daemon({"models": {"m": pipeline(path, "ssd", score=SSD_SCORE)}}) as daemon, Bridge(daemon, "m") as bridge:
        with ThreadPoolExecutor(len(views)) as threads:
            answers = list(threads.map(watch, views))
    results = []
    for i, (view, turns) in enumerate(zip(views, answers, strict=True)):
        theirs, ours = litert_rows(path, np.ascontiguousarray(view)), turns[0][turns[0][:, 1] > 0]
        sure = theirs[theirs[:, 1] >= SSD_SCORE + SSD_SCORE_TOLERANCE]
        is_right = count_matches(ours, sure, tolerance) == len(sure) > 0
        is_right &= count_matches(theirs, ours, tolerance) == len(ours)
        is_right &= all(np.array_equal(turn, turns[0]) for turn in turns) and (np.diff(turns[0][:, 1]) <= 0).all()
        error = abs(ours[: len(sure)] - sure).max() if is_right else np.nan
        results.append(verdict(f"{name} {i}", is_right, f"{len(ours)} boxes, within {error:.1g}"))
    return all(results)


def compare(name, path, format, picture, theirs, **keys):
    """The threshold lies in the widest gap among their scores, so that no rounding moves a box across it."""
    theirs = theirs[np.argsort(-theirs[:, 4], kind="stable")]
    first = len(theirs) // 2
    n = first + 1 + np.argmax(-np.diff(theirs[first:, 4]))
    score = float(theirs[n - 1 : n + 1, 4].mean())
    with Daemon({"models": {"m": pipeline(path, format, score=score, **keys)}}) as daemon:
        (ours,) = daemon.infer("m", picture)
    n_same = count_matches(ours, theirs[:n], TOLERANCE)
    is_right = n_same == n == len(ours) and (np.diff(ours[:, 4]) <= 0).all()
    return verdict(name, is_right, f"{n_same} of their {n} boxes, among our {len(ours)}")


def calibrate(network, picture):
    """Sets the batch norms from the picture, since random weights would otherwise let the signal die out."""
    import torch

    def fit(layer, inputs):
        layer.running_var, layer.running_mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        layer.bias.fill_(1)  # around 0, a hundred activations in a row magnify each rounding error

    norms = [layer for layer in network.eval().modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(fit) for layer in norms]
    with torch.no_grad():
        network(torch.as_tensor(picture))
    for hook in hooks:
        hook.remove()


def check_ultralytics(design, format, keys, options, name, models, exports):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(exports), YOLO_VERBOSE="false")
    import torch
    from ultralytics import RTDETR, YOLO

    kind, path = RTDETR if format == "rtdetr" else YOLO, exports / f"{name}.onnx"
    torch.manual_seed(0)
    picture = torch.rand(1, 3, HEIGHT, WIDTH)
    if not path.exists():
        detector = kind(f"{design}.yaml")
        head = detector.model.model[-1]
        for classifier in [*(getattr(head, "cv3", None) or []), *(getattr(head, "one2one_cv3", None) or [])]:
            torch.nn.init.normal_(classifier[-1].weight, 0, 0.05)
            torch.nn.init.constant_(classifier[-1].bias, -2)
        for regressor in [*(getattr(head, "cv2", None) or []), *(getattr(head, "one2one_cv2", None) or [])]:
            if head.reg_max > 1:  # each distance is a softmax over so many steps; most boxes should fit the picture
                regressor[-1].bias.data = -0.5 * torch.arange(head.reg_max).repeat(4)
        calibrate(detector.model, picture)
        detector.model.pt_path = str(path.with_suffix(".pt"))  # the export goes beside it
        detector.export(format="onnx", imgsz=(HEIGHT, WIDTH), simplify=False, opset=17, **options)
    # After decoding, Ultralytics drops each box whose mask is empty. The stage makes no masks, and keeps those boxes.
    with mock.patch("ultralytics.utils.ops.process_mask", lambda _, rows, *a, **k: torch.ones(len(rows), 1, 1)):
        (result,) = kind(str(path)).predict(picture, conf=0.001, iou=0.45, imgsz=(HEIGHT, WIDTH))
    theirs = np.column_stack([result.boxes.xyxyn.clip(0, 1), result.boxes.conf, result.boxes.cls])
    return compare(name, path, format, picture.numpy(), theirs, **keys)


def small_transformer(family, picture):
    import transformers

    sizes = {"encoder_hidden_dim": 32, "encoder_ffn_dim": 32, "d_model": 32, "decoder_ffn_dim": 32}
    sizes |= {"decoder_in_channels": [32] * 3, "decoder_layers": 2, "num_queries": 40, "num_labels": 7}
    if family == "rtdetr":
        backbone = transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[16, 32, 32, 32], depths=[1] * 4, out_indices=[2, 3, 4]
        )
        config = transformers.RTDetrConfig(backbone_config=backbone, encoder_in_channels=[32] * 3, **sizes)
    else:
        config = transformers.DFineConfig(**sizes)
    network = transformers.AutoModelForObjectDetection.from_config(config)
    for key, weights in network.named_parameters():
        if weights.dim() > 1:  # the usual start gives all boxes one score
            weights.data.normal_(0, (0.3 if "box" in key else 1) * weights[0].numel() ** -0.5)
    calibrate(network, picture)
    return network


def check_transformers(name, models, exports):
    import onnxruntime
    import torch
    import transformers

    path, picture = exports / f"{name}.onnx", np.random.default_rng(0).random((1, 3, HEIGHT, WIDTH), np.float32)
    inputs = {"pixel_values": picture}
    if name == "detr":
        photo = np.load(models / "ssd-mobilenet-v1-uint8/in/0.npy")[:, 20:276]
        picture = np.float32((photo - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]).transpose(0, 3, 1, 2)
        inputs = {"pixel_values": picture, "pixel_mask": np.ones(photo.shape[:3], np.int64)}
    if not path.exists():
        torch.manual_seed(0)
        pretrained = partial(transformers.DetrForObjectDetection.from_pretrained, "facebook/detr-resnet-50")
        network = pretrained() if name == "detr" else small_transformer(name, picture)

        class Outputs(torch.nn.Module):
            def forward(self, *tensors):
                outputs = self.network(*tensors)
                return outputs.logits, outputs.pred_boxes

        wrapper = Outputs()
        wrapper.network = network
        names = {"input_names": list(inputs), "output_names": ["logits", "pred_boxes"]}
        tensors = tuple(map(torch.tensor, inputs.values()))
        torch.onnx.export(wrapper.eval(), tensors, path, opset_version=17, dynamo=False, **names)
    logits, boxes = map(torch.tensor, onnxruntime.InferenceSession(path).run(None, inputs))
    processor = transformers.DetrImageProcessor() if name == "detr" else transformers.RTDetrImageProcessor()
    (found,) = processor.post_process_object_detection(SimpleNamespace(logits=logits, pred_boxes=boxes), threshold=0)
    theirs = np.column_stack([found["boxes"].clip(0, 1), found["scores"], found["labels"]])
    return compare(name, path, name, picture, theirs)


CASES = {
    "frigate": check_frigate,
    "yolov5u": partial(check_ultralytics, "yolov5n", "yolo", {}, {}),
    "yolov8": partial(check_ultralytics, "yolov8n", "yolo", {}, {}),
    "yolov9": partial(check_ultralytics, "yolov9t", "yolo", {}, {}),
    "yolov10": partial(check_ultralytics, "yolov10n", "yolo", {}, {}),
    "yolo11": partial(check_ultralytics, "yolo11n", "yolo", {}, {}),
    "yolo11-nms": partial(check_ultralytics, "yolo11n", "yolo", {}, {"nms": True}),
    "yolo11-seg": partial(check_ultralytics, "yolo11n-seg", "yolo", {"classes": 80}, {}),
    "yolo11-pose": partial(check_ultralytics, "yolo11n-pose", "yolo", {"classes": 80}, {}),
    "yolo26": partial(check_ultralytics, "yolo26n", "yolo", {}, {}),
    "rtdetr-l": partial(check_ultralytics, "rtdetr-l", "rtdetr", {}, {}),
    "detr": check_transformers,
    "rtdetr": check_transformers,
    "dfine": check_transformers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", type=Path, help="has ssd-mobilenet-v1-uint8/, with model.tflite and a photo, in/0.npy"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--exports", type=Path, help="a folder in which to keep the exports for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        exports = (args.exports or Path(scratch)).resolve()
        exports.mkdir(exist_ok=True)
        results = [CASES[name](name, args.models.resolve(), exports) for name in args.cases or CASES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

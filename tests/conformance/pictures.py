"""Compares `xnnctl infer PHOTO --top 1` with Pillow and the model's own runtime, on scikit-learn's two photographs.

Our preprocessing must be Pillow's, apart from rounding, and the top class must be the same. Each photograph is tried in
four encodings. Where the peer's own top class changes between those, ours must be one of its answers ("tie").
"""

import argparse
import itertools
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import ExifTags, Image, ImageOps
from sklearn.datasets import load_sample_images
from support.daemon import Daemon
from support.onnx_writer import identity

SIZES = {"stretch": (128, 128), "crop": (224, 224)}  # as the two models take them
MEAN, SCALE = np.array([123.675, 116.28, 103.53]), 1 / np.array([58.395, 57.12, 57.375])
MAX_PIXEL_ERROR = 3  # of 255


def pillow(path, resize):
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    size, method = SIZES[resize], Image.Resampling.BILINEAR
    return np.asarray(ImageOps.fit(picture, size, method) if resize == "crop" else picture.resize(size, method))


def run_litert(model, pixels):
    interpreter = Interpreter(model)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
    interpreter.invoke()
    output = interpreter.get_output_details()[0]
    scale, zero_point = output["quantization"]
    return (interpreter.get_tensor(output["index"])[0].astype(float) - zero_point) * scale


def run_onnxruntime(model, pixels):
    options = onnxruntime.SessionOptions()
    # Without this, its uint8 by int8 products saturate on x86 processors that lack VNNI, and its scores are far off.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    planes = np.moveaxis((pixels - MEAN) * SCALE, 2, 0)[None].astype(np.float32)
    return session.run(None, {session.get_inputs()[0].name: planes})[0].ravel()


def photographs(folder):
    """Each as it is, lying on its side with an EXIF tag, as a progressive JPEG, and as a PNG."""
    for path in map(Path, load_sample_images().filenames):
        picture, exif = Image.open(path), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        picture.rotate(90, expand=True).save(folder / f"{path.stem}-turned.jpg", exif=exif, quality=95)
        picture.save(folder / f"{path.stem}-progressive.jpg", progressive=True, quality=95)
        picture.save(folder / f"{path.stem}.png")
        yield (path, *sorted(folder.glob(f"{path.stem}*")))


def compare(daemon, model, peer, resize, encodings):
    """Returns how many of the encodings fail."""
    answers, n_failed = [peer(pillow(photo, resize)) for photo in encodings], 0
    for photo, theirs in zip(encodings, answers, strict=True):
        daemon.ctl("infer", resize, photo, "--out", daemon.dir)
        error = np.abs(np.load(daemon.dir / "0.npy") - pillow(photo, resize)).max()
        (ours,) = daemon.json("infer", model, photo, "--top", 1)["top"]
        failed = error > MAX_PIXEL_ERROR or ours["class"] not in [answer.argmax() for answer in answers]
        n_failed += failed
        verdict = "FAIL" if failed else "ok" if ours["class"] == theirs.argmax() else "tie"
        print(
            f"{verdict:5}{photo.name:24}{model:20} class {ours['class']} at {ours['score']:.3f}, "
            f"theirs {theirs.argmax()} at {theirs.max():.3f}; pixels within {error:.1f}"
        )
    return n_failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", type=Path, help="has mobilenet-v1-uint8/model.tflite and shufflenet-v2-int8/model.onnx"
    )
    folder = parser.parse_args().models.resolve()
    mobilenet, shufflenet = (
        str(folder / "mobilenet-v1-uint8/model.tflite"),
        str(folder / "shufflenet-v2-int8/model.onnx"),
    )
    models = {
        "mobilenet-raw": (mobilenet, run_litert, {}),
        "mobilenet-quantised": (mobilenet, run_litert, {"mean": 128, "scale": 1 / 128}),
        "shufflenet": (shufflenet, run_onnxruntime, {"mean": list(MEAN), "scale": list(SCALE), "resize": "crop"}),
    }
    config = {name: {"path": path, "image": image} for name, (path, _, image) in models.items()}
    config |= {resize: {"path": resize, "image": {"resize": resize, "scale": 1}} for resize in SIZES}
    echoes = {resize: identity(("float32", [*size, 3])) for resize, size in SIZES.items()}
    n_failed = 0
    with Daemon({"models": config}, echoes) as daemon:
        for encodings, (name, (path, peer, image)) in itertools.product(photographs(daemon.dir), models.items()):
            n_failed += compare(daemon, name, partial(peer, path), image.get("resize", "stretch"), encodings)
    return 1 if n_failed else 0


if __name__ == "__main__":
    sys.exit(main())

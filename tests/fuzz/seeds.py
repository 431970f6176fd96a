"""seeds.py TARGET FOLDER: writes the inputs from which a fuzz target starts."""

import sys
from pathlib import Path

import numpy as np
from support import wire
from test_input_files import X, npy
from test_pictures import RGB, exif, jpeg, png


def wire_seeds():
    return [wire.infer_frame("model", X, named=np.int8([])), wire.frame(wire.LOAD, ["a", "b", ""], n_fds=1)]


def ring_seeds():
    push, reset, version = bytes([128, 0, 1]), bytes([128, 2, 1]), bytes([4, 0, 1])
    return [push * 20, reset + push * 4 + version]


def files_seeds():
    arrays = [npy(X), npy(np.asfortranarray(X.astype(">i2")), (2, 0)), npy(True)]
    texts = [b"[[1, 2.5e3, true], /* c */ [NaN, -4, 5],]", "[1]".encode("utf-16")]
    return [*arrays, *texts, png(RGB, exif(6, "<")), jpeg(RGB[:1, :1, 0], exif(3, ">"))]


def model_seeds():
    files = sorted((Path(__file__).parents[1] / "data").glob("*/*"))
    return [path.read_bytes() for path in files if path.suffix in (".onnx", ".pte", ".tflite")]


if __name__ == "__main__":
    for index, seed in enumerate(globals()[f"{sys.argv[1]}_seeds"]()):
        Path(sys.argv[2], f"seed-{index}").write_bytes(seed)

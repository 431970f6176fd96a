"""program_runs.py NAME FOLDER: one package at its usual work. It knows nothing of xnnd.

It writes its results and the seconds that the work took to standard output, and ends when standard input does.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SENTENCES = [
    "The kitchen light is on.",
    "Tomorrow will be cloudy, with a little rain in the afternoon.",
    "Someone is at the front door.",
    "The washing machine has finished, and the tumble dryer needs twenty more minutes.",
    "I have added eggs, flour and two lemons to the shopping list.",
    "Good night.",
]
Work = Callable[[], list[Any]]


def magika(folder: Path) -> Work:
    from magika import Magika

    reader = Magika()
    files = [path.read_bytes() for path in sorted(Path(np.__file__).parent.glob("_core/**/*.[hp]*")) if path.is_file()]
    files = [data for data in files if len(data) > 100][:100]
    return lambda: [(str(found.output.label), found.score) for found in map(reader.identify_bytes, files)]


def rapidocr(folder: Path) -> Work:
    from rapidocr import RapidOCR

    reader = RapidOCR(params={"Global.log_level": "error"})
    pages = sorted(folder.glob("page-*.png"))
    return lambda: [(found.txts, found.boxes, np.array(found.scores)) for found in map(reader, pages)]


def piper(folder: Path) -> Work:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for text in SENTENCES for chunk in voice.synthesize(text, without_noise)]


def fastembed(folder: Path) -> Work:
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder), threads=1)
    documents = [" ".join(SENTENCES[i % 6 :] + SENTENCES[: i % 5]) for i in range(64)]
    return lambda: [*model.embed(documents), *(next(iter(model.query_embed(text))) for text in SENTENCES * 5)]


def openwakeword(folder: Path) -> Work:
    from openwakeword import Model

    model, sound = Model(), np.load(folder / "speech.npy")
    blocks = np.resize(sound, (250, 1280))
    return lambda: [np.array([list(model.predict(block).values()) for block in blocks])]


def session(folder: Path) -> Work:
    """MiniLM with no package around it."""
    import onnxruntime

    model = onnxruntime.InferenceSession(folder / "model.onnx")
    ids = np.arange(1000, 1128)[None]
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return lambda: [model.run(None, feed)[0] for _ in range(10)]


PROGRAMS = {each.__name__: each for each in (magika, rapidocr, piper, fastembed, openwakeword, session)}


def keep_to_one_thread() -> None:
    """Some packages have no setting for it, and ONNX Runtime's default counts cores that it may not use."""
    import onnxruntime

    make = onnxruntime.InferenceSession.__init__

    def make_with_one_thread(self: Any, model: Any, sess_options: Any = None, **others: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        make(self, model, options, **others)

    onnxruntime.InferenceSession.__init__ = make_with_one_thread


def main() -> None:
    with open(os.dup(1), "wb") as out:
        os.dup2(2, 1)
        keep_to_one_thread()
        work = PROGRAMS[sys.argv[1]](Path(sys.argv[2]))
        start = time.perf_counter()
        results = work()
        pickle.dump((results, time.perf_counter() - start), out)
    sys.stdin.read()


if __name__ == "__main__":
    main()

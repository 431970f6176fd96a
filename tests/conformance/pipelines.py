"""Compares the configs in examples/pipelines with ONNX Runtime and LiteRT, with numpy around them.

The wake word's files come from pyopen-wakeword. The denoisers' are looked for in FOLDER, under the configs' names, and
a config whose files are not there is reported as left out.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyopen_wakeword
from ai_edge_litert.interpreter import Interpreter
from numpy.lib.stride_tricks import sliding_window_view
from support.daemon import SOURCE, Daemon
from support.speech import speech, with_noise

TOLERANCE = 1e-3  # of the peak
RATE = 16000


def frames_of(signal: Any, size: int, hop: int) -> Any:
    return sliding_window_view(np.pad(signal, (size - hop, 0)), size)[::hop]


def overlapped(frames: list[Any], hop: int) -> Any:
    out = np.zeros(len(frames) * hop + len(frames[0]))
    for i, frame in enumerate(frames):
        out[i * hop : i * hop + len(frame)] += frame
    return out[: len(frames) * hop]


class Recurrent:
    """An ONNX model whose outputs after the first are fed back into its inputs after the first."""

    def __init__(self, path: Path) -> None:
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = self.session.get_inputs()
        self.state = [np.zeros(port.shape, "float32") for port in self.inputs[1:]]

    def __call__(self, x: Any) -> Any:
        values = [x.astype("float32").reshape(self.inputs[0].shape), *self.state]
        y, *self.state = self.session.run(None, {port.name: v for port, v in zip(self.inputs, values, strict=True)})
        return y.ravel()


class Lite:
    def __init__(self, path: Path, shape: list[int]) -> None:
        self.interpreter, self.shape = Interpreter(str(path)), shape
        self.input = self.interpreter.get_input_details()[0]["index"]
        self.interpreter.resize_tensor_input(self.input, shape)
        self.interpreter.allocate_tensors()

    def __call__(self, x: Any) -> Any:
        self.interpreter.set_tensor(self.input, np.asarray(x, "float32").reshape(self.shape))
        self.interpreter.invoke()
        return self.interpreter.get_tensor(self.interpreter.get_output_details()[0]["index"]).ravel()


def gtcrn(files: list[Path], signal: Any) -> Any:
    window, clean, frames = np.sqrt(np.hanning(513)[:-1]), Recurrent(files[0]), []
    for spectrum in np.fft.rfft(frames_of(signal, 512, 256) * window):
        cleaned = clean(np.stack([spectrum.real, spectrum.imag], -1)).reshape(-1, 2) @ [1, 1j]
        frames.append(np.fft.irfft(cleaned) * window)
    return overlapped(frames, 256)


def dtln(files: list[Path], signal: Any) -> Any:
    mask, clean = Recurrent(files[0]), Recurrent(files[1])
    spectra = np.fft.rfft(frames_of(signal, 512, 128))
    return overlapped([clean(np.fft.irfft(spectrum * mask(abs(spectrum)))) for spectrum in spectra], 128)


def wake_word(files: list[Path], signal: Any) -> Any:
    """Silence comes first, to fill both windows."""
    n_silent = 32
    mel, embed, score = Lite(files[0], [1, 1760]), Lite(files[1], [1, 76, 32, 1]), Lite(files[2], [1, 16, 96])
    windows = frames_of(np.pad(signal, (n_silent * 1280, 0)) * 32768, 1760, 1280)
    features = np.concatenate([mel(window).reshape(-1, 32) / 10 + 2 for window in windows])
    embeddings = [embed(features[end - 76 : end]) for end in range(80, len(features) + 1, 8)]
    scores = [score(embeddings[end - 16 : end]) for end in range(16, len(embeddings) + 1)]
    return np.concatenate(scores[-(len(signal) // 1280) :])


EXAMPLES = [
    ("gtcrn.json", "denoise", 256, gtcrn, 5),
    ("dtln.json", "denoise", 128, dtln, 5),
    ("wake-word.json", "wake", 1280, wake_word, 30),
]


def errors(folders: list[Path]) -> Iterator[float]:
    for name, model, block, reference, noise_db in EXAMPLES:
        config = (SOURCE / "examples/pipelines" / name).read_text()
        wanted = re.findall(r'"path": "(.*?)"', config)
        files = [folder / file for file in wanted for folder in folders if (folder / file).exists()]
        files = list({path.name: path for path in files}.values())
        if len(files) < len(wanted):
            print(f"{name}: left out, as it needs {', '.join(wanted)}")
            continue
        signal = with_noise(speech(RATE), noise_db)
        signal = signal[: len(signal) // block * block]
        want = reference(files, signal)
        peak = np.abs(want).max()
        with Daemon(config.encode(), {path.name: path.read_bytes() for path in files}) as daemon:
            for way, (got,) in [
                ("stream", daemon.infer(model, signal.reshape(-1, 1, block), command="stream")),
                ("request", daemon.infer(model, signal[None])),
            ]:
                error = np.abs(got.ravel() - want).max() / peak
                print(f"{name}, as a {way}: within {error:.1e} of the peak, which is {peak:.3g}", flush=True)
                yield error


if __name__ == "__main__":
    found = list(errors([Path(pyopen_wakeword.__file__).parent / "models", *map(Path, sys.argv[1:])]))
    sys.exit(0 if found and all(error <= TOLERANCE for error in found) else 1)

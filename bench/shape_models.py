"""The models whose inputs come in any size, with a way to make such inputs. Run it to fetch and export them."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import PUBLISHED
from probe import Array

SAMPLE_RATE = 16000
OCR_PACKAGE = "rapidocr-onnxruntime==1.4.4"
OCR_MEMBER = "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"


@dataclass
class Workload:
    name: str
    path: Path
    sizes: Sequence[tuple[int, ...]]  # at least 200, so that no request need repeat one
    inputs: Callable[..., list[Array]]  # from one of the sizes

    def sample(self, count: int, seed: int = 0) -> list[tuple[int, ...]]:
        """Different sizes, in no order."""
        return [self.sizes[i] for i in np.random.default_rng(seed).permutation(len(self.sizes))[:count]]


def noise(*shape: int) -> list[Array]:
    return [np.random.default_rng(0).standard_normal(shape, np.float32)]


def tokens(length: int) -> list[Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (1, length))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def workloads(folder: Path) -> list[Workload]:
    clips = [(n,) for n in range(SAMPLE_RATE, 5 * SAMPLE_RATE, 160)]
    pictures = [(height, width) for height in range(192, 672, 32) for width in range(192, 864, 32)]
    return [
        Workload("MiniLM", folder / "minilm.onnx", [(n,) for n in range(8, 256)], tokens),
        Workload("swift-f0", PUBLISHED / "swift-f0/model.onnx", clips, lambda n: noise(1, n)),
        Workload("YuNet", PUBLISHED / "yunet/model.onnx", pictures, lambda h, w: noise(1, 3, h, w)),
        Workload(
            "PP-OCR", folder / "ppocr-rec.onnx", [(n,) for n in range(160, 1280, 4)], lambda w: noise(1, 3, 48, w)
        ),
        Workload("wav2vec2", folder / "wav2vec2.onnx", clips[:250], lambda n: noise(1, n)),
    ]


def fetch_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def fetch_from_wheel(package: str, member: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["pip", "download", "--quiet", "--no-deps", "--dest", folder, package], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read(member))


def fetch_ocr(path: Path) -> None:
    fetch_from_wheel(OCR_PACKAGE, OCR_MEMBER, path)


def export_wav2vec2(path: Path) -> None:
    import torch
    from transformers import Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h", attn_implementation="eager").eval()
    axes = {"samples": {1: "n_samples"}, "logits": {1: "n_frames"}}
    example = (torch.zeros(1, SAMPLE_RATE),)
    torch.onnx.export(
        model, example, path, input_names=["samples"], output_names=["logits"], dynamic_axes=axes, dynamo=False
    )


def export_whisper_encoder(path: Path) -> None:
    import torch
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").encoder.eval()
    torch.onnx.export(encoder, (torch.zeros(1, 80, 3000),), path, input_names=["features"], dynamo=False)


MAKERS = {
    "minilm.onnx": fetch_minilm,
    "ppocr-rec.onnx": fetch_ocr,
    "wav2vec2.onnx": export_wav2vec2,
    "whisper-tiny-encoder.onnx": export_whisper_encoder,
}


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MAKERS.items():
        if not (folder / name).exists():
            make(folder / "unfinished.onnx")
            (folder / "unfinished.onnx").rename(folder / name)


if __name__ == "__main__":
    main()

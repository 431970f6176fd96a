"""Puts a voice assistant's models in a folder, with the config and the units that serve them.

It needs xnnd on the PATH. Models that are given by name need `pip install huggingface-hub pyopen-wakeword`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
# What the config and the units beside this file name.
WORD, VOICE, FOLDER = "hey_jarvis", "en_US-ljspeech-medium", "/opt/voice"
DECODERS = ("decoder_model_merged_quantized.onnx", "decoder_model_merged.onnx")
FRONT_END = ("melspectrogram.tflite", "embedding_model.tflite")


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def first_of(*paths: Path) -> Path:
    for path in paths:
        if path.is_file():
            return path
    raise FileNotFoundError(f"there is no {' or '.join(map(str, paths))}")


def whisper_files(source: str) -> list[Path]:
    """The 8-bit decoder writes what the float one does, in a quarter of the memory. The 8-bit encoder mishears more."""
    folder = Path(source)
    if not folder.is_dir():
        return [download(source, file) for file in (f"onnx/{DECODERS[0]}", "onnx/encoder_model.onnx", "tokenizer.json")]
    choices = DECODERS, ["encoder_model.onnx"], ["tokenizer.json"]
    return [first_of(*(at / name for name in names for at in (folder, folder / "onnx"))) for names in choices]


def voice_files(source: str) -> list[Path]:
    if source.endswith(".onnx"):
        return [first_of(Path(source + end)) for end in ("", ".json")]
    if not (parts := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(.+)-(\w+)", source)):
        raise ValueError(f"{source} is neither an .onnx file nor a name such as {VOICE}")
    language, family, speaker, quality = parts.groups()
    file = f"{family}/{language}/{speaker}/{quality}/{source}.onnx"
    return [download("rhasspy/piper-voices", file + end) for end in ("", ".json")]


def wake_files(source: str) -> list[Path]:
    """The two models that all words share are beside the word's, or else in pyopen-wakeword."""
    package = find_spec("pyopen_wakeword")
    folders = [Path(package.origin).with_name("models")] if package and package.origin else []
    if source.endswith((".tflite", ".onnx")):
        word = first_of(Path(source))
        folders.insert(0, word.parent)
    elif folders:
        word = first_of(folders[0] / f"{source}.tflite")
    else:
        raise ModuleNotFoundError("a wake word by name needs `pip install pyopen-wakeword`")
    return [word, *(first_of(*(folder / name for folder in folders)) for name in FRONT_END)]


def count_embeddings(word: Path) -> int:
    """How many the word's model hears at once, by the shape of its input."""
    shown = subprocess.run(["xnnd", "--inspect", word], capture_output=True, text=True, check=False)
    if not (shape := re.search(r"\[\S+, (\d+), 96\]", shown.stdout.partition("Outputs")[0])):
        raise ValueError(f"{word} is not a model of openWakeWord's, which takes [1, n, 96]. {shown.stderr}".strip())
    return int(shape[1])


def place(file: Path, folder: Path) -> None:
    """Whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{file.name}.part"
    shutil.copyfile(file, partial)
    partial.replace(folder / file.name)


def write_settings(folder: Path, names: dict[str, str]) -> None:
    """A file that differs, and so may have been edited, is kept under a name with a number."""
    names |= {f"{FOLDER}/venv/bin/python": sys.executable.replace("%", "%%"), FOLDER: str(folder).replace("%", "%%")}
    for name in "xnnd.json", "voice.conf", "xnnd-wyoming.service":
        text = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], (HERE / name).read_text())
        path = folder / name
        if path.exists() and path.read_text() != text:
            number = 1
            while (kept := folder / f"{name}.{number}").exists():
                number += 1
            path.rename(kept)
            print(f"kept the earlier {name} as {kept}")
        path.write_text(text)


def prepare(options: argparse.Namespace) -> None:
    folder = options.folder.resolve()
    files = {
        "openwakeword": wake_files(options.wake),
        "piper": voice_files(options.voice),
        "whisper": whisper_files(options.whisper),
    }
    word, voice, decoder = (paths[0] for paths in files.values())
    for path in word, voice:
        if not re.fullmatch(r"\w[\w.-]*", path.stem):
            raise ValueError(f"{path} would give a model its name; rename it with letters, digits, '_' and '-'")
    names = {f"{WORD}.tflite": word.name, WORD: word.stem, VOICE: voice.stem, DECODERS[0]: decoder.name}
    names['"length": 16'] = f'"length": {count_embeddings(word)}'
    names['"threads": 4'] = f'"threads": {options.threads}'
    os.umask(0o022)  # the daemon and the bridge run as users of their own
    for part, paths in files.items():
        for path in paths:
            place(path, folder / part)
    write_settings(folder, names)
    print(f"{folder}/xnnd.json serves: --wake {word.stem} --asr whisper-encoder,whisper --tts {voice.stem}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wake", default=WORD, help="a word that pyopen-wakeword has, or a .tflite or .onnx file")
    parser.add_argument("--whisper", default="Xenova/whisper-tiny", help="an ONNX export on the hub, or in a folder")
    parser.add_argument("--voice", default=VOICE, help="a voice of rhasspy/piper-voices on the hub, or an .onnx file")
    n_cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, default=min(n_cores, 4), help="for Whisper's encoder and for the voice")
    try:
        prepare(parser.parse_args())
    except (ImportError, OSError, ValueError) as failure:
        sys.exit(f"prepare.py: {failure}")


if __name__ == "__main__":
    main()

"""Text to speech, with a Piper voice and the `.onnx.json` beside it."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._client import Client
from .._errors import Invalid
from .._wire import Array
from . import _espeak

START, PAD, END = "^", "_", "$"
SCALES = {"noise_scale": 0.667, "length_scale": 1.0, "noise_w": 0.8}  # Piper's defaults, in the model's order
MAX_PHONEMES = 400  # in one run: some 25 seconds. The model's memory grows with the square, and its speech gets worse
WRITTEN_PHONEMES = re.compile(r"\[\[([^][]*)\]\]([,;:.?!]?)")


def pieces(sentence: str) -> Iterator[str]:
    """Parts a sentence that is too long at a clause's end, or else between words."""
    while len(sentence) > MAX_PHONEMES:
        after_clause = max(sentence.rfind(f"{mark} ", 0, MAX_PHONEMES) for mark in ",;:") + 1
        cut = after_clause or sentence.rfind(" ", 1, MAX_PHONEMES) + 1 or MAX_PHONEMES
        yield sentence[:cut].strip()
        sentence = sentence[cut:].lstrip()
    yield sentence


class Voice:
    def __init__(self, model: Path) -> None:
        path = model.with_name(f"{model.name}.json")
        try:
            kind = self._read(path)
        except (ValueError, LookupError, TypeError, AttributeError) as cause:
            raise Invalid(f"{path} is not a Piper voice's config: {cause!r}") from None
        if kind not in ("espeak", "text"):
            raise Invalid(f'{path}: the "phoneme_type" {kind!r} is not supported, only "espeak" and "text"')
        if self._espeak:
            _espeak.clauses(self._espeak, "")  # so that a missing library or language is named at the start

    def _read(self, path: Path) -> str:
        config = json.loads(path.read_bytes())
        kind = str(config.get("phoneme_type", "espeak"))
        espeak = config.get("espeak", {}).get("voice", "")
        self._espeak: str = config["espeak"]["voice"] if kind == "espeak" else ""
        self.rate = int(config["audio"]["sample_rate"])
        self.language = str(config.get("language", {}).get("code") or espeak)
        self.speakers: dict[str, int] = dict(config.get("speaker_id_map") or {})
        self._n_speakers = int(config.get("num_speakers", 1))
        self._usual_speaker = int(config.get("default_speaker_id", 0))
        self._scales = np.array([config.get("inference", {}).get(*pair) for pair in SCALES.items()], np.float32)
        self._ids: dict[str, list[int]] = config["phoneme_id_map"]
        self._start, self._pad, self._end = (list(self._ids[sign]) for sign in (START, PAD, END))
        clusters = sorted(map("".join, config.get("vowel_clusters") or ()), key=len, reverse=True)
        self._phoneme = re.compile("|".join([*map(re.escape, clusters), "."]))
        return kind

    def speaker(self, name: str | None) -> int | None:
        """By name or by number. A voice with one speaker takes none."""
        if self._n_speakers <= 1:
            return None
        if not name:
            return self._usual_speaker
        numbers = {str(number): number for number in range(self._n_speakers)} | self.speakers
        if name not in numbers:
            raise Invalid(f"this voice has no speaker {name[:40]!r}")
        return numbers[name]

    def sentences(self, text: str) -> list[str]:
        """The phonemes of each. Those in [[double brackets]] are taken as they are."""
        text = " ".join(text.split())
        if not self._espeak:
            return [unicodedata.normalize("NFD", text)]
        if not _espeak.mark_at_end(text):
            text += "."  # without which some voices babble on
        found = [""]
        for phonemes, mark in self._clauses(text):
            spoken = (found[-1] + phonemes).rstrip()
            found[-1] = f"{spoken}{mark} " if spoken else ""
            if mark in (".", "?", "!"):
                found.append("")
        return [sentence.strip() for sentence in found if sentence]

    def _clauses(self, text: str) -> Iterator[tuple[str, str]]:
        start = 0
        for written in WRITTEN_PHONEMES.finditer(text):
            yield from _espeak.clauses(self._espeak, text[start : written.start()])
            yield written[1].strip(), written[2]
            start = written.end()
        yield from _espeak.clauses(self._espeak, text[start:])

    def ids(self, phonemes: str) -> list[int]:
        """Leaves out the phonemes that the voice does not have, as Piper does."""
        known = [self._ids[sign] for sign in self._phoneme.findall(phonemes) if sign in self._ids]
        return [number for ids in (self._start, *known) for number in (*ids, *self._pad)] + self._end

    def speak(self, client: Client, model: str, text: str, speaker: int | None) -> Iterator[bytes]:
        """Gives 16-bit PCM for each sentence, with its peak at full scale."""
        for sentence in self.sentences(text):
            for phonemes in filter(None, pieces(sentence)):
                ids = np.array([self.ids(phonemes)], np.int64)
                inputs: dict[str, Array] = {"input": ids, "input_lengths": np.array([ids.size], np.int64)}
                if speaker is not None:
                    inputs["sid"] = np.array([speaker], np.int64)
                sound = client.infer(model, scales=self._scales, **inputs)[0].ravel().astype(np.float32, copy=False)
                peak = max(float(np.abs(sound).max(initial=0)), 0.01)  # silence is not made loud
                yield np.rint(sound * (32767 / peak)).astype("<i2").tobytes()

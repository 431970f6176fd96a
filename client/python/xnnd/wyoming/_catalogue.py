"""The models that the bridge offers, and what the files beside them say."""

import ctypes
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tokenizers import Tokenizer
from wyoming import info

from .._client import Client
from .._errors import Error, Invalid, NotFound
from ._piper import Voice
from ._vocabulary import Vocabulary, find_tokenizer

T = TypeVar("T")
WAKE, ASR, TTS = "openwakeword", "whisper", "piper"  # the programs' names
MAKERS = {
    WAKE: info.Attribution("David Scripka", "https://github.com/dscripka/openWakeWord"),
    ASR: info.Attribution("OpenAI", "https://github.com/openai/whisper"),
    TTS: info.Attribution("Rhasspy", "https://github.com/rhasspy/piper"),
}


def artifact(program: str, name: str) -> dict[str, Any]:
    return {"name": name, "attribution": MAKERS[program], "installed": True, "description": name, "version": None}


def phrase(name: str) -> str:
    return name.replace("_", " ").replace("-", " ").title()


def read_vocabulary(decoder: Path) -> Vocabulary:
    path = find_tokenizer(decoder)
    contents = path.read_bytes()
    try:
        return Vocabulary(Tokenizer.from_buffer(contents.removeprefix(BOM_UTF8)))
    except (KeyError, ValueError) as cause:
        raise Invalid(f"{path} is not Whisper's tokenizer: {cause!r}") from None


@dataclass
class Catalogue:
    """Shared by all peers' threads. Two may read a file at once, and then the later one's result stays."""

    wake: list[str]
    asr: list[str]  # the encoder and the decoder, or nothing
    tts: list[str]
    _known: dict[str, tuple[object, Any]] = field(default_factory=dict)  # by model: its version, and what was read

    def vocabulary(self, client: Client) -> Vocabulary:
        return self._beside(client, self.asr[1], read_vocabulary)

    def voice(self, client: Client, name: str) -> Voice:
        return self._beside(client, name, Voice)

    def read_all(self, client: Client) -> None:
        """Does not wait for models that are loading."""
        for name in self.wake + self.asr:
            self._entry(client, name)
        if self.asr:
            self.vocabulary(client)
        for name in self.tts:
            self.voice(client, name)
        with suppress(AttributeError):  # only glibc has it, and keeps the megabytes that reading a tokenizer took
            ctypes.CDLL(None).malloc_trim(0)

    def describe(self, client: Client) -> info.Info:
        """From memory, once the daemon has been there. It is never a part, since Home Assistant would keep that."""
        if any(name not in self._known for name in self.asr[1:] + self.tts):
            self.read_all(client)
        known = {name: read for name, (_, read) in self._known.copy().items()}
        result = info.Info()
        if self.wake:
            words = [info.WakeModel(**artifact(WAKE, name), languages=[], phrase=phrase(name)) for name in self.wake]
            result.wake.append(info.WakeProgram(**artifact(WAKE, WAKE), models=words))
        if self.asr:
            model = info.AsrModel(**artifact(ASR, self.asr[1]), languages=sorted(known[self.asr[1]].languages))
            result.asr.append(info.AsrProgram(**artifact(ASR, ASR), models=[model]))
        voices = [
            info.TtsVoice(
                **artifact(TTS, name),
                languages=[known[name].language],
                speakers=[info.TtsVoiceSpeaker(speaker) for speaker in known[name].speakers] or None,
            )
            for name in self.tts
        ]
        if voices:
            result.tts.append(info.TtsProgram(**artifact(TTS, TTS), voices=voices, supports_synthesize_streaming=True))
        return result

    @staticmethod
    def _entry(client: Client, name: str) -> dict[str, Any]:
        models = client.models()
        if name not in models:
            raise NotFound(f'the daemon serves no model "{name}"; it has {", ".join(models) or "none"}')
        return dict(models[name])

    def _beside(self, client: Client, name: str, read: Callable[[Path], T]) -> T:
        """Reads the model's companion again when the daemon serves another version."""
        entry = self._entry(client, name)
        version = entry["path"], entry.get("version")
        if name not in self._known or self._known[name][0] != version:
            try:
                self._known[name] = version, read(Path(entry["path"]))
            except OSError as cause:
                raise Error(f'model "{name}" needs {cause.filename} beside it: {cause.strerror}') from None
        result: T = self._known[name][1]
        return result

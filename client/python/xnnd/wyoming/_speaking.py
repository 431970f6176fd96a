"""A peer's text, whole or streamed, spoken sentence by sentence."""

import re
from collections.abc import Callable, Iterable

from sentence_stream import SentenceBoundaryDetector
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Eventable
from wyoming.tts import SynthesizeStopped

from .._client import Client
from .._errors import Invalid, Limit, NotFound
from ._catalogue import Catalogue
from ._framing import Data, optional, required

MAX_TEXT = 100_000  # characters that wait to be spoken: nearly two hours
CHUNK_BYTES = 2048  # as Piper's own server sends them, so that small satellites' buffers fit
WIDTH, CHANNELS = 2, 1


def choose(client: Client, catalogue: Catalogue, wanted: Data) -> str:
    """The voice of that name, else the first that is closest to that language, else the first."""
    name, language = optional(wanted, "name", str), optional(wanted, "language", str)
    names = [served for served in catalogue.tts if served == name or not name]
    if language and not name:
        tag = re.split("[-_]", language.lower())
        tags = {served: re.split("[-_]", catalogue.voice(client, served).language.lower()) for served in names}
        names = [served for served in names if tags[served] == tag] or [s for s in names if tags[s][0] == tag[0]]
    if not names:
        raise NotFound(f"no such voice; this server has {', '.join(catalogue.tts) or 'none'}")
    return names[0]


class Speech:
    """One answer, from `audio-start` to `audio-stop`."""

    def __init__(self, client: Client, catalogue: Catalogue, send: Callable[[Eventable], None], request: Data) -> None:
        if optional(request, "text_format", str) not in (None, "text"):
            raise Invalid('the only "text_format" is "text"; SSML is not supported')
        wanted = optional(request, "voice", dict) or {}
        self._client, self._send = client, send
        self._model = choose(client, catalogue, wanted)
        self._voice = catalogue.voice(client, self._model)
        self._speaker = self._voice.speaker(optional(wanted, "speaker", str))
        self._sentences = SentenceBoundaryDetector()
        self._n_waiting = 0
        self._has_started = False

    def add(self, text: str) -> None:
        self._n_waiting += len(text)
        if self._n_waiting > MAX_TEXT:
            raise Limit(f"at most {MAX_TEXT} characters may wait to be spoken")
        # The search for a sentence's end takes time by the square of a run of marks, and three say as much as more.
        sentences = list(self._sentences.add_chunk(re.sub(r"([^\w\s]{3})[^\w\s]{30,}", r"\1", text)))
        if sentences:
            self._n_waiting = 0
        self._speak(sentences)

    def finish(self) -> None:
        self._speak([self._sentences.finish()])
        self._start()
        self._send(AudioStop())

    def _start(self) -> None:
        if not self._has_started:
            self._send(AudioStart(self._voice.rate, WIDTH, CHANNELS))
        self._has_started = True

    def _speak(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            for pcm in self._voice.speak(self._client, self._model, sentence, self._speaker):
                self._start()
                for start in range(0, len(pcm), CHUNK_BYTES):
                    self._send(AudioChunk(self._voice.rate, WIDTH, CHANNELS, pcm[start : start + CHUNK_BYTES]))


class Speaking:
    """After a failure, the rest of a streamed text is passed over, up to its `synthesize-stop`."""

    def __init__(self, client: Client, catalogue: Catalogue, send: Callable[[Eventable], None]) -> None:
        self._client, self._catalogue, self._send = client, catalogue, send
        self._is_streaming = False
        self._speech: Speech | None = None

    def whole(self, data: Data) -> None:
        if self._is_streaming:  # it repeats the chunks, for servers that do not stream
            return
        text = required(data, "text", str)
        speech = Speech(self._client, self._catalogue, self._send, data)
        speech.add(text)
        speech.finish()

    def start(self, data: Data) -> None:
        self._is_streaming, self._speech = True, None
        self._speech = Speech(self._client, self._catalogue, self._send, data)

    def chunk(self, data: Data) -> None:
        if not self._is_streaming:
            raise Invalid("synthesize-chunk needs a synthesize-start before it")
        text = required(data, "text", str)
        speech, self._speech = self._speech, None
        if speech:
            speech.add(text)
        self._speech = speech

    def stop(self, _: Data) -> None:
        if not self._is_streaming:
            raise Invalid("synthesize-stop needs a synthesize-start before it")
        speech, self._speech, self._is_streaming = self._speech, None, False
        if speech:
            speech.finish()
        self._send(SynthesizeStopped())

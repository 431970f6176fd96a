"""A peer's sound: the wake words in it, and its text."""

from collections.abc import Callable, Iterable

from wyoming.asr import Transcript
from wyoming.event import Eventable
from wyoming.wake import Detection, NotDetected

from .._client import Client
from .._errors import Invalid, NotFound
from .._wire import Array
from ._catalogue import ASR, WAKE, Catalogue
from ._framing import Data, optional
from ._sound import Converter, format_of
from ._wake import Listener
from ._whisper import Transcription


class Hearing:
    """`detect` or `transcribe` says what the sound is for. Until one has come, it is for all that is served."""

    def __init__(
        self, client: Client, catalogue: Catalogue, send: Callable[[Eventable], None], threshold: float, language: str
    ) -> None:
        self._client, self._catalogue, self._send = client, catalogue, send
        self._threshold, self._usual_language = threshold, language
        self._words = catalogue.wake
        self._transcribes = bool(catalogue.asr)
        self._language = language
        self._listeners: list[Listener] = []
        self.close()

    def close(self) -> None:
        """Drops the utterance under way."""
        for listener in self._listeners:
            listener.close()
        self._listeners = []
        self._transcription: Transcription | None = None
        self._converter = Converter()
        self._has_begun = False  # also if it was refused, so that its sound is passed over
        self._has_hit = False
        self._first_ms: int | None = None  # the peer's time of the first chunk

    def select(self, data: Data) -> None:
        name = optional(data, "name", str)
        if name in (WAKE, ASR):
            self._words = self._catalogue.wake if name == WAKE else []
            self._transcribes = name == ASR and bool(self._catalogue.asr)

    def detect(self, data: Data) -> None:
        self._refuse_sound()
        served = self._catalogue.wake
        names = optional(data, "names", list) or served
        self._words, self._transcribes = [name for name in served if name in names], False
        if self._words:
            self._begin()
        if not served or any(name not in served for name in names):
            raise NotFound(f"no such wake word; this server has {', '.join(served) or 'none'}")

    def transcribe(self, data: Data) -> None:
        self._refuse_sound()
        served = self._catalogue.asr
        if not served or optional(data, "name", str) not in (None, "", *served):
            raise NotFound(f"no such model for speech to text; this server has {served[1] if served else 'none'}")
        self._words, self._transcribes = [], True
        self._language = optional(data, "language", str) or self._usual_language
        self._begin()

    def start(self, data: Data) -> None:
        format_of(data)
        if not self._has_begun or self._first_ms is not None:
            self._begin()

    def chunk(self, data: Data, pcm: bytes) -> None:
        format = format_of(data)
        if not self._has_begun:
            self._begin()
        if self._first_ms is None:
            self._first_ms = optional(data, "timestamp", int) or 0
        self._hear(self._converter.convert(format, pcm))

    def stop(self, _: Data) -> None:
        try:
            if not self._has_begun:
                self._begin()
            self._hear(self._converter.flush())
            for listener in self._listeners:
                self._announce(listener, listener.finish())
            if self._listeners and not self._has_hit:
                self._send(NotDetected())
            if self._transcription:
                text = self._transcription.finish()
                self._send(Transcript(text, language=self._transcription.language))
        finally:
            self._language = self._usual_language
            self.close()

    def _refuse_sound(self) -> None:
        self.close()
        self._has_begun = True

    def _begin(self) -> None:
        self._refuse_sound()
        if not self._words and not self._transcribes:
            raise Invalid("no model that this server has was asked to hear this sound")
        self._listeners = [Listener(self._client, word, self._threshold) for word in self._words]
        if self._transcribes:
            encoder, decoder = self._catalogue.asr
            vocabulary = self._catalogue.vocabulary(self._client)
            self._transcription = Transcription(self._client, encoder, decoder, vocabulary, self._language)

    def _hear(self, pieces: Iterable[Array]) -> None:
        for samples in pieces:
            if self._transcription:
                self._transcription.hear(samples)
            for listener in self._listeners:
                self._announce(listener, listener.hear(samples))

    def _announce(self, listener: Listener, hits: Iterable[int]) -> None:
        try:
            for milliseconds in hits:
                self._has_hit = True
                self._send(Detection(listener.model, (self._first_ms or 0) + milliseconds))
        except Invalid:  # the model is no wake word, which is said once and not for each chunk
            self._listeners.remove(listener)
            raise

"""Text to phonemes, with the system's espeak-ng. It is under the GPL, and loaded only when a voice needs it."""

import ctypes
import re
import threading
import unicodedata
from functools import cache

from .._errors import Error, Invalid

SYNCHRONOUS, DONT_EXIT, UTF8, IPA = 2, 0x8000, 1, 2
LOCK = threading.Lock()  # the library's state is global
# The marks that Piper's voices know, and those of other scripts that stand for them.
MARKS = {".": ".。।॥۔։።", "?": "?？؟\u037e", "!": "!！", ",": ",，、،…", ":": ":：", ";": ";；؛—–"}
# Piper's Mandarin voices name "cmn", which in espeak-ng 1.51 reads its own dictionary's pinyin as English.
VOICES = {"cmn": "cmn-latn-pinyin"}
MARK_OF = {sign: mark for mark, signs in MARKS.items() for sign in signs}


@cache
def library() -> ctypes.CDLL:
    try:
        espeak = ctypes.CDLL("libespeak-ng.so.1")
    except OSError as cause:
        raise Error(f"Piper's voices need espeak-ng (sudo apt install libespeak-ng1): {cause}") from None
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p
    if espeak.espeak_Initialize(SYNCHRONOUS, 0, None, DONT_EXIT) <= 0:
        raise Error("espeak-ng cannot read its data (sudo apt install espeak-ng-data)")
    return espeak


def mark_at_end(clause: str) -> str:
    """The first mark after the clause's last word."""
    tail = re.split(r"\w", clause)[-1]
    return next((MARK_OF[sign] for sign in tail if sign in MARK_OF), "")


def clauses(voice: str, text: str) -> list[tuple[str, str]]:
    """The phonemes of each clause, and the mark that ends it, if any."""
    # Control characters would end the text, or be commands to the library.
    data = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text).encode()
    buffer = ctypes.create_string_buffer(data)
    cursor = ctypes.c_void_p(ctypes.addressof(buffer))
    found, start = [], 0
    with LOCK:
        espeak = library()
        if espeak.espeak_SetVoiceByName(VOICES.get(voice, voice).encode()):
            raise Invalid(f"espeak-ng has no voice {voice!r}")
        while cursor.value:
            phonemes = espeak.espeak_TextToPhonemes(ctypes.byref(cursor), UTF8, IPA) or b""
            end = cursor.value - ctypes.addressof(buffer) if cursor.value else len(data)
            clause = data[start:end].decode(errors="ignore")
            start = end
            # The library does not say what ended a clause, and has read one character of the next.
            mark = mark_at_end(clause[:-1] if cursor.value else clause)
            spoken = re.sub(r"\([^)]*\)", "", phonemes.decode(errors="ignore"))  # "(en)" marks a foreign word
            found.append((unicodedata.normalize("NFD", spoken), mark))
    return found

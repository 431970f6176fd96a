"""What Whisper's tokens mean."""

import re
from pathlib import Path
from typing import Any

from .._errors import Invalid

# What subtitles put around a sound or before a speaker, as in "[Music]". Whisper's own decoder never writes these.
ANNOTATIONS = [*'"#()*+/:;<=>@[\\]^_`{|}~「」『』', *"""-- --- -( -[ (' (" ♪♪ ♪♪♪""".split()]
ANNOTATIONS += [bracket * n for bracket in "<>()[]{}" for n in (2, 3)]
NOTES = "♩♪♫♬♭♮♯"  # each may take several tokens, of which the first is ruled out
ENGLISH_END = 50256  # the English-only models have GPT-2's tokens, and the others have one more
OTHER_CODES = {"jv": "jw", "nb": "no", "iw": "he", "fil": "tl"}


def find_tokenizer(model: Path) -> Path:
    """The file is beside the decoder, or one folder up, as the hub has it."""
    beside, above = model.with_name("tokenizer.json"), model.parent.parent / "tokenizer.json"
    return above if above.exists() and not beside.exists() else beside


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        """Takes a `tokenizers.Tokenizer`. Raises KeyError if that lacks one of Whisper's special tokens."""
        self._tokenizer = tokenizer
        special = {str(token): number for number, token in tokenizer.get_added_tokens_decoder().items()}
        self.end: int = special["<|endoftext|>"]
        self.start: int = special["<|startoftranscript|>"]
        self.no_speech: int = special.get("<|nospeech|>") or special["<|nocaptions|>"]
        self._task: int = special["<|transcribe|>"]
        self.first_time: int = special["<|notimestamps|>"] + 1  # the times follow, whether or not the file lists them
        self._is_english_only = self.end == ENGLISH_END
        codes = {name[2:-2]: token for name, token in special.items() if re.fullmatch(r"<\|[a-z]{2,3}\|>", name)}
        self.languages: dict[str, int] = {"en": codes["en"]} if self._is_english_only else codes
        self.annotations = self._find_annotations()

    def language(self, tag: str) -> str:
        """Whisper's code for a tag such as "en-GB"."""
        code = re.split("[-_]", tag.lower())[0]
        code = OTHER_CODES.get(code, code)
        if code not in self.languages:
            raise Invalid(f"this Whisper does not know the language {tag[:40]!r}; it has {', '.join(self.languages)}")
        return code

    def prompt(self, language: str) -> list[int]:
        """What follows `start`."""
        return [] if self._is_english_only else [self.languages[language], self._task]

    def text(self, tokens: list[int]) -> str:
        """Without the times, and the half of a character at which a window may end."""
        return str(self._tokenizer.decode([token for token in tokens if token < self.end])).replace("\ufffd", "")

    def _find_annotations(self) -> list[int]:
        found = set()
        for text in " -", " '", *(space + sign for sign in [*ANNOTATIONS, *NOTES] for space in ("", " ")):
            tokens = self._tokenizer.encode(text, add_special_tokens=False).ids
            if len(tokens) == 1 or text.strip() in NOTES:
                found.update(tokens[:1])
        return sorted(found)

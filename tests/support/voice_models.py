"""Tiny stand-ins for a voice assistant's models, whose answers can be told from their inputs."""

import json
from itertools import count
from types import SimpleNamespace

import numpy as np

from .daemon import Daemon
from .decoder_models import Graph
from .onnx_writer import model

RATE = 16000
# What the stand-in for Whisper makes of a tone: a word in English, one in German, no speech, and a word without end.
LOW, HIGH, HISS, DRONE = 200, 1200, 2800, 6000
WORDS = [b" low", b" gr\xc3", b"\xbcn", b" you", b" on", b" [", b" en:", b" de:", b" bare:"]
SPECIAL = "endoftext startoftranscript en de transcribe nospeech notimestamps".split()


def tone(hertz, seconds, rate=RATE, peak=0.3):
    return (peak * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("float32")


def silence(seconds):
    return np.zeros(round(seconds * RATE), "float32")


def file_of(g, inputs, outputs):
    return model(g.nodes, inputs, outputs, g.weights)


def wake_word(sign):
    """The probability is the least of the last three blocks' highest samples, or of their lowest, negated."""
    g = Graph({}, count())
    peaks = g.ReduceMax(g.Reshape(g.Mul("x", float(sign)), [1, 3, -1]), axes=[2], keepdims=0)
    g.ReduceMin(peaks, axes=[1], outputs=["y"])
    return file_of(g, {"x": ("float32", [1, 3 * 1280])}, {"y": ("float32", [1, 1])})


def largest(shape, axes):
    g = Graph({}, count())
    g.ReduceMax("x", axes=axes, outputs=["y"])
    reduced = [1 if axis in axes else length for axis, length in enumerate(shape)]
    return file_of(g, {"x": ("float32", shape)}, {"y": ("float32", reduced)})


def voice(has_speakers):
    """Gives a peak of 1, and then each id as a 16-bit sample, plus 1,000 for each speaker's number."""
    g = Graph({}, count())
    ids = g.Cast(g.Add("input", g.Mul("sid", 1000)) if has_speakers else "input", to=1)
    g.Unsqueeze(g.Concat([[1.0]], g.Div(ids, 32767.0), axis=1), [0], outputs=["output"])
    inputs = {"input": ("int64", [1, "n"]), "input_lengths": ("int64", [1]), "scales": ("float32", [3])}
    inputs |= {"sid": ("int64", [1])} if has_speakers else {}
    return file_of(g, inputs, {"output": ("float32", [1, 1, "m"])})


def voice_config(language="en_US", rate=22050, **more):
    """A character's id is its code."""
    ids = {chr(code): [code] for code in range(32, 800)} | {"_": [0], "^": [1], "$": [2]}
    config = {"audio": {"sample_rate": rate}, "language": {"code": language}, "phoneme_type": "text"}
    return json.dumps(config | {"phoneme_id_map": ids} | more).encode()


def spoken(pcm):
    """The speaker and the text of each run of that voice."""
    samples = np.frombuffer(pcm, "<i2")
    runs = np.split(samples, np.flatnonzero(samples == 32767))[1:]
    for ids in (run[1:] % 1000 for run in runs):
        assert (ids[0], ids[-1]) == (1, 2) and not ids[1::2].any(), ids
    return [(int(run[1]) // 1000, "".join(map(chr, run[3:-1:2] % 1000))) for run in runs]


def tokenizer_file(end):
    """Byte-level, as Whisper's is. Only the WORDS are used."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    signs = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    pieces = WORDS + [b"w%d" % token for token in range(len(WORDS), end)]
    vocabulary = {"".join(signs[byte] for byte in piece): token for token, piece in enumerate(pieces)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    added = [{"id": end + i, "content": f"<|{name}|>"} | flags for i, name in enumerate(SPECIAL)]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    words = {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True}
    return json.dumps({"added_tokens": added, "pre_tokenizer": as_bytes, "decoder": as_bytes, "model": words}).encode()


class Tokenizer:
    """What `tokenizers` makes of that file, for the tests that run without PyPI."""

    def __init__(self, end):
        self._end = end

    def get_added_tokens_decoder(self):
        return {self._end + i: f"<|{name}|>" for i, name in enumerate(SPECIAL)}

    def encode(self, text, add_special_tokens):
        return SimpleNamespace(ids=[token for token, word in enumerate(WORDS) if word == text.encode()])

    def decode(self, tokens):
        return b"".join(WORDS[token] for token in tokens).decode(errors="replace")


def encoder():
    """Gives the quarter of the bands that has the loudest. Its other output is too large for any reply."""
    g = Graph({}, count())
    loudest = g.ReduceMax(g.Reshape("input_features", [1, 1, 4, -1]), axes=[3], keepdims=0)
    g.Cast(g.ArgMax(loudest, axis=2), to=1, outputs=["last_hidden_state"])
    g.Expand("input_features", [4096, 80, 3000], outputs=["attentions"])
    outputs = {"last_hidden_state": ("float32", [1, 1, 1]), "attentions": ("float32", [4096, 80, "frames"])}
    return file_of(g, {"input_features": ("float32", [1, "bands", "frames"])}, outputs)


def decoder(end):
    """Each token follows from the last and from the tone. The first word names the language in the prompt.

    Of a HIGH tone it writes down 12 seconds, and leaves the rest.
    """
    low, green, green_end, you, on, bracket, says_en, says_de, says_none = range(len(WORDS))
    _, start, en, de, _, no_speech, _ = range(end, zero := end + len(SPECIAL))
    twelve, thirty, size = zero + 600, zero + 1500, zero + 1501
    following = np.full((4, size), end)
    following[:, start] = en, de, no_speech, en
    following[:, zero : zero + 51] = says_none
    following[:, [says_en, says_de, says_none]] = [[low], [green], [you], [on]]
    following[:, [low, you]] = thirty
    following[1, [green, green_end, twelve]] = green_end, twelve, twelve
    following[3, on] = on
    shift = np.zeros(size, "int64")
    shift[[en, de]] = says_en - says_none, says_de - says_none
    bias = np.zeros((4, size))
    bias[0, bracket] = 40  # which must be suppressed
    bias[2, no_speech], bias[1:, end] = 40, (20, 29, 29.5)
    g = Graph({}, count())
    kind = g.Cast(g.Reshape("encoder_hidden_states", np.zeros(0, "int64")), to=7)
    chosen = g.Gather(g.Gather(following, kind), "input_ids")
    language = g.CumSum(g.Gather(shift, "input_ids"), 1)
    chosen = g.Add(chosen, g.Where(g.Equal(chosen, says_none), language, 0))
    is_chosen = g.Cast(g.Equal(g.Unsqueeze(chosen, [2]), np.arange(size)), to=1)
    g.Add(g.Mul(is_chosen, 30.0), g.Gather(bias, kind), outputs=["logits"])
    inputs = {"input_ids": ("int64", [1, "n"]), "encoder_hidden_states": ("float32", [1, 1, 1])}
    return file_of(g, inputs, {"logits": ("float32", [1, "n", size])})


def voice_daemon(end=40):
    """Serves the words "up" and "down", "encoder" and "decoder", and the voices "solo" and "choir"."""
    audio = {"rate": RATE, "block": 1280, "history": 2560}
    models = {word: {"path": f"{word}.onnx", "audio": audio} for word in ("up", "down")}
    models |= {name: {"path": f"{name}.onnx"} for name in ("solo", "choir", "encoder")}
    models["decoder"] = {"path": "onnx/decoder.onnx", "decoder": {"context": 448}}
    choir = voice_config("de_DE", 16000, num_speakers=3, speaker_id_map={"alto": 0, "tenor": 1, "bass": 2})
    files = {"up.onnx": wake_word(1), "down.onnx": wake_word(-1)}
    files |= {"encoder.onnx": encoder(), "onnx/decoder.onnx": decoder(end), "tokenizer.json": tokenizer_file(end)}
    files |= {"solo.onnx": voice(False), "solo.onnx.json": voice_config()}
    files |= {"choir.onnx": voice(True), "choir.onnx.json": choir}
    return Daemon({"models": models}, files)

"""Times token decoders beside other runtimes, and checks their answers. Prints a table for each part.

The client, the daemon and the peers share one core, and xnnd's times are whole round trips from Python.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from decoder_peers import CONTEXT, Array, Decoder, ExecuTorch, LlamaCpp, OnnxRuntime, onnx_session
from report import number, table

TOP = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TOP / "tests"), str(TOP / "client/python")]
import xnnd  # noqa: E402
from support.daemon import Daemon  # noqa: E402

FLOAT = "smollm2/model.onnx"
Q4, Q4_EXACT = "smollm2-genai-q4/model.onnx", "smollm2-genai-q4/exact.onnx"
GGUF, PTE = "smollm2-gguf/q4_0.gguf", "smollm2-pte/model-8da4w.pte"
OTHER_FAMILY = "distilgpt2/model.onnx"
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # English, transcribed, without times
WHISPER_END = 50257
N_ROUNDS, ROUND_TOKENS = 8, 5
N_CHECKED = 100
MB = 1e6

Row = Sequence[object]


class Xnnd:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.client = daemon, xnnd.Client(daemon.socket)
        self._stream = self.client.stream("decoder")

    def reset(self) -> None:
        self._stream.reset()

    def feed(self, ids: Sequence[int], **others: Array) -> Array:
        return np.asarray(self._stream.step(input_ids=np.array([ids]), **others)["logits"][0, 0])


@contextmanager
def served(path: Path, **others: Path) -> Iterator[Xnnd]:
    models: dict[str, Any] = {name: {"path": str(other)} for name, other in others.items()}
    models["decoder"] = {"path": str(path), "decoder": {"context": CONTEXT}}
    with Daemon({"workers": 1, "models": models}) as daemon:
        yield Xnnd(daemon)


def prompt(folder: Path, model: str, length: int) -> list[int]:
    """The start of the licence, as the model's own tokens."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str((folder / model).with_name("tokenizer.json")))
    return list(tokenizer.encode((TOP / "LICENSE").read_text() * 4).ids[:length])


def elapsed_ms(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def compared(work: str, peer: str, times: Array) -> Row:
    """`times` is [round, xnnd or peer]. A shared machine drifts, so only times from one round are compared."""
    ours, theirs = np.median(times, axis=0)
    return work, peer, number(ours), number(theirs), f"{np.median(times[:, 1] / times[:, 0]):.2f}"


def in_turns(calls: Sequence[Callable[[], Any]], n_rounds: int, n_repeats: int = 1) -> Array:
    rounds = [[[elapsed_ms(call) for _ in range(n_repeats)] for call in calls] for _ in range(n_rounds)]
    return np.asarray(np.median(rounds, axis=2))


def read_afresh(decoder: Decoder, ids: Sequence[int]) -> None:
    decoder.reset()
    decoder.feed(ids)


def per_token(decoders: Sequence[Decoder], ids: Sequence[int]) -> Array:
    for decoder in decoders:
        read_afresh(decoder, ids)
    return in_turns([partial(decoder.feed, ids[:1]) for decoder in decoders], N_ROUNDS, ROUND_TOKENS)


def against_llama_cpp(folder: Path) -> Iterator[Row]:
    with served(folder / Q4) as ours:
        both: list[Decoder] = [ours, LlamaCpp(folder / GGUF)]
        for length in (128, 512):
            yield compared(
                f"SmolLM2 4-bit, a token after {length}", "llama.cpp Q4_0", per_token(both, prompt(folder, Q4, length))
            )
        ids = prompt(folder, Q4, 512)
        times = in_turns([partial(read_afresh, decoder, ids) for decoder in both], 3)
        yield compared("SmolLM2 4-bit, a prompt of 512", "llama.cpp Q4_0", times)


def against_onnx_runtime(models: dict[str, str], folder: Path) -> Iterator[Row]:
    for name, model in models.items():
        with served(folder / model) as ours:
            times = per_token([ours, OnnxRuntime(folder / model)], prompt(folder, model, 128))
        yield compared(f"{name}, a token after 128", "ONNX Runtime", times)


def against_executorch(folder: Path) -> Iterator[Row]:
    with served(folder / PTE) as ours:
        times = per_token([ours, ExecuTorch(folder / PTE)], prompt(folder, FLOAT, 128))
    yield compared("SmolLM2 .pte (8da4w), a token after 128", "ExecuTorch", times)


def transcribe(encode: Callable[[], Array], decoder: Decoder) -> list[int]:
    tokens: list[int] = []
    decoder.reset()
    logits = decoder.feed(WHISPER_PROMPT, encoder_hidden_states=encode())
    while (token := int(logits.argmax())) != WHISPER_END:
        tokens.append(token)
        logits = decoder.feed([token])
    return tokens


def against_whispers(folder: Path) -> Iterator[Row]:
    """From the features to the tokens, greedily. faster-whisper's own engine is called as it calls it."""
    import ctranslate2
    from faster_whisper import WhisperModel, decode_audio
    from faster_whisper.audio import pad_or_trim

    encoder, decoder = (folder / "whisper-tiny" / name for name in ("encoder_model.onnx", "decoder_model_merged.onnx"))
    faster = WhisperModel(str(folder / "whisper-tiny-ct2"), "cpu", compute_type="float32", cpu_threads=1)
    sound = decode_audio(str(encoder.with_name("speech.wav")))
    features = np.ascontiguousarray(faster.feature_extractor(pad_or_trim(sound, 30 * 16000))[None, :, :3000])
    session = onnx_session(encoder)

    def in_faster_whisper() -> list[int]:
        states = faster.model.encode(ctranslate2.StorageView.from_array(features))
        options = {"beam_size": 1, "suppress_blank": False, "suppress_tokens": []}
        return list(faster.model.generate(states, [WHISPER_PROMPT], **options)[0].sequences_ids[0])

    with served(decoder, encoder=encoder) as ours:
        calls: list[Callable[[], list[int]]] = [
            partial(transcribe, lambda: ours.client.infer("encoder", features)[0], ours),
            partial(transcribe, lambda: session.run(None, {"input_features": features})[0], OnnxRuntime(decoder)),
            in_faster_whisper,
        ]
        transcripts = [call() for call in calls]
        if any(tokens != transcripts[0] for tokens in transcripts):
            raise AssertionError(f"the transcripts differ: {transcripts}")
        times = in_turns(calls, 4)
    work = f"Whisper-tiny, {len(sound) / 16000:.0f} s of speech in {len(transcripts[0])} tokens"
    yield compared(work, "ONNX Runtime", times[:, [0, 1]])
    yield compared(work, "faster-whisper, float32", times[:, [0, 2]])


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def decode_some(decoder: Decoder, ids: Sequence[int]) -> None:
    decoder.feed(ids)
    for token in ids[:16]:
        decoder.feed([token])


def peer_bytes(path: Path, ids: Sequence[int]) -> tuple[int, int]:
    """A Python process that decodes, and what the session has added to it since the runtime was imported."""
    import onnxruntime  # noqa: F401

    before = resident_bytes()
    peer = OnnxRuntime(path)
    decode_some(peer, ids)
    return resident_bytes(), resident_bytes() - before


def memory(folder: Path) -> Iterator[Row]:
    for model in (Q4, Q4_EXACT):
        ids = prompt(folder, model, 128)
        with served(folder / model) as ours:
            decode_some(ours, ids)
            ours_bytes = ours.daemon.resident_bytes()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield model, *(number(size / MB) for size in (ours_bytes, *pool.apply(peer_bytes, (folder / model, ids))))


def greedy(decoder: Decoder, ids: Sequence[int], forced: Sequence[int] = ()) -> Array:
    """The logits of each step. The tokens are the `forced` ones, or else the likeliest."""
    rows = [decoder.feed(ids)]
    for step in range(N_CHECKED - 1):
        rows.append(decoder.feed([forced[step] if forced else int(rows[-1].argmax())]))
    return np.array(rows)


def float_answers(folder: Path) -> Iterator[Row]:
    for model in (FLOAT, OTHER_FAMILY):
        ids = prompt(folder, model, 30)
        with served(folder / model) as ours:
            got = greedy(ours, ids)
        want = greedy(OnnxRuntime(folder / model), ids)
        error = (abs(got - want).max(axis=1) / abs(want).max(axis=1)).max()
        yield model, f"{(got.argmax(axis=1) == want.argmax(axis=1)).sum()} of {N_CHECKED}", f"{error:.1e}"


def quantised_answers(folder: Path) -> Iterator[Row]:
    """The root mean square of the logits' differences from the float model's, on the tokens that that chose."""
    ids = prompt(folder, FLOAT, 30)
    want = greedy(OnnxRuntime(folder / FLOAT), ids)
    tokens = want.argmax(axis=1).tolist()
    for model, peer in ((Q4, OnnxRuntime), (Q4_EXACT, OnnxRuntime), (PTE, ExecuTorch)):
        with served(folder / model) as ours:
            decoders: list[Decoder] = [ours, peer(folder / model)]
            errors = [np.sqrt(np.mean((greedy(decoder, ids, tokens) - want) ** 2)) for decoder in decoders]
        yield model, *(f"{error:.3f}" for error in errors)


SPEED = ("Work", "Peer", "xnnd, ms", "Peer, ms", "Times as fast")
PARTS: dict[str, tuple[Sequence[str], Callable[[Path], Iterator[Row]]]] = {
    "llama.cpp": (SPEED, against_llama_cpp),
    "4-bit": (SPEED, partial(against_onnx_runtime, {"SmolLM2 4-bit": Q4, "The same, without rounding": Q4_EXACT})),
    "float": (SPEED, partial(against_onnx_runtime, {"SmolLM2 float": FLOAT, "DistilGPT-2 float": OTHER_FAMILY})),
    "pte": (SPEED, against_executorch),
    "whisper": (SPEED, against_whispers),
    "memory": (("Model", "The whole daemon, MB", "ONNX Runtime's process", "Of that, its session"), memory),
    "float-answers": (("Model", "ONNX Runtime's tokens", "Largest error, of the peak"), float_answers),
    "quantised-answers": (("Model", "xnnd's error", "Its own runtime's"), quantised_answers),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/decoders", description=__doc__)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for part in arguments.parts or PARTS:
        heading, measure = PARTS[part]
        print(table(heading, list(measure(arguments.folder.resolve()))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

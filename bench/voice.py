"""The daemon and its Wyoming bridge against the three usual servers: voice.py FOLDER WAKE_PYTHON [ROUNDS]

All share one core, with one thread for inference each, and take turns on the same sentences. The status is 1 if ours
takes more than 0.6 of their memory, is slower to the transcript or to the first sound, or answers a wake word late.
"""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soxr
from support.daemon import Daemon
from support.wyoming_peer import EXAMPLE, Peer, Server, bridge, busy, sound_of, utterance, wake_answers
from wyoming.asr import Transcribe
from wyoming.tts import Synthesize
from wyoming.wake import Detect

SENTENCES = [
    "Turn on the kitchen light.",
    "Set a timer for twenty minutes, and then tell me what the weather will be.",
    "The front door is locked, and the heating is off.",
    "What time is it?",
    "It will be cloudy this afternoon, with some rain in the evening.",
    "Please play some music in the living room.",
]
# wyoming-piper has no option for its threads.
PIPER = """
import onnxruntime, runpy
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.SessionOptions = lambda: options
runpy.run_module("wyoming_piper", run_name="__main__")
"""


def resident_mib(pids: Sequence[int]) -> float:
    """Their resident memory together. A file that several of them map counts once."""
    private, files = 0, Counter[str]()
    for pid in pids:
        own = Counter[str]()
        text = Path(f"/proc/{pid}/smaps").read_text()
        for inode, rss, anonymous in re.findall(
            r"^\w+-\w+ \S+ \w+ (\S+ \d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", text, re.M | re.S
        ):
            private += int(anonymous)
            own[inode] += int(rss) - int(anonymous)
        files |= own
    return (private + files.total()) / 1024


def peak_mib(pids: Sequence[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) for pid in pids) / 1024


def to_first_sound(port: int, text: str) -> float:
    with Peer(port) as peer:
        start = time.perf_counter()
        peer.send(Synthesize(f"{text} Is there anything else?"))
        peer.until("audio-chunk")
        seconds = time.perf_counter() - start
        peer.until("audio-stop")
    return seconds


def to_transcript(port: int, pcm: bytes) -> float:
    """From the end of the sound, which has had time to arrive."""
    with Peer(port) as peer:
        *sound, stop = utterance(pcm)
        peer.send(Transcribe(language="en"), *sound)
        time.sleep(0.03)
        start = time.perf_counter()
        peer.send(stop)
        assert peer.until("transcript")[-1].data["text"].strip()
        return time.perf_counter() - start


def speech(port: int, text: str) -> bytes:
    with Peer(port) as peer:
        answers = peer.speak(text)
    sound = np.frombuffer(sound_of(answers), "<i2") // 2
    return np.pad(soxr.resample(sound, answers[0].data["rate"], 16000), 8000).tobytes()


def report(what: str, ours: Sequence[float], theirs: Sequence[float], target: float | None) -> bool:
    ratio = float(np.median(np.divide(ours, theirs)))
    print(f"| {what} | {np.median(ours):.0f} | {np.median(theirs):.0f} | {ratio:.2f} | {target or ''} |")
    return not target or ratio <= target


def main(folder: Path, wake_python: str, n_rounds: int) -> int:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    with ExitStack() as stack:
        start: Callable[..., Server] = lambda *command: stack.enter_context(Server(*command))  # noqa: E731
        daemon = Daemon((folder / "xnnd.json").read_bytes())
        for part in "openwakeword", "piper", "whisper":
            (daemon.dir / part).symlink_to(folder / part)
        stack.enter_context(daemon)
        ours = stack.enter_context(bridge(daemon.socket, *EXAMPLE))
        voice = next(folder.glob("piper/*.onnx"))
        piper = start(sys.executable, "-c", PIPER, "--voice", voice, "--data-dir", voice.parent)
        command = [
            sys.executable,
            "-m",
            "wyoming_faster_whisper",
            "--model",
            folder / "tiny-int8",
            "--data-dir",
            folder,
        ]
        command += ["--stt-library", "faster-whisper", "--language", "en", "--cpu-threads", "1"]
        whisper, greedy = start(*command), start(*command, "--beam-size", "1")
        wake = start(wake_python, "-m", "wyoming_openwakeword", "--preload-model", "hey_jarvis")
        sides = [daemon.pid, ours.pid], [piper.pid, whisper.pid, wake.pid]

        word, sounds = speech(ours.port, "Hey Jarvis."), [speech(piper.port, text) for text in SENTENCES]
        for server in ours, wake:  # each keeps listening, as to a microphone
            microphone = stack.enter_context(Peer(server.port))
            quiet = bytes(3 * 32000)  # wyoming-openwakeword says nothing about a stream's first two seconds
            microphone.send(Detect(), *utterance(quiet + word + quiet)[:-1])
            microphone.until("detection")
        for server in ours, whisper, greedy:
            to_transcript(server.port, sounds[0])
        spoken, written, memory = [], [], []
        for turn in range(n_rounds * len(SENTENCES)):
            text, pcm = SENTENCES[turn % len(SENTENCES)], sounds[turn % len(SENTENCES)]
            written.append([1000 * to_transcript(server.port, pcm) for server in (ours, whisper, greedy)])
            spoken.append([1000 * to_first_sound(server.port, text) for server in (ours, piper)])
            memory.append([resident_mib(pids) for pids in sides])
        peaks = [[peak_mib(pids)] for pids in sides]
        parts = [f"{resident_mib([pid]):.0f}" for pids in sides for pid in pids]
        with busy(ours.port, SENTENCES[1], sounds[1]):
            answers, n_detected = wake_answers(ours.port, word, 12)

    print("| | xnnd | The three servers | Ratio | Target |\n|---|---|---|---|---|")
    transcripts, sounds_ms, most = np.transpose(written), np.transpose(spoken), np.max(memory, axis=0)[:, None]
    met = [
        report("Memory after a request, at most, MiB", most[0], most[1], 0.6),
        report("The processes' peaks, added, MiB", peaks[0], peaks[1], None),
        report("To the transcript, ms", transcripts[0], transcripts[1], 1),
        report("The same, against `--beam-size 1`", transcripts[0], transcripts[2], 1),
        report("To the first sound, ms", sounds_ms[0], sounds_ms[1], 1),
    ]
    p50, p99 = 1000 * np.percentile(answers, [50, 99])
    print("\nMiB: the daemon {}, the bridge {}; Piper {}, faster-whisper {}, openWakeWord {}.".format(*parts))
    print(f"Wake word, with both busy: {n_detected} of 12 detected; p50 {p50:.1f} ms, p99 {p99:.1f} ms (target 50).")
    return int(not all(met) or n_detected < 12 or p99 >= 50)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 2))

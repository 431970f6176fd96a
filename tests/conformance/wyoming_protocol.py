"""The Wyoming bridge against the stock library's events, with tiny models whose answers are known."""

import json
import os
import signal
import socket
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from support.daemon import SOURCE, TIMEOUT, wait_until
from support.voice_models import HIGH, LOW, spoken, tokenizer_file, tone, voice, voice_config, voice_daemon
from support.wyoming_peer import Peer, bridge, sound_of, utterance
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice
from wyoming.wake import Detect

sys.path.insert(0, str(SOURCE / "client/python"))
from xnnd.wyoming import _piper, _server, _sound  # noqa: E402

ALL = "--wake up --wake down --asr encoder,decoder --tts solo --tts choir".split()


def pcm_of(samples, width=2, channels=1):
    whole = np.rint(np.repeat(samples, channels).astype("float64") * 2 ** (8 * width - 1)).astype("<i4")
    whole += 128 * (width == 1)
    return whole.view("u1").reshape(-1, 4)[:, :width].tobytes()


UP, DOWN, QUIET = (pcm_of(np.full(8000, level)) for level in (0.9, -0.9, 0.1))
SAYS_LOW = utterance(pcm_of(tone(LOW, 0.5)))


class Bridged(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.daemon = cls.enterClassContext(voice_daemon())
        cls.bridge = cls.enterClassContext(bridge(cls.daemon.socket, *ALL))

    def setUp(self):
        self.peer = self.enterContext(Peer(self.bridge.port))

    def answers(self, *messages):
        """All that these are answered with."""
        self.peer.send(*messages, Ping())
        found = []
        while not found or found[-1].type != "pong":
            found += self.peer.until("pong", "error")
        return found[:-1]

    def types(self, *messages):
        return [answer.type for answer in self.answers(*messages)]

    def hits(self, *messages):
        return [(a.data["name"], a.data["timestamp"]) if a.data else a.type for a in self.answers(*messages)]

    def assert_refused(self, cause, *messages):
        (answer,) = self.answers(*messages)
        self.assertEqual(answer.type, "error")
        self.assertIn(cause, answer.data["text"])

    def assert_all_works(self):
        self.assertEqual(self.hits(Detect(), *utterance(UP)), [("up", 240)])
        self.assertEqual(self.peer.transcribe(SAYS_LOW)["text"], "en: low")
        self.assertEqual(spoken(sound_of(self.peer.speak("Yes."))), [(0, "Yes.")])


class Services(Bridged):
    def test_describe(self):
        info = Info.from_event(*self.answers(Describe()))
        self.assertEqual([(word.name, word.phrase) for word in info.wake[0].models], [("up", "Up"), ("down", "Down")])
        self.assertEqual(info.asr[0].models[0].languages, ["de", "en"])
        solo, choir = info.tts[0].voices
        self.assertEqual((solo.name, solo.languages, solo.speakers), ("solo", ["en_US"], None))
        self.assertEqual([speaker.name for speaker in choir.speakers], ["alto", "tenor", "bass"])
        self.assertTrue(info.tts[0].supports_synthesize_streaming)

    def test_wake_words(self):
        self.assertEqual(self.hits(Detect(), *utterance(UP + DOWN)), [("up", 240), ("down", 720)])
        self.assertEqual(self.hits(Detect(["down"]), *utterance(UP)), ["not-detected"])
        self.assertEqual(self.hits(*utterance(QUIET + DOWN)), [("down", 720)])
        self.assertEqual(self.hits(AudioChunk(16000, 2, 1, DOWN, timestamp=5000)), [("down", 5240)])
        self.assertEqual(self.types(Detect(["up", "left"]), *utterance(UP)), ["error", "detection"])

    def test_a_language_lasts_for_one_utterance(self):
        self.assertEqual(self.peer.transcribe(SAYS_LOW, language="de"), {"text": "de: low", "language": "de"})
        self.assertEqual([answer.data["text"] for answer in self.answers(*SAYS_LOW)], ["en: low"])
        self.assertEqual(self.peer.transcribe(utterance(b""))["text"], "")

    def test_sound_without_a_request_is_for_both(self):
        self.assertEqual(self.types(*SAYS_LOW), ["not-detected", "transcript"])
        self.assertEqual(self.types(Event("select-program", {"name": "whisper"}), *SAYS_LOW), ["transcript"])

    def test_any_format(self):
        for rate, width, channels in (8000, 1, 1), (16000, 3, 2), (22050, 2, 1), (44100, 4, 2), (48000, 2, 6):
            pcm = pcm_of(tone(HIGH, 1, rate), width, channels)
            sound = utterance(pcm, rate, width, channels, size=1001)  # which ends within frames
            self.assertEqual(self.peer.transcribe(sound)["text"], "de: grün")
            converter = _sound.Converter()
            pieces = [piece for c in sound[1:-1] for piece in converter.convert((rate, width, channels), c.audio)]
            heard = np.concatenate([*pieces, *converter.flush()])
            np.testing.assert_allclose(heard[200:-200], tone(HIGH, 1)[200:-200], atol=0.01 if width == 1 else 0.001)
            loud = pcm_of(np.full(rate // 2, 0.8), width, channels)
            self.assertEqual(self.hits(Detect(), *utterance(loud, rate, width, channels)), [("up", 240)])

    def test_voices_and_speakers(self):
        for wanted, rate, speaker in [
            (None, 22050, 0),
            (SynthesizeVoice("choir", speaker="bass"), 16000, 2),
            (SynthesizeVoice(language="de-AT"), 16000, 0),
        ]:
            answers = self.peer.speak("One. Two!", voice=wanted)
            self.assertEqual((answers[0].type, answers[0].data["rate"]), ("audio-start", rate))
            self.assertEqual(spoken(sound_of(answers)), [(speaker, "One."), (speaker, "Two!")])
        self.assertEqual(self.types(Synthesize(" ")), ["audio-start", "audio-stop"])

    def test_a_streamed_sentence_is_spoken_as_soon_as_it_ends(self):
        self.assertEqual(self.answers(SynthesizeStart(), SynthesizeChunk("The fir")), [])
        self.assertEqual(spoken(sound_of(self.answers(SynthesizeChunk("st. The sec")))), [(0, "The first.")])
        rest = self.answers(SynthesizeChunk("ond."), Synthesize("The first. The second."), SynthesizeStop())
        self.assertEqual(spoken(sound_of(rest)), [(0, "The second.")])
        self.assertEqual([answer.type for answer in rest], ["audio-chunk", "audio-stop", "synthesize-stopped"])
        self.assert_all_works()

    def test_several_peers_get_their_own_answers(self):
        def talk(number):
            with Peer(self.bridge.port) as peer:
                for _ in range(5):
                    self.assertEqual(spoken(sound_of(peer.speak(f"Peer {number}"))), [(0, f"Peer {number}")])
                    language = ("en", "de")[number % 2]
                    self.assertEqual(peer.transcribe(SAYS_LOW, language=language)["text"], f"{language}: low")

        self.peer.socket.sendall(b'{"type": "audio-chunk", "payload_length": 100}\nand it stalls')
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(talk, range(8)))

    def test_it_loads_no_other_runtime_and_no_espeak_for_a_voice_without(self):
        self.assert_all_works()
        with open(f"/proc/{self.bridge.pid}/maps") as maps:
            self.assertNotRegex(maps.read(), "onnxruntime|espeak")


class Faults(Bridged):
    def tearDown(self):
        self.assert_all_works()
        self.assertNotIn("Traceback", self.bridge.log())

    def test_bad_events(self):
        for cause, *messages in [
            ('"text" is missing', Event("synthesize")),
            ('"voice" must be an object', Event("synthesize", {"text": "a", "voice": "solo"})),
            ("no such voice", Synthesize("a", SynthesizeVoice("other"))),
            ("no such voice", Synthesize("a", SynthesizeVoice(language="fr"))),
            ("no speaker", Synthesize("a", SynthesizeVoice("choir", speaker="soprano"))),
            ("SSML", Event("synthesize", {"text": "<speak/>", "text_format": "ssml"})),
            ("characters", Synthesize("a" * 100001)),
            ("synthesize-start", SynthesizeChunk("a")),
            ("'fr'", Transcribe(language="fr"), *SAYS_LOW),
            ("no such model", Transcribe("other"), *SAYS_LOW),
            ("no such wake word", Event("detect", {"names": [{}]}), *SAYS_LOW),
            ('"rate" must be from', AudioStart(0, 2, 1)),
            ('"width" must be from', AudioChunk(16000, 5, 1, b"12345")),
            ('"channels" is missing', Event("audio-chunk", {"rate": 16000, "width": 2})),
            ("may have", AudioChunk(16000, 2, 1, bytes(17 << 20))),
        ]:
            with self.subTest(cause):
                self.assert_refused(cause, *messages)
        self.assertEqual(self.answers(Event("unheard-of", {"a": 1}, b"b")), [])

    def test_bad_lines(self):
        for line in b"GET / HTTP/1.1", b'{"type": "transcribe", "data": {"language": "\\ud800"}}', b"x" * 3_000_000:
            self.peer.socket.sendall(line + b"\n")
            self.assertEqual(self.types(), ["error"])

    def test_an_oversized_event_is_refused_before_it_has_come(self):
        with Peer(self.bridge.port) as peer:
            peer.socket.sendall(b'{"type": "audio-chunk", "payload_length": 1000000000000}\n')
            self.assertEqual(peer.until("error")[0].data["code"], "Limit")

    def test_a_peer_that_waits_on_after_an_error_is_let_go(self):
        self.assert_refused("no such voice", Synthesize("a", SynthesizeVoice("other")))  # this one goes on, and stays
        with Peer(self.bridge.port) as listener, Peer(self.bridge.port) as speaker:
            listener.send(Transcribe(language="fr"), *SAYS_LOW)
            speaker.send(Synthesize("a", SynthesizeVoice("other")))
            for peer in listener, speaker:
                peer.until("error")
                self.assertEqual(peer.socket.recv(1), b"")

    def test_a_streamed_text_that_was_refused_is_not_spoken(self):
        messages = SynthesizeStart(SynthesizeVoice("other")), SynthesizeChunk("A. B"), Synthesize("A. B")
        self.assertEqual(self.types(*messages, SynthesizeStop()), ["error", "synthesize-stopped"])

    def test_peers_past_the_limit_are_told_and_those_that_leave_hold_nothing(self):
        def n_threads():
            return len(os.listdir(f"/proc/{self.bridge.pid}/task"))

        self.answers()
        before = n_threads()
        with ExitStack() as stack:
            peers = [stack.enter_context(Peer(self.bridge.port)) for _ in range(_server.MAX_PEERS)]
            self.assertIn("peers already", peers[-1].until("error")[0].data["text"])
            peers[0].send(Detect(), AudioChunk(16000, 2, 1, UP))
            peers[0].until("detection")
            peers[1].send(Synthesize("And so on. " * 1000))
        wait_until(lambda: n_threads() <= before and not self.daemon.json("stats")["models"]["up"]["streams"])


class Restarts(Bridged):
    def test_peers_go_on_after_the_daemon_is_killed(self):
        self.assert_all_works()
        self.assertEqual(self.hits(Detect(), AudioChunk(16000, 2, 1, UP[:5120])), [])
        self.daemon.stop(signal.SIGKILL)
        self.peer.send(AudioChunk(16000, 2, 1, UP[:2560]))
        self.daemon.start()
        self.assertEqual(self.hits(), [("up", 240)])
        self.assert_all_works()

    def test_a_microphone_is_told_once_of_a_long_absence(self):
        self.daemon.stop()
        self.assert_refused("no daemon", Detect(), *utterance(QUIET * 10)[:-1])
        self.daemon.start()
        self.assertEqual(self.types(AudioChunk(16000, 2, 1, UP), AudioStop()), ["detection"])

    def test_describe_does_not_wait_for_the_daemon(self):
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            self.peer.send(Synthesize("Wait."))
            with Peer(self.bridge.port) as other:
                other.send(Describe())
                self.assertTrue(other.until("info")[0].data["tts"])
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)
        self.peer.until("audio-stop")

    def test_it_may_start_before_the_daemon(self):
        self.daemon.stop()
        with bridge(self.daemon.socket, *ALL) as early, Peer(early.port) as peer:
            peer.send(Describe())
            self.assertIn("no daemon", peer.until("info", "error")[0].data.get("text", "a partial list"))
            peer.send(Describe())
            self.daemon.start()
            info = Info.from_event(*peer.until("info"))
            self.assertEqual((len(info.wake[0].models), len(info.asr), len(info.tts[0].voices)), (2, 1, 2))

    def test_a_reloaded_voice_brings_its_config(self):
        self.daemon.write("choir.onnx", voice(False))
        self.daemon.write("choir.onnx.json", voice_config(rate=8000))
        self.daemon.ctl("reload")
        self.assertEqual(self.peer.speak("a", voice=SynthesizeVoice("choir"))[0].data["rate"], 8000)


class Command(Bridged):
    def start(self, *options):
        command = [sys.executable, "-B", "-m", "xnnd.wyoming", "--socket", self.daemon.socket, *options]
        process = subprocess.Popen(command, cwd=SOURCE / "client/python", stderr=subprocess.PIPE, text=True)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def test_mistakes_are_named_at_the_start(self):
        for cause, *options in [
            ("at least one",),
            ("ENCODER,DECODER", "--asr", "encoder"),
            ('no model "left"', "--wake", "left"),
            ("up.onnx.json", "--tts", "up"),
            ("'xx'", "--asr", "encoder,decoder", "--language", "xx"),
            ("tcp://HOST:PORT", "--tts", "solo", "--uri", "localhost"),
            ("in use", "--tts", "solo", "--uri", f"tcp://127.0.0.1:{self.bridge.port}"),
        ]:
            process = self.start(*options)
            self.assertIn(cause, process.stderr.read())
            self.assertNotEqual(process.wait(), 0)

    def test_another_tokenizer_is_refused(self):
        self.addCleanup(os.unlink, self.daemon.dir / "onnx/tokenizer.json")
        for contents in b"", b"{}", tokenizer_file(40).replace(b"transcribe", b"other"):
            self.daemon.write("onnx/tokenizer.json", contents)
            self.assertIn("onnx/tokenizer.json is not Whisper's", self.start("--asr", "encoder,decoder").stderr.read())

    def test_without_a_host_it_listens_on_loopback(self):
        process = self.start("--tts", "solo", "--uri", "tcp://:0")
        self.assertIn("listening on tcp://127.0.0.1:", process.stderr.readline())
        process.terminate()
        self.assertEqual(process.wait(TIMEOUT), 0)

    def test_a_unix_socket_that_was_left_is_taken_over(self):
        path = str(self.daemon.dir / "wyoming")
        socket.create_server(path, family=socket.AF_UNIX).close()
        self.assertIn("listening", self.start("--tts", "solo", "--uri", f"unix://{path}").stderr.readline())
        self.assertIn("in use", self.start("--tts", "solo", "--uri", f"unix://{path}").stderr.read())
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)
            client.sendall(b'{"type": "ping"}\n')
            self.assertEqual(json.loads(client.makefile().readline())["type"], "pong")

    def test_phonemes_keep_their_marks(self):
        config = voice_config(phoneme_type="espeak", espeak={"voice": "en-us"})
        english = _piper.Voice(self.daemon.write("english.onnx.json", config).with_suffix(""))
        for text, phonemes in [
            ('Yes, "no"? Two; ten', ["jˈɛs, nˈoʊ?", "tˈuː; tˈɛn."]),
            ("Say [[ bˈæt ]], 2.2!", ["sˈeɪ bˈæt, tˈuː pɔɪnt tˈuː!"]),
            ("No\0ten\ud800", ["nˈoʊ tˈɛn."]),
            ("...", []),
        ]:
            self.assertEqual(english.sentences(text), phonemes)


if __name__ == "__main__":
    unittest.main()

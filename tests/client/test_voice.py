"""The parts of the Wyoming bridge that need only numpy, and examples/voice. tests/conformance tries the server."""

import io
import json
import os
import subprocess
import sys
import unittest
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from support import voice_models as models
from support.daemon import BUILD, SOURCE, run
from support.voice_models import DRONE, HIGH, HISS, LOW, silence, spoken, tone, voice_config, voice_daemon

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd  # noqa: E402
from xnnd.wyoming import _framing, _mel, _piper, _tokens, _vocabulary, _wake, _whisper  # noqa: E402


def level(value, seconds):
    return silence(seconds) + np.float32(value)


class Framing(unittest.TestCase):
    PING = b'{"type": "ping"}\n'

    def test_data_may_be_in_either_place(self):
        line = b'{"type": "a", "data": {"x": 1, "y": 1}, "data_length": 8, "payload_length": 2}\r\n'
        reader = _framing.Reader(io.BytesIO(line + b'{"y": 2}ab\n' + self.PING))
        self.assertEqual(reader.read(), ("a", {"x": 1, "y": 2}, b"ab"))
        self.assertEqual(reader.read(), ("ping", {}, b""))
        self.assertRaises(EOFError, reader.read)

    def test_the_event_after_a_refused_one_is_read(self):
        large = _framing.MAX_PAYLOAD + 1
        for bad, cause in [
            (b"hello\n", "not JSON"),
            (b"\xff\xfe\n", "UTF-8"),
            (b"[1]\n", "not a JSON object"),
            (b"[" * 100000 + b"\n", "not JSON"),
            (b'{"payload_length": 1}\nx', '"type" is missing'),
            (b'{"type": 1}\n', "must be a string"),
            (b'{"type": "a", "data": []}\n', "must be an object"),
            (b'{"type": "a", "data_length": -1}\n', "negative"),
            (b'{"type": "a", "data_length": true}\n', "whole number"),
            (b'{"type": "a", "data_length": 1, "payload_length": 2}\n{ab', "data is not JSON"),
            (b'{"type": "a", "payload_length": %d}\n' % large + bytes(large), "may have"),
            (b"x" * 3 * _framing.MAX_JSON + b"\n", "may have"),
        ]:
            with self.subTest(bad[:60]):
                reader = _framing.Reader(io.BytesIO(bad + self.PING))
                self.assertRaisesRegex(xnnd.Error, cause, reader.read)
                self.assertEqual(reader.read()[0], "ping")

    def test_an_event_that_is_cut_short_ends_the_connection(self):
        whole = b'{"type": "a", "data_length": 2, "payload_length": 2}\n{}ab'
        for length in range(len(whole)):
            self.assertRaises(EOFError, _framing.Reader(io.BytesIO(whole[:length])).read)


class Features(unittest.TestCase):
    def test_they_are_those_of_the_whole_padded_window(self):
        hertz = np.arange(201) * 40.0
        for n_samples, n_bands in (1, 80), (20011, 80), (479900, 128), (480000, 80):
            samples = np.random.default_rng(1).normal(0, 0.1, n_samples).astype("float32")
            mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), n_bands + 2)
            edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
            triangles = [edges[i : i + 3] for i in range(n_bands)]
            bank = np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])
            signal = np.pad(np.pad(samples, (0, 480000 - n_samples)), 200, "reflect")
            frames = signal[np.arange(3000)[:, None] * 160 + np.arange(400)] * np.sin(np.arange(400) * np.pi / 400) ** 2
            logs = np.log10(np.maximum(bank @ np.abs(np.fft.rfft(frames)).T ** 2, 1e-10))
            assert_allclose(_mel.log_mel(samples, n_bands)[0], (np.maximum(logs, logs.max() - 8) + 4) / 4, atol=1e-4)


class Served(unittest.TestCase):
    END = 40  # the first special token

    @classmethod
    def setUpClass(cls):
        cls.daemon = cls.enterClassContext(voice_daemon(cls.END))
        cls.client = cls.enterClassContext(xnnd.Client(cls.daemon.socket, 60))
        cls.words = _vocabulary.Vocabulary(models.Tokenizer(cls.END))

    def transcribe(self, *sounds, language=None):
        transcription = _whisper.Transcription(self.client, "encoder", "decoder", self.words, language)
        for sound in sounds:
            transcription.hear(sound)
        return transcription.finish(), transcription.language


class Whisper(Served):
    def test_the_language_is_detected_or_as_asked(self):
        self.assertEqual(self.transcribe(tone(LOW, 1)), ("en: low", "en"))
        self.assertEqual(self.transcribe(tone(HIGH, 1), language="auto"), ("de: grün", "de"))
        self.assertEqual(self.transcribe(tone(LOW, 1), language="de-CH"), ("de: low", "de"))
        self.assertRaisesRegex(xnnd.Invalid, "'fr'; it has en, de", self.transcribe, language="fr")

    def test_no_speech_gives_no_text(self):
        for sounds in [], [silence(40)], [level(0.2, 1)], [tone(HISS, 1)]:
            self.assertEqual(self.transcribe(*sounds), ("", None))

    def test_a_long_utterance_is_cut_in_its_pauses_and_keeps_its_language(self):
        # Each tone is louder than the last, and would take a window over if a part of it came in.
        sounds = tone(LOW, 24, peak=0.01), silence(0.4), tone(HIGH, 22, peak=0.1), silence(0.4), tone(LOW, 15, peak=0.9)
        expected = "en: low en: grün en: low", "en"
        self.assertEqual(self.transcribe(*sounds), expected)
        self.assertEqual(self.transcribe(np.concatenate(sounds)), expected)

    def test_what_whisper_leaves_of_a_window_is_read_again(self):
        for seconds, n_words in (12.1, 1), (13, 2), (25, 3):
            self.assertEqual(self.transcribe(tone(HIGH, seconds))[0].split(), ["de:", "grün"] * n_words)

    def test_times_come_in_pairs_and_go_forward(self):
        def allowed(*tokens, time_logit=-20):
            logits = np.zeros(zero + 1501, "float32")
            logits[zero:] = time_logit
            _tokens.rule_out(logits, self.words, list(tokens))
            return np.flatnonzero(np.isfinite(logits)).tolist()

        zero, end = self.words.first_time, self.words.end
        text = [token for token in range(end + 1) if token != models.WORDS.index(b" [")]
        self.assertEqual(allowed(), [*range(zero, zero + 51)])
        self.assertEqual(allowed(zero + 5), text)
        self.assertEqual(allowed(zero + 5, 0), [*text, *range(zero + 6, zero + 1501)])
        self.assertEqual(allowed(zero + 5, 0, time_logit=-5), [*range(zero + 6, zero + 1501)])
        self.assertEqual(allowed(zero + 5, 0, zero + 9), [end, *range(zero + 9, zero + 1501)])
        self.assertEqual(allowed(zero + 5, 0, zero + 9, zero + 9), text)

    def test_a_doubtful_first_word_gives_way_to_a_likelier_text(self):
        words, (low, you, on) = self.words, map(models.WORDS.index, (b" low", b" you", b" on"))
        zero = words.first_time
        after = {zero: {you: 30, low: 29.9}, you: dict.fromkeys([low, on, words.end], 30) | {words.end: 30.1}}

        def step(input_ids, **_):
            logits = np.zeros(zero + 1501, "float32")
            for token, logit in after.get(input_ids[0, -1], {zero: 30, words.end: 40}).items():
                logits[token] = logit
            return {"logits": logits}

        client = mock.MagicMock(describe=self.client.describe, infer=self.client.infer)
        client.stream.return_value.__enter__.return_value.step = step
        transcription = _whisper.Transcription(client, "encoder", "decoder", words, "en")
        transcription.hear(tone(LOW, 1))
        self.assertEqual(transcription.finish(), "low")

    def test_a_word_that_goes_round_is_tried_again(self):
        self.assertLess(len(self.transcribe(tone(DRONE, 0.5))[0].split()), 20)

    def test_a_window_that_failed_fails_the_utterance(self):
        transcription = _whisper.Transcription(self.client, "absent", "decoder", self.words, None)
        transcription.hear(np.concatenate([tone(LOW, 25), silence(6)]))
        self.assertRaises(xnnd.NotFound, transcription.finish)


class EnglishWhisper(Served):
    END = _vocabulary.ENGLISH_END

    def test_its_prompt_has_no_language(self):
        self.assertEqual(self.transcribe(tone(HIGH, 1)), ("bare: grün", "en"))
        self.assertEqual(self.transcribe(tone(LOW, 1), language="en_US"), ("bare: low", "en"))
        self.assertRaisesRegex(xnnd.Invalid, "it has en$", self.transcribe, language="de")


class WakeWord(Served):
    def listener(self, model="up"):
        listener = _wake.Listener(self.client, model, 0.5)
        self.addCleanup(listener.close)
        return listener

    def test_a_hit_is_followed_by_a_rest_whatever_the_chunks(self):
        sound = np.concatenate([level(0.4, 0.8), level(0.9, 2.5), silence(3)])
        for size in 333, 1280, len(sound):
            listener = self.listener()
            hits = [hit for start in range(0, len(sound), size) for hit in listener.hear(sound[start : start + size])]
            self.assertEqual(hits, [1040, 3040])

    def test_the_last_part_of_a_block_is_heard(self):
        listener = self.listener()
        self.assertEqual(list(listener.hear(level(0.9, 0.17))), [])
        self.assertEqual(list(listener.finish()), [240])

    def test_a_word_is_heard_across_a_restart(self):
        listener = self.listener()
        self.assertEqual(list(listener.hear(level(0.9, 0.16))), [])
        self.daemon.stop()
        self.daemon.start()
        self.assertEqual(list(listener.hear(level(0.9, 0.08))), [240])

    def test_a_model_that_is_no_wake_word_is_refused(self):
        self.daemon.ctl("load", "down", self.daemon.write("classes.onnx", models.largest([1, 3840], [0])))
        self.assertRaisesRegex(xnnd.Invalid, "1280 numbers", list, self.listener("down").hear(silence(1)))
        self.assertRaisesRegex(xnnd.Invalid, '"audio" settings', list, self.listener("solo").hear(silence(1)))


class Piper(Served):
    def voice(self, **config):
        return _piper.Voice(self.daemon.write("other.onnx.json", voice_config(**config)).with_suffix(""))

    def test_speakers_go_by_name_or_number(self):
        voice = _piper.Voice(self.daemon.dir / "choir.onnx")
        for name, number in (None, 0), ("bass", 2), ("1", 1):
            (pcm,) = voice.speak(self.client, "choir", "Ja\n schön", voice.speaker(name))
            self.assertEqual(spoken(pcm), [(number, "Ja scho\u0308n")])
        self.assertRaisesRegex(xnnd.Invalid, "no speaker '3'", voice.speaker, "3")

    def test_a_long_sentence_is_parted_and_loses_nothing(self):
        for text, separator in ("one two, " * 99 + "end", " "), ("three " * 200 + "end", " "), ("x" * 900, ""):
            parts = [part for pcm in self.voice().speak(self.client, "solo", text, None) for _, part in spoken(pcm)]
            self.assertEqual(separator.join(parts), text)
            self.assertLessEqual(max(map(len, parts)), _piper.MAX_PHONEMES)
            self.assertEqual(parts[0].endswith(","), "," in text)

    def test_clusters_are_one_phoneme_and_unknown_ones_are_left_out(self):
        ids = {"_": [0], "^": [1], "$": [2], "a": [3], "i": [4], "ai": [5]}
        voice = self.voice(phoneme_id_map=ids, vowel_clusters=[["a", "i"]])
        self.assertEqual(voice.ids("i?aia"), [1, 0, 4, 0, 5, 0, 3, 0, 2])

    def test_a_voice_that_cannot_be_spoken_is_refused(self):
        self.assertRaisesRegex(xnnd.Invalid, "'pinyin' is not supported", self.voice, phoneme_type="pinyin")
        self.assertRaisesRegex(xnnd.Invalid, "not a Piper voice", self.voice, phoneme_id_map={})


class Prepare(Served):
    def prepare(self, word):
        folder = self.daemon.dir
        command = [sys.executable, SOURCE / "examples/voice/prepare.py", folder / "made", "--wake", folder / word]
        command += ["--whisper", folder, "--voice", folder / "choir.onnx", "--threads", "3"]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": str(BUILD)})

    def test_it_takes_models_from_a_folder_and_keeps_an_edited_config(self):
        made = self.daemon.dir / "made"
        self.assertIn("there is no", self.prepare("computer.onnx").stderr)
        self.assertFalse(made.exists())
        self.daemon.write("computer.onnx", models.largest([1, 22, 96], [1, 2]))
        for name in "melspectrogram", "embedding_model":
            self.daemon.write(f"{name}.tflite", name.encode())
        self.daemon.write("encoder_model.onnx", models.encoder())
        self.daemon.write("onnx/decoder_model_merged.onnx", models.decoder(40))
        self.daemon.write("made/xnnd.json", b"edited")
        done = self.prepare("computer.onnx")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual((made / "xnnd.json.1").read_text(), "edited")
        lines = [line for line in (made / "xnnd.json").read_text().splitlines() if "//" not in line]
        served = json.loads("".join(lines))["models"]
        self.assertEqual(list(served), ["computer", "whisper", "whisper-encoder", "choir"])
        self.assertEqual(served["choir"]["threads"], 3)
        self.assertEqual(served["computer"]["pipeline"][-2], {"window": {"length": 22}})
        stages = [stage for entry in served.values() for stage in entry.get("pipeline", [entry]) if "path" in stage]
        self.assertEqual([(made / stage["path"]).is_file() for stage in stages], [True] * 6)
        run("xnnd", "--inspect", "--config", made / "xnnd.json", "whisper-encoder")
        unit = (made / "xnnd-wyoming.service").read_text()
        self.assertIn("--wake computer --asr whisper-encoder,whisper --tts choir", unit)
        self.assertIn(f'"{made}/xnnd.json"', (made / "voice.conf").read_text())


if __name__ == "__main__":
    unittest.main()

"""Pipelines through the daemon, as streams and as requests, against numpy."""

import json
import os
import sys
import unittest
from contextlib import ExitStack

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support import amp_models
from support.daemon import SOURCE, Daemon, run
from support.onnx_writer import affine, identity, model, node
from support.probe import Probe
from support.stream_models import FILES, echoed

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd

RANDOM = np.random.default_rng(1)
HOP, SIZE, BINS = 8, 32, 17
AUDIO = {"rate": 16000, "block": HOP}
SIGNAL = RANDOM.uniform(-1, 1, 40 * HOP).astype("float32")
SINE = np.sin(np.pi * np.arange(SIZE) / SIZE)
WINDOWS = {
    "hann": SINE**2,
    "sqrt_hann": SINE,
    "hamming": 0.54 - 0.46 * np.cos(2 * np.pi * np.arange(SIZE) / SIZE),
    "vorbis": np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(SIZE) + 0.5) / SIZE) ** 2),
    "none": np.ones(SIZE),
}
STFT = {"stft": {"size": SIZE, "window": "sqrt_hann"}}
TAPS = [RANDOM.standard_normal(shape).astype("float32") / 4 for shape in [(5, 1, 3, 4), (3, 5, 4, 1)]]


def smoother(shape):
    """y = tanh(x + before / 2), which is also the next `before`."""
    nodes = [node("Mul", ["before", "half"], ["a"]), node("Add", ["x", "a"], ["b"]), node("Tanh", ["b"], ["y"])]
    kind = ("float32", shape)
    nodes.append(node("Identity", ["y"], ["after"]))
    return model(nodes, {"x": kind, "before": kind}, {"y": kind, "after": kind}, {"half": np.float32(0.5)})


def smoothed(rows):
    out = [0]
    for row in rows:
        out.append(np.tanh(row + out[-1] / 2))
    return np.array(out[1:])


def embedder():
    """From 12 frames of 4 features to 6 numbers, by convolutions and a pool along time."""
    nodes = [
        node("Conv", ["x", "w0"], ["a"]),
        node("Tanh", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[2, 1], strides=[2, 1]),
        node("Conv", ["c", "w1"], ["d"]),
        node("Flatten", ["d"], ["y"]),
    ]
    return model(
        nodes, {"x": ("float32", ["n", 1, 12, 4])}, {"y": ("float32", ["n", 6])}, {"w0": TAPS[0], "w1": TAPS[1]}
    )


def embedded(frames):
    hidden = np.tanh(np.einsum("tfk,ckf->ct", sliding_window_view(frames, 3, axis=0), TAPS[0][:, 0]))
    pooled = hidden.reshape(5, -1, 2).max(2)
    return np.einsum("ctk,ock->ot", sliding_window_view(pooled, 4, axis=1), TAPS[1][..., 0]).ravel()


def two_results():
    kind = ("float32", [1, 4])
    return model([node("Neg", ["x"], ["p"]), node("Abs", ["x"], ["q"])], {"x": kind}, {"p": kind, "q": kind})


def difference():
    kind = ("float32", [1, 4])
    return model([node("Sub", ["q", "p"], ["y"])], {"q": kind, "p": kind}, {"y": kind})


def positives():
    """Where its input is above 0, so the size of its result follows from the data."""
    nodes = [node("Relu", ["x"], ["a"]), node("NonZero", ["a"], ["y"])]
    return model(nodes, {"x": ("float32", [4])}, {"y": ("int64", [1, "n"])})


def frames_of(signal, size=SIZE, hop=HOP):
    return sliding_window_view(np.pad(signal.astype("float64"), (size - hop, 0)), size)[::hop]


def spectra(signal, window="sqrt_hann", points=SIZE):
    return np.fft.rfft(frames_of(signal) * WINDOWS[window], points)


def parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


def overlapped(frames, hop=HOP):
    out = np.zeros(len(frames) * hop + frames.shape[1])
    for i, frame in enumerate(frames):
        out[i * hop : i * hop + len(frame)] += frame
    return out[: len(frames) * hop]


def synthesised(spectrum):
    return overlapped(np.fft.irfft(spectrum) * SINE / 2)


def late(signal, latency):
    return np.pad(signal, (latency, 0))[: len(signal)]


def mel_filters(edges_hz, points=SIZE):
    hz = np.fft.rfftfreq(points, 1 / 16000)
    return np.array([np.interp(hz, edges_hz[i : i + 3], [0, 1, 0]) for i in range(len(edges_hz) - 2)])


def stateful(name):
    return {"path": name, "state": {"after": "before"}}


def audio(*stages, **more):
    return {"audio": AUDIO | more, "pipeline": list(stages)}


AMP, PLAY_AMP = amp_models.lstm(sample_rate=16000)
MORE_FILES = {
    "amp.nam": amp_models.encode(AMP),
    "spectrum.onnx": smoother([1, BINS, 1, 2]),
    "bins.onnx": smoother([1, 1, BINS]),
    "frame.onnx": smoother([1, 1, SIZE]),
    "embedder.onnx": embedder(),
    "two.onnx": two_results(),
    "difference.onnx": difference(),
    "positives.onnx": positives(),
    "counts.onnx": identity(("int64", [1, 4])),
    "quantized.tflite": (SOURCE / "tests/data/tflite/depthwise-i1.tflite").read_bytes(),
}
ECHO = {"path": "echo.onnx", "controls": {"gain": 2}}
FEATURES = [{"stft": {"size": SIZE, "hop": HOP // 2}}, {"mel": {"bands": 4}}, {"log": {"offset": 0.5}}]
MODELS = {
    "spectral": audio(STFT, stateful("spectrum.onnx"), {"istft": {}}),
    "halves": audio(
        {"stft": {"size": SIZE, "window": "none"}},
        {"magnitude": {}},
        stateful("bins.onnx"),
        {"mask": {}},
        {"ifft": {}},
        stateful("frame.onnx"),
        {"overlap_add": {}},
    ),
    "complex mask": audio(STFT, stateful("spectrum.onnx"), {"mask": {}}, {"istft": {}}),
    "two frames": audio(
        {"stft": STFT["stft"] | {"hop": HOP}}, {"magnitude": {"power": 0.5}}, {"mask": {}}, {"istft": {}}, block=2 * HOP
    ),
    "uneven": audio({"stft": {"size": 20, "points": 32}}, {"istft": {}}),
    "spectra": audio({"stft": STFT["stft"] | {"points": 64}}),
    "htk": audio(STFT, {"magnitude": {}}, {"mel": {"bands": 5, "low": 100, "high": 7000}}, {"log": {"base": 10}}),
    "slaney": audio(STFT, {"mel": {"bands": 3, "scale": "slaney", "normalize": True}}),
    "wake": audio(*FEATURES, {"window": {"length": 12}}, {"path": "embedder.onnx"}, {"window": {"length": 3}}),
    "cold": audio(*FEATURES, {"window": {"length": 12, "start": "zeros"}}, {"path": "embedder.onnx"}),
    "frames": audio({"window": {"length": SIZE}}, stateful("frame.onnx"), {"overlap_add": {"size": SIZE}}),
    "echoes": audio({"scale": {"multiply": 3}}, ECHO, ECHO | {"audio": {"history": 3, "latency": 5}}, latency=2),
    "echo window": audio(ECHO, {"window": {"length": 2 * HOP, "axis": -1}}, history=3),
    "amp": audio({"scale": {"multiply": 0.5}}, {"path": "amp.nam"}, STFT, {"istft": {}}),
    "peaks": audio({"stft": {"size": 256}}, {"magnitude": {}}, {"mel": {"bands": 1}}, block=256),
    "stereo": audio(STFT, {"istft": {}}, channels=2) | {"realtime": {}},
    "whole clip": {"pipeline": [{"stft": STFT["stft"] | {"hop": HOP}}, {"mel": {"bands": 3, "rate": 16000}}]},
    "picture": {
        "pipeline": [
            {"scale": {"multiply": [1, 2, 3, 4], "add": 1}},
            {"path": "affine.onnx"},
            {"transpose": {"axes": [1, 0]}},
        ]
    },
    "by name": {"pipeline": [{"path": "two.onnx"}, {"path": "difference.onnx"}]},
    "chosen": {"pipeline": [{"path": "two.onnx", "output": "q"}, {"path": "difference.onnx", "input": "p"}]},
    "positions": {"pipeline": [{"path": "affine.onnx"}, {"path": "positives.onnx"}, {"scale": {"add": 0.5}}]},
    "quantized": {"path": "quantized.tflite"},
    "around quantized": {"pipeline": [{"scale": {}}, {"path": "quantized.tflite"}, {"scale": {}}]},
} | {name: audio({"stft": {"size": SIZE, "window": name}}, {"istft": {}}) for name in WINDOWS}


class Pipelines(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        cls.daemon = stack.enter_context(Daemon({"workers": 1, "models": MODELS}, FILES | MORE_FILES))
        cls.client = stack.enter_context(xnnd.Client(str(cls.daemon.socket)))

    def check(self, name, want, latency=0, atol=2e-5):
        """As a stream, again after a reset, and as one request."""
        info = self.daemon.json("info", name)
        self.assertEqual(info["audio"]["latency"], latency)
        with self.client.stream(name) as stream:
            blocks = SIGNAL.reshape(-1, *stream.inputs[0].shape)
            for _ in range(2):
                got = np.array([stream.step(block)[0] for block in blocks])
                assert_allclose(got.ravel(), want.ravel(), atol=atol)
                stream.reset()
        (whole,) = self.daemon.infer(name, SIGNAL.reshape(*blocks.shape[1:-1], -1))
        assert_allclose(whole.ravel(), want.ravel(), atol=atol)
        return info, whole.shape

    def test_a_transform_and_its_inverse_only_delay(self):
        for name in WINDOWS:
            with self.subTest(name):
                self.check(name, late(SIGNAL, SIZE - HOP), SIZE - HOP)
        self.check("uneven", late(SIGNAL, 12), 12)

    def test_a_request_of_any_length_gives_a_signal_as_long(self):
        for length in 1, HOP, 5 * HOP + 3:
            (got,) = self.daemon.infer("hann", SIGNAL[None, :length])
            assert_allclose(got, late(SIGNAL[:length], SIZE - HOP)[None], atol=1e-5)

    def test_a_long_request_carries_the_state_through_all_its_blocks(self):
        signal = np.tile(SIGNAL, 60)
        cleaned = smoothed(parts(spectra(signal)))
        assert_allclose(self.daemon.infer("spectral", signal[None])[0][0], synthesised(cleaned @ [1, 1j]), atol=2e-5)

    def test_a_model_with_state_between_the_transforms(self):
        cleaned = smoothed(parts(spectra(SIGNAL))) @ [1, 1j]
        info, shape = self.check("spectral", synthesised(cleaned), SIZE - HOP)
        self.assertEqual((info["format"], info["stateful"], shape), ("pipeline", True, (1, len(SIGNAL))))
        self.check("complex mask", synthesised(cleaned * spectra(SIGNAL)), SIZE - HOP)

    def test_a_mask_then_a_model_on_frames_of_samples(self):
        spectrum = spectra(SIGNAL, "none")
        self.check("halves", overlapped(smoothed(np.fft.irfft(spectrum * smoothed(abs(spectrum))))), SIZE - HOP)
        self.check("frames", overlapped(smoothed(frames_of(SIGNAL))), SIZE - HOP)

    def test_a_block_may_hold_several_frames(self):
        self.check("two frames", synthesised(spectra(SIGNAL) * abs(spectra(SIGNAL)) ** 0.5), SIZE - HOP)

    def test_spectra_and_mel_features(self):
        self.assertEqual(self.check("spectra", parts(spectra(SIGNAL, points=64)))[1], (40, 33, 1, 2))
        mels = np.linspace(*(2595 * np.log10(1 + np.array([100, 7000]) / 700)), 7)
        self.check("htk", np.log10(abs(spectra(SIGNAL)) @ mel_filters(700 * (10 ** (mels / 2595) - 1)).T))
        edges = np.array([0, 754.094, 1688.908, 3675.767, 8000])  # a quarter of the way each, on Slaney's scale
        filters = mel_filters(edges) * 2 / (edges[2:] - edges[:-2])[:, None]
        self.check("slaney", abs(spectra(SIGNAL)) ** 2 @ filters.T)

    def test_without_audio_settings_a_whole_clip_is_one_tensor(self):
        edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 5) / 2595) - 1)
        (got,) = self.daemon.infer("whole clip", SIGNAL[:-3])
        assert_allclose(got[0], abs(spectra(np.pad(SIGNAL[:-3], (0, 3)))) ** 2 @ mel_filters(edges).T, atol=1e-4)

    def test_windows_start_full_of_silence_and_are_computed_incrementally(self):
        edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 6) / 2595) - 1)
        n_silent = 10
        frames = frames_of(np.pad(SIGNAL, (n_silent * HOP, 0)), hop=HOP // 2) * WINDOWS["hann"]
        features = np.log(abs(np.fft.rfft(frames)) ** 2 @ mel_filters(edges).T + 0.5)

        def embed(block):
            end = 2 * (n_silent + block + 1)
            return embedded(features[end - 12 : end])

        info, _ = self.check("wake", np.array([[embed(i - 2), embed(i - 1), embed(i)] for i in range(40)]))
        self.assertTrue(info["audio"]["incremental"], info)
        features[: 2 * n_silent] = 0
        self.check("cold", np.array([embed(i) for i in range(40)]))

    def test_files_with_history_share_a_control_and_declare_latency(self):
        self.check("echoes", echoed(echoed(3 * SIGNAL)), 7, atol=1e-4)
        with self.client.stream("echoes") as stream:
            assert_allclose(
                stream.step(SIGNAL[None, None, :HOP], gain=[1])[0][0, 0], echoed(echoed(3 * SIGNAL[:HOP], 1), 1), 1e-5
            )
        self.check("echo window", frames_of(echoed(SIGNAL), 2 * HOP))

    def test_an_amplifier_as_a_stage_starts_warm(self):
        want = late(amp_models.warm(PLAY_AMP, np.pad(SIGNAL, (SIZE, 0))[:, None] / 2)[:, 0], SIZE - HOP)[SIZE:]
        (got,) = self.daemon.infer("amp", SIGNAL.reshape(-1, HOP, 1), command="stream")
        assert_allclose(got.ravel(), want, atol=2e-5)
        (whole,) = self.daemon.infer("amp", np.pad(SIGNAL, (800, 0))[:, None])
        assert_allclose(whole.ravel()[800:], want, atol=2e-5)

    def test_at_another_rate_the_latency_includes_the_pipelines(self):
        for rate in 44100, 48000:
            with self.client.stream_at("stereo", rate) as stream:
                block, latency = stream.audio.block, stream.audio.latency
                self.assertEqual((stream.audio.rate, stream.inputs[0].shape), (rate, (2, HOP * rate // 16000)))
                tones = np.sin(2 * np.pi / rate * np.outer([440, 6000], np.arange(90 * block))).astype("float32")
                for _ in range(2):
                    heard = np.hstack([stream.step(part)[0] for part in np.hsplit(tones, 90)])
                    assert_allclose(heard[:, latency + 500 :], tones[:, 500:-latency], atol=1e-4)
                    stream.reset()
        for rate, words in (10, "cannot convert between 10 and 16000 Hz"), (-1, "no rate"):
            self.assertRaisesRegex(xnnd.Invalid, words, self.client.stream_at, "stereo", rate)

    def test_at_another_rate_a_detector_loses_no_result(self):
        """Blocks of 705 frames are a little short, so the first has no result yet."""
        with self.client.stream_at("peaks", 44100) as stream:
            swell = np.arange(12 * 705) / 9000 * np.sin(np.arange(12 * 705) / 3)
            results = [stream.step(part[None].astype("float32"))[0].item() for part in np.split(swell, 12)]
        self.assertEqual(results[0], 0)
        self.assertTrue((np.diff(results) > 0).all(), results)

    def test_each_channel_has_its_own_past(self):
        both = np.stack([SIGNAL, -SIGNAL[::-1]])
        (got,) = self.daemon.infer("stereo", both.reshape(2, -1, 1, HOP).swapaxes(0, 1), command="stream")
        assert_allclose(got.swapaxes(0, 1).reshape(2, -1), [late(one, SIZE - HOP) for one in both], atol=1e-5)
        self.assertTrue(self.daemon.json("info", "stereo")["realtime_safe"])

    def test_tensors_that_are_no_signal(self):
        x = np.float32([[1, -2, 3, -4]])
        assert_array_equal(self.daemon.infer("picture", x)[0], (2 * (x * [1, 2, 3, 4] + 1) + 1).T)
        assert_array_equal(self.daemon.infer("by name", x)[0], abs(x) + x)
        assert_array_equal(self.daemon.infer("chosen", x, q=10 * x)[0], 10 * x - abs(x))

    def test_a_stage_may_follow_a_size_that_depends_on_the_data(self):
        for x, want in ([1, -2, 3, -4], [0.5, 2.5]), ([-1, 2, -3, -4], [1.5]):
            assert_array_equal(self.daemon.infer("positions", np.float32([x]))[0], [want])

    def test_a_quantized_file_takes_and_gives_real_values(self):
        described = self.client.describe("quantized")
        into, out = described.inputs[0], described.outputs[0]
        steps = RANDOM.integers(-100, 100, into.shape).astype(into.dtype)
        want = (self.daemon.infer("quantized", steps)[0].astype("float32") - out.zero_point) * out.scale
        real = (steps.astype("float32") - into.zero_point) * np.float32(into.scale)
        assert_allclose(self.daemon.infer("around quantized", real)[0], want, atol=1e-6)

    def test_mistakes_name_the_stage_and_the_shapes(self):
        def stages(*listed):
            return {"pipeline": list(listed)}

        half = {"stft": {"size": SIZE // 2}}
        cases = [
            (
                audio({"stft": {"size": SIZE, "points": 2**20}}, {"mel": {"bands": 4000, "rate": 16000}}),
                "stage 2 (mel): its bands times the stft's bins are past the limit",
            ),
            (
                audio(half, stateful("spectrum.onnx")),
                'stage 2 (spectrum.onnx): input "x" takes [1, 17, 1, 2], but is given [1, 9, 1, 2]',
            ),
            (
                audio(STFT, {"magnitude": {}}, {"istft": {}}),
                "stage 3 (istft): it takes [1, 17, 1, 2], but is given [1, 1, 17]",
            ),
            (
                audio(STFT, {"mel": {"bands": 3}}, {"mask": {}}),
                "stage 3 (mask): it takes [1, 1, 17], but is given [1, 1, 3]",
            ),
            (audio({"window": {"length": 4}}), "stage 1 (window): a window of [1, 4] cannot hold the [1, 8]"),
            (audio({"scale": {"add": [1, 2]}}), "stage 1 (scale): its numbers are [1, 2], but it is given [1, 8]"),
            (audio({"transpose": {"axes": [0, 0]}}), "each axis of [1, 8] once"),
            (audio({"istft": {}}), "stage 1 (istft): it needs an stft before it"),
            (audio({"mel": {"bands": 1}}), "it needs an stft before it"),
            (audio({"stft": {"size": HOP}}, {"istft": {}}), "let them overlap more"),
            (audio({"stft": {"size": 4}}), "less than the hop of 8"),
            (audio({"stft": {"size": 8, "hop": 3}}), "does not divide the block"),
            (audio({"stft": {"size": 16, "points": 8}}), '"points" must be at least'),
            (audio(STFT, {"mel": {"bands": 3, "high": 9000}}), "end by 8000 Hz"),
            (audio({"overlap_add": {}}), 'it needs "size"'),
            (audio({"overlap_add": {"size": 4}}), "1 to 256 times as long"),
            (audio(STFT, history=4), '"window" stage'),
            (
                audio(ECHO | {"audio": {"rate": 8000}}),
                "stage 1 (echo.onnx): it runs at 8000 Hz, but the pipeline at 16000",
            ),
            (audio(ECHO, {"path": "echo.onnx", "controls": {"gain": 3}}), 'another input called "gain"'),
            (
                audio(STFT, {"path": "echo.onnx", "constants": {"x": 1, "gain": 1}}),
                "stage 2 (echo.onnx): it has no free input",
            ),
            (stages(STFT), 'it needs "hop"'),
            (stages({"path": "affine.onnx"}, {"path": "absent.onnx"}), "stage 2 (absent.onnx): cannot read"),
            (stages({"path": "affine.onnx"}, {"path": "counts.onnx"}), "takes int64[1, 4], but is given float32[1, 4]"),
            (stages({"path": "affine.onnx", "output": "z"}), 'stage 1 (affine.onnx): there is no output "z"'),
            (
                stages(
                    {"path": "affine.onnx"},
                    {"path": "echo.onnx", "constants": {"gain": 1}},
                    {"path": "echo.onnx", "constants": {"gain": 1}},
                ),
                "stage 3 (echo.onnx): node",
            ),
        ]
        config = self.daemon.write(
            "wrong.json", json.dumps({"models": {f"m{i}": case[0] for i, case in enumerate(cases)}}).encode()
        )
        done = run("xnnd", "--check", "--config", config, status=1)
        said = (done.stdout + done.stderr).splitlines()
        for i, (_, words) in enumerate(cases):
            self.assertIn(words, "".join(line for line in said if f'"m{i}"' in line or line.startswith(f"m{i}:")))

    def test_mistakes_in_the_text_give_their_line(self):
        for entry, words in [
            ({"pipeline": []}, "a list of stages"),
            ({"pipeline": [3]}, "a list of stages"),
            ({"pipeline": [{"scale": {}}] * 65}, "at most 64"),
            ({"pipeline": [{"sftf": {}}]}, 'unknown stage "sftf"; the nearest valid one is "stft"'),
            ({"pipeline": [{"stft": {}}]}, '"stft" needs "size"'),
            ({"pipeline": [{"stft": {"size": 1.5}}]}, "whole number from 2"),
            ({"pipeline": [{"stft": {"size": 8, "window": "han"}}]}, 'one of "hann"'),
            ({"pipeline": [{"stft": {}, "size": 8}]}, "keys go inside it"),
            ({"pipeline": [{"istft": {"size": 8}}]}, "takes none"),
            ({"pipeline": [{"scale": {"add": []}}]}, "a number, or a list"),
            ({"pipeline": [{"mel": {"bands": 1, "normalize": 1}}]}, "true or false"),
            ({"pipeline": [{"path": "a", "realtime": {}}]}, 'unknown key "realtime"'),
            ({"pipeline": [{"path": "a"}], "path": "a"}, 'in place of "path"'),
            ({"pipeline": [{"path": "a"}], "state": {"a": "b"}}, "belong in the stage"),
        ]:
            config = self.daemon.write("wrong.json", b"\n" + json.dumps({"models": {"m": entry}}).encode())
            message = run("xnnd", "--check", "--config", config, status=1).stderr
            self.assertIn('wrong.json:2: model "m"', message)
            self.assertIn(words, message)


class Promise(unittest.TestCase):
    def test_a_resampled_pipeline_neither_locks_nor_allocates(self):
        models = {"m": MODELS["halves"] | {"realtime": {}}}
        with Probe() as probe, Daemon({"workers": 1, "models": models}, MORE_FILES, env=probe.env) as daemon:
            for words, want in ([], (0, 0)), (["allocate"], (0, 2)):
                before = probe.counts()
                run("tests/realtime/host", daemon.socket, "m", 3000, *words, env=os.environ | probe.env)
                self.assertEqual(tuple(np.subtract(probe.counts(), before)), want)


class Reloads(unittest.TestCase):
    def test_a_change_to_any_file_is_followed_and_nothing_else_is(self):
        models = {"m": {"pipeline": [{"path": "a.onnx"}, {"path": "b.onnx"}]}, "bare": audio({"scale": {}})}
        x = np.ones((1, 4), "float32")
        with Daemon({"workers": 1, "models": models}, {"a.onnx": affine(), "b.onnx": affine(10, 0)}) as daemon:
            before = daemon.json("info", "m")["version"]
            self.assertEqual(sorted(daemon.json("reload")["unchanged"]), ["bare", "m"])
            daemon.write("b.onnx", affine(100, 0))
            assert_array_equal(daemon.infer("m", x)[0], 30 * x)
            daemon.ctl("reload")
            assert_array_equal(daemon.infer("m", x)[0], 300 * x)
            self.assertNotEqual(daemon.json("info", "m")["version"], before)
            self.assertIn("no stage that the file", daemon.refusal("load", "bare", daemon.dir / "a.onnx"))


if __name__ == "__main__":
    unittest.main()

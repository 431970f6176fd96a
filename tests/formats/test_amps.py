"""Amplifier files: what they give in streams and requests, what they bring with them, and how bad ones are refused."""

import copy
import tempfile
import unittest
from pathlib import Path

import numpy as np
from support import amp_models as amps
from support.daemon import Daemon, run
from support.onnx_writer import model, node

EXAMPLES = amps.nam_examples() | amps.rtneural_examples()
SIGNAL = np.random.default_rng(0).normal(0, 0.5, (960, 2)).astype("float32")
SLIMMING = {"method": "slice_channels_uniform", "kwargs": {"allowed_channels": [1, 2, 4]}}


def serve(files, env=None, **entry):
    """`files` maps a model's name to its JSON."""
    models = {name: {"path": f"{name}.nam", **entry} for name in files}
    return Daemon({"workers": 1, "models": models}, {f"{n}.nam": amps.encode(f) for n, f in files.items()}, env)


def stream(daemon, name, signal, block=64):
    (output,) = daemon.infer(name, signal.reshape(-1, block, signal.shape[1]), command="stream")
    return output.reshape(len(signal), -1)


def assert_near(got, wanted):
    assert np.ptp(wanted) > 0.01 * abs(wanted).max(), "the fixture hardly answers its input"
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * abs(wanted).max())


class Sound(unittest.TestCase):
    def test_each_streams_as_its_format_defines_from_a_warm_start(self):
        files = {name: file for name, (file, _) in EXAMPLES.items()}
        signals = {name: SIGNAL[:, : file.get("config", {}).get("in_channels", 1)] for name, file in files.items()}
        wanted = {name: amps.warm(play, signals[name]) for name, (_, play) in EXAMPLES.items()}
        # 120 steps take each width of the planar kernel's tiles, and 10 none of them.
        for block, env in (64, {}), (120, {}), (120, {"XNND_ISA": "base"}), (10, {}):
            with serve(files, env, audio={"block": block}) as daemon:
                for name in files:
                    with self.subTest(name, block=block, **env):
                        assert_near(stream(daemon, name, signals[name], block), wanted[name])

    def test_a_request_takes_a_whole_signal(self):
        (wavenet, play_wavenet), (lstm, play_lstm) = EXAMPLES["wavenet"], EXAMPLES["lstm"]
        signal = SIGNAL[:333, :1]
        with serve({"wavenet": wavenet, "lstm": lstm}) as daemon:
            assert_near(daemon.infer("wavenet", signal)[0], amps.warm(play_wavenet, signal))
            assert_near(daemon.infer("lstm", signal)[0], play_lstm(signal))

    def test_a_long_request_carries_its_state_throughout(self):
        signal = np.tile(SIGNAL[:, :1], (3, 1))
        for file, play in EXAMPLES["lstm-wide"], amps.state_dict("GRU", n_units=20):
            with serve({"m": file}) as daemon:
                assert_near(daemon.infer("m", signal)[0], play(signal))

    def test_a_wavenet_streams_with_time_across_the_vector(self):
        with serve({"m": EXAMPLES["wavenet-per-layer"][0]}) as daemon:
            steps = run("xnnd", "--inspect", daemon.dir / "m.nam").stdout.partition("Steps")[2]
        self.assertIn("planar_sum", steps)
        self.assertNotRegex(steps, "gemm|conv|transpose")

    def test_a_stream_settles_with_the_knobs_of_its_entry(self):
        file, play = EXAMPLES["keras-gru"]
        with serve({"m": file}, controls={"knob2": 0.9}, constants={"knob1": 0.1}) as daemon:
            assert_near(stream(daemon, "m", SIGNAL[:, :1]), amps.warm(play, SIGNAL[:, :1], knobs=(0.1, 0.9)))

    def test_quality_chooses_the_size(self):
        small, play_small = amps.wavenet(amps.array(1, 2, 1), metadata={"loudness": -10})
        large, play_large = amps.wavenet(amps.array(1, 5, 1))
        slim, play_slim = amps.wavenet(amps.array(1, 4, 4, slimmable=SLIMMING), amps.array(4, 4, 1, slimmable=SLIMMING))
        files = {"both": amps.container(small, large, metadata={"loudness": -20}), "slim": slim}
        signal = SIGNAL[:, :1]
        cases = [({"quality": 0}, play_small, -10, 1), ({"quality": 0.5}, play_large, -20, 2), ({}, play_large, -20, 4)]
        for entry, play, loudness, kept in cases:
            with self.subTest(**entry), serve(files, **entry) as daemon:
                assert_near(stream(daemon, "both", signal), amps.warm(play, signal))
                assert_near(stream(daemon, "slim", signal), amps.warm(play_slim, signal, kept=[kept, kept]))
                self.assertEqual(daemon.json("info", "both")["audio"]["loudness_db"], loudness)

    def test_a_file_brings_its_settings(self):
        proteus = copy.deepcopy(EXAMPLES["torch-lstm"][0])
        del proteus["model_data"]["sample_rate"]
        files = {"plain": EXAMPLES["wavenet"][0], "proteus": proteus, "aida": EXAMPLES["keras-gru"][0]}
        files["told"] = amps.linear([1, 2], sample_rate=96000.0, metadata={"loudness": -21.5, "gain": float("nan")})[0]
        files["quoted"] = amps.linear([1, 2], sample_rate="32000.0")[0]
        with serve(files) as daemon:
            infos = {name: daemon.json("info", name) for name in files}
            self.assertRegex(daemon.ctl("info", "told"), "loudness.*-21.5")
        rates = {name: info["audio"]["rate"] for name, info in infos.items()}
        self.assertEqual(rates.pop("quoted"), 32000)
        self.assertEqual(rates, {"plain": 48000, "proteus": 44100, "aida": amps.SLOW_RATE, "told": 96000})
        self.assertEqual((infos["plain"]["format"], infos["aida"]["format"]), ("nam", "rtneural"))
        self.assertTrue(infos["plain"]["audio"]["incremental"])
        self.assertNotIn("loudness_db", infos["plain"]["audio"])
        roles = [(port["name"], port["role"]) for port in infos["aida"]["inputs"][1:]]
        self.assertEqual(roles, [("knob1", "control"), ("knob2", "control")])


def check(data, status=1, **entry):
    """What `xnnd --check` says of a file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.nam").write_bytes(data)
        Path(folder, "config").write_bytes(amps.encode({"models": {"m": {"path": "m.nam", **entry}}}))
        return run("xnnd", "--check", "--config", Path(folder, "config"), status=status).stderr


def changed(example, path, value):
    """The example, with `value` at a path of keys such as "config/layers/0"."""
    file = holder = copy.deepcopy(EXAMPLES[example][0])
    *way, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in way:
        holder = holder[key]
    holder[last] = value(holder[last]) if callable(value) else value
    return amps.encode(file)


class Refusals(unittest.TestCase):
    def test_each_names_its_cause(self):
        first = "config/layers/0"
        for *change, words in [
            ("lstm", "version", "0.4.0", "version 0.4.0"),
            ("lstm", "version", "0.8.0", "version 0.8.0"),
            ("lstm", "architecture", "CatLSTM", 'the architecture "CatLSTM"'),
            ("lstm", "architecture", 7, '"architecture" must be a string'),
            ("lstm", "config", None, '"config" is missing'),
            ("lstm", "config/input_size", 3, '"input_size" is 3'),
            ("lstm", "config/hidden_size", 4096, "too few"),
            ("lstm", "config/hidden_size", 10**12, "past the limit of 4096"),
            ("lstm", "sample_rate", 0, '"sample_rate" must be a rate'),
            ("lstm", "sample_rate", "48k", '"sample_rate" must be a rate'),
            ("lstm", "sample_rate", "44.1", '"sample_rate" must be a rate'),
            ("convnet-norm", "config/activation/negative_slopes", [0] * 5000, "than the limit of 4096"),
            ("lstm", "weights", lambda old: [*old, 1], 'but the "config" takes'),
            ("wavenet", "weights", lambda old: old[:-1], "too few"),
            ("wavenet", "weights/5", float("nan"), "not a finite number"),
            ("wavenet", f"{first}/activation", "GELU", 'array 0, layer 0: not supported: the activation "GELU"'),
            ("wavenet", f"{first}/activation", ["Tanh"], "1 entries for 3 layers"),
            ("wavenet", f"{first}/activation", 1, 'an "activation" must be'),
            ("wavenet", f"{first}/dilations", [], "a list that is not empty"),
            ("wavenet", f"{first}/dilations/0", 0.5, "a whole number"),
            ("wavenet", f"{first}/dilations/0", 4000000, "looks back further"),
            ("wavenet", f"{first}/groups_input", 3, "3 groups do not divide"),
            ("wavenet", f"{first}/gating_mode", "other", '"gating_mode"'),
            ("wavenet", f"{first}/gated", "yes", "true, false"),
            ("wavenet", f"{first}/input_size", 2, "a layer from 2 channels"),
            ("wavenet", f"{first}/condition_size", 2, '"condition_size"'),
            ("wavenet", f"{first}/head1x1_post_film", {}, "the layer before it is not"),
            ("wavenet", f"{first}/slimmable", {"method": "prune"}, "a method of slimming"),
            ("linear", "config/out_channels", 2, "a Linear model"),
            ("keras-lstm", "layers/0/type", "conv2d", 'layer 0: not supported: the type "conv2d"'),
            ("keras-lstm", "layers/0/activation", "relu", "in a recurrent layer"),
            ("keras-lstm", "layers/1/activation", "gelu", 'the activation "gelu"'),
            ("keras-lstm", "layers/0/weights/1", lambda old: old[1:], "in the shape [12, 48]"),
            ("keras-lstm", "in_shape", [None, None, 40], "39 knobs"),
            ("keras-lstm", "in_gain", "loud", "a finite number"),
            ("torch-gru", "model_data/model", "GatedConvNet", 'the model "GatedConvNet"'),
            ("torch-gru", "model_data/unit_type", "RNN", 'the unit type "RNN"'),
            ("torch-gru", "model_data/num_layers", 3, "rec.weight_ih_l2"),
        ]:
            with self.subTest(change):
                self.assertIn(words, check(changed(*change)))

    def test_other_json_and_broken_json(self):
        whole = amps.encode(EXAMPLES["lstm"][0])
        self.assertIn("no amplifier model", check(b'{"models": {}}'))
        self.assertIn("broken at byte", check(whole[:-20]))
        check(b"\xef\xbb\xbf\r\n" + whole, status=0)

    def test_a_small_file_cannot_ask_for_much_memory_or_time(self):
        def convnet(dilations):
            config = {"channels": 1, "dilations": dilations, "activation": "Tanh"}
            return EXAMPLES["linear"][0] | {
                "architecture": "ConvNet",
                "config": config,
                "weights": [0.1] * (3 * len(dilations) + 2),
            }

        self.assertIn("more past samples than the limit", check(amps.encode(convnet([4000000] * 9))))
        self.assertIn("more operations than the limit", check(amps.encode(convnet([1] * 5000))))
        self.assertIn("more recurrent layers than the limit", check(amps.encode(amps.lstm(65, 1)[0])))

    def test_nesting_has_a_limit(self):
        file = EXAMPLES["linear"][0]
        for _ in range(20):
            file = amps.container(file)
        self.assertIn("deeper than the limit", check(amps.encode(file)))


def convolutions(length="n", stride=1, pads=(0, 0)):
    """Reaches back 2 + 2 * 9 * stride samples."""
    nodes = [
        node("Conv", ["x", "taps"], ["h"], strides=[stride]),
        node("Conv", ["h", "taps"], ["y"], dilations=[9], pads=list(pads)),
    ]
    return model(nodes, {"x": ("float32", [1, 1, length])}, {"y": ("float32", [1, 1, "m"])}, {"taps": TAPS})


TAPS = np.float32([[[0.25, -0.5, 1]]])


class History(unittest.TestCase):
    def serve(self, onnx, **audio):
        return Daemon({"models": {"m": {"path": "m.onnx", "audio": audio}}}, {"m.onnx": onnx})

    def test_it_is_worked_out_when_it_is_left_out(self):
        wanted = amps.convolve(amps.convolve(SIGNAL[:, :1], TAPS), TAPS, dilation=9)
        # The model cannot run on 16 samples, would give too few of 64, and takes only 52.
        for length, block in ("n", 16), ("n", 64), (52, 32):
            with self.subTest(block), self.serve(convolutions(length), block=block) as daemon:
                self.assertEqual(daemon.json("info", "m")["audio"]["history"], 20)
                (output,) = daemon.infer("m", SIGNAL[:, 0].reshape(-1, 1, 1, block), command="stream")
                assert_near(output.reshape(-1, 1), wanted)

    def test_a_model_that_pads_itself_hears_across_blocks(self):
        wanted = amps.convolve(amps.convolve(SIGNAL[:, :1], TAPS), TAPS, dilation=9)
        for block in 16, 64:
            with self.subTest(block), self.serve(convolutions(pads=(18, 0)), block=block) as daemon:
                self.assertEqual(daemon.json("info", "m")["audio"]["history"], 20)
                (output,) = daemon.infer("m", SIGNAL[:, 0].reshape(-1, 1, 1, block), command="stream")
                assert_near(output.reshape(-1, 1), wanted)

    def test_a_model_that_looks_ahead_into_its_padding_is_refused(self):
        self.assertIn("9 after it", check(convolutions(pads=(9, 9)), audio={"block": 64}))
        with self.serve(convolutions(pads=(9, 9)), block=64, history=11) as daemon:
            self.assertEqual(daemon.json("info", "m")["audio"]["history"], 11)

    def test_a_recurrent_model_that_would_forget_is_refused(self):
        nodes = [node("RNN", ["x", "w", "w"], ["y"], hidden_size=1)]
        ports = {"x": ("float32", ["n", 1, 1])}, {"y": ("float32", ["n", 1, 1, 1])}
        rnn = model(nodes, *ports, {"w": np.float32([[[0.5]]])})
        self.assertIn("would forget its state", check(rnn, audio={"block": 64}))

    def test_a_strided_model_gives_a_whole_block_of_frames(self):
        with self.serve(convolutions(stride=2), block=16) as daemon:
            self.assertEqual(daemon.json("info", "m")["audio"]["history"], 37)
            (output,) = daemon.infer("m", np.ones((3, 1, 1, 16), "float32"), command="stream")
        self.assertEqual(output.shape, (3, 1, 1, 8))

    def test_one_that_is_too_short_is_named(self):
        for length, block, words in ("n", 8, "at least 20"), ("n", 64, "at least 20"), (52, 32, "20"):
            message = check(convolutions(length), audio={"block": block, "history": 5})
            self.assertIn(f'"history" must be {words}, not 5', message)

    def test_an_amplifier_takes_none(self):
        self.assertIn('leave "history" out', check(amps.encode(EXAMPLES["linear"][0]), audio={"history": 5}))


if __name__ == "__main__":
    unittest.main()

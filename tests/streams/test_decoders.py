"""Decoders' streams: answers, the cache, rewinding, limits, and the clients."""

import lzma
import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.daemon import POLICIES, SOURCE, Daemon, run, wait_until
from support.decoder_models import POSITIONS, VOCABULARY, WIDTH, Decoder
from support.onnx_writer import affine
from support.probe import Probe
from support.stream_wire import STEP, addressed
from support.wire import frame

sys.path.insert(0, str(SOURCE / "client/python"))
import xnnd  # noqa: E402

RANDOM = np.random.default_rng(0)
IDS, OTHER_IDS = RANDOM.integers(0, VOCABULARY, (2, POSITIONS))
STATES = RANDOM.standard_normal((1, 9, WIDTH), "float32")
STEPS = [1, 1, 3, 20, 1, 70, 14, 1]  # with these, each size of chunk is used, whole and padded

PLAIN, CROSS = Decoder(), Decoder("table", cross=True)
ODD_CROSS = Decoder("table", cross=True, quirk="mean")
IN_PLACE = {
    "rotary": PLAIN,
    "table": Decoder("table", groups=4),
    "slopes": Decoder("slopes", groups=1),
    "sliced": Decoder("slopes", sliced=True),
    "window": Decoder(window=20, softcap=2.0),
    "chosen": Decoder(window=20, chosen=True),
    "fused": Decoder(fused="GroupQueryAttention"),
    "fused-window": Decoder(fused="GroupQueryAttention", window=20),
    "multi-head": Decoder("table", groups=4, fused="MultiHeadAttention"),
    "stacked": Decoder("table", groups=4, fused="stacked"),
    "standard": Decoder("table", fused="Attention"),
}
GENERAL = {quirk: Decoder(quirk=quirk) for quirk in ("blocks", "mean", "staged")}
ODD_START = {f"odd-{position}": Decoder(odd_position=position) for position in (0, 1)}
SEES_AHEAD = {
    "prefix": Decoder(prefix=range(POSITIONS)),
    "late-prefix": Decoder(prefix=range(100, 103)),
    "pooled": Decoder(pooled=True),
}
FILES = {name: decoder.file() for name, decoder in (IN_PLACE | GENERAL | ODD_START | SEES_AHEAD).items()} | {
    "quantised": Decoder(quantised=True).file(),
    "quantised-odd": Decoder(quantised=True, odd_position=1).file(),
    "quantised-prefix": Decoder(quantised=True, prefix=range(POSITIONS)).file(),
    "prefix-merged": Decoder("table", cross=True, prefix=range(POSITIONS)).merged_file(),
    "half": Decoder(half=True).file(),
    "whole": PLAIN.file(has_past=False, has_presents=False),
    "merged": CROSS.merged_file(),
    "odd-merged": ODD_CROSS.merged_file(),
    "decoder_model.onnx": CROSS.file(has_past=False),
    "decoder_with_past_model.onnx": CROSS.file(),
}


def serving(*names, env=None, top=None, **settings):
    models = {name: {"path": name, "decoder": {}} | settings for name in names}
    return Daemon({"workers": 1, "models": models} | (top or {}), FILES, env)


def feed(stream, ids, **others):
    return stream.step(input_ids=ids[None], **others)["logits"]


class Base(unittest.TestCase):
    def assert_logits(self, got, want):
        self.assertEqual((got.dtype, got.shape), ("float32", (1, 1, len(want))))
        assert_allclose(got[0, 0], want, atol=2e-4)

    def assert_decodes(self, stream, want, ids=IDS, steps=STEPS, **first):
        for index, count in enumerate(steps):
            got = feed(stream, ids[stream.length : stream.length + count], **({} if index else first))
            self.assert_logits(got, want[stream.length - 1])


class Served(Base):
    @classmethod
    def setUpClass(cls):
        cls.daemon = cls.enterClassContext(serving(*FILES))
        cls.client = cls.enterClassContext(xnnd.Client(cls.daemon.socket))

    def stream(self, name):
        return self.enterContext(self.client.stream(name))

    def test_each_spelling_is_kept_in_place_and_right(self):
        for name, decoder in IN_PLACE.items():
            with self.subTest(name):
                self.assertIsNone(self.client.info(name)["decoder"].get("obstacle"))
                self.assert_decodes(self.stream(name), decoder.logits(IDS))

    def test_a_cache_of_float16_is_kept_in_place(self):
        self.assertIsNone(self.client.info("half")["decoder"].get("obstacle"))
        assert_allclose(feed(self.stream("half"), IDS)[0, 0], PLAIN.logits(IDS)[-1], atol=0.05)

    def test_a_merged_file_and_either_file_of_a_pair_take_the_encoders_result_once(self):
        for name in ("merged", "decoder_model.onnx", "decoder_with_past_model.onnx"):
            with self.subTest(name):
                self.assertTrue(self.client.info(name)["decoder"]["in_place"])
                self.assert_decodes(self.stream(name), CROSS.logits(IDS, STATES), encoder_hidden_states=STATES)

    def test_what_is_not_recognised_is_still_right_and_says_why(self):
        reasons = {
            "blocks": "mask is not causal",
            "mean": "with the length",
            "staged": "from the data",
            "whole": "no cache",
        }
        for name, reason in reasons.items():
            with self.subTest(name):
                self.assertRegex(self.client.info(name)["decoder"]["obstacle"], reason)
                self.assert_decodes(self.stream(name), GENERAL.get(name, PLAIN).logits(IDS))
        self.assertFalse(self.client.info("odd-merged")["decoder"]["in_place"])
        want = ODD_CROSS.logits(IDS, STATES)
        self.assert_decodes(self.stream("odd-merged"), want, steps=[3, 1, 4], encoder_hidden_states=STATES)

    def test_a_file_that_differs_only_at_its_first_or_second_position_is_right(self):
        for name, decoder in ODD_START.items():
            with self.subTest(name):
                for steps in ([1, 1, 1, 5], [20, 1]):
                    self.assert_decodes(self.stream(name), decoder.logits(IDS), steps=steps)
                self.assertRegex(self.client.info(name)["decoder"]["obstacle"], "at the start of a sequence")

    def test_a_prompt_that_sees_its_later_tokens_is_right_also_when_it_is_read_again(self):
        for name, decoder in SEES_AHEAD.items():
            with self.subTest(name):
                stream, steps = self.stream(name), [20, 1, 1, 90, 1]
                self.assert_decodes(stream, decoder.logits(IDS[:113], steps=steps), steps=steps)
                stream.rewind(25)
                self.assert_decodes(stream, decoder.logits(IDS[:30], steps=[20, 1, 1, 3, 5]), steps=[5])
                self.assertRegex(self.client.info(name)["decoder"]["obstacle"], "a prompt")
        want = Decoder("table", cross=True, prefix=range(POSITIONS)).logits(IDS[:21], STATES, [20, 1])
        self.assert_decodes(self.stream("prefix-merged"), want, steps=[20, 1], encoder_hidden_states=STATES)

    def test_rounding_to_bytes_is_no_obstacle_and_hides_none(self):
        self.assertIsNone(self.client.info("quantised")["decoder"].get("obstacle"))
        self.assertRegex(self.client.info("quantised-odd")["decoder"]["obstacle"], "at the start of a sequence")
        self.assertRegex(self.client.info("quantised-prefix")["decoder"]["obstacle"], "see later ones")

    def test_the_ports_are_those_of_a_step(self):
        described = self.client.describe("merged")
        self.assertEqual([port.name for port in described.inputs], ["input_ids", "encoder_hidden_states"])
        self.assertEqual([(port.name, port.shape) for port in described.outputs], [("logits", (1, 1, VOCABULARY))])
        with self.assertRaisesRegex(xnnd.Invalid, "only a stream"):
            self.client.infer("rotary", input_ids=[[1]])

    def test_a_stream_goes_on_differently_after_it_is_wound_back(self):
        mixed = np.concatenate([IDS[:30], OTHER_IDS[30:]])
        for name, decoder in (("window", IN_PLACE["window"]), ("mean", GENERAL["mean"])):
            with self.subTest(name):
                stream = self.stream(name)
                feed(stream, IDS[:90])
                stream.rewind(30)
                self.assert_decodes(stream, decoder.logits(mixed), mixed, [1, 10])
                for length in (42, -1):
                    self.assertRaisesRegex(xnnd.Invalid, "of 41 tokens cannot", stream.rewind, length)
                stream.reset()
                self.assert_decodes(stream, decoder.logits(OTHER_IDS), OTHER_IDS, [5, 1])

    def test_the_context_is_the_models_positions_and_going_past_it_loses_nothing(self):
        for name in ("rotary", "table", "fused", "sliced"):
            with self.subTest(name):
                self.assertEqual(self.client.info(name)["decoder"]["context"], POSITIONS)
                stream = self.stream(name)
                feed(stream, IDS[:136])
                self.assertRaisesRegex(xnnd.Limit, "past the context of 150", feed, stream, IDS[:15])
                self.assert_decodes(stream, IN_PLACE[name].logits(IDS), steps=[14])
                self.assertRaises(xnnd.Limit, feed, stream, IDS[:1])

    def test_a_bad_step_changes_nothing(self):
        past_the_end = np.append(OTHER_IDS[:70], VOCABULARY)
        for name, decoder in (("rotary", PLAIN), ("mean", GENERAL["mean"])):
            stream = self.stream(name)
            feed(stream, IDS[:10])
            for ids in (past_the_end, past_the_end[::-1], past_the_end[-1:]):
                self.assertRaisesRegex(xnnd.Invalid, "past the end of the vocabulary", feed, stream, ids)
            for ids in ([[-1]], [1], [[1], [2]], np.zeros((1, 0), "int64"), np.float32([[1]])):
                self.assertRaises(xnnd.Invalid, stream.step, input_ids=ids)
            self.assertRaisesRegex(xnnd.Invalid, "missing", stream.step)
            self.assertRaisesRegex(xnnd.Invalid, "no input", stream.step, input_ids=[[1]], attention_mask=[[1]])
            self.assert_decodes(stream, decoder.logits(IDS), IDS.astype("int32"), [1, 5])

    def test_the_first_steps_inputs_stay_until_a_reset(self):
        stream = self.stream("merged")
        self.assertRaisesRegex(xnnd.Invalid, "comes with the first step", feed, stream, IDS[:1])
        self.assertRaisesRegex(xnnd.Invalid, "must be float32", feed, stream, IDS[:1], encoder_hidden_states=STATES[0])
        self.assertRaises(xnnd.Invalid, feed, stream, np.array([VOCABULARY]), encoder_hidden_states=-STATES)
        self.assert_decodes(stream, CROSS.logits(IDS, STATES), steps=[4], encoder_hidden_states=STATES)
        self.assertRaisesRegex(xnnd.Invalid, "stays until", feed, stream, IDS[:1], encoder_hidden_states=-STATES)
        self.assert_decodes(stream, CROSS.logits(IDS, STATES), steps=[1], encoder_hidden_states=STATES)
        stream.rewind(0)
        self.assert_decodes(stream, CROSS.logits(IDS, STATES), steps=[2])
        for n_frames in (9, 1, 2, 3, 4, 5, 9, 5):  # more shapes than the decoder keeps plans for
            stream.reset()
            states = -STATES[:, :n_frames]
            self.assert_decodes(stream, CROSS.logits(IDS, states), steps=[3, 1], encoder_hidden_states=states)

    def test_streams_that_take_turns_give_what_each_gives_alone(self):
        def decode(ids):
            with self.client.stream("rotary") as stream:
                return [feed(stream, ids[stream.length : stream.length + count]) for count in STEPS]

        alone = [decode(ids) for ids in (IDS, OTHER_IDS)] * 2
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(list(pool.map(decode, [IDS, OTHER_IDS] * 2)), alone)

    def test_the_c_example_decodes_greedily(self):
        ids = list(IDS[:5])
        for _ in range(10):
            ids.append(PLAIN.logits(ids)[-1].argmax())
        env = os.environ | {"XNND_SOCKET": str(self.daemon.socket)}
        printed = run("examples/decoders/greedy", "rotary", 10, *ids[:5], env=env).stdout
        self.assertEqual(list(map(int, printed.split())), ids[5:])
        self.assertIn("past the context", run("examples/decoders/greedy", "rotary", 200, 1, env=env, status=1).stderr)

    def test_inspect_and_profile_show_the_plan_of_a_token(self):
        self.assertIn("Cache:    in place", run("xnnd", "--inspect", "--config", self.daemon.config, "merged").stdout)
        self.assertIn("cached_attention", run("xnnd", "--profile", "--config", self.daemon.config, "rotary").stdout)
        self.assertIn("not kept in place", run("xnnd", "--inspect", "--config", self.daemon.config, "mean").stdout)


class Settings(Base):
    def test_every_policy_threads_and_the_plain_kernels_agree(self):
        variants = [{"sharing": policy} for policy in POLICIES[1:]] + [{"threads": 2}, {"env": {"XNND_ISA": "base"}}]
        for variant in variants:
            with self.subTest(variant), serving("window", **variant) as daemon:
                with xnnd.Client(daemon.socket).stream("window") as stream:
                    self.assert_decodes(stream, IN_PLACE["window"].logits(IDS))

    def test_a_short_context_holds(self):
        with serving("rotary", decoder={"context": 3}) as daemon, xnnd.Client(daemon.socket).stream("rotary") as stream:
            self.assert_decodes(stream, PLAIN.logits(IDS), steps=[3])
            self.assertRaisesRegex(xnnd.Limit, "context of 3", feed, stream, IDS[:1])

    def test_a_mask_of_blocks_is_no_window_whatever_the_context(self):
        decoder = Decoder(quirk="blocks", block=4)
        models = {f"c{context}": {"path": "m", "decoder": {"context": context}} for context in range(120, 132)}
        with Daemon({"models": models}, {"m": decoder.file()}) as daemon, xnnd.Client(daemon.socket) as client:
            for name in models:
                with self.subTest(name), client.stream(name) as stream:
                    self.assert_decodes(stream, decoder.logits(IDS), steps=[5, 1])

    def test_a_prompt_that_sees_its_later_tokens_is_refused_rather_than_cut(self):
        decoder = Decoder("slopes", prefix=range(8000))
        models = {"m": {"path": "m", "decoder": {"context": 8000}}}
        with Daemon({"memory_limit": "100M", "models": models}, {"m": decoder.file()}) as daemon:
            with xnnd.Client(daemon.socket).stream("m") as stream:
                self.assertRaisesRegex(xnnd.Limit, "must be read whole", feed, stream, np.resize(IDS, 8000))
                self.assert_decodes(stream, decoder.logits(IDS[:9], steps=[9]), steps=[9])

    def test_later_steps_take_no_lock_make_no_heap_call_and_plan_nothing(self):
        with Probe() as probe, serving("merged", env=probe.env) as daemon:
            client = xnnd.Client(daemon.socket)
            with client.stream("merged") as stream:
                feed(stream, IDS[:1], encoder_hidden_states=STATES)
                before = probe.counts(), client.stats()["models"]["merged"]["plans_made"]
                self.assertGreater(before[1], 0)
                self.assert_decodes(stream, CROSS.logits(IDS, STATES))
                self.assertEqual((probe.counts(), client.stats()["models"]["merged"]["plans_made"]), before)

    def test_the_cache_is_charged_as_it_grows_and_a_refusal_loses_nothing(self):
        limits = {"limits": {"stream_bytes_per_user": "1M"}}
        with serving("slopes", top=limits, decoder={"context": 8000}) as daemon:
            client = xnnd.Client(daemon.socket)

            def charged():
                return client.stats()["models"]["slopes"]["streams"][0]["bytes"]

            with client.stream("slopes") as stream:
                feed(stream, IDS[:1])
                empty = charged()
                feed(stream, np.resize(IDS, 1025)[1:])
                self.assertEqual(charged() - empty, 1024 * client.info("slopes")["decoder"]["token_bytes"])
                self.assertRaisesRegex(xnnd.Limit, "stream_bytes_per_user", feed, stream, np.resize(IDS, 4000))
                stream.rewind(20)
                self.assert_decodes(stream, IN_PLACE["slopes"].logits(IDS), steps=[1])
                stream.reset()
                wait_until(lambda: charged() < empty, "the cache to be given back")

    def test_a_first_step_that_cannot_be_paid_for_is_refused_and_the_stream_goes_on(self):
        with serving("merged", top={"limits": {"stream_bytes_per_user": "2M"}}) as daemon:
            with xnnd.Client(daemon.socket).stream("merged") as stream:
                long = np.zeros((1, 5000, WIDTH), "float32")
                self.assertRaisesRegex(xnnd.Limit, "stream_bytes", feed, stream, IDS[:1], encoder_hidden_states=long)
                self.assert_decodes(stream, CROSS.logits(IDS, STATES), steps=[2, 1], encoder_hidden_states=STATES)

    def test_streams_outlive_an_unload_and_clients_may_leave_in_mid_step(self):
        with serving("slopes", "mean", "merged") as daemon:
            client, impatient = xnnd.Client(daemon.socket), xnnd.Client(daemon.socket)
            with client.stream("slopes") as stream:
                for name, others in (("slopes", {}), ("mean", {}), ("merged", {"encoder_hidden_states": STATES})):
                    leaving = impatient.stream(name)
                    request = addressed(frame(STEP, [], [("", IDS[None]), *others.items()]), leaving._number)
                    leaving._connection._socket.sendall(request)
                    leaving._connection.close()
                daemon.ctl("unload", "slopes")
                self.assert_decodes(stream, IN_PLACE["slopes"].logits(IDS))
                self.assertTrue(stream.stale)

    def test_a_failed_allocation_fails_only_its_step(self):
        with Probe() as probe, serving("rotary", "mean", env=probe.env) as daemon:
            for name, decoder in (("rotary", PLAIN), ("mean", GENERAL["mean"])):
                want = decoder.logits(IDS)
                for number in [*range(1, 20), *range(20, 400, 23)]:
                    with xnnd.Client(daemon.socket).stream(name) as stream:
                        probe.fail_allocation(number)
                        try:
                            feed(stream, IDS[:3])
                        except xnnd.Unavailable:  # there was no memory to read the request, or to answer it
                            continue
                        except xnnd.Error:
                            pass
                        finally:
                            probe.disarm()
                        if stream.length:
                            self.assert_decodes(stream, want, steps=[2])
                        else:
                            stream.rewind(0)
                            self.assert_decodes(stream, want, steps=[4])

    def test_what_is_no_decoder_is_refused_by_name(self):
        files = {"affine": affine(), "decoder_with_past_model.onnx": FILES["decoder_with_past_model.onnx"]}
        models = {name: {"path": name, "decoder": {}} for name in files} | {"plain": {"path": "affine"}}
        with Daemon({"models": models}, files) as daemon:
            client = xnnd.Client(daemon.socket)
            self.assertRaisesRegex(xnnd.ModelFailed, 'one input "input_ids"', client.wait, "affine")
            self.assertRaisesRegex(xnnd.ModelFailed, "not beside it", client.wait, "decoder_with_past_model.onnx")
            self.assertRaisesRegex(xnnd.Invalid, "only a decoder", client.stream("plain").rewind, 0)
            daemon.configure({"models": {"m": {"path": "affine", "decoder": {}, "realtime": {}}}})
            self.assertIn('"realtime" cannot go with "decoder"', daemon.refusal("reload"))


class ExecuTorch(Base):
    """The programs and their runtime's logits come from tests/conformance/decoders/programs.py."""

    def test_each_form_of_cache_gives_its_runtimes_logits(self):
        recorded = np.load(SOURCE / "tests/data/decoders/logits.npz")
        names = [name for name in recorded if name != "ids"]
        files = {name: lzma.decompress((SOURCE / f"tests/data/decoders/{name}.pte.xz").read_bytes()) for name in names}
        with Daemon({"models": {name: {"path": name, "decoder": {}} for name in names}}, files) as daemon:
            client = xnnd.Client(daemon.socket)
            for name in names:
                with self.subTest(name), client.stream(name) as stream:
                    described = client.info(name)["decoder"]
                    self.assertEqual((described["in_place"], described["context"]), (name != "indices", 32))
                    self.assert_decodes(stream, recorded[name], recorded["ids"], [1, 2, 18, 1, 5])
                    stream.rewind(4)
                    self.assert_decodes(stream, recorded[name], recorded["ids"], [28])


if __name__ == "__main__":
    unittest.main()

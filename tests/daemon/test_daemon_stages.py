"""Models whose sizes, branches and loops follow from their data."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import staged_models as models
from support import web
from support.daemon import Daemon, is_sanitized, run
from support.probe import Probe
from support.stream_wire import Stepped
from support.traffic import noise
from support.wire import Wire, infer_frame

WEIGHTS = noise(128, 128)
X = np.float32([1, -2, 3, 4])
GATE_STATE = {"state": {"a2": "a", "b2": "b"}}
SMALL = {"memory_limit": "256M"}


def serve(config=None, env=None, kind=Daemon, **entries):
    """Each entry is a file, or a file and its settings."""
    pairs = {name: entry if isinstance(entry, tuple) else (entry, {}) for name, entry in entries.items()}
    listed = {name: {"path": name, **settings} for name, (_, settings) in pairs.items()}
    return kind({**(config or {}), "models": listed}, {name: file for name, (file, _) in pairs.items()}, env=env)


def collatz(n):
    path = []
    while n != 1:
        path.append(n := 3 * n + 1 if n % 2 else n // 2)
    return path


class Requests(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        daemon = serve(
            positives=models.positives(),
            lookup=models.guarded_lookup(),
            collatz=models.collatz(),
            smoother=models.smoother("n"),
            windows=models.window_sums(),
            layer=models.layer_on_ones(WEIGHTS),
            suppression=models.suppression(),
            ascending=models.distinct_rows(True),
            appearing=models.distinct_rows(False),
        )
        cls.daemon = cls.enterClassContext(daemon)
        cls.wire = cls.enterClassContext(Wire(cls.daemon.socket))

    def test_outputs_are_as_long_as_the_data_makes_them(self):
        for x in X, -np.abs(X), np.abs(X), X[:0], noise(100_000):
            for y, at in self.wire.ask("positives", x).outputs, self.daemon.infer("positives", x):
                assert_array_equal(y, x[x > 0], strict=True)
                assert_array_equal(at, np.nonzero(x > 0))

    def test_pipelined_requests_keep_their_own_results(self):
        xs = [np.roll(np.arange(64, dtype="float32") - i, i) for i in range(64)]
        self.wire.send(b"".join(infer_frame("positives", x, id=i) for i, x in enumerate(xs)))
        for reply in [self.wire.receive() for _ in xs]:
            assert_array_equal(reply.outputs[0], xs[reply.id][xs[reply.id] > 0])

    def test_only_the_branch_that_is_taken_runs(self):
        for i, wanted in (2, 3), (4, -1), (10**12, -1), (0, 1):
            self.assertEqual(self.wire.infer("lookup", X, np.int64(i)), wanted)
        self.assertIn("out of range", self.wire.ask("lookup", X, np.int64(-5)).text)

    def test_a_loop_runs_until_its_data_ends_it(self):
        for n in 6, 2, 27, 837799:
            assert_array_equal(self.wire.infer("collatz", np.int64(n)), collatz(n))

    def test_a_loop_that_takes_no_turn_stacks_nothing(self):
        assert_array_equal(self.wire.infer("collatz", np.int64(1)), np.zeros(0, "int64"), strict=True)
        self.assertEqual([y.shape for y in self.wire.ask("smoother", noise(0, 2)).outputs], [(2,), (0, 2)])

    def test_a_loop_without_an_end_meets_a_limit(self):
        reply = self.wire.ask("collatz", np.int64(0))
        self.assertEqual(reply.status, "invalid")
        self.assertIn("past the limit of a million turns", reply.text)

    def test_short_and_long_scans_agree_with_numpy(self):
        for length in 1, 7, 20_000:
            last, rows = self.wire.ask("smoother", x := noise(length, 2)).outputs
            assert_allclose(rows, models.smooth(x), atol=1e-5)
            assert_array_equal(last, rows[-1])

    def test_a_window_moves_and_a_sequence_grows_in_a_loop(self):
        for n in 1, 5, 40:
            x = noise(40)
            for sums in self.wire.ask("windows", x, np.int64(n)).outputs:
                assert_allclose(sums, [x[i : i + 3].sum() for i in range(n)], atol=1e-5)

    def test_a_layer_whose_input_follows_from_a_size_runs_as_a_step(self):
        assert_allclose(self.wire.infer("layer", np.int64([300])), np.ones((300, 128)) @ WEIGHTS, atol=1e-4)
        self.assertRegex(run("xnnd", "--inspect", self.daemon.dir / "layer").stdout, r"Stage 2\n.* float32\[1, 128\]")
        self.assertEqual(self.wire.ask("layer", np.int64([-1])).status, "invalid")

    def test_suppression_agrees_with_numpy(self):
        random = np.random.default_rng(1)
        for n, top in (1, 1), (150, 1), (30, 0.3), (0, 1):
            boxes, scores = random.random((2, n, 4), "float32"), np.float32(top) * random.random((2, 3, n), "float32")
            assert_array_equal(self.wire.infer("suppression", boxes, scores), models.suppress(boxes, scores))

    def test_distinct_rows_agree_with_numpy(self):
        x = np.random.default_rng(2).integers(-3, 3, (101, 2))
        rows, firsts, inverse, counts = np.unique(x, True, True, True, axis=0)
        order = np.argsort(firsts)
        appearing = rows[order], firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
        for name, wanted in ("ascending", (rows, firsts, inverse.ravel(), counts)), ("appearing", appearing):
            for got, expected in zip(self.wire.ask(name, x).outputs, wanted, strict=True):
                assert_array_equal(got, expected)
            self.assertEqual([y.size for y in self.wire.ask(name, x[:0]).outputs], [0] * 4)

    def test_info_says_why_a_model_is_not_real_time_safe(self):
        for name, reason in ("positives", "a size follows from the data"), ("collatz", "node 2 (Loop)"):
            info = self.daemon.json("info", name)
            self.assertFalse(info["realtime_safe"])
            self.assertIn(reason, info["not_realtime"])
        self.assertTrue(self.daemon.json("info", "lookup")["realtime_safe"])

    def test_a_profile_has_each_stage_once(self):
        text = run("xnnd", "--profile", self.daemon.dir / "smoother", "x=5000x2").stdout
        self.assertRegex(text, r"Stage 2, 4999 times\n")


class Bounds(unittest.TestCase):
    def test_a_limit_that_no_run_can_reach_is_no_bound(self):
        with serve(far=models.repetition(2**63 - 1, "value"), near=models.repetition(100, "value")) as daemon:
            self.assertIn("only the data ends this loop", daemon.json("info", "far")["not_realtime"])
            self.assertTrue(daemon.json("info", "near")["realtime_safe"])

    def test_a_loop_that_leaves_early_is_not_sized_by_its_limit(self):
        with serve(m=models.repetition(2 * 10**9, "turn", stacks=True)) as daemon, Wire(daemon.socket) as client:
            assert_array_equal(client.infer("m", X[:1], np.int64(0)).ravel(), -np.arange(6))
            self.assertTrue(daemon.json("info", "m")["realtime_safe"])

    def test_a_loop_that_doubles_a_tensor_loads(self):
        with serve(SMALL, m=models.repetition("n", grows=True)) as daemon, Wire(daemon.socket) as client:
            assert_array_equal(client.infer("m", X[:1], np.int64(3)), np.ones(8))
            self.assertEqual(client.ask("m", X[:1], np.int64(99)).status, "limit")

    def test_too_many_turns_are_refused_before_they_are_taken(self):
        with serve(SMALL, m=models.repetition("n", grows=True)) as daemon, Wire(daemon.socket) as client:
            self.assertIn("a million turns", client.ask("m", X[:1], np.int64(10**12)).text)

    def test_outputs_that_no_reply_can_hold_are_not_computed(self):
        with serve(SMALL, m=models.layer_on_ones(WEIGHTS)) as daemon, Wire(daemon.socket) as client:
            self.assertIn("a reply can hold", client.ask("m", np.int64([10_000_000])).text)


class Http(unittest.TestCase):
    def test_replies_are_sized_after_the_last_stage(self):
        web.need_http()
        with serve(kind=web.WebDaemon, m=models.positives()) as daemon:
            for x in X, -np.abs(X):
                for request in web.json_request, web.binary_request:
                    outputs = daemon.ask(request("m", {"x": x})).outputs()
                    assert_array_equal(outputs["y"], x[x > 0])
                    assert_array_equal(outputs["at"], np.nonzero(x > 0))


class Memory(unittest.TestCase):
    def test_branches_and_counted_loops_take_no_lock_and_make_no_heap_call(self):
        entries = {"lookup": models.guarded_lookup(), "smoother": models.smoother(3000)}
        with Probe() as probe, serve(env=probe.env, **entries) as daemon, Wire(daemon.socket) as client:
            before = probe.counts()
            for i in 1, 9, 2:
                client.infer("lookup", X, np.int64(i))
                client.infer("smoother", noise(3000, 2))
            self.assertEqual(probe.counts(), before)

    def test_ten_thousand_counts_leave_memory_level(self):
        n_requests = 400 if is_sanitized() else 10_000
        ramp = np.arange(n_requests, dtype="float32")
        with serve({"workers": 1}, m=models.positives(n_requests)) as daemon, Wire(daemon.socket) as client:
            levels = []
            for counts in np.random.default_rng(3).permutation(n_requests).reshape(4, -1):
                for count in counts:
                    self.assertEqual(len(client.infer("m", np.float32(count) - ramp)), count)
                levels.append((daemon.json("stats")["memory_bytes"], daemon.resident_bytes()))
        growth = np.subtract(levels[-1], levels[0])
        self.assertLess(growth[0], 1 << 20)
        self.assertTrue(is_sanitized() or growth[1] < 2 << 20, levels)

    def test_a_request_survives_the_failure_of_each_allocation(self):
        with Probe() as probe, serve({"workers": 1}, probe.env, m=models.positives(600)) as daemon:
            for number in range(1, 600):
                x = np.float32(number) - np.arange(600, dtype="float32")
                with Wire(daemon.socket) as client:
                    client.stats("m")
                    probe.fail_allocation(number)
                    try:
                        reply = client.ask("m", x)
                    except (EOFError, ConnectionError):  # there was no memory even for the error
                        reply = None
                    was_reached = probe.disarm()
                if reply and reply.status == "ok":
                    assert_array_equal(reply.outputs[0], x[:number])
                if not was_reached:
                    break
            self.assertEqual((was_reached, reply.status), (False, "ok"))

    def test_a_long_signal_is_computed_in_pieces(self):
        x, sounds, scratch = noise(50_000), [], []
        for unoptimised in "0", "1":
            with serve(env={"XNND_UNOPTIMISED": unoptimised}, m=models.vocoder()) as daemon:
                sounds.append(daemon.infer("m", x)[0])
                scratch.append(daemon.json("stats")["workspace_bytes"])
        assert_allclose(*sounds, atol=1e-4)
        self.assertLess(scratch[0], 0.5 * scratch[1])

    def test_a_stage_past_the_memory_limit_is_refused(self):
        with serve({"memory_limit": "32M"}, m=models.layer_on_ones(WEIGHTS)) as daemon, Wire(daemon.socket) as client:
            self.assertEqual(client.ask("m", np.int64([1_000_000])).status, "limit")
            self.assertEqual(client.infer("m", np.int64([2])).shape, (2, 128))


class Streams(unittest.TestCase):
    def test_state_passes_through_branches_and_survives_a_failed_block(self):
        entries = {"plain": (models.gate(), GATE_STATE), "live": (models.gate(), GATE_STATE | {"realtime": {}})}
        with serve(**entries) as daemon:
            for name in entries:
                with Stepped(daemon.socket, name) as stream:
                    a, b = 0, 0
                    for x, i in (X, 0), (-X, 9), (X, 3), (X, 9), (-X, 0), (-X, 0), (X, 1):
                        reply = stream.step(x, np.int64(i))
                        if x.sum() > 0 and i == 9:
                            self.assertIn("out of range", reply.text)
                            continue
                        a, b = (a + x[i], b) if x.sum() > 0 else (b, a)
                        assert_array_equal(reply.outputs[0], x * a)

    def test_sizes_may_vary_inside_if_the_outputs_are_declared(self):
        state = {"state": {"next": "total"}}
        entries = {"true": (models.sum_of_positives(), state), "false": (models.sum_of_positives([2]), state)}
        with serve(**entries) as daemon:
            with Stepped(daemon.socket, "true") as stream:
                self.assertEqual([stream.step(x).outputs[0][0] for x in (X, -X, -np.abs(X))], [8, 10, 10])
            with Stepped(daemon.socket, "false") as stream:
                self.assertIn("shape that the model declares", stream.step(X).text)

    def test_other_streams_are_refused_with_the_reason(self):
        with serve(open=models.positives(4), live=(models.sum_of_positives(), {"realtime": {}})) as daemon:
            with Stepped(daemon.socket, "open") as stream:
                self.assertRegex(stream.opened.text, r'output "y" follows from the data \(node 1 \(Compress\)')
            with Stepped(daemon.socket, "live") as stream:
                self.assertRegex(stream.opened.text, 'cannot be "realtime": .* a size follows from the data')


class Checking(unittest.TestCase):
    def check(self, option, file, status):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "m.onnx")).write_bytes(file)
            done = run("xnnd", option, path, status=status)
        return done.stdout + done.stderr

    def test_a_model_with_stages_passes(self):
        self.assertIn("m: ok", self.check("--check", models.positives(), 0))
        self.assertIn("Not real-time safe: node 1 (Compress)", self.check("--inspect", models.positives(), 0))

    def test_what_a_later_stage_cannot_run_is_refused(self):
        for option in "--check", "--inspect":
            self.assertIn("more than 8 axes", self.check(option, models.too_many_axes(True), 1))

    def test_a_loop_that_no_input_can_end_in_time_is_refused(self):
        for option in "--check", "--inspect":
            self.assertIn("nothing ends this loop", self.check(option, models.repetition(None), 1))
            self.assertIn("a million turns", self.check(option, models.repetition(2_000_000), 1))

    def test_a_refusal_names_every_obstacle(self):
        for option in "--check", "--inspect":
            text = self.check(option, models.too_many_axes(False), 1)
            self.assertRegex(text, "more than 8 axes; .*more than 10000 tensors")


if __name__ == "__main__":
    unittest.main()

"""Right answers, clear errors, and the plan cache."""

import os
import socket
import struct
import unittest

import numpy as np
from support import wire
from support.daemon import POLICIES, Daemon, is_sanitized
from support.onnx_writer import Layers, affine, model, node
from support.probe import stalled
from support.traffic import checking, is_close, noise, traffic
from support.wire import Wire, infer_frame

ROW = ("float32", [1, 4])
X = np.float32([[1, 2, 3, 4]])
DIFFERENCE = model([node("Sub", ["a", "b"], ["y"])], {"a": ROW, "b": ROW}, {"y": ROW})
RESHAPE = model([node("Reshape", ["x", "to"], ["y"])], {"x": ROW, "to": ("int64", [2])}, {"y": ("float32", ["a", "b"])})
LOOKUP = model([node("Gather", ["t", "i"], ["y"])], {"i": ("int64", [1])}, {"y": ("float32", [1])}, {"t": X[0]})


class Requests(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        models = {
            "affine": {"path": "affine.onnx"},
            "open": {"path": "open.onnx"},
            "strict": {"path": "open.onnx", "shapes": [{"x": [2, 3]}, {"0": [5, 1]}], "strict_shapes": True},
            "difference": {"path": "difference.onnx"},
            "constant": {"path": "difference.onnx", "constants": {"a": 10}},
            "control": {"path": "difference.onnx", "controls": {"b": [[1, 1, 2, 2]]}},
            "state": {"path": "difference.onnx", "state": {"y": "b"}},
            "reshape": {"path": "reshape.onnx"},
            "lookup": {"path": "lookup.onnx"},
            "corrupt": {"path": "corrupt.onnx"},
            "absent": {"path": "absent.onnx"},
            "picture": {"path": "affine.onnx", "labels": "labels.txt", "image": {"mean": 127, "scale": [1, 2, 3]}},
        }
        files = {
            "affine.onnx": affine(),
            "open.onnx": affine(shape=["rows", "columns"]),
            "difference.onnx": DIFFERENCE,
            "reshape.onnx": RESHAPE,
            "lookup.onnx": LOOKUP,
            "corrupt.onnx": affine()[:-20],
            "labels.txt": b"\xef\xbb\xbfcat\r\n\r\ncaf\xc3\xa9\r\nbad\xff\r\n",
        }
        cls.daemon = cls.enterClassContext(Daemon({"workers": 2, "models": models}, files))

    def setUp(self):
        self.wire = self.enterContext(Wire(self.daemon.socket))

    def assert_refused(self, reply, status, *words):
        self.assertEqual(reply.status, status, reply.text)
        for word in words:
            self.assertIn(word, reply.text)
        np.testing.assert_array_equal(self.wire.infer("affine", X), 2 * X + 1)

    def test_unnamed_inputs_fill_those_that_are_left(self):
        np.testing.assert_array_equal(self.wire.infer("difference", 3 * X, X), 2 * X)
        np.testing.assert_array_equal(self.wire.infer("difference", 3 * X, a=X), -2 * X)
        np.testing.assert_array_equal(self.wire.infer("difference", **{"1": X, "0": 3 * X}), 2 * X)

    def test_constants_controls_and_state_may_be_left_out(self):
        np.testing.assert_array_equal(self.wire.infer("constant", X), 10 - X)
        np.testing.assert_array_equal(self.wire.infer("control", X), [[0, 1, 1, 2]])
        np.testing.assert_array_equal(self.wire.infer("control", X, b=X), 0 * X)
        for _ in range(2):
            np.testing.assert_array_equal(self.wire.infer("state", X), X)

    def test_wrong_inputs_are_told_what_was_expected(self):
        self.assert_refused(self.wire.ask("affine", X.T), "invalid", "[1, 4]", "[4, 1]")
        self.assert_refused(self.wire.ask("affine", X.astype("int32")), "invalid", "float32", "int32")
        self.assert_refused(self.wire.ask("affine", z=X), "invalid", "z", "x")
        self.assert_refused(self.wire.ask("affine", X, X), "invalid", "got 2", "expects 1")
        self.assert_refused(self.wire.ask("difference", X), "invalid", '"b" is missing', "float32[1, 4]")
        self.assert_refused(self.wire.ask("difference", a=X, **{"0": X}), "invalid", "twice")
        self.assert_refused(self.wire.ask("constant", X, a=X), "invalid", "constant")
        self.assert_refused(self.wire.ask("afine", X), "not_found", 'nearest is "affine"')

    def test_bad_data_fails_only_its_request(self):
        self.assert_refused(self.wire.ask("lookup", np.int64([4])), "invalid", "lookup")
        self.assertEqual(self.wire.infer("lookup", np.int64([3])), [4])
        stats = self.wire.stats("lookup")
        self.assertEqual((stats["requests"], stats["errors"], stats["compute_us"]["count"]), (2, 1, 2))

    def test_a_model_that_fails_gives_its_reason(self):
        listed = self.wire.json(wire.MODELS)["models"]
        self.assertEqual([name for name in listed if listed[name]["state"] == "failed"], ["corrupt", "absent"])
        self.assertIn("corrupt.onnx", listed["corrupt"]["error"])
        self.assert_refused(self.wire.ask("corrupt", X), "failed", listed["corrupt"]["error"])
        self.assert_refused(self.wire.ask("absent", X), "failed", "No such file")
        self.assertIn("corrupt", self.daemon.refusal("wait", "affine", "corrupt"))

    def test_any_shape_works_on_first_use(self):
        for shape in [(1, 1), (7, 3), (0, 5), (700, 1000)]:
            self.assertTrue(is_close(self.wire.infer("open", noise(*shape)), 2 * noise(*shape) + 1), shape)

    def test_an_input_that_steers_needs_no_plan_of_its_own(self):
        for shape in [(2, 2), (4, 1), (2, 2)]:
            np.testing.assert_array_equal(self.wire.infer("reshape", X, np.int64(shape)), X.reshape(shape))
        self.assertEqual(self.wire.stats("reshape")["plans_made"], 1)
        self.assert_refused(self.wire.ask("reshape", X, np.int64([3, 3])), "invalid", "reshape")

    def test_strict_shapes_names_the_prepared_ones(self):
        self.assertEqual(self.wire.infer("strict", noise(5, 1)).shape, (5, 1))
        self.assert_refused(self.wire.ask("strict", X), "invalid", "x [1, 4]", "x [2, 3]; or x [5, 1]")

    def test_info_carries_labels_image_settings_and_roles(self):
        info = self.wire.json(wire.INFO, "picture")
        self.assertEqual(info["labels"], ["cat", "", "caf\u00e9", "bad?"])
        self.assertEqual(info["image"], {"mean": [127] * 3, "scale": [1, 2, 3], "resize": "stretch"})
        self.assertEqual(info["inputs"], [{"name": "x", "type": "float32", "shape": [1, 4], "role": "free"}])
        control = self.wire.json(wire.INFO, "control")["inputs"][1]
        self.assertEqual((control["role"], control["value"]), ("control", [1, 1, 2, 2]))

    def test_pipelined_replies_carry_their_ids(self):
        sizes = [60000 if i % 25 == 0 else 4 for i in range(200)]  # some outgrow the socket's buffer
        self.wire.send(b"".join(infer_frame("open", np.full((1, n), i, "float32"), id=i) for i, n in enumerate(sizes)))
        replies = {reply.id: reply.outputs[0] for reply in (self.wire.receive() for _ in sizes)}
        for i, n in enumerate(sizes):
            np.testing.assert_array_equal(replies[i], np.full((1, n), 2 * i + 1))

    def test_a_client_that_stops_writing_still_gets_its_answer(self):
        self.wire.send(infer_frame("open", noise(11, 13)))
        self.wire.socket.shutdown(socket.SHUT_WR)
        self.assertEqual(self.wire.receive().status, "ok")
        self.assertRaises(EOFError, self.wire.receive)

    def test_unknown_and_incomplete_requests_keep_the_connection(self):
        self.assert_refused(self.wire.call(wire.frame(999)), "unsupported", "999")
        self.assert_refused(self.wire.call(wire.frame(wire.INFER)), "invalid", "strings")
        self.assert_refused(self.wire.call(wire.frame(wire.LOAD, ["a", "b", ""], n_fds=1)), "invalid", "descriptors")
        self.assert_refused(self.wire.call(wire.frame(wire.LOAD, ["a", "b", ""])), "invalid", "descriptors")

    def test_a_malformed_frame_ends_only_its_connection(self):
        good = infer_frame("affine", X)
        odd_size, too_many = good[:8] + struct.pack("<I", 65) + good[12:], good[:44] + b"\x09\0" + good[46:]
        for bad in [b"GET / HTTP/1.1\r\n".ljust(64), odd_size, too_many]:
            with Wire(self.daemon.socket) as other:
                other.send(good + bad)
                self.assertEqual({other.receive().status, other.receive().status}, {"ok", "malformed"})
                self.assertRaises(EOFError, other.receive)
            np.testing.assert_array_equal(self.wire.infer("affine", X), 2 * X + 1)

    def test_other_requests_go_on_while_a_shape_is_planned(self):
        with Wire(self.daemon.socket) as other:
            self.wire.infer("open", noise(3, 3))
            with stalled(self.daemon, "xnnd-plan"):
                other.send(infer_frame("open", noise(3, 17)))
                self.assertEqual(other.ask("open", noise(3, 19), timeout_ns=1000).status, "timeout")
                self.assertEqual(self.wire.infer("open", noise(3, 3)).shape, (3, 3))
            self.assertEqual(other.receive().outputs[0].shape, (3, 17))


class Concurrency(unittest.TestCase):
    def test_clients_get_their_own_answers_under_mixed_policies(self):
        nets = {f"{policy}{i}": Layers(24, seed=2 * n + i) for n, policy in enumerate(POLICIES) for i in range(2)}
        models = {name: {"path": name, "sharing": name[:-1]} for name in nets}
        models["disabled1"]["instances"] = models["per_worker1"]["instances"] = 1
        models["disabled0"]["threads"] = models["global0"]["threads"] = 2
        with Daemon({"workers": 3, "models": models}, {name: net.file for name, net in nets.items()}) as daemon:
            with traffic(daemon, 2 * [checking(name, (1, 24), net) for name, net in nets.items()], 100) as counts:
                pass
            stats = daemon.json("stats")["models"]
            self.assertEqual(sum(model["requests"] for model in stats.values()), sum(counts))

    def test_plans_are_made_and_evicted_under_traffic_and_loads(self):
        net = Layers(8, depth=4, rows="n")  # all of its layers have one shape

        def any_batch(client, random):
            x = noise(random.integers(1, 13), 8, random=random)
            assert is_close(client.infer("m", x), net(x))

        for policy in POLICIES:
            config = {"workers": 2, "sharing": policy, "models": {"m": {"path": "m", "plans": 2}}}
            with self.subTest(policy), Daemon(config, {"m": net.file}) as daemon:
                with traffic(daemon, 4 * [any_batch], 25):
                    for name in "abc":
                        daemon.ctl("load", name, daemon.dir / "m")
                stats = daemon.json("stats")["models"]["m"]
                self.assertLessEqual(stats["plans"], 3)
                self.assertGreater(stats["plans_made"], 30)

    def test_memory_levels_off_over_many_shapes(self):
        count = int(os.environ.get("XNND_TEST_SHAPES", 1000))  # up to 10,000
        config = {"workers": 1, "models": {"m": {"path": "m"}}}
        with Daemon(config, {"m": affine(shape=["a", "b"])}) as daemon, Wire(daemon.socket) as client:
            shapes = np.random.default_rng(0).permutation([(a + 1, b + 1) for a in range(100) for b in range(100)])
            resident = []
            for batch in shapes[:count].reshape(-1, 4, 2):
                client.send(b"".join(infer_frame("m", np.ones(shape, "float32")) for shape in batch))
                self.assertTrue(all((client.receive().outputs[0] == 3).all() for _ in batch))
                resident.append(daemon.resident_bytes() if len(resident) == count // 20 else 0)
            self.assertLessEqual(client.stats("m")["plans"], 17)
            self.assertEqual(client.stats("m")["plans_made"], count)
            if not is_sanitized():
                self.assertLess(daemon.resident_bytes() - resident[count // 20], 1 << 20)


if __name__ == "__main__":
    unittest.main()

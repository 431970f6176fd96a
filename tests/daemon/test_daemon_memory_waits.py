"""A request that needs memory which a run holds waits for it, wherever it finds that out."""

import select
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal
from support import web, wire
from support.daemon import Daemon, wait_until
from support.onnx_writer import affine, model, node
from support.wire import Wire, infer_frame

MIB = 1 << 20
ANY = ("float32", None)
ONE = np.float32([1])
LARGE = np.arange(2 * MIB, dtype="float32")
FILES = {
    # Small at both ends, with a square between that many seconds of products read.
    "holder": model(
        [node("MatMul", ["a", "b"], ["square"]), node("MatMul", ["a", "row"], ["h0"])]
        + [node("MatMul", ["square", f"h{i}"], [f"h{i + 1}"]) for i in range(800)]
        + [node("ReduceMax", ["h800"], ["y"])],
        {"a": ("float32", ["n", 2]), "b": ("float32", [2, "n"])},
        {"y": ANY},
        {"row": np.ones((2, 16), "float32")},
    ),
    "largest": model([node("ReduceMax", ["x"], ["y"])], {"x": ("float32", ["n"])}, {"y": ANY}),
    "spread": model(
        [node("Expand", ["x", "to"], ["y"])], {"x": ("float32", [1])}, {"y": ANY}, {"to": np.int64([LARGE.size])}
    ),
    # With an open axis that is no batch, its 8 MiB are packed only for the first request.
    "wide": model(
        [node("MatMul", ["x", "w"], ["y"])],
        {"x": ("float32", [1, "n", 1024])},
        {"y": ANY},
        {"w": np.ones((1024, 2048), "float32")},
    ),
    "open": affine(shape=["n", 4]),
}


class Waits(unittest.TestCase):
    def hold(self, name, kind=Daemon, **config):
        """Starts a run that leaves under 7 MiB of the limit free."""
        models = {key: {"path": key} for key in ("holder", name)}
        self.daemon = self.enterContext(kind({"workers": 2, "memory_limit": "64M", "models": models} | config, FILES))
        self.wire, self.holder, self.client = (self.enterContext(Wire(self.daemon.socket)) for _ in range(3))
        used = self.wire.json(wire.STATS)["memory_bytes"]
        side = int(((49 * MIB - used) / 4) ** 0.5)
        self.holder.send(infer_frame("holder", np.zeros((side, 2), "float32"), np.zeros((2, side), "float32")))

        def has_begun():
            if select.select([self.holder.socket], [], [], 0)[0]:
                self.fail(self.holder.receive().text)
            return self.wire.json(wire.STATS)["memory_bytes"] > 49 * MIB

        wait_until(has_begun, "the run")

    def answer_after_the_run(self, client, message):
        with ThreadPoolExecutor() as pool:
            sent = pool.submit(client.send, message)
            answered_early = select.select([client.socket], [], [], 0.15)[0]
            self.holder.close()
            sent.result()
        reply = client.receive()
        self.assertEqual(answered_early, [], reply)
        return reply

    def test_for_the_request(self):
        self.hold("largest")
        reply = self.answer_after_the_run(self.client, infer_frame("largest", LARGE))
        assert_array_equal(reply.outputs[0], [LARGE.max()])

    def test_for_the_plan(self):
        self.hold("wide")
        reply = self.answer_after_the_run(self.client, infer_frame("wide", np.ones((1, 40, 1024), "float32")))
        assert_array_equal(reply.outputs[0], np.full((1, 40, 2048), 1024))

    def test_for_the_reply(self):
        self.hold("spread")
        reply = self.answer_after_the_run(self.client, infer_frame("spread", ONE))
        assert_array_equal(reply.outputs[0], np.ones_like(LARGE))

    def test_over_http(self):
        web.need_http()
        numbers = LARGE[:200_000] % 10  # the text fits, and its tree does not
        for name, message, expected in [
            ("largest", web.binary_request("largest", {"x": LARGE}), [LARGE.max()]),
            ("largest", web.json_request("largest", {"x": np.tile(numbers, 3)}), [9]),
            ("spread", web.binary_request("spread", {"x": ONE}), np.ones_like(LARGE)),
        ]:
            self.hold(name, web.WebDaemon)
            with self.subTest(name), web.Connection(self.daemon.port) as connection:
                assert_array_equal(self.answer_after_the_run(connection, message).outputs()["y"], expected)
                assert_array_equal(connection.ask(message).outputs()["y"], expected)

    def test_a_small_new_shape_does_not_wait(self):
        self.hold("open")
        assert_array_equal(self.client.infer("open", np.ones((5, 4), "float32")), np.full((5, 4), 3))
        self.assertEqual(self.wire.stats("holder")["requests"], 0)

    def test_a_timeout_or_stall_ms_ends_the_wait(self):
        for name, x in ("largest", LARGE), ("spread", ONE):
            self.hold(name, limits={"stall_ms": 400})
            self.assertEqual(self.client.ask(name, x, timeout_ns=10_000_000).status, "timeout")
            self.assertIn("memory that other runs hold", self.client.ask(name, x).text)
            self.holder.close()

    def test_a_client_that_leaves_while_it_waits_is_forgotten(self):
        for name, x in ("largest", LARGE), ("spread", ONE):
            self.hold(name)
            self.client.send(infer_frame(name, x)[:10_000])
            self.wire.stats(name)
            self.client.close()
            wait_until(lambda: self.wire.json(wire.STATS)["connections"] == 2, "the connection to go")
            self.holder.close()
            self.assertEqual(self.daemon.stop(), 0)


if __name__ == "__main__":
    unittest.main()

"""State over HTTP, by Triton's sequences."""

import os
import unittest

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support.daemon import wait_until
from support.probe import Probe, stalled
from support.stream_models import BLOCK, FILES, echo_config, echoed, summed, sums_config
from support.web import Connection, WebDaemon, json_request, need_http, request

setUpModule = need_http
ROWS = np.arange(24, dtype="float32").reshape(6, 1, 4)
MODELS = {"sums": sums_config(), "twin": sums_config(), "stereo": echo_config(2)}


def step(row, name=7, start=False, end=False, model="sums", **more):
    parameters = {"sequence_id": name, "sequence_start": start, "sequence_end": end}
    return json_request(model, row if isinstance(row, dict) else {"x": row}, parameters=parameters, **more)


class Sequences(unittest.TestCase):
    def start(self, env=None, **config):
        self.daemon = self.enterContext(WebDaemon({"workers": 1, "models": MODELS} | config, FILES, env=env))

    def ask(self, *words, **options):
        """Each request has a connection of its own."""
        return self.daemon.ask(step(*words, **options))

    def assert_error(self, reply, status, words):
        self.assertEqual(reply.status, status, reply.body)
        self.assertIn(words, reply.json()["error"])

    def wait_for_streams(self, count):
        wait_until(lambda: len(self.daemon.json("stats")["models"]["sums"]["streams"]) == count, "the streams")

    def test_each_has_its_own_state_until_it_ends(self):
        self.start()
        callers = [("sums", 2**64 - 1, 1), ("sums", "a", 2), ("twin", "a", 3)]
        for i, row in enumerate(ROWS):
            for model, name, gain in callers:
                outputs = self.ask(gain * row, name, i == 0, i == len(ROWS) - 1, model).outputs()
                self.assertEqual(list(outputs), ["y"])
                assert_array_equal(outputs["y"], summed(gain * ROWS)[i])
        self.assert_error(self.ask(ROWS[0], "a"), 400, "sequence_start")
        self.wait_for_streams(0)

    def test_a_second_start_begins_afresh_and_a_refused_step_changes_nothing(self):
        self.start()
        self.ask(ROWS[5], start=True)
        self.ask(ROWS[0], start=True)
        self.assert_error(self.ask(ROWS[0, 0]), 400, "this stream takes")
        self.assert_error(self.ask({"x": ROWS[0], "a": ROWS[0]}), 400, "state")
        self.assert_error(self.ask(ROWS[0], outputs=[{"name": "z_out"}]), 400, "is state")
        self.assert_error(self.ask(ROWS[0, 0], 8, True), 400, "float32[1, 4]")
        self.assert_error(self.ask(ROWS[0], 0, True), 400, "need a sequence_id")
        assert_array_equal(self.ask(ROWS[1]).outputs()["y"], summed(ROWS)[1])
        assert_array_equal(self.ask(ROWS[1], 9, True, True).outputs()["y"], ROWS[1])
        self.wait_for_streams(1)

    def test_audio_keeps_its_history_on_each_channel(self):
        self.start()
        signal = np.random.default_rng(0).standard_normal((2 * BLOCK, 2)).astype("float32")
        for i in range(2):
            block = signal[i * BLOCK :][:BLOCK].T[:, None, None].copy()
            got = self.ask(block, start=i == 0, model="stereo").outputs()["y"]
            assert_allclose(got[:, 0, 0].T, echoed(signal)[i * BLOCK :][:BLOCK], atol=1e-5)

    def test_steps_that_overlap_run_in_the_order_of_their_arrival(self):
        self.start()
        self.ask(ROWS[0], start=True)
        connections = [self.enterContext(Connection(self.daemon.port)) for _ in ROWS[1:]]
        with stalled(self.daemon, "xnnd-work-0"):
            for connection, row in zip(connections, ROWS[1:], strict=True):
                connection.ask(request("/v2"))
                connection.send(step(row, end=connection is connections[-1]))
                self.daemon.ask(request("/v2"))  # the loop has now seen the step
        assert_array_equal([connection.receive().outputs()["y"] for connection in connections], summed(ROWS)[1:])

    def test_they_are_bounded_in_number(self):
        self.start(limits={"streams_per_user": 2})
        self.assertEqual([self.ask(ROWS[0], name, True).status for name in (1, 2, 2)], [200] * 3)
        self.assert_error(self.ask(ROWS[0], 3, True), 503, "streams_per_user")
        self.ask(ROWS[0], 1, end=True)
        self.assertEqual(self.ask(ROWS[0], 3, True).status, 200)

    def test_an_idle_one_ends(self):
        self.start(http={"sequence_idle_ms": 20})
        self.assertEqual([self.ask(ROWS[0], name, True).status for name in (1, 2)], [200] * 2)
        self.wait_for_streams(0)
        self.assert_error(self.ask(ROWS[1], 1), 400, "sequence_idle_ms")

    def test_one_goes_on_through_a_reload_until_access_is_lost(self):
        self.start()
        self.ask(ROWS[0], start=True)
        for more, status in ({"queue": 5}, 200), ({"users": [os.getuid()]}, 403):
            self.daemon.configure(
                {"workers": 1, "http": {"listen": "127.0.0.1:0"}, "models": {"sums": sums_config(**more)}}
            )
            self.daemon.ctl("reload")
            reply = self.ask(ROWS[1])
            self.assertEqual(reply.status, status)
            if status == 200:
                assert_array_equal(reply.outputs()["y"], summed(ROWS)[1])
        self.wait_for_streams(0)

    def test_no_failed_allocation_is_fatal(self):
        probe = self.enterContext(Probe())
        self.start(probe.env)
        message = step(ROWS[1], start=True, end=True)
        right = self.daemon.ask(message).body
        for number in range(1, 1000):
            with Connection(self.daemon.port) as connection:
                connection.ask(request("/v2"))
                probe.fail_allocation(number)
                reply = connection.ask(message)
                if not probe.disarm():
                    break
            self.assertTrue(reply.body == right or reply.status in (413, 503) and b"memory" in reply.body, reply)
        self.assertEqual(reply.body, right)


if __name__ == "__main__":
    unittest.main()

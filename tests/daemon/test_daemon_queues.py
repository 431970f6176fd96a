"""Deadlines, full queues, fairness and the drain, mostly with the only worker held still."""

import signal
import time
import unittest
from contextlib import suppress

import numpy as np
from support.daemon import Daemon, wait_until
from support.onnx_writer import affine
from support.probe import stalled
from support.wire import INFER, RELOAD, Wire, frame, infer_frame

X = np.ones((1, 4), "float32")
WORKER = "xnnd-work-0"


def burst(model, count, first_id=0):
    return b"".join(infer_frame(model, X, id=first_id + i) for i in range(count))


class Queues(unittest.TestCase):
    def setUp(self):
        models = {"a": {"path": "m"}, "b": {"path": "m"}, "short": {"path": "m", "queue": 10}}
        self.daemon = self.enterContext(Daemon({"workers": 1, "models": models}, {"m": affine()}))
        self.wire, self.other = (self.enterContext(Wire(self.daemon.socket)) for _ in range(2))

    def test_a_timeout_arrives_while_the_worker_is_stalled_and_the_job_never_runs(self):
        with stalled(self.daemon, WORKER):
            self.wire.send(infer_frame("a", X, id=1, timeout_ns=2**64 - 1))
            for i in range(2, 10):  # some are in the workers' reach, and some further back
                self.wire.send(infer_frame("a", X, id=i, timeout_ns=(12 - i) * 2_000_000))
            replies = [self.wire.receive() for _ in range(8)]
            self.assertEqual({(reply.id, reply.status) for reply in replies}, {(i, "timeout") for i in range(2, 10)})
        self.assertEqual(self.wire.receive().id, 1)
        stats = self.wire.stats("a")
        self.assertEqual((stats["requests"], stats["timeouts"], stats["compute_us"]["count"]), (9, 8, 1))

    def test_a_full_queue_answers_busy_at_once(self):
        with stalled(self.daemon, WORKER):
            self.wire.send(burst("short", 13))
            replies = [self.wire.receive() for _ in range(3)]
            self.assertEqual([(reply.id, reply.status) for reply in replies], [(i, "busy") for i in (10, 11, 12)])
        self.assertEqual([self.wire.receive().id for _ in range(10)], list(range(10)))
        self.assertEqual(self.wire.stats("short")["busy"], 3)

    def test_a_client_that_fills_a_queue_gives_way_to_another(self):
        with stalled(self.daemon, WORKER):
            self.wire.send(burst("short", 10))
            self.assertEqual(self.wire.stats("short")["queued"], 10)
            self.other.send(burst("short", 1))
            reply = self.wire.receive()
            self.assertEqual((reply.id, reply.status), (9, "busy"))
        self.assertEqual(self.other.receive().status, "ok")

    def test_a_flood_on_one_model_does_not_starve_another(self):
        with stalled(self.daemon, WORKER):
            self.wire.send(burst("a", 100) + burst("b", 1, first_id=100))
            self.wire.stats("a")
        self.assertLessEqual([self.wire.receive().id for _ in range(101)].index(100), 10)

    def test_the_jobs_of_a_client_that_left_never_run(self):
        with stalled(self.daemon, WORKER):
            self.other.send(burst("a", 50))
            self.assertEqual(self.other.stats("a")["queued"], 50)
            self.other.close()
            wait_until(lambda: self.wire.stats("a")["queued"] == 0, "the jobs to go")
        self.wire.infer("a", X)
        self.assertEqual(self.wire.stats("a")["compute_us"]["count"], 1)

    def test_sigterm_finishes_accepted_work(self):
        with stalled(self.daemon, WORKER):
            self.wire.send(burst("a", 20))
            self.wire.stats("a")
            self.daemon.process.send_signal(signal.SIGTERM)
            self.assertRaises(EOFError, self.other.receive)
            self.assertFalse(self.daemon.socket.exists())
            self.assertEqual(self.wire.ask("a", X).status, "stopping")
        self.assertEqual({self.wire.receive().status for _ in range(20)}, {"ok"})
        self.assertEqual(self.daemon.process.wait(60), 0)

    def test_a_client_that_keeps_asking_and_reads_slowly_cannot_hold_up_the_stop(self):
        self.daemon.configure({"workers": 1, "limits": {"pipeline": 5000}, "models": {"a": {"path": "m"}}})
        self.wire.json(RELOAD)
        self.wire.send(frame(INFER) * 2000 + infer_frame("a"))  # more refusals than the socket holds
        wait_until(lambda: self.other.stats("a")["errors"], "the last of them")
        self.daemon.process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + 20
        with suppress(ConnectionError, EOFError):
            while time.monotonic() < deadline:
                self.wire.send(frame(INFER))
                self.wire.receive()
                time.sleep(0.002)  # this is the slowness
        self.assertLess(time.monotonic(), deadline)
        self.assertEqual(self.daemon.process.wait(60), 0)


class NewShapes(unittest.TestCase):
    def setUp(self):
        config = {"workers": 1, "models": {"m": {"path": "m", "queue": 10, "plans": 1}}}
        self.daemon = self.enterContext(Daemon(config, {"m": affine(shape=["n", 4])}))
        self.wire, self.other = (self.enterContext(Wire(self.daemon.socket)) for _ in range(2))

    def send_rows(self, client, *counts):
        client.send(b"".join(infer_frame("m", np.ones((n, 4), "float32"), id=n) for n in counts))
        return client.stats("m")

    def test_a_client_that_fills_the_queue_with_them_gives_way_to_another(self):
        with stalled(self.daemon, "xnnd-plan"):
            self.assertEqual(self.send_rows(self.wire, *range(2, 12))["queued"], 10)
            self.assertEqual(self.other.infer("m", X)[0, 0], 3)
            reply = self.wire.receive()
            self.assertEqual((reply.id, reply.status), (11, "busy"))

    def test_one_is_planned_ahead_of_another_clients_many(self):
        with stalled(self.daemon, WORKER):
            with stalled(self.daemon, "xnnd-plan"):
                self.send_rows(self.wire, *range(2, 10))
                self.send_rows(self.other, 50)
            wait_until(lambda: self.other.stats("m")["plans_made"] == 3, "the cache to fill")
            self.other.close()  # only if its plan is one of the two new ones does that make room
            wait_until(lambda: self.wire.stats("m")["plans_made"] == 4, "another plan")

    def test_steady_traffic_on_the_cached_ones_does_not_starve_a_new_one(self):
        with stalled(self.daemon, WORKER):
            self.send_rows(self.wire, 2, 3)
            wait_until(lambda: self.wire.stats("m")["plans"] == 3, "both plans")
            self.send_rows(self.wire, 4, 2)
        self.assertEqual([self.wire.receive().id for _ in range(4)], [2, 3, 4, 2])


if __name__ == "__main__":
    unittest.main()

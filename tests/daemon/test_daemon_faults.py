"""Limits, misbehaving clients and failing resources. Each time, the others keep getting right answers."""

import itertools
import json
import socket
import unittest

import numpy as np
from support import wire
from support.daemon import Daemon, wait_until
from support.onnx_writer import Layers, affine, scratch_hungry
from support.probe import Probe, stalled
from support.traffic import is_close, noise
from support.wire import Wire, infer_frame

X = np.ones((1, 4), "float32")
LARGE = np.ones((256, 1024), "float32")


class Clients(unittest.TestCase):
    def start(self, **limits):
        config = {"workers": 2, "limits": limits, "models": {"m": {"path": "m"}}}
        self.daemon = self.enterContext(Daemon(config, {"m": affine(shape=["a", "b"])}))
        self.wire = self.connect()
        self.wait_for_connections(1)

    def connect(self):
        return self.enterContext(Wire(self.daemon.socket))

    def wait_for_connections(self, count):
        def is_there():
            self.assertEqual(self.wire.infer("m", X)[0, 0], 3)
            return self.wire.json(wire.STATS)["connections"] == count

        wait_until(is_there, f"{count} connections")

    def test_clients_that_die_mid_frame_leave_nothing_behind(self):
        self.start()
        n_descriptors, frames = self.daemon.n_descriptors(), infer_frame("m", X) + infer_frame("m", LARGE)
        for length in [*range(0, 400, 7), 100000, len(frames)]:
            with Wire(self.daemon.socket) as victim:
                socket.send_fds(victim.socket, [frames[:1]], [0, 1, 2])
                victim.send(frames[1:length])
        self.wait_for_connections(1)
        self.assertEqual(self.daemon.n_descriptors(), n_descriptors)

    def test_a_client_that_never_reads_is_paused_and_then_dropped(self):
        self.start(stall_ms=300, queued_bytes_per_user="32M")
        deaf, frame, n_sent = self.connect(), infer_frame("m", LARGE), 0
        with self.assertRaises(ConnectionError):
            for n_sent in range(100):  # noqa: B007
                deaf.send(frame)
                self.assertEqual(self.wire.infer("m", X)[0, 0], 3)
        self.assertLess(n_sent, 12)
        self.wait_for_connections(1)
        self.assertIn("does not read its replies", self.daemon.log())

    def test_a_client_that_trickles_is_dropped_but_an_idle_one_is_not(self):
        self.start(stall_ms=100)
        idle, slow = self.connect(), self.connect()
        with self.assertRaises(ConnectionError):
            for byte in infer_frame("m", LARGE):
                slow.send(bytes([byte]))
                self.assertEqual(self.wire.infer("m", X)[0, 0], 3)
        self.assertEqual(idle.infer("m", X)[0, 0], 3)
        self.assertIn("too slowly", self.daemon.log())

    def test_a_request_may_arrive_a_byte_at_a_time(self):
        self.start()
        slow = self.connect()
        for byte in infer_frame("m", X):
            slow.send(bytes([byte]))
            self.wire.stats("m")
        self.assertEqual(slow.receive().outputs[0][0, 0], 3)

    def test_a_pipeline_past_its_limit_is_slowed_and_loses_nothing(self):
        self.start(pipeline=3)
        self.wire.send(b"".join(infer_frame("m", X, id=i) for i in range(200)))
        self.assertEqual(sorted(self.wire.receive().id for _ in range(200)), list(range(200)))

    def test_a_flood_of_queries_takes_turns_with_other_clients(self):
        self.start()
        self.daemon.write("labels", b"label\n" * 20000)  # so that each answer takes the loop some time
        self.daemon.configure({"workers": 2, "models": {"m": {"path": "m", "labels": "labels"}}})
        self.wire.json(wire.RELOAD)
        flooder = self.connect()
        flooder.stats("m")
        with stalled(self.daemon, "xnnd"):
            flooder.send(wire.frame(wire.INFO, ["m"]) * 20 + wire.frame(wire.STATS))
            self.wire.send(infer_frame("m", X.astype("int32")))
        last = [flooder.receive() for _ in range(21)][-1]
        self.assertEqual(json.loads(last.text)["models"]["m"]["errors"], 1)

    def test_a_large_request_is_refused_by_name_and_the_connection_lives(self):
        self.start(request_bytes="2M", queued_bytes_per_user="1536K")
        for x, status, key in [(np.tile(LARGE, 3), "limit", "request_bytes"), (LARGE, "busy", "queued_bytes_per_user")]:
            reply = self.wire.ask("m", x)
            self.assertEqual(reply.status, status)
            self.assertIn(key, reply.text)
            self.assertEqual(self.wire.infer("m", X)[0, 0], 3)

    def test_a_small_request_cannot_demand_unbounded_memory(self):
        self.start(plan_bytes="6M")
        self.daemon.ctl("load", "square", self.daemon.write("square", scratch_hungry("n")))
        for side in (1400, 40000):
            reply = self.wire.ask("square", noise(side, 2), noise(2, side))
            self.assertEqual(reply.status, "limit")
            self.assertIn("plan_bytes", reply.text)
        self.assertEqual(self.wire.infer("square", noise(100, 2), noise(2, 100)).shape, (100, 2))

    def test_only_a_prepared_shape_needs_its_scratch_on_every_worker(self):
        self.start(plan_bytes="6M")
        self.assertIn("2 workers", self.daemon.refusal("load", "fixed", self.daemon.write("f", scratch_hungry(1000))))
        self.daemon.ctl("load", "open", self.daemon.write("open", scratch_hungry("n")))
        self.assertEqual(self.wire.infer("open", noise(1000, 2), noise(2, 1000)).shape, (1000, 2))

    def test_a_connection_past_the_limit_is_told_so(self):
        self.start(connections_per_user=3)
        others = [self.connect(), self.connect()]
        self.assertIn("connections_per_user", self.daemon.refusal("models"))
        others[0].close()
        self.wait_for_connections(2)
        self.daemon.ctl("models")

    def test_running_out_of_descriptors_refuses_only_newcomers(self):
        self.start()
        self.daemon.limit_descriptors(4)
        crowd = [self.connect() for _ in range(30)]
        self.assertIn("out of file descriptors", crowd[-1].receive().text)
        self.assertEqual(crowd[0].infer("m", X)[0, 0], 3)
        self.assertIn("Too many open files", self.wire.call(wire.frame(wire.RELOAD)).text)
        for client in crowd:
            client.close()
        self.wait_for_connections(1)
        self.assertEqual(self.connect().infer("m", X)[0, 0], 3)


class Allocations(unittest.TestCase):
    """Fails the first allocation of an action, then the second, and so on until the action needs no more."""

    def setUp(self):
        self.old, self.new = Layers(8, 2, "n"), Layers(24, 2, 64, seed=1)
        self.config = {"workers": 2, "sharing": "global", "models": {"old": {"path": "old", "plans": 1}}}
        self.probe = self.enterContext(Probe())
        files = {"old": self.old.file, "new": self.new.file, "labels": b"a\nb\n"}
        self.daemon = self.enterContext(Daemon(self.config, files, self.probe.env))
        self.witness, self.wire = self.enterContext(Wire(self.daemon.socket)), Wire(self.daemon.socket)
        self.addCleanup(lambda: self.wire.close())

    def sweep(self, act, check=lambda reply: None):
        for number in itertools.count(1):
            self.wire.stats("old")
            self.probe.fail_allocation(number)
            try:
                reply = act(number)
            except (EOFError, ConnectionError):  # there was no memory even for the error
                reply = None
            reached = self.probe.disarm()
            if not reply:
                self.wire.close()
                self.wire = Wire(self.daemon.socket)
            with self.subTest(number):
                self.assertTrue(is_close(self.witness.infer("old", noise(1, 8)), self.old(noise(1, 8))))
                check(reply)
            if not reached:
                self.assertEqual(reply.status, "ok")
                return number

    def check_new_is_whole_or_absent(self, reply):
        answer = self.witness.ask("new", noise(64, 24))
        if reply and reply.status == "ok" or answer.status != "not_found":
            self.assertTrue(is_close(answer.outputs[0], self.new(noise(64, 24))))
            self.witness.json(wire.UNLOAD, "new")

    def test_each_allocation_of_a_load(self):
        def load(_):
            with open(self.daemon.dir / "new", "rb") as file:
                socket.send_fds(self.wire.socket, [wire.frame(wire.LOAD, ["new", "new", ""], n_fds=1)], [file.fileno()])
            return self.wire.receive()

        self.assertGreater(self.sweep(load, self.check_new_is_whole_or_absent), 30)

    def test_each_allocation_of_a_reload(self):
        self.config["models"]["new"] = {"path": "new", "sharing": "per_worker", "labels": "labels", "users": [0]}
        self.daemon.configure(self.config)
        reload = wire.frame(wire.RELOAD)
        self.assertGreater(self.sweep(lambda _: self.wire.call(reload), self.check_new_is_whole_or_absent), 30)

    def test_each_allocation_of_a_request_with_a_new_shape(self):
        def check(reply):
            if reply and reply.status == "ok":
                self.assertTrue(is_close(reply.outputs[0], self.old(noise(len(reply.outputs[0]), 8))))

        self.assertGreater(self.sweep(lambda number: self.wire.ask("old", noise(1 + number, 8)), check), 10)

    def test_each_allocation_of_a_query(self):
        for kind in (wire.DESCRIBE, wire.MODELS, wire.INFO, wire.STATS):
            self.assertGreater(self.sweep(lambda _, kind=kind: self.wire.call(wire.frame(kind, ["old"]))), 2)


if __name__ == "__main__":
    unittest.main()

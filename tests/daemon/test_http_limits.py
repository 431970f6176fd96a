"""Who may use HTTP, what bounds a client, and how the daemon leaves."""

import os
import select
import signal
import socket
import struct
import unittest

import numpy as np
from support.daemon import Daemon, wait_until
from support.onnx_writer import affine, identity
from support.probe import Probe, stalled
from support.web import Connection, WebDaemon, ask, binary_request, in_chunks, json_request, need_http, request
from support.wire import Wire

setUpModule = need_http
X = np.ones((1, 4), "float32")
FILES = {"m": affine(), "echo": identity(("int32", ["n"]))}
MODELS = {"m": {"path": "m", "queue": 2}, "echo": {"path": "echo"}, "private": {"path": "m", "users": [os.getuid()]}}
INFER, LIVE, READY = json_request("m", {"x": X}), request("/v2/health/live"), request("/v2/health/ready")
LARGE = np.arange(50000, dtype="int32")
WORKER = "xnnd-work-0"


class Case(unittest.TestCase):
    def start(self, env=None, **config):
        self.daemon = self.enterContext(WebDaemon({"workers": 1, "models": MODELS} | config, FILES, env=env))
        return self.daemon

    def connect(self, message=b""):
        connection = self.enterContext(Connection(self.daemon.port))
        connection.send(message)
        return connection

    def assert_error(self, reply, status, words):
        self.assertEqual(reply.status, status, reply.body)
        self.assertIn(words, reply.json()["error"])

    def wait_for_queue(self, length):
        line = f'xnnd_queued_requests{{model="m"}} {length}\n'.encode()
        wait_until(lambda: line in self.daemon.ask(request("/metrics")).body, "the queue")


class Access(Case):
    def test_tcp_has_no_credentials(self):
        daemon = self.start()
        np.testing.assert_array_equal(daemon.infer("private", X)[0], 2 * X + 1)
        for message in [json_request("private", {"x": X})] + [
            request(f"/v2/models/private{rest}") for rest in ("", "/ready", "/config")
        ]:
            self.assert_error(daemon.ask(message), 403, "permission denied")
        for path in ("/metrics", "/v2/models/privat"):
            self.assertNotIn(b"private", daemon.ask(request(path)).body)

    def test_a_unix_socket_has_them(self):
        with Daemon({"http": {"listen": "web.sock"}, "socket_mode": "0600", "models": MODELS}, FILES) as daemon:
            path = daemon.dir / "web.sock"
            self.assertEqual(path.stat().st_mode & 0o777, 0o600)
            self.assertEqual(ask(str(path), json_request("private", {"x": X}, {"Host": "any"})).status, 200)
            self.assertEqual(daemon.stop(), 0)
            self.assertFalse(path.exists())

    def test_what_a_web_page_would_send_is_refused(self):
        daemon = self.start(http={"hosts": ["models.test"]})
        for headers, status, words in [
            ({"Origin": "http://localhost:3000"}, 403, "web pages"),
            ({"origin": "null"}, 403, "web pages"),
            ({"Origin": ""}, 403, "web pages"),
            ({"Sec-Fetch-Site": "cross-site"}, 403, "web pages"),
            ({"Host": "page.test:8000"}, 403, "http.hosts"),
            ({"Host": "127.0.0.1.page.test"}, 403, "http.hosts"),
            ({"Host": "localhost:1.page.test"}, 403, "http.hosts"),
            ({"Content-Type": "Text/Plain; application/json"}, 415, "Content-Type"),
            ({"Content-Type": "application/x-www-form-urlencoded"}, 415, "Content-Type"),
            ({"Content-Type": "multipart/form-data; boundary=a"}, 415, "Content-Type"),
        ]:
            self.assert_error(daemon.ask(json_request("m", {"x": X}, headers)), status, words)
        self.assertEqual(daemon.ask(request("/metrics", headers={"Host": "page.test"})).status, 403)
        self.assertEqual(daemon.json("stats")["models"]["m"]["requests"], 0)
        for host in ("localhost:1", "127.0.0.1 ", "[::1]:8000", "MODELS.test:80", socket.gethostname()):
            headers = {"Host": host, "Content-Type": "application/json; charset=utf-8", "Sec-Fetch-Site": "none"}
            self.assertEqual(daemon.ask(json_request("m", {"x": X}, headers)).status, 200)


class Bounds(Case):
    def test_a_bad_or_oversized_request_is_answered_and_closed(self):
        daemon = self.start(limits={"request_bytes": "64 KiB"})
        n_descriptors, large = daemon.n_descriptors(), binary_request("echo", {"x0": LARGE})
        for message, status, words in [
            (b"\x16\x03\x01 not HTTP", 400, "malformed"),
            (request("/v2", b"1", {"Transfer-Encoding": "chunked"}), 400, "malformed"),
            (request("/v2", headers={"host": "again"}), 400, "twice"),
            (request("/v2", b"", {"Inference-Header-Content-Length": -1}), 400, "size of the JSON"),
            (request("/v2", b"", {"Content-Encoding": "gzip"}), 415, "gzip"),
            (request("/v2", None, {"Transfer-Encoding": "gzip, chunked"}), 501, "gzip"),
            (request("/" + "a" * 1024), 414, "URL"),
            (request("/v2", headers={"Cookie": "a" * 16384}), 431, "headers"),
            (request("/v2", headers={f"h{i}": "" for i in range(4000)}), 431, "headers"),
            (b"\r\n" * 9000, 431, "headers"),
            (in_chunks(INFER, 9, b"a: b\r\n" * 3000), 431, "headers"),
            (large, 413, "request_bytes"),
            (in_chunks(large, 5000), 413, "request_bytes"),
            (request("/v2", b"", {"Content-Length": 2**63, "Expect": "100-continue"}), 413, "request_bytes"),
        ]:
            with Connection(daemon.port) as connection:
                self.assert_error(connection.ask(message), status, words)
                self.assertTrue(connection.is_closed())
        self.assertEqual(daemon.ask(request("/v2", headers={"Cookie": "a" * 16000})).status, 200)
        wait_until(lambda: daemon.n_descriptors() <= n_descriptors, "the connections to close")

    def test_all_of_tcp_is_one_user(self):
        self.start(limits={"connections_per_user": 3, "queued_bytes_per_user": "64 KiB"})
        head = request("/v2/models/m/infer", b"", {"Content-Length": 40000, "Expect": "100-continue"})
        self.assertEqual(self.connect(head).receive().status, 100)
        self.assert_error(self.connect(head).receive(), 503, "queued_bytes_per_user")
        self.assertEqual(self.connect(INFER).receive().status, 200)
        self.assert_error(self.connect().receive(), 503, "connections_per_user")

    def test_idle_connections_make_way(self):
        for limit in "connections_per_user", "connections":
            self.start(limits={limit: 6})
            wait_until(
                lambda: b"\nxnnd_connections 1\n" in self.daemon.ask(request("/metrics")).body, "an empty daemon"
            )
            head = request("/v2/models/m/infer", b"", {"Content-Length": 2, "Expect": "100-continue"})
            busy, idle = self.connect(head), []
            self.assertEqual(busy.receive().status, 100)
            for _ in range(12):
                idle.append(self.connect(LIVE))
                self.assertEqual(idle[-1].receive().status, 200)
            self.assertTrue(idle[0].is_closed())
            self.assertEqual((idle[-1].ask(INFER).status, busy.ask(b"{}").status), (200, 400))

    def test_the_tree_of_parsed_json_counts_against_the_user(self):
        daemon = self.start(limits={"queued_bytes_per_user": "512 KiB"})
        self.assert_error(daemon.ask(json_request("echo", {"x0": 0 * LARGE})), 413, "queued_bytes_per_user")
        for _ in range(5):  # it is given back each time
            self.assertEqual(daemon.ask(json_request("echo", {"x0": 0 * LARGE[:15000]})).status, 200)

    def test_running_out_of_descriptors_refuses_only_newcomers(self):
        self.start().limit_descriptors(2)
        crowd = [self.connect() for _ in range(10)]
        self.assert_error(crowd[-1].receive(), 503, "out of file descriptors")
        self.assertEqual(crowd[0].ask(INFER).status, 200)

    def test_clients_that_die_mid_request_leave_nothing_behind(self):
        daemon, message = self.start(), json_request("echo", {"x0": LARGE})
        for length in [*range(0, 150, 7), 100000, len(message)]:
            self.connect(message[:length]).close()
            self.assertEqual(daemon.ask(INFER).status, 200)
        wait_until(lambda: daemon.json("stats")["connections"] == 1, "the connections to close")

    def test_idle_slow_and_deaf_clients_are_dropped(self):
        daemon = self.start(limits={"stall_ms": 500}, http={"idle_ms": 300})
        idle, slow = self.connect(), self.connect(INFER[:-1])
        self.connect(binary_request("echo", {"x0": np.zeros(1 << 22, "int32")}))
        self.assertTrue(idle.is_closed())
        self.assert_error(slow.receive(), 408, "stall_ms")
        wait_until(lambda: daemon.json("stats")["connections"] == 1, "the connections to close")

    def test_large_json_is_converted_while_others_are_served(self):
        daemon = self.start()
        binary = binary_request("echo", {"x0": LARGE})
        for message in (json_request("echo", {"x0": LARGE}), binary.replace(b"true}", b"null}")):  # in, and out
            with stalled(daemon, "xnnd-json-0"):
                waiting = self.connect(message)
                for other in (INFER, binary, LIVE):
                    self.assertEqual(daemon.ask(other).status, 200)
                self.assertRaises(BlockingIOError, os.read, waiting.socket.fileno(), 1)
            np.testing.assert_array_equal(waiting.receive().outputs()["y0"], LARGE)

    def test_the_queue_and_its_timeouts_apply(self):
        with stalled(self.start(), WORKER):
            late = self.daemon.ask(json_request("m", {"x": X}, parameters={"timeout": 2000}))
            self.assert_error(late, 504, "timed out")
            gone, patient = self.connect(INFER), self.connect(INFER)
            patient.socket.shutdown(socket.SHUT_WR)
            self.wait_for_queue(2)
            self.assert_error(self.daemon.ask(INFER), 503, "busy")
            gone.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            gone.close()
            self.wait_for_queue(1)
        self.assertEqual(patient.receive().status, 200)

    def test_a_thousand_models_are_each_found_and_their_metrics_are_written_off_the_loop(self):
        models = {f"m{i}": {"path": "m", "controls": {"x": i}} for i in range(1000)}
        with WebDaemon({"workers": 1, "models": models}, {"m": affine()}) as daemon, Wire(daemon.socket) as client:
            with Connection(daemon.port) as scraper:
                with stalled(daemon, "xnnd-json-0"):
                    scraper.send(request("/metrics"))
                    for i in range(1000):
                        self.assertEqual(client.infer(f"m{i}")[0, 0], 2 * i + 1)
                    self.assertEqual(select.select([scraper.socket], [], [], 0)[0], [])
                self.assertEqual(scraper.receive().body.count(b"\nxnnd_model_ready{"), 1000)

    def test_workers_take_no_lock_and_no_failed_allocation_is_fatal(self):
        probe = self.enterContext(Probe())
        daemon = self.start(probe.env)
        before = probe.counts()
        self.assertEqual({daemon.ask(INFER).status for _ in range(20)}, {200})
        self.assertEqual(probe.counts(), before)
        connection = self.connect()
        for message in (INFER, in_chunks(binary_request("echo", {"x0": LARGE}), 5000), request("/v2/models/m")):
            right = connection.ask(message).body
            for number in range(1, 1000):
                probe.fail_allocation(number)
                reply = connection.ask(message)
                if not probe.disarm():
                    break
                if reply.headers["Connection"] == "close":
                    connection = self.connect()
                self.assertTrue(reply.body == right or reply.status >= 500 and b"out of memory" in reply.body, reply)
            self.assertEqual(reply.body, right)
            self.assertTrue(number > 1 or daemon.is_sanitized(), "no allocation was made to fail")


class Leaving(Case):
    def test_readiness_goes_false_while_requests_are_still_served(self):
        daemon = WebDaemon({"drain_ms": 3600000, "models": MODELS}, FILES)
        daemon.start()
        self.addCleanup(daemon._scratch.cleanup)
        self.addCleanup(daemon.stop, signal.SIGKILL)
        self.assertEqual(daemon.ask(READY).status, 200)
        daemon.process.terminate()
        wait_until(lambda: daemon.ask(READY).status == 503, "readiness to go false")
        self.assertEqual([daemon.ask(message).status for message in (request("/v2/models/m/ready"), LIVE)], [503, 200])
        reply = daemon.ask(INFER)
        self.assertEqual((reply.status, reply.headers["Connection"]), (200, "close"))

    def test_a_daemon_whose_models_all_failed_is_not_ready(self):
        self.assertEqual(self.start(models={"m": {"path": "missing"}}).ask(READY).status, 503)

    def test_a_drain_answers_what_has_begun(self):
        with stalled(self.start(), WORKER):
            idle, partial, queued = self.connect(), self.connect(INFER[:-1]), self.connect(INFER)
            self.wait_for_queue(1)
            self.daemon.process.terminate()
            self.assertTrue(idle.is_closed())
            partial.send(INFER[-1:])
        for connection in (partial, queued):
            np.testing.assert_array_equal(connection.receive().outputs()["y"], 2 * X + 1)
            self.assertTrue(connection.is_closed())


if __name__ == "__main__":
    unittest.main()

"""Streams in the daemon: state, the socket's steps, real-time threads, and clients that misbehave."""

import errno
import itertools
import json
import os
import resource
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import stream_wire as wire
from support.daemon import BUILD, POLICIES, SOURCE, Daemon, run, wait_until
from support.onnx_writer import Layers, affine, model, node
from support.probe import Probe, stalled
from support.stream_models import BLOCK, FILES, echo_config, echoed, summed, sums_config
from support.stream_wire import Shared, Stepped
from support.wire import STATS, Wire, frame

ROWS = np.arange(48, dtype="float32").reshape(12, 1, 4)


def serve(config=None, options=None, **models):
    return Daemon({"workers": 2, "models": models, **(config or {})}, FILES, **(options or {}))


def streams(daemon, name):
    return daemon.json("stats")["models"][name]["streams"]


def n_rings(daemon):
    return Path(f"/proc/{daemon.pid}/maps").read_text().count("xnnd-stream")


def realtime_threads(daemon):
    return [thread for thread, name in daemon.threads().items() if name.startswith("xnnd-rt-")]


def becomes_idle(daemon):
    """True if, for a moment, no thread of ours wakes up or runs."""

    def activity():
        ours = [thread for thread, name in daemon.threads().items() if name.startswith("xnnd-")]
        return [Path(f"/proc/{daemon.pid}/task/{thread}/schedstat").read_text() for thread in ours]

    before = activity()
    time.sleep(0.1)
    return activity() == before


class State(unittest.TestCase):
    def test_each_stream_has_its_own_under_every_policy(self):
        models = {policy: sums_config(sharing=policy) for policy in POLICIES} | {"rt": sums_config(realtime={})}
        with serve({"workers": 1}, **models) as daemon, ExitStack() as stack:
            opened = [stack.enter_context(Shared(daemon.socket, name)) for name in models for _ in range(2)]
            results = [[stream.run(row + i) for i, stream in enumerate(opened)] for row in ROWS]
            for i in range(len(opened)):
                assert_array_equal([row[i] for row in results], summed(ROWS + i))
            locks = {name: stats["lock_acquisitions"] for name, stats in daemon.json("stats")["models"].items()}
            self.assertEqual(locks, {"disabled": 0, "per_model": 24, "global": 24, "per_worker": 0, "rt": 0})

    def test_nan_of_an_abandoned_stream_reaches_no_other(self):
        with serve(a=sums_config(sharing="global"), b=sums_config(realtime={})) as daemon:
            for name in "ab":
                with ExitStack() as stack:
                    for stream in [stack.enter_context(Shared(daemon.socket, name)) for _ in range(4)]:
                        stream.run(ROWS[0] * np.nan)
                        self.assertTrue(np.isnan(stream.run(ROWS[0])).all())
                assert_array_equal(daemon.infer(name, ROWS, command="stream")[0], summed(ROWS))


class Socket(unittest.TestCase):
    def test_steps_and_resets_run_in_order(self):
        with serve(a=sums_config(), b=sums_config(realtime={})) as daemon:
            for name in "ab":
                with Stepped(daemon.socket, name) as stream:
                    steps = b"".join(stream.request(wire.STEP, row) for row in ROWS)
                    stream.send(steps + stream.request(wire.RESET) + steps + stream.request(wire.CLOSE))
                    for _ in range(2):
                        assert_array_equal([stream.receive().outputs[0] for _ in ROWS], summed(ROWS))
                        self.assertEqual(stream.receive().status, "ok")
                    self.assertEqual(stream.step(ROWS[0]).status, "not_found")
            self.assertEqual(n_rings(daemon), 0)

    def test_a_wrong_step_changes_nothing(self):
        blocks = np.linspace(-1, 1, 3 * BLOCK, dtype="float32").reshape(3, 1, 1, BLOCK)
        nine = np.float32([9])
        with serve(m=echo_config()) as daemon, Stepped(daemon.socket, "m") as stream:
            got = [stream.step(blocks[0]).outputs[0], stream.step(blocks[1], gain=np.float32([3])).outputs[0]]
            for arrays, named, words in [
                ([blocks[2, ..., 1:]], {"gain": nine}, "float32[1, 1, 64]"),
                ([], {"gain": nine}, '"x" is missing'),
                ([blocks[2], blocks[2]], {}, "too many inputs"),
                ([blocks[2]], {"volume": nine}, "volume"),
                ([], {"x": blocks[2], "0": blocks[2]}, "twice"),
            ]:
                reply = stream.step(*arrays, **named)
                self.assertEqual(reply.status, "invalid")
                self.assertIn(words, reply.text)
            got.append(stream.step(blocks[2]).outputs[0])
            assert_allclose(np.ravel(got), echoed(blocks.ravel(), np.repeat([2, 3, 3], BLOCK)), atol=1e-6)

    def test_a_bad_index_fails_its_block_alone(self):
        with serve(m={"path": "lookup.onnx"}) as daemon, Stepped(daemon.socket, "m") as stream:
            self.assertEqual(stream.step(np.int64([8])).status, "invalid")
            assert_array_equal(stream.step(np.int64([7])).outputs[0], [70])
            self.assertEqual([(s["blocks"], s["errors"]) for s in streams(daemon, "m")], [(2, 1)])

    def test_a_stream_answers_only_its_own_connection(self):
        with serve(m=sums_config()) as daemon, Stepped(daemon.socket, "m") as mine, Shared(daemon.socket, "m") as other:
            self.assertEqual(other.call(mine.request(wire.STEP, ROWS[0])).status, "not_found")
            self.assertIn("through its memory", other.step(ROWS[0]).text)

    def test_open_dimensions_come_from_the_request_or_the_config(self):
        shaped = {"path": "open.onnx", "shapes": [{"x": [2, 3]}]}
        models = {"open": {"path": "open.onnx"}, "shaped": shaped, "strict": shaped | {"strict_shapes": True}}
        models["batch"] = {"path": "batch.onnx", "strict_shapes": True}
        files = {"open.onnx": affine(shape=["n", "m"]), "batch.onnx": affine(shape=["n", 4])}
        with Daemon({"models": models}, files) as daemon:
            for name, given, shape in [("open", 0, (1, 1)), ("open", 1, (5, 2)), ("shaped", 0, (2, 3))]:
                x = np.ones(shape, "float32")
                with Stepped(daemon.socket, name, **({"x": x} if given else {})) as stream:
                    assert_array_equal(stream.step(x).outputs[0], 3 * x)
            for name in "strict", "batch":
                with Stepped(daemon.socket, name, x=ROWS[:2, 0]) as stream:
                    self.assertIn("strict_shapes", stream.opened.text)
            with Stepped(daemon.socket, "batch", x=ROWS[0]) as stream:
                assert_array_equal(stream.step(ROWS[0]).outputs[0], 2 * ROWS[0] + 1)

    def test_a_value_that_steers_must_stay(self):
        inputs = {"x": ("float32", [1, 4]), "shape": ("int64", [2])}
        file = model([node("Reshape", ["x", "shape"], ["y"])], inputs, {"y": ("float32", None)})
        with Daemon({"models": {"m": {"path": "m.onnx"}}}, {"m.onnx": file}) as daemon:
            with Stepped(daemon.socket, "m") as stream:
                self.assertIn('If input "shape" never changes', stream.opened.text)
            with Stepped(daemon.socket, "m", shape=np.int64([2, 2])) as stream:
                self.assertIn("differs", stream.step(ROWS[0], np.int64([4, 1])).text)
                assert_array_equal(stream.step(ROWS[0], np.int64([2, 2])).outputs[0], ROWS[0].reshape(2, 2))

    def test_a_control_starts_with_its_value_in_any_shape(self):
        kind = ("float32", ["n"])
        file = model([node("Mul", ["x", "gain"], ["y"])], {"x": kind, "gain": kind}, {"y": kind})
        x = np.arange(5000, dtype="float32")
        with Daemon({"models": {"m": {"path": "m", "controls": {"gain": 3}}}}, {"m": file}) as daemon:
            with Stepped(daemon.socket, "m", x=x, gain=x) as stream:
                assert_array_equal(stream.opened.outputs[0], np.full(5000, 3))
                assert_array_equal(stream.step(x).outputs[0], 3 * x)

    def test_a_stream_whose_opening_cannot_be_answered_is_closed(self):
        config = {"limits": {"queued_bytes_per_user": "64K"}}
        with serve(config, m={"path": "open.onnx", "controls": {"x": 1}, "shapes": [{"x": [20000]}]}) as daemon:
            with Stepped(daemon.socket, "m") as stream:
                self.assertIn("queued_bytes_per_user", stream.opened.text)
                self.assertEqual(streams(daemon, "m"), [])

    def test_the_openings_of_a_client_that_left_are_never_planned(self):
        with serve(m={"path": "open.onnx"}) as daemon, Wire(daemon.socket) as client:
            before = client.stats("m")["plans_made"]
            with stalled(daemon, "xnnd-plan"):
                with Wire(daemon.socket) as gone:
                    gone.send(b"".join(frame(wire.OPEN, ["m"], [("x", np.ones(n, "float32"))]) for n in range(2, 9)))
                    gone.stats("m")
                for _ in range(2):  # by the second, the loop has seen the hang-up
                    client.stats("m")
            wait_until(lambda: client.json(STATS)["connections"] == 1, "the client to be forgotten")
            self.assertEqual(client.stats("m")["plans_made"], before)

    def test_each_allocation_of_an_opening_may_fail(self):
        block = np.ones((2, 1, 1, BLOCK), "float32")
        with Probe() as probe, serve(options={"env": probe.env}, m=echo_config(2)) as daemon:
            baseline = daemon.json("stats")["workspace_bytes"]
            for number in itertools.count(1):
                probe.fail_allocation(number)
                with suppress(ConnectionError, EOFError), Stepped(daemon.socket, "m") as stream:
                    if stream.opened.status == "ok" and (reply := stream.step(block)).status == "ok":
                        assert_array_equal(reply.outputs[0][1].ravel(), echoed(block[1].ravel()))
                if not probe.disarm():
                    break
            self.assertGreater(number, 10)
            wait_until(
                lambda: not n_rings(daemon) and daemon.json("stats")["workspace_bytes"] == baseline, "the freeing"
            )

    def test_limits_are_named(self):
        with serve({"limits": {"streams": 2, "request_bytes": 65536}}, m=sums_config()) as daemon:
            for n_slots, words in [(5000, "at most 4096"), (4096, "request_bytes")]:
                with Stepped(daemon.socket, "m", wire.SHARED, n_slots) as stream:
                    self.assertIn(words, stream.opened.text)
            with Shared(daemon.socket, "m"), Shared(daemon.socket, "m"), Stepped(daemon.socket, "m") as third:
                self.assertEqual(third.opened.status, "limit")
                self.assertIn('"streams"', third.opened.text)

    def test_a_users_streams_are_bounded_in_number_and_in_memory(self):
        with serve({"limits": {"streams_per_user": 2, "stream_bytes_per_user": "1536K"}}, m=sums_config()) as daemon:
            for _ in range(2):  # closing gives the share back
                with Shared(daemon.socket, "m", 4096):
                    with Stepped(daemon.socket, "m", wire.SHARED, 4096) as large:
                        self.assertIn("stream_bytes_per_user", large.opened.text)
                    with Shared(daemon.socket, "m"), Stepped(daemon.socket, "m") as third:
                        self.assertIn("streams_per_user", third.opened.text)
                wait_until(lambda: not n_rings(daemon), "the freeing")

    def test_a_client_that_keeps_an_ended_streams_descriptor_keeps_no_memory(self):
        with serve(m=sums_config()) as daemon, Stepped(daemon.socket, "m", wire.SHARED, 4096) as stream:
            self.addCleanup(os.close, stream.fds[0])
            self.assertGreater(512 * os.fstat(stream.fds[0]).st_blocks, 1 << 20)
            self.assertEqual(stream.call(stream.request(wire.CLOSE)).status, "ok")
            self.assertEqual(512 * os.fstat(stream.fds[0]).st_blocks, resource.getpagesize())


class Realtime(unittest.TestCase):
    def test_the_thread_is_pinned_and_info_tells_the_truth(self):
        cpu = max(os.sched_getaffinity(0))
        with serve(m=echo_config(realtime={"priority": 10, "cpu": cpu})) as daemon:
            (thread,) = realtime_threads(daemon)
            info = daemon.json("info", "m")
            self.assertEqual(os.sched_getaffinity(thread), {cpu})
            self.assertTrue(info["realtime_safe"])
            self.assertIn("incremental", info["audio"])
            self.assertEqual(info["realtime"]["priority_granted"], os.sched_getscheduler(thread) == os.SCHED_FIFO)
            if not daemon.is_sanitized():
                self.assertEqual(info["realtime"]["memory_locked"], daemon.status("VmLck") > 0)

    def test_only_what_the_thread_touches_is_locked_and_only_meanwhile(self):
        live, other = Layers(512, depth=2), Layers(1024, depth=4)
        models = {"live": {"path": "live", "realtime": {}}, "other": {"path": "other"}}
        with Daemon({"models": models}, {"live": live.file, "other": other.file}) as daemon:
            if not daemon.json("info", "live")["realtime"]["memory_locked"]:
                self.skipTest("locking memory is not allowed")
            idle_kib = daemon.status("VmLck")
            with Stepped(daemon.socket, "live"):
                self.assertAlmostEqual(daemon.status("VmLck") - idle_kib, 2048, delta=400)  # its packed weights
            wait_until(lambda: daemon.status("VmLck") == idle_kib, "the stream's memory to be unlocked")
            daemon.configure({"models": {"other": models["other"]}})
            daemon.ctl("reload")
            wait_until(lambda: daemon.status("VmLck") == 0, "the thread's memory to be unlocked")

    def test_it_runs_without_privileges_and_says_how_to_get_them(self):
        def deny():
            for limit in resource.RLIMIT_RTPRIO, resource.RLIMIT_MEMLOCK:
                resource.setrlimit(limit, (0, 0))
            for capability in 14, 23:  # CAP_IPC_LOCK and CAP_SYS_NICE leave the bounding set, if we are root
                wire.libc.prctl(24, capability, 0, 0, 0)

        with serve(options={"preexec_fn": deny}, m=sums_config(realtime={"priority": 70})) as daemon:
            realtime = daemon.json("info", "m")["realtime"]
            self.assertFalse(realtime["priority_granted"])
            self.assertIn("LimitRTPRIO=70", realtime["advice"])
            self.assertIn("LimitRTPRIO=70", daemon.log())
            self.assertTrue(daemon.is_sanitized() or "LimitMEMLOCK" in realtime["advice"])
            assert_array_equal(daemon.infer("m", ROWS, command="stream")[0], summed(ROWS))

    def test_what_cannot_be_real_time_is_refused(self):
        for more, words in [
            ({"realtime": {"cpu": 1000}}, "cpu 1000"),
            ({"realtime": {}, "sharing": "global"}, "lock"),
            ({"realtime": {}, "threads": 2}, "lock"),
        ]:
            with serve(m=sums_config()) as daemon:
                config = daemon.write("wrong.json", json.dumps({"models": {"m": sums_config(**more)}}).encode())
                done = run("xnnd", "--config", config, "--check", status=1)
            self.assertIn(words, done.stdout + done.stderr)

    def test_neither_end_locks_or_allocates_in_100000_blocks(self):
        models = {"fx": echo_config(2, realtime={}), "sums": sums_config(realtime={})}
        with (
            Probe() as probe,
            serve(options={"env": probe.env}, locked=sums_config(sharing="global"), **models) as daemon,
        ):

            def calls_of(*words):
                """Until the host ends; the real-time threads and the host's callback count together."""
                before = probe.counts()
                run("tests/realtime/host", daemon.socket, *words, env=os.environ | probe.env)
                return tuple(np.subtract(probe.counts(), before))

            self.assertEqual(calls_of("fx", 100_000), (0, 0))
            self.assertEqual(calls_of("sums", 2000), (0, 0))
            self.assertEqual(calls_of("fx", 1000, "allocate"), (0, 2))
            self.assertGreaterEqual(calls_of("locked", 100)[0], 100)

    def test_denormals_are_flushed_and_the_workspace_is_counted(self):
        layers = Layers(64)
        files = {"tiny.onnx": affine(1e-20, 0), "layers.onnx": layers.file}
        models = {name: {"path": f"{name}.onnx", "realtime": {}} for name in ("tiny", "layers")}
        with Daemon({"models": models}, files) as daemon, Shared(daemon.socket, "tiny") as tiny:
            assert_array_equal(tiny.run(np.float32([1, 1e-20, -1e-20, 1e-40])), np.float32([1e-20, 0, 0, 0]))
            before = daemon.json("stats")["workspace_bytes"]
            with Shared(daemon.socket, "layers"):
                stats = daemon.json("stats")
            (own,) = (w for w in stats["workspaces"] if (w["sharing"], w["models"]) == ("realtime", ["layers"]))
            self.assertTrue(0 < own["bytes"] == stats["workspace_bytes"] - before)

    def test_stats_give_the_share_of_the_deadline(self):
        with serve(m=echo_config(realtime={})) as daemon, Shared(daemon.socket, "m") as stream:
            for _ in range(5):
                stream.run(np.zeros(BLOCK, "float32"))
            (stats,) = streams(daemon, "m")
            self.assertEqual((stats["blocks"], stats["misses"], stats["pid"]), (5, 0, os.getpid()))
            self.assertRegex(daemon.ctl("stats"), rf"OF DEADLINE\n1 +m +{os.getpid()} +5 +0 +0 .*% / .*%")
            self.assertAlmostEqual(stats["deadline_us"], 1333.333, 2)
            self.assertTrue(0 < stats["mean_us"] <= stats["worst_us"])
            self.assertAlmostEqual(stats["worst_share"], stats["worst_us"] / stats["deadline_us"])

    def test_a_reload_leaves_streams_on_their_version(self):
        with serve(m={"path": "affine.onnx", "realtime": {}}) as daemon:
            with Shared(daemon.socket, "m") as old:
                self.assertEqual(old.words[wire.IS_STALE], 0)
                daemon.write("affine.onnx", affine(5))
                daemon.ctl("reload")
                self.assertEqual(old.words[wire.IS_STALE], 1)
                with Shared(daemon.socket, "m") as new:
                    assert_array_equal(new.run(ROWS[0]), 5 * ROWS[0] + 1)
                daemon.ctl("unload", "m")
                assert_array_equal(old.run(ROWS[0]), 2 * ROWS[0] + 1)
            wait_until(lambda: daemon.json("stats")["workspace_bytes"] == 0 and not n_rings(daemon), "the freeing")
            wait_until(lambda: not realtime_threads(daemon), "the threads to end")

    def test_unloading_in_a_loop_loses_no_block(self):
        with serve(m={"path": "affine.onnx"}) as daemon:

            def churn():
                for _ in range(10):
                    daemon.ctl("unload", "m")
                    daemon.ctl("load", "m", daemon.dir / "affine.onnx")

            thread = threading.Thread(target=churn)
            thread.start()
            while thread.is_alive():
                with Stepped(daemon.socket, "m") as stream:
                    self.assertIn(stream.opened.status, ("ok", "not_found"))
                    for row in ROWS if stream.opened.status == "ok" else ():
                        assert_array_equal(stream.step(row).outputs[0], 2 * row + 1)

    def test_stopping_the_daemon_ends_its_streams_and_leaves_their_results(self):
        with serve(m=sums_config(realtime={})) as daemon, Shared(daemon.socket, "m", 1024) as stream:
            number = stream.push(ROWS[0])
            wait_until(lambda: stream.words[wire.DONE] != number, "a result")
            self.assertEqual(daemon.stop(), 0)
            self.assertEqual(stream.ended(), errno.ESHUTDOWN)
            assert_array_equal(stream.slot(1, number)[:4], ROWS[0, 0])


class Clients(unittest.TestCase):
    """Beside each misbehaving client, a good one goes on; and afterwards nothing is left."""

    options = {}

    def setUp(self):
        stack = ExitStack()
        self.addCleanup(stack.close)
        models = {"rt": sums_config(realtime={"poll_us": 200}), "worker": sums_config()}
        self.daemon = daemon = stack.enter_context(serve({"workers": 1}, self.options, **models))
        self.good = [stack.enter_context(Shared(daemon.socket, name)) for name in models]
        for stream in self.good:
            stream.run(ROWS[0])
        wait_until(lambda: becomes_idle(daemon), "the daemon to rest")
        self.baseline = self.holdings()

    def holdings(self):
        return self.daemon.n_descriptors(), n_rings(self.daemon), self.daemon.status("Threads")

    def tearDown(self):
        wait_until(lambda: self.holdings() == self.baseline, "descriptors, mappings and threads to be given back")
        for stream in self.good:
            assert_array_equal(stream.run(ROWS[1]), summed(ROWS)[1])
        wait_until(lambda: becomes_idle(self.daemon), "the daemon to rest")

    def test_scribbling_ends_only_that_stream(self):
        random = np.random.default_rng(1)
        for name in ["rt", "worker"] * 5:
            with Shared(self.daemon.socket, name) as stream:
                stream.push(ROWS[0])
                stream.words[:] = random.integers(1, 2**31, stream.words.size)
                stream.wake()
                wait_until(lambda: len(streams(self.daemon, name)) == 1, "the stream to end")  # noqa: B023
        self.assertIn("misused its ring", self.daemon.log())

    def test_waking_for_nothing_ends_only_that_stream(self):
        for name in "rt", "worker":
            with Shared(self.daemon.socket, name) as stream:
                deadline = time.monotonic() + 60
                while not stream.ended() and time.monotonic() < deadline:
                    stream.wake()
                self.assertEqual(stream.ended(), errno.EPROTO)

    def test_a_client_is_stopped_and_killed_in_full_flow(self):
        for name in "rt", "worker":
            words = ["--socket", self.daemon.socket, "bench", name, "--via", "stream", "--requests", "50000000"]
            with subprocess.Popen([BUILD / "xnnctl", *words]) as client:
                try:
                    wait_until(lambda: any(s["blocks"] > 10 for s in streams(self.daemon, name)), "blocks")  # noqa: B023
                    client.send_signal(signal.SIGSTOP)
                    wait_until(lambda: becomes_idle(self.daemon), "the daemon to rest")
                    assert_array_equal(self.daemon.infer(name, ROWS, command="stream")[0], summed(ROWS))
                    client.send_signal(signal.SIGCONT)
                finally:
                    client.kill()

    def test_more_streams_than_one_sleep_can_watch(self):
        with ExitStack() as stack:
            opened = [stack.enter_context(Shared(self.daemon.socket, "rt")) for _ in range(132)]
            self.assertIn("xnnd-relay", self.daemon.threads().values())
            for stream in opened:
                assert_array_equal(stream.run(ROWS[2]), ROWS[2])


class ClientsOnAnOldKernel(Clients):
    options = {"preexec_fn": wire.hide_futex_waitv}


class Libraries(unittest.TestCase):
    def test_the_suite_in_c(self):
        if not (BUILD / "tests/streams/stream-suite").exists():
            self.skipTest("built without Check")
        with tempfile.TemporaryDirectory() as folder:
            for name, data in FILES.items():
                Path(folder, name).write_bytes(data)
            Path(folder, "quantized.tflite").symlink_to(SOURCE / "tests/data/tflite/depthwise-i1.tflite")
            done = run(
                "tests/streams/stream-suite", cwd=folder, env=os.environ | {"XNND_BUILD": str(BUILD)}, status=None
            )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)


if __name__ == "__main__":
    unittest.main()

"""Nobody waits behind a long run or a long planning, and neither goes on for a client that has left."""

import itertools
import os
import signal
import unittest

import numpy as np
from numpy.testing import assert_array_equal
from support import wire
from support.daemon import Daemon, is_sanitized, wait_until
from support.long_work import long_planning, long_run, rows
from support.onnx_writer import affine, scratch_hungry
from support.probe import Probe
from support.stream_wire import CLOSE, OPEN, STEP, Shared, Stepped
from support.traffic import checking, noise, traffic
from support.web import Connection, WebDaemon, binary_request, need_http
from support.wire import Wire, frame, infer_frame

X = np.ones((1, 4), "float32")
ENDLESS = rows(8000)  # a run of many seconds, and a planning of hours: no test waits for either
BRIEF = rows(16 if is_sanitized() else 64)
BLOCK = rows(600)  # opening its stream takes one whole run
FILES = {"long": long_run(), "folds": long_planning(), "short": affine(), "open": affine(shape=["n", 4])}
MODELS = {"long": {"path": "long"}, "short": {"path": "short"}, "open": {"path": "open"}, "folds": {"path": "folds"}}


class Case(unittest.TestCase):
    def start(self, kind=Daemon, **config):
        self.daemon = self.enterContext(kind({"workers": 1, "models": MODELS} | config, FILES))
        self.wire, self.greedy = (self.enterContext(Wire(self.daemon.socket)) for _ in range(2))

    def wait_for_the_run(self):
        def has_begun():
            stats = self.wire.stats("long")
            return stats["plans"] == 2 and stats["queued"] == 0

        wait_until(has_begun, "the long run")

    def begin_endless_run(self):
        self.greedy.send(infer_frame("long", ENDLESS))
        self.wait_for_the_run()

    def begin_endless_planning(self, **options):
        self.greedy.send(infer_frame("folds", ENDLESS[:500], **options))
        self.greedy.stats("folds")

    def wait_for_connections(self, count):
        """A connection is forgotten only when no worker has any of its requests."""
        wait_until(lambda: self.wire.json(wire.STATS)["connections"] == count, f"{count} connections")

    def assert_the_run_never_ended(self):
        self.assertEqual(self.wire.stats("long")["compute_us"]["count"], 0)


class ShortWork(Case):
    def test_requests_go_between_the_steps_of_a_long_run(self):
        for policy in ("disabled", "per_model"):
            with self.subTest(policy):
                self.start(sharing=policy)
                self.begin_endless_run()
                for n in range(1, 5):
                    assert_array_equal(self.wire.infer("short", n * X), 2 * n * X + 1)
                    assert_array_equal(self.wire.infer("open", X.repeat(n, 0)), 3 * X.repeat(n, 0))
                self.assert_the_run_never_ended()
                self.greedy.close()

    def test_streams_open_run_and_close_during_a_long_run(self):
        for policy in ("disabled", "per_model"):
            with self.subTest(policy):
                self.start(sharing=policy)
                self.begin_endless_run()
                with Stepped(self.daemon.socket, "short") as stepped, Shared(self.daemon.socket, "short") as shared:
                    assert_array_equal(stepped.step(X).outputs[0], 3 * X)
                    assert_array_equal(shared.run(X), 3 * X)
                    self.assertEqual(stepped.call(stepped.request(CLOSE)).status, "ok")
                self.assert_the_run_never_ended()
                self.greedy.close()

    def test_requests_go_between_the_steps_of_a_streams_long_block(self):
        self.start()
        with Stepped(self.daemon.socket, "long", x=BLOCK) as stream:
            stream.send(stream.request(STEP, BLOCK))
            stream.stats("long")
            self.assertEqual(self.wire.infer("short", X)[0, 0], 3)
            self.assertEqual(self.wire.stats("long")["streams"][0]["blocks"], 0)

    def test_work_that_shares_the_workspace_waits_and_is_right(self):
        for policy in ("per_worker", "global"):
            with self.subTest(policy):
                self.start(sharing=policy)
                self.greedy.send(infer_frame("long", BRIEF, id=1))
                self.wait_for_the_run()
                self.greedy.send(infer_frame("short", X, id=2))
                first, second = self.greedy.receive(), self.greedy.receive()
                self.assertEqual((first.id, second.id), (1, 2))
                assert_array_equal(first.outputs[0], BRIEF)
                assert_array_equal(second.outputs[0], 3 * X)

    def test_a_block_that_waits_for_a_locked_workspace_lets_short_work_by_and_can_be_abandoned(self):
        short = {"path": "short", "sharing": "disabled"}
        self.start(workers=2, models={"long": {"path": "long", "sharing": "per_model"}, "short": short})
        with Stepped(self.daemon.socket, "long", x=rows(1)) as waiting:  # on the last worker, as is the third
            first, third = (self.enterContext(Stepped(self.daemon.socket, "short")) for _ in range(2))
            self.begin_endless_run()
            waiting.send(waiting.request(STEP, rows(1)))
            waiting.stats("long")
            for stream in 3 * (first, third):
                assert_array_equal(stream.step(X).outputs[0], 3 * X)
        self.wait_for_connections(4)
        self.assert_the_run_never_ended()

    def test_a_long_run_ends_and_is_right_under_a_flood_of_short_ones(self):
        self.start()
        with traffic(self.daemon, 3 * [checking("short", (1, 4), lambda x: 2 * x + 1)]):
            assert_array_equal(self.wire.infer("long", BRIEF), BRIEF)

    def test_long_and_short_work_on_two_locked_workspaces_never_deadlocks(self):
        def client(model, x, streamed):
            def ask(connection, _):
                if streamed:
                    with Stepped(self.daemon.socket, model, x=x) as stream:
                        assert_array_equal(stream.step(x).outputs[0], x)
                else:
                    assert_array_equal(connection.infer(model, x), x)

            return ask

        models = {name: {"path": "few"} for name in "ab"}
        config, files = {"workers": 2, "sharing": "per_model", "models": models}, {"few": long_run(8)}
        self.daemon = self.enterContext(Daemon(config, files))
        kinds = itertools.product("ab", (rows(1), rows(100)), (False, True))
        with traffic(self.daemon, [client(*kind) for kind in kinds], 15):
            pass

    def test_an_interruption_takes_no_lock_and_makes_no_heap_call(self):
        models = {"long": {"path": "long", "shapes": [{"x": BRIEF.shape}]}, "short": {"path": "short"}}
        with Probe() as probe, Daemon({"workers": 1, "models": models}, FILES, probe.env) as daemon:
            with Wire(daemon.socket) as client:

                def is_overtaken():
                    client.send(infer_frame("long", BRIEF, id=1))
                    wait_until(lambda: other.stats("long")["queued"] == 0, "the long run")
                    client.send(infer_frame("short", X, id=2))
                    return [client.receive().id for _ in range(2)] == [2, 1]

                other, before = self.enterContext(Wire(daemon.socket)), probe.counts()
                wait_until(is_overtaken, "an interruption")
                self.assertEqual(probe.counts(), before)


class Planning(Case):
    def test_one_models_shape_holds_up_no_other_model_no_stream_and_no_reload(self):
        self.start(models=MODELS | {"live": {"path": "short", "realtime": {}}})
        self.begin_endless_planning()
        self.assertEqual(self.wire.infer("open", noise(7, 4)).shape, (7, 4))
        with Shared(self.daemon.socket, "live") as stream:
            assert_array_equal(stream.run(X), 3 * X)
        with Stepped(self.daemon.socket, "open", x=noise(3, 4)) as stream:
            self.assertEqual(stream.opened.status, "ok")
        with Stepped(self.daemon.socket, "folds", x=X) as stream:
            self.assertEqual(stream.opened.status, "invalid")  # it takes planning to find that the width is wrong
        self.daemon.write("short", affine(gain=5))
        self.assertIn("short", self.wire.json(wire.RELOAD)["loaded"])
        self.assertEqual(self.wire.stats("folds")["queued"], 1)

    def test_what_a_client_waits_for_has_the_workers_priority(self):
        self.start()
        self.begin_endless_planning()
        self.wire.infer("open", noise(7, 4))
        schedules = {}
        for thread, name in self.daemon.threads().items():
            schedule = os.sched_getscheduler(thread), os.getpriority(os.PRIO_PROCESS, thread)
            schedules.setdefault(name, set()).add(schedule)
        self.assertEqual(schedules["xnnd-plan"], schedules["xnnd-work-0"])
        self.assertNotEqual(schedules["xnnd-load"], schedules["xnnd-work-0"])

    def test_only_the_worker_that_answers_runs_a_new_shape(self):
        with Daemon({"workers": 4, "models": {"m": {"path": "m"}}}, {"m": scratch_hungry("n")}) as daemon:
            with Wire(daemon.socket) as client:
                wait_until(lambda: all(daemon.thread_state(thread) == "S" for thread in daemon.threads()), "rest")
                for side in range(200, 220):
                    client.infer("m", noise(side, 2), noise(2, side))
                stats = client.json(wire.STATS)
        self.assertEqual([worker["requests"] for worker in stats["workers"]], [20, 0, 0, 0])
        self.assertEqual([workspace["bytes"] > 0 for workspace in stats["workspaces"]], [True, False, False, False])


class AbandonedWork(Case):
    def test_a_run_stops(self):
        self.start()
        self.begin_endless_run()
        self.greedy.close()
        self.wait_for_connections(1)
        self.assert_the_run_never_ended()
        assert_array_equal(self.wire.infer("long", rows(2)), rows(2))

    def test_a_run_stops_although_its_connection_is_not_being_read(self):
        self.start(limits={"pipeline": 1})
        self.begin_endless_run()
        self.greedy.close()
        self.wait_for_connections(1)
        self.assert_the_run_never_ended()

    def test_a_run_stops_when_its_http_client_closes(self):
        need_http()
        self.start(WebDaemon)
        with Connection(self.daemon.port) as connection:
            connection.send(binary_request("long", {"x": ENDLESS}))
            self.wait_for_the_run()
        self.wait_for_connections(2)
        self.assert_the_run_never_ended()

    def assert_that_the_planner_is_free(self):
        self.assertEqual(self.wire.ask("folds", X).status, "invalid")
        self.assertEqual(self.wire.stats("folds")["plans_made"], 0)

    def test_planning_stops(self):
        self.start()
        self.begin_endless_planning()
        self.greedy.close()
        self.assert_that_the_planner_is_free()

    def test_planning_stops_at_the_deadline(self):
        self.start()
        self.assertEqual(self.greedy.ask("folds", ENDLESS[:500], timeout_ns=20_000_000).status, "timeout")
        self.assert_that_the_planner_is_free()

    def test_sigterm_waits_for_no_run_planning_or_opening_that_nobody_will_receive(self):
        self.start()
        self.begin_endless_run()
        self.begin_endless_planning()
        self.greedy.send(frame(OPEN, ["folds"], [("x", ENDLESS[:500])]))
        self.greedy.stats("folds")
        self.daemon.process.terminate()
        self.greedy.close()
        self.assertEqual(self.daemon.process.wait(60), 0)

    def test_sigterm_waits_for_no_reload_that_a_signal_began(self):
        self.start()
        self.daemon.configure({"models": {"folds": {"path": "folds", "shapes": [{"x": [500, 256]}]}}})
        self.daemon.process.send_signal(signal.SIGHUP)
        loader = next(thread for thread, name in self.daemon.threads().items() if name == "xnnd-load")
        wait_until(lambda: all(self.daemon.thread_state(loader) == "R" for _ in range(100)), "the planning")
        self.assertEqual(self.daemon.stop(), 0)
        self.assertIn("shutting down", self.daemon.log())


if __name__ == "__main__":
    unittest.main()

#!/usr/bin/env python3
"""Many clients, every policy, changing shapes, streams, reloads, cancellations and interruptions. Needs numpy."""

import argparse
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import wire  # noqa: E402
from support.daemon import POLICIES, Daemon  # noqa: E402
from support.onnx_writer import Layers, model, node  # noqa: E402
from support.traffic import Client, is_close, noise, traffic  # noqa: E402

WIDTH, MAX_ROWS, ALLOWED_GROWTH = 32, 24, 8 << 20
NETS = [Layers(WIDTH, rows="n", seed=seed) for seed in range(2)]
# Its runs take tens of milliseconds, so the small requests and the streams' blocks go between their steps.
LONG_WIDTH, LONG_ROWS, LONG_SECONDS = 256, range(1000, 3000, 50), 0.03
LONG_NET = Layers(LONG_WIDTH, depth=6, rows="n")
ROW = ("float32", [1, WIDTH])
RUNNING_SUM = model(
    [node("Add", ["x", "before"], ["y"]), node("Add", ["before", "x"], ["after"])],
    {"x": ROW, "before": ROW},
    {"y": ROW, "after": ROW},
)


def asking(name: str, pause: float) -> Client:
    def ask(client: wire.Wire, random: np.random.Generator) -> None:
        x = noise(int(random.integers(1, MAX_ROWS + 1)), WIDTH, random=random)
        y = client.infer(name, x)
        assert is_close(y, NETS[0](x)) or (name == "changing" and is_close(y, NETS[1](x))), f"{name} is wrong"
        time.sleep(random.uniform(0, 2 * pause))

    return ask


def long_request(random: np.random.Generator) -> tuple[str, Any]:
    return f"long-{random.choice(POLICIES)}", noise(int(random.choice(LONG_ROWS)), LONG_WIDTH, random=random)


def asking_long(pause: float) -> Client:
    def ask(client: wire.Wire, random: np.random.Generator) -> None:
        name, x = long_request(random)
        assert is_close(client.infer(name, x), LONG_NET(x)), f"{name} is wrong"
        time.sleep(random.uniform(0, 2 * pause))

    return ask


def giving_up(daemon: Daemon, pause: float) -> Client:
    """Hangs up, or lets a deadline pass, at some point in the queue, the planning or the run."""

    def give_up(client: wire.Wire, random: np.random.Generator) -> None:
        (name, x), patience = long_request(random), random.uniform(0, LONG_SECONDS)
        if random.integers(2):
            reply = client.ask(name, x, timeout_ns=1 + int(patience * 1e9))
            assert reply.status in ("ok", "timeout"), f"{name}: {reply.text}"
            assert reply.status == "timeout" or is_close(reply.outputs[0], LONG_NET(x)), f"{name} is wrong"
        else:
            with wire.Wire(daemon.socket) as passing:
                passing.send(wire.infer_frame(name, x))
                time.sleep(patience)
        time.sleep(random.uniform(0, 2 * pause))

    return give_up


def streaming(daemon: Daemon) -> Client:
    def stream(_: wire.Wire, random: np.random.Generator) -> None:
        x = noise(100, 1, WIDTH, random=random)
        assert is_close(daemon.infer("sum", x, command="stream")[0], x.cumsum(0)), "a stream is wrong"
        time.sleep(0.1)

    return stream


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--pause", type=float, default=0.1, help="a client's mean rest between requests, in seconds")
    args = parser.parse_args()

    models: dict[str, Any] = {policy: {"path": "net", "sharing": policy} for policy in POLICIES}
    models["changing"] = {"path": "changing"}
    clients = [asking(list(models)[i % len(models)], args.pause) for i in range(args.clients)]
    models |= {f"long-{policy}": {"path": "long", "sharing": policy} for policy in POLICIES}
    models["sum"] = {"path": "sum", "state": {"after": "before"}}
    config, files = (
        {"workers": 4, "models": models},
        {"net": NETS[0].file, "changing": NETS[0].file, "long": LONG_NET.file, "sum": RUNNING_SUM},
    )
    samples: list[tuple[int, int]] = []
    with Daemon(config, files) as daemon:
        groups = {
            "requests": clients,
            "long requests": [asking_long(args.pause)] * 4,
            "with a hang-up or a deadline": [giving_up(daemon, args.pause)] * 2,
            "streams": [streaming(daemon)] * 2,
        }
        with traffic(daemon, [client for group in groups.values() for client in group]) as counts:
            end = time.monotonic() + args.seconds
            while time.monotonic() < end:
                models["changing"]["sharing"] = models["sum"]["sharing"] = POLICIES[len(samples) % len(POLICIES)]
                daemon.write("changing", NETS[len(samples) % 2].file)
                daemon.configure(config)
                daemon.ctl("reload")
                samples.append((daemon.resident_bytes(), daemon.n_descriptors()))
                time.sleep(0.25)

    left = iter(counts)
    totals = ", ".join(f"{sum(islice(left, len(group)))} {name}" for name, group in groups.items())
    early, late = (np.median(part, axis=0) for part in np.array_split(samples, 4)[1::2])
    print(f"{totals} and {len(samples)} reloads: none lost or wrong")
    print(
        f"second quarter to last: {early[0] / 2**20:.1f} to {late[0] / 2**20:.1f} MiB resident, "
        f"{early[1]:.0f} to {late[1]:.0f} descriptors"
    )
    return int(late[0] - early[0] > ALLOWED_GROWTH or late[1] - early[1] > 4)


if __name__ == "__main__":
    sys.exit(main())

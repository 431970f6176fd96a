"""Clients that keep a daemon busy in the background, and check every answer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from .daemon import Daemon
from .wire import Wire

Client = Callable[[Wire, np.random.Generator], None]


def noise(*shape: int, random: np.random.Generator | None = None) -> Any:
    return (random or np.random.default_rng(0)).standard_normal(shape, "float32")


def is_close(got: Any, want: Any) -> bool:
    return bool(got.shape == want.shape and np.abs(got - want).max(initial=0) < 1e-4)


def checking(model: str, shape: Sequence[int], *references: Callable[[Any], Any]) -> Client:
    """A client that sends noise, and accepts the answer of any one of `references`."""

    def ask(wire: Wire, random: np.random.Generator) -> None:
        x = noise(*shape, random=random)
        y = wire.infer(model, x)
        assert any(is_close(y, reference(x)) for reference in references), f"{model} gave a wrong answer"

    return ask


@contextmanager
def traffic(daemon: Daemon, clients: Sequence[Client], at_least: int = 1) -> Iterator[list[int]]:
    """Calls each client over and over on a connection of its own. Yields how often so far."""
    stop, counts = threading.Event(), [0] * len(clients)

    def keep_asking(index: int, wire: Wire) -> None:
        random = np.random.default_rng(index)
        with wire:
            while counts[index] < at_least or not stop.is_set():
                clients[index](wire, random)
                counts[index] += 1

    with ThreadPoolExecutor(len(clients)) as pool:
        wires = [Wire(daemon.socket) for _ in clients]
        futures = [pool.submit(keep_asking, index, wire) for index, wire in enumerate(wires)]
        try:
            yield counts
        finally:
            stop.set()
        for future in futures:
            future.result()

"""Frigate's messages: a JSON frame, and then perhaps a tensor or a file."""

import asyncio
import errno
import json
import logging
import math
import os
import signal
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import zmq
import zmq.asyncio

from .. import Error, Invalid, Limit, Timeout, Unavailable
from .._wire import Array
from ._detector import N_ROWS, Detector

MAX_AT_ONCE = 16  # requests; the daemon's workers decide how many of them compute
MAX_HEADER_BYTES = 4096
MAX_TENSOR_BYTES = 64 << 20  # a float32 picture of 2,300 by 2,300
MAX_FRAME_BYTES = 256 << 20  # ZMQ can refuse a frame unread only by dropping its peer, so this is well above the last
ROWS_BYTES = N_ROWS * 6 * 4
FRIGATE_TIMEOUT = 0.2  # seconds, by default
QUIET_SECONDS = 60  # a camera repeats its mistake several times a second

log = logging.getLogger(__name__)


@lru_cache(maxsize=64)
def warn_once(message: str, period: int) -> None:
    log.warning("%s", message)


def warn(message: str) -> None:
    warn_once(message, int(time.monotonic() // QUIET_SECONDS))


def read_header(frames: list[memoryview]) -> dict[str, Any]:
    if frames and len(frames[0]) > MAX_HEADER_BYTES:
        raise Limit(f"the header has more than {MAX_HEADER_BYTES} bytes")
    try:
        header = json.loads(bytes(frames[0])) if frames else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise Invalid("a message must start with a JSON object")
    return header


def read_tensor(header: dict[str, Any], frames: list[memoryview]) -> Array:
    shape, dtype = header.get("shape"), header.get("dtype")
    if len(frames) != 1:
        raise Invalid("a header must be followed by one frame, with the tensor")
    if len(frames[0]) > MAX_TENSOR_BYTES:
        raise Limit(f"the tensor has more than {MAX_TENSOR_BYTES >> 20} MiB")
    if dtype not in ("uint8", "float32"):
        raise Invalid('"dtype" must be "uint8" or "float32"')
    if not isinstance(shape, list) or len(shape) != 4 or not all(type(side) is int and side > 0 for side in shape):
        raise Invalid('"shape" must be four whole numbers above 0')
    if math.prod(shape) * np.dtype(dtype).itemsize != len(frames[0]):
        raise Invalid(f'the tensor has {len(frames[0])} bytes, which its "shape" and "dtype" do not make')
    return np.frombuffer(frames[0], dtype).reshape(shape)


def greet(detector: Detector, file: object) -> bytes:
    """Always says yes, even with the daemon away: after a no, Frigate would never ask again."""
    try:
        served = detector.model().file
        if file != served:
            warn(f"Frigate names the file {file!r:.100}, and gets {served!r}; its label map must be that one's")
    except Error as cause:
        warn(str(cause))
    return json.dumps({"model_available": True, "model_loaded": True}).encode()


def refuse(cause: object, **fields: bool) -> bytes:
    """Frigate logs a reply that has not the size of its rows, and takes it for no detections."""
    warn(str(cause))
    reply = json.dumps({"error": str(cause), **fields}).encode()
    return reply + b" " if len(reply) == ROWS_BYTES else reply


def answer(detector: Detector, frames: list[memoryview]) -> bytes:
    try:
        header = read_header(frames)
        if header.get("model_data"):
            cause = "uploads are never loaded; add the model to xnnd's config"
            return refuse(cause, model_saved=False, model_loaded=False)
        if header.get("model_request"):
            return greet(detector, header.get("model_name"))
        start = time.monotonic()
        rows = detector.detect(read_tensor(header, frames[1:]), header.get("model_type"))
        if time.monotonic() - start > FRIGATE_TIMEOUT:
            warn("a detection took more than 200 ms; Frigate drops those, unless its request_timeout_ms is higher")
        return rows.tobytes()
    except Error as cause:
        return refuse(cause)


def check_vacant(path: str) -> None:
    """ZMQ deletes whatever is at the path that it binds."""
    if not os.path.exists(path):
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.stat(path).st_mode) or probe.connect_ex(path) == 0:
            raise Error(f"cannot listen on ipc://{path}: it is another file, or in use")


def listen(router: zmq.asyncio.Socket, endpoint: str) -> None:
    if endpoint.startswith("ipc://"):
        check_vacant(endpoint.removeprefix("ipc://"))
    router.setsockopt(zmq.MAXMSGSIZE, MAX_FRAME_BYTES)
    router.setsockopt(zmq.RCVHWM, 1)  # Frigate waits for each reply, and no other peer should fill our memory
    router.setsockopt(zmq.IPV6, "[" in endpoint)
    try:
        router.bind(endpoint)
    except zmq.ZMQError as cause:
        advice = "; give tcp://ADDRESS:PORT with a numeric address, or ipc://PATH"
        is_misspelt = cause.errno in (errno.EINVAL, errno.ENODEV, errno.EPROTONOSUPPORT)
        raise Error(f"cannot listen on {endpoint}: {os.strerror(cause.errno or 0)}{advice * is_misspelt}") from None


async def take_turns(router: zmq.asyncio.Socket, detector: Detector, threads: ThreadPoolExecutor) -> None:
    """Answers one message after another. A REQ socket ends the address with an empty frame."""
    while True:
        frames = [frame.buffer for frame in await router.recv_multipart(copy=False)]
        n_address = next((i + 1 for i, frame in enumerate(frames) if not len(frame)), 1)
        reply = await asyncio.get_running_loop().run_in_executor(threads, answer, detector, frames[n_address:])
        address = [bytes(frame) for frame in frames[:n_address]]
        del frames  # they may be large, and the next message may be long in coming
        await router.send_multipart([*address, reply])


async def serve(endpoint: str, detector: Detector) -> None:
    """Until SIGTERM or SIGINT. Raises Error if it cannot listen, or if the daemon has no such detector."""
    try:
        log.info('in Frigate\'s "model", set %s', detector.model().settings())
    except (Unavailable, Timeout) as cause:
        log.warning("%s; requests will fail until it answers", cause)
    with zmq.asyncio.Context() as context, context.socket(zmq.ROUTER) as router:
        router.setsockopt(zmq.LINGER, 0)
        listen(router, endpoint)
        with ThreadPoolExecutor(MAX_AT_ONCE) as threads:
            turns = asyncio.gather(*(take_turns(router, detector, threads) for _ in range(MAX_AT_ONCE)))
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, turns.cancel)
            log.info("listening on %s", router.getsockopt_string(zmq.LAST_ENDPOINT))
            try:
                await turns
            except asyncio.CancelledError:
                log.info("stopping")

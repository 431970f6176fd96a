"""From Frigate's tensor to its rows of detections."""

import threading
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from .. import Client, Invalid
from .._wire import Array

N_ROWS = 20  # Frigate reads exactly so many
TIMEOUT = 20.0  # seconds: long enough for a large model to load, and less than Frigate waits for its handshake
PATIENCE = 1.0  # seconds for a daemon that is away: enough for a restart, and an older picture is of no use
SCALE_TOLERANCE = 0.01  # configs round 1/255 to a few digits


@dataclass(frozen=True)
class Model:
    """What a served detector takes. An open side is -1."""

    name: str
    file: str
    port: dict[str, Any]
    layout: str
    height: int
    width: int
    prepared: list[int]  # the first of the config's shapes, or else the input's own
    channels: str
    mean: Array | None  # both are None if neither the config nor the file gives them
    scale: Array | None

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Model":
        name, port, image = info["name"], info["inputs"][0], info.get("image", {"unscaled": True})
        shape = port["shape"] or []
        if "boxes" not in info:
            raise Invalid(f'model "{name}" needs a "pipeline" that ends in a "boxes" stage')
        if len(shape) not in (3, 4) or 3 not in (shape[-3], shape[-1]):
            raise Invalid(f'model "{name}" takes {shape}, which is not a picture with three channels')
        if port["type"] in ("bool", "bfloat16"):
            raise Invalid(f'model "{name}" takes {port["type"]}, which pixels cannot be made into')
        layout, (height, width) = ("nhwc", shape[-3:-1]) if shape[-1] == 3 else ("nchw", shape[-2:])
        by_channel = (3,) if layout == "nhwc" else (3, 1, 1)
        mean, scale = (
            None if image.get("unscaled") else np.array(image[key], np.float32).reshape(by_channel)
            for key in ("mean", "scale")
        )
        file = PurePath(info["path"]).name
        prepared = next(iter(info.get("shapes", [])), {}).get(port["name"], shape)
        return cls(name, file, port, layout, height, width, prepared, image.get("channels", "rgb"), mean, scale)

    @property
    def takes_floats(self) -> bool:
        return bool(self.port["type"].startswith("float"))

    def only_scales_by(self, factor: float) -> bool:
        if self.mean is None or self.scale is None:
            return False
        return not self.mean.any() and bool(np.all(abs(self.scale / factor - 1) < SCALE_TOLERANCE))

    def settings(self) -> str:
        """The keys of Frigate's `model` that suit it."""
        dtype = "float (or float_denorm, for 0 to 255)" if self.takes_floats and self.scale is None else "int"
        height, width = self.prepared[-3:-1] if self.layout == "nhwc" else self.prepared[-2:]
        sides = [f"{key}: {side}" for key, side in (("width", width), ("height", height)) if side > 0]
        others = [f"input_tensor: {self.layout}", f"input_pixel_format: {self.channels}", f"input_dtype: {dtype}"]
        return ", ".join(sides + others)

    def refusal(self, tensor: Array, reason: str) -> Invalid:
        return Invalid(
            f'{tensor.dtype} {list(tensor.shape)} does not suit model "{self.name}": {reason}. '
            f'In Frigate\'s "model", set {self.settings()}'
        )

    def check_shape(self, tensor: Array) -> None:
        if tensor.ndim != 4 or len(tensor) != 1 or tensor.shape[self.layout.index("c")] != 3:
            raise self.refusal(tensor, "its layout is another")
        for letter, side in (("h", self.height), ("w", self.width)):
            if side not in (-1, tensor.shape[self.layout.index(letter)]):
                raise self.refusal(tensor, "its size is another")

    def check_floats(self, tensor: Array) -> None:
        """Frigate does not say whether it divided by 255, but the numbers do."""
        if not self.takes_floats:
            raise self.refusal(tensor, f"it takes {self.port['type']}")
        if self.scale is None:
            return
        is_divided = tensor.max() <= 1
        fits_divided = is_divided and self.only_scales_by(1 / 255)
        fits_whole = self.only_scales_by(1) and not (is_divided and np.any(tensor % 1))
        if not fits_divided and not fits_whole:
            raise self.refusal(tensor, 'its "image" settings scale pixels in another way')

    def from_pixels(self, pixels: Array) -> Array:
        """Normalises and quantises, as xnnctl does."""
        dtype = np.dtype(self.port["type"])
        if dtype.itemsize == 1 and (self.scale is None or self.only_scales_by(1)):
            return pixels if dtype == np.uint8 else (pixels ^ 128).view(np.int8)
        if self.mean is None or self.scale is None:
            raise self.refusal(pixels, f'it takes {dtype}, and has no "image" settings with "mean" or "scale"')
        real: Array = (pixels - self.mean) * self.scale
        if self.takes_floats:
            return real
        stored = np.rint(real / self.port.get("scale", 1) + self.port.get("zero_point", 0))
        return np.asarray(stored.clip(np.iinfo(dtype).min, np.iinfo(dtype).max))

    def input_of(self, tensor: Array) -> Array:
        self.check_shape(tensor)
        if tensor.dtype == np.uint8:
            tensor = self.from_pixels(tensor)
        else:
            self.check_floats(tensor)
        batch = tensor.astype(self.port["type"], copy=False)
        return batch if len(self.port["shape"]) == 4 else batch.squeeze(0)


class Detector:
    """Each thread that calls it gets a connection of its own."""

    def __init__(self, name: str, socket: str | None) -> None:
        self.name, self._socket, self._local = name, socket, threading.local()

    def _client(self) -> Client:
        if not hasattr(self._local, "client"):
            self._local.client = Client(self._socket, TIMEOUT, PATIENCE)
        client: Client = self._local.client
        return client

    def model(self) -> Model:
        """Asks each time, since a reload may change the settings and nothing else would show it."""
        return Model.of(self._client().info(self.name))

    def detect(self, tensor: Array, model_type: object) -> Array:
        """Rows of class, score, top, left, bottom and right, best first, and then zeros."""
        boxes = self._client().infer(self.name, self.model().input_of(tensor)).get("boxes")
        if boxes is None or boxes.shape[1:] != (6,):
            raise Invalid(f'model "{self.name}" has just been replaced by one without a "boxes" stage')
        rows = boxes[:, [5, 4, 1, 0, 3, 2]]
        if model_type == "rfdetr":  # Frigate's label maps leave out the unused class 0 of these models
            rows[:, 0] -= 1
            rows = rows[rows[:, 0] >= 0]
        padded = np.zeros((N_ROWS, 6), np.float32)
        padded[: len(rows)] = rows[:N_ROWS]
        return padded

"""Client for the xnnd inference daemon: `Client().infer("faces", input=x)`."""

from ._client import Audio, Client, Description, Outputs, StatefulWarning, Stream
from ._errors import Busy, Denied, Error, Invalid, Limit, ModelFailed, NotFound, Timeout, Unavailable
from ._wire import Port

__all__ = [
    "Audio",
    "Busy",
    "Client",
    "Denied",
    "Description",
    "Error",
    "Invalid",
    "Limit",
    "ModelFailed",
    "NotFound",
    "Outputs",
    "Port",
    "StatefulWarning",
    "Stream",
    "Timeout",
    "Unavailable",
]

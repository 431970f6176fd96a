"""A stand-in for ONNX Runtime whose sessions run in the daemon. `install()` puts it in that package's place."""

from ._api import *  # noqa: F403
from ._install import install as install

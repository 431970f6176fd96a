"""Importing this as `onnxruntime` gives the module that `install()` puts in its place."""

import xnnd.ort

xnnd.ort.install()

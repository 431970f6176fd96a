"""InferenceSession."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._wire import Array, Port
from ._errors import error, unsupported
from ._file import ModelMetadata, NodeArg
from ._model import Model
from ._options import SessionOptions
from ._values import DTYPES, TYPE_NAMES, IOBinding, OrtValue

PROVIDER = "CPUExecutionProvider"
FOLDER_KEY = "session.model_external_initializers_file_folder_path"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


def complete(output: NodeArg, port: Port) -> None:
    """ONNX Runtime adds what it can infer to what the file declares. So does the daemon."""
    if port.dtype not in ("unknown", "bfloat16"):
        output.type = TYPE_NAMES[np.dtype(port.dtype)]
    if port.shape is None:
        return
    declared = output.shape if len(output.shape) == len(port.shape) else [None] * len(port.shape)
    output.shape = [name if length < 0 else length for name, length in zip(declared, port.shape, strict=True)]


class InferenceSession:
    """The attributes with one underscore that ONNX Runtime has too are there because programs read them."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = None if isinstance(source, bytes) else source
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        InferenceSession.set_providers(self, providers)
        if options.optimized_model_filepath:
            warnings.warn(f"xnnd writes no optimised model to {options.optimized_model_filepath}", stacklevel=2)

        folder = None if self._model_path is None else os.path.dirname(self._model_path)
        with suppress(RuntimeError):
            folder = options.get_session_config_entry(FOLDER_KEY)
        self.__model = Model(source, folder, options.intra_op_num_threads, getattr(options, "fixed_dimensions", {}))
        contents = self.__model.contents
        for output, port in zip(contents.outputs, self.__model.hold.outputs, strict=True):
            complete(output, port)
        self._inputs_meta, self._outputs_meta, self._model_meta = contents.inputs, contents.outputs, contents.metadata
        self.__dtypes = {port.name: DTYPES.get(port.type) for port in contents.inputs}
        self.__positions = {port.name: position for position, port in enumerate(contents.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        inputs = list(input_feed.items())
        is_ready = input_feed.keys() == self.__dtypes.keys()
        for _, value in inputs:
            is_ready &= type(value) is np.ndarray
        if not is_ready:
            inputs = self.__convert(input_feed)
        if not output_names:
            return self.__model.run(inputs, run_options)
        try:
            positions = [self.__positions[name] for name in output_names]
        except KeyError as cause:
            raise error("InvalidArgument", f"Invalid output name:{cause.args[0]}") from None
        outputs = self.__model.run(inputs, run_options)
        return [outputs[position] for position in positions]

    _compute = run  # for the other ways to run, whatever a subclass makes of run()

    def __convert(self, feed: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """Lists get the input's type. Whatever has a type of its own keeps it, for the daemon to check."""
        if missing := [name for name in self.__dtypes if feed.get(name) is None]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        inputs = []
        for name, value in feed.items():
            if value is None:
                continue
            if name not in self.__dtypes:
                if any(name == port.name for port in self.__model.contents.overridable):
                    raise unsupported(f'giving the initializer "{name}" another value')
                raise error("InvalidArgument", f"Invalid input name: {name}")
            if isinstance(value, list | tuple | int | float):
                inputs.append((name, np.asarray(value, self.__dtypes[name])))
            else:
                inputs.append((name, np.asarray(value.numpy() if hasattr(value, "numpy") else value)))
        return inputs

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, OrtValue], run_options: Any = None
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self._compute(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        def work(feed: Mapping[str, Any]) -> None:
            try:
                outputs, failure = self._compute(output_names, feed, run_options), ""
            except Exception as cause:
                outputs, failure = [], str(cause)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding.run_on(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self.__model.contents.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Providers = None, provider_options: object = None) -> None:
        """As in a build of ONNX Runtime that lacks them, other providers get a warning."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(f"the provider '{name}' is not available: xnnd runs on the CPU", stacklevel=3)

    def end_profiling(self) -> str:
        """There is never a profile; `xnnd --profile` makes one."""
        return ""

    def disable_fallback(self) -> None:
        """There is never another provider."""

    enable_fallback = disable_fallback

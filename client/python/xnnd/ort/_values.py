"""OrtValue and IOBinding, over numpy arrays in this process."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._wire import Array
from ._errors import error, unsupported
from ._file import ELEMENTS

if TYPE_CHECKING:
    from ._session import InferenceSession

NUMPY_NAMES = {"float": "float32", "double": "float64", "bfloat16": None, "string": None, "undefined": None}
DTYPES = {f"tensor({name})": np.dtype(known) for name in ELEMENTS if (known := NUMPY_NAMES.get(name, name))}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """From numpy's type, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if not 0 <= element_type < len(ELEMENTS) or f"tensor({ELEMENTS[element_type]})" not in DTYPES:
        raise unsupported(f"values of the element type {element_type}")
    return DTYPES[f"tensor({ELEMENTS[element_type]})"]


def check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise unsupported(f'the device "{device_type}"')


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of memory that the program keeps alive."""
    dtype = to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    if not address:
        raise error("InvalidArgument", "the buffer's address is null")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.zeros(shape, to_dtype(element_type)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        return cls(data.view(to_dtype(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: Any) -> None:
        array = np.asarray(data)
        if array.dtype != self._array.dtype or array.size != self._array.size:
            raise RuntimeError("the new data must have the value's type and size")
        self._array[...] = array.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return TYPE_NAMES[self._array.dtype]

    def element_type(self) -> int:
        return ELEMENTS.index(self.data_type()[len("tensor(") : -1])

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None for those that a run makes anew
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_device(device_type)
        self._inputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to a buffer needs `element_type` and `shape`")
        else:
            self._outputs[name] = OrtValue(array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs

    def run_on(self, session: "InferenceSession", run_options: Any) -> None:
        if not self._outputs:
            raise error("InvalidArgument", "no output is bound")
        arrays = session._compute(list(self._outputs), self._inputs, run_options)
        results = []
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is not None:
                target = bound.numpy()
                if (target.dtype, target.shape) != (array.dtype, array.shape):
                    given, made = (f"{each.dtype}{list(each.shape)}" for each in (target, array))
                    raise error("InvalidArgument", f'output "{name}" is {made}, but is bound to {given}')
                target[...] = array
            results.append(OrtValue(array) if bound is None else bound)
        self._results = results

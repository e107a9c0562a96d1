"""`IOBinding`: inputs and outputs that are named before a run."""

from collections.abc import Sequence
from typing import Any

from interp.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from interp.onnxruntime.shared_buffers import SharedBuffers
from interp.onnxruntime.values import OrtValue, at_address, to_device
from interp.support.errors import InputError


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue | tuple[str, int]] = {}
        """For each output, the value to fill, or the device to make a new one on."""
        self.shared = SharedBuffers(self.outputs)
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.data

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.inputs[name] = at_address(buffer_ptr, shape, element_type, device_type, device_id).data

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.outputs[name] = device_type, device_id
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and its shape")
        else:
            self.outputs[name] = at_address(buffer_ptr, shape, element_type, device_type, device_id)

    def deliver(self, results: Sequence[Any]) -> None:
        self._results = list(map(_delivered, self.outputs, self.outputs.values(), results))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Do nothing: a run orders its work with that of the current stream by itself."""

    synchronize_outputs = synchronize_inputs


def _delivered(name: str, place: OrtValue | tuple[str, int], result: Any) -> OrtValue:
    if not isinstance(place, OrtValue):
        return OrtValue(to_device(result, *place))
    if result is place.data:
        return place
    try:
        if place.shape() != list(result.shape):
            raise InputError(f"its shape is {place.shape()}, and the result's {list(result.shape)}")
        place.update_inplace(OrtValue(result))
    except InputError as error:
        raise InvalidArgument(f'the buffer of the output "{name}" does not fit: {error}') from error
    return place

"""Devices. Each is imported by name, when a model first asks for it."""

from importlib import import_module
from types import ModuleType

from interp.ir.errors import DeviceError
from interp.runtime.backend import Backend

_DEVICES = ("cpu",)


def backend_for(device: str, threads: int | None) -> Backend:
    return _module(device).make_backend(threads)


def native_operators(device: str = "cpu") -> frozenset[str]:
    """The operators that have a native kernel, for some dtypes and attributes at least."""
    return _module(device).native_operators()


def require_device(device: str) -> None:
    if device not in _DEVICES:
        raise DeviceError(f"there is no device {device!r}; interp has {', '.join(_DEVICES)}")


def _module(device: str) -> ModuleType:
    require_device(device)
    return import_module(f"{__package__}.{device}.backend")

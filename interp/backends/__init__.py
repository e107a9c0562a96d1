"""Devices. Each is imported by name, when a model first asks for it."""

from importlib import import_module
from numbers import Integral
from types import ModuleType

from interp.ir.errors import DeviceError
from interp.runtime.backend import Backend, Settings

_PRECISIONS = {"cpu": ("float32", "bfloat16")}


def checked(settings: Settings) -> Settings:
    """The settings in their plain form. Raises if this machine cannot follow them."""
    device, threads, _, precision = settings
    require_device(device)
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise DeviceError(f"threads must be a count of 1 or more, but is {threads!r}")
    if precision not in _PRECISIONS[device]:
        choices = " or ".join(map(repr, _PRECISIONS[device]))
        raise DeviceError(f"precision must be {choices} on {device}, but is {precision!r}")
    return settings._replace(threads=threads and int(threads))


def backend_for(settings: Settings) -> Backend:
    return _module(settings.device).make_backend(settings)


def native_operators(device: str = "cpu") -> frozenset[str]:
    """The operators that have a native kernel, for some dtypes and attributes at least."""
    return _module(device).native_operators()


def require_device(device: str) -> None:
    if device not in tuple(_PRECISIONS):
        raise DeviceError(f"there is no device {device!r}; interp has {', '.join(_PRECISIONS)}")


def _module(device: str) -> ModuleType:
    require_device(device)
    return import_module(f"{__package__}.{device}.backend")

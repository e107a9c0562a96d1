"""The backends. Each is imported by name, when a model first asks for its device."""

import re
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import TYPE_CHECKING

from interp.runtime.backend import Backend, Settings
from interp.support.errors import DeviceError

if TYPE_CHECKING:
    from interp.backends.cuda.device import Device

_PRECISIONS = {"cpu": ("float32", "bfloat16"), "cuda": ("float32", "tf32")}
_DEVICE = re.compile(r"cpu|auto|cuda(:[0-9]{1,4})?")


def checked(settings: Settings) -> Settings:
    """Return the settings in their plain form, or raise if this machine cannot follow them."""
    asked, threads, _, precision = settings
    device = require_device(asked)
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise DeviceError(f"threads must be a count of 1 or more, but is {threads!r}")
    word = precision if isinstance(precision, str) else None  # An array compares by elements.
    if word not in (offered := _PRECISIONS[_family(device)]):
        if asked != "auto" or not any(word in each for each in _PRECISIONS.values()):
            choices = " or ".join(map(repr, offered))
            raise DeviceError(f"precision must be {choices} on {device}, but is {precision!r}")
        precision = "float32"  # It only allows rounding, so a device that cannot round is exact.
    return settings._replace(device=device, threads=threads and int(threads), precision=precision)


def backend_for(settings: Settings) -> Backend:
    return _module(settings.device).make_backend(settings)


def native_operators(device: str = "cpu") -> frozenset[str]:
    """Return the operators that have a native kernel, for some dtypes and attributes at least."""
    chosen = require_device(device) if _family(device) == "auto" else device
    return _module(chosen).native_operators()


def require_device(device: str) -> str:
    """Return the name of a device that works. "auto" is a GPU if one does, and else the CPU."""
    if _family(device) == "auto":
        try:
            return require_device("cuda")
        except DeviceError:
            return "cpu"
    if device != "cpu":
        cuda_device(device)
    return device


def cuda_device(device: str) -> "Device":
    from interp.backends.cuda.device import open_device

    return open_device(device)


def _family(device: str) -> str:
    if not (isinstance(device, str) and _DEVICE.fullmatch(device)):
        raise DeviceError(f"there is no device {device!r}; interp has cpu, cuda, cuda:N and auto")
    return device.partition(":")[0]


def _module(device: str) -> ModuleType:
    return import_module(f"{__package__}.{_family(device)}.backend")

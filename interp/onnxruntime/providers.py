"""Execution providers, as interp's devices."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from interp.backends import require_device
from interp.support.errors import DeviceError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CPU] if _why_unavailable(CUDA) else [CUDA, CPU]


def get_device() -> str:
    return "CPU" if _why_unavailable(CUDA) else "GPU"


def usable_providers(providers: Providers, options: ProviderOptions) -> dict[str, dict[str, str]]:
    """Return the options of each provider that works, best first. The CPU's is always there."""
    usable: dict[str, dict[str, str]] = {}
    for name, own in _pairs(providers, options):
        if reason := _why_unavailable(name):
            warnings.warn(f"{name} is left out: {reason}", stacklevel=4)
        else:
            usable.setdefault(name, {str(key): str(value) for key, value in own.items()})
    return usable | {CPU: usable.get(CPU, {})}


def device_of(providers: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    name, options = next(iter(providers.items()))
    if name == CPU:
        return {"device": "cpu", "precision": "float32"}
    precision = "tf32" if options.get("use_tf32") in ("1", "True") else "float32"
    return {"device": f"cuda:{options.get('device_id', 0)}", "precision": precision}


def _pairs(providers: Any, options: ProviderOptions) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each provider with its options. Accept slips like a bare name, as ONNX Runtime does."""
    listed = [providers] if isinstance(providers, str) else providers or []
    for index, each in enumerate(listed):
        match each:
            case (str(name), Mapping() as own):
                yield name, own
            case _:
                yield str(each), options[index] if options and index < len(options) else {}


def _why_unavailable(provider: str) -> str | None:
    if provider not in (CPU, CUDA):
        return f"interp has only {CPU} and {CUDA}"
    try:
        require_device("cpu" if provider == CPU else "cuda")
    except DeviceError as error:
        return str(error)
    return None

"""A Ray on this machine that contacts nothing but loopback.

Left alone, Ray asks clouds' metadata servers where it runs, and finds its own address by way of a
public resolver. The switches here are those of the version that the extra pins.
"""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from interp.support.folders import cache_folder

_SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, the node's address is loopback.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, each worker would fetch packages.
    "RAY_USAGE_STATS_ENABLED": "0",
    "TPU_DEVICE_PLUGIN_ADDR": "",
}
_FLAGS = ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
_OPTIONS = {
    "address": "local",  # Whatever RAY_ADDRESS says.
    "include_dashboard": False,
    "resources": {"TPU": 0},  # Finding a TPU leads to Google's metadata server.
}


@contextmanager
def local_cluster(**options: Any) -> Iterator[None]:
    """Start Ray with further `options` for `ray.init`, and stop it afterwards."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="interp-ray-"))
        stack.enter_context(_environment(_SWITCHES | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader

        # This process may have imported Ray before, and so have read its switches and a token.
        for name in _FLAGS:
            stack.callback(setattr, ray_constants, name, getattr(ray_constants, name))
            setattr(ray_constants, name, False)
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)

        stack.callback(ray.shutdown)
        with _environment(_with_home(Path(home))):
            ray.init(**options, **_OPTIONS)
        yield


def _with_home(home: Path) -> dict[str, str]:
    """Return the variables of a home with a cluster's file, so Ray asks no metadata server.

    Workers still need the real home's packages and compiled kernels.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    real = {"PYTHONUSERBASE": site.getuserbase(), "INTERP_CACHE_DIR": str(cache_folder())}
    return real | {"HOME": str(home)}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)

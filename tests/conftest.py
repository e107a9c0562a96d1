import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("INTERP_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))
os.environ.setdefault("INTERP_VERIFY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on other workers' cores.

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _own_programs(monkeypatch):
    """Tests patch interp's code, so each counts as a version of its own in the cache."""
    version = os.urandom(16).hex()
    monkeypatch.setattr("interp.cache.keys._source_digest", lambda: version)


def pytest_collection_finish():
    """The collector would walk over thousands of tests and their cases again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    import huggingface_hub

    from tests.hub import Hub

    hub = Hub(tmp_path)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub.cache))
    return hub
